//! Keeps findings until the run is over, when all noise is known. They wait in a temporary file without a name, so
//! that memory does not grow with their number.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::File,
    io::{self, BufReader, BufWriter, Seek},
};

use serde::{Deserialize, Serialize};

use crate::{
    Fatal,
    compare::{Ignore, Noise},
    finding::{Finding, Kind, Side},
    inputs::Unit,
    message::Request,
    report::{Cause, Counts, Example, Row, Secrets, excerpts, printable},
};

pub(crate) struct Tally {
    pub(crate) noise: Noise,
    /// How many differences each rule has hidden.
    pub(crate) ignored: BTreeMap<Ignore, u64>,
    /// For each unit.
    pub(crate) counts: Vec<Counts>,
    causes: BTreeMap<String, Cause>,
    spool: BufWriter<File>,
    rows_kept: HashMap<String, u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) unit: usize,
    pub(crate) position: u64,
    /// Set if it has a suspect, and may be played again.
    pub(crate) replay: Option<Replay>,
    /// Those that have findings.
    pub(crate) steps: Vec<Evidence>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Replay {
    /// That of the record's unit.
    Test,
    Recorded(Request),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// Its place among the steps of its case.
    pub(crate) step: usize,
    /// Of new's answer, or the only target's.
    pub(crate) status: Option<u16>,
    pub(crate) request: String,
    pub(crate) commands: BTreeMap<Side, String>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) rows: Vec<Row>,
    pub(crate) secrets: Secrets,
}

impl Tally {
    pub(crate) fn new(rules: &[Ignore], units: usize) -> Result<Self, Fatal> {
        Ok(Self {
            noise: Noise::default(),
            ignored: rules.iter().map(|rule| (rule.clone(), 0)).collect(),
            counts: vec![Counts::default(); units],
            causes: BTreeMap::new(),
            spool: BufWriter::new(tempfile::tempfile().map_err(spool_error)?),
            rows_kept: HashMap::new(),
        })
    }

    pub(crate) fn add(&mut self, record: &Record) -> Result<(), Fatal> {
        self.counts[record.unit].total += 1;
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

    /// All that were added and have findings.
    pub(crate) fn records(&mut self) -> Result<impl Iterator<Item = Result<Record, Fatal>> + use<>, Fatal> {
        let file =
            self.spool.rewind().and_then(|()| self.spool.get_ref().try_clone()).map_err(spool_error)?;
        let records = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
        Ok(records.map(|record| record.map_err(|error| spool_error(error.into()))))
    }

    /// Takes a record back once its noise has been taken out.
    pub(crate) fn count(&mut self, record: &Record, unit: &Unit) {
        group(record, unit, &mut self.counts[record.unit], &mut self.causes);
    }

    /// The most frequent first.
    pub(crate) fn take_causes(&mut self) -> Vec<Cause> {
        let mut causes: Vec<Cause> = std::mem::take(&mut self.causes).into_values().collect();
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
        causes
    }
}

/// Counts a case once under each of its causes.
fn group(record: &Record, unit: &Unit, counts: &mut Counts, causes: &mut BTreeMap<String, Cause>) {
    let (mut seen, mut has_failed) = (BTreeSet::new(), false);
    for (step, finding) in record.steps.iter().flat_map(|step| step.findings.iter().map(move |it| (step, it)))
    {
        has_failed |= !matches!(finding.kind, Kind::NoVerdict(_) | Kind::Unsettled);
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
        test: unit.test.as_ref().map(|test| printable(&step.secrets.replace(&test.name, "[hidden]"), 500)),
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
