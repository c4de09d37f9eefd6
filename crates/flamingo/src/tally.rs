//! Keeps findings until the run is over, when all noise is known. They wait in a temporary file without a name, so
//! that memory does not grow with their number.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::File,
    io::{self, BufReader, BufWriter, Seek, Write},
};

use serde::{Deserialize, Serialize};

use crate::{
    Fatal,
    compare::{Ignore, Noise},
    finding::{Finding, Kind, Side},
    inputs::Unit,
    report::{Cause, Counts, Example, Row, Secrets, excerpts, printable},
};

pub(crate) struct Tally {
    pub(crate) noise: Noise,
    /// How many differences each rule has hidden.
    pub(crate) ignored: BTreeMap<Ignore, u64>,
    cases: BTreeMap<usize, u64>,
    spool: BufWriter<File>,
    rows_kept: HashMap<String, u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) unit: usize,
    pub(crate) position: u64,
    /// Those that have findings.
    pub(crate) steps: Vec<Evidence>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// The digest by which [`Noise`] knows the request.
    pub(crate) url: u64,
    pub(crate) request: String,
    pub(crate) commands: BTreeMap<Side, String>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) rows: Vec<Row>,
    pub(crate) secrets: Secrets,
}

impl Tally {
    pub(crate) fn new(rules: &[Ignore]) -> Result<Self, Fatal> {
        Ok(Self {
            noise: Noise::default(),
            ignored: rules.iter().map(|rule| (rule.clone(), 0)).collect(),
            cases: BTreeMap::new(),
            spool: BufWriter::new(tempfile::tempfile().map_err(spool_error)?),
            rows_kept: HashMap::new(),
        })
    }

    pub(crate) fn add(&mut self, record: &Record) -> Result<(), Fatal> {
        *self.cases.entry(record.unit).or_default() += 1;
        if record.steps.is_empty() {
            return Ok(());
        }
        serde_json::to_writer(&mut self.spool, record).map_err(|error| spool_error(error.into()))
    }

    /// Whole answers are kept for only the first few findings of each cause.
    pub(crate) fn wants_rows(&mut self, findings: &[Finding]) -> bool {
        let mut is_wanted = false;
        for cause in findings.iter().map(Finding::cause).collect::<BTreeSet<_>>() {
            if self.rows_kept.len() < MAX_CAUSES || self.rows_kept.contains_key(&cause) {
                let kept = self.rows_kept.entry(cause).or_default();
                *kept = kept.saturating_add(1);
                is_wanted |= *kept <= 20;
            }
        }
        is_wanted
    }

    /// The causes, the most frequent first, and the counts of each unit.
    pub(crate) fn settle(&mut self, units: &[Unit]) -> Result<(Vec<Cause>, Vec<Counts>), Fatal> {
        let mut counts = vec![Counts::default(); units.len()];
        self.cases.iter().for_each(|(&unit, &total)| counts[unit].total = total);
        self.spool.flush().and_then(|()| self.spool.rewind()).map_err(spool_error)?;
        let mut causes = BTreeMap::new();
        for record in serde_json::Deserializer::from_reader(BufReader::new(self.spool.get_ref())).into_iter()
        {
            let mut record: Record = record.map_err(|error| spool_error(error.into()))?;
            for step in &mut record.steps {
                step.findings.retain(|finding| !self.is_noise(step.url, finding));
            }
            group(&record, &units[record.unit], &mut counts[record.unit], &mut causes);
        }
        let mut causes: Vec<Cause> = causes.into_values().collect();
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
        Ok((causes, counts))
    }

    fn is_noise(&self, url: u64, finding: &Finding) -> bool {
        match (finding.kind, &finding.first, &finding.second) {
            (Kind::Suspect { was_steady }, Some(legacy), Some(new)) => {
                self.noise.explains(url, &finding.field, legacy, new, was_steady)
            }
            (Kind::Stuck, ..) => !self.noise.is_stuck(&finding.field),
            _ => false,
        }
    }
}

/// Counts a case once under each of its causes.
fn group(record: &Record, unit: &Unit, counts: &mut Counts, causes: &mut BTreeMap<String, Cause>) {
    let (mut seen, mut has_failed) = (BTreeSet::new(), false);
    for (step, finding) in record.steps.iter().flat_map(|step| step.findings.iter().map(move |it| (step, it)))
    {
        has_failed |= !matches!(finding.kind, Kind::NoVerdict(_));
        let mut title = printable(&finding.cause(), 200);
        if causes.len() >= MAX_CAUSES && !causes.contains_key(&title) {
            title = format!("other causes, beyond the first {MAX_CAUSES}");
        }
        if !seen.insert(title.clone()) {
            continue;
        }
        let example = || example(record, unit, step, finding);
        if counts.causes.len() < 20 {
            counts.causes.entry(title.clone()).or_insert_with(|| Example { rows: Vec::new(), ..example() });
        }
        let cause =
            causes.entry(title.clone()).or_insert_with(|| Cause { title, count: 0, examples: Vec::new() });
        cause.count += 1;
        let rank = (step.rows.is_empty(), record.unit, record.position);
        let at = cause.examples.partition_point(|example| example.rank < rank);
        if at < MAX_EXAMPLES {
            cause.examples.insert(at, Example { rank, ..example() });
            cause.examples.truncate(MAX_EXAMPLES);
        }
    }
    counts.failed += u64::from(has_failed);
    counts.without_verdict += u64::from(!has_failed && !seen.is_empty());
}

fn example(record: &Record, unit: &Unit, step: &Evidence, finding: &Finding) -> Example {
    let values =
        excerpts(&finding.field, [finding.first.as_deref(), finding.second.as_deref()], &step.secrets);
    Example {
        place: printable(&format!("{}:{}", unit.path.display(), record.position), 500),
        test: unit.test.as_ref().map(|test| printable(&test.name, 500)),
        request: printable(&step.request, 300),
        field: printable(&finding.field, 200),
        values: finding.kind.labels().into_iter().zip(values).collect(),
        curl: step.commands.clone(),
        rows: step.rows.clone(),
        rank: Default::default(),
    }
}

fn spool_error(error: io::Error) -> Fatal {
    Fatal::new(format!("cannot keep findings in {}: {error}", std::env::temp_dir().display()))
}

const MAX_CAUSES: usize = 200;
const MAX_EXAMPLES: usize = 3;
