//! What a run found, and its four forms. All text in a [`Report`] is free of secrets and control characters; each
//! form adds only its own escaping.

mod html;
mod junit;
mod outputs;
mod reproduce;
mod rows;
mod secrets;
mod terminal;

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

pub(crate) use outputs::Outputs;
pub(crate) use reproduce::Reproducer;
pub(crate) use rows::{Row, side_by_side};
pub(crate) use secrets::Secrets;
use serde::Serialize;

use crate::{
    args::Mode,
    compare::{Ignore, Noise},
    finding::Side,
    inputs::{Reading, Skipped, Unit},
    latency::Latency,
    play::Player,
};

/// All that a [`Report`] is made from.
pub(crate) struct Results<'a> {
    pub(crate) mode: Mode,
    pub(crate) players: Vec<&'a Player>,
    pub(crate) units: &'a [Unit],
    /// For each of `units`.
    pub(crate) counts: Vec<Counts>,
    pub(crate) causes: Vec<Cause>,
    pub(crate) noise: &'a Noise,
    pub(crate) ignored: &'a BTreeMap<Ignore, u64>,
    pub(crate) secrets: &'a Secrets,
    pub(crate) reading: Reading,
    pub(crate) fallback: Option<Fallback>,
    pub(crate) gaps: Vec<String>,
    pub(crate) elapsed: Duration,
}

#[derive(Serialize)]
pub(crate) struct Report {
    command: Mode,
    pub(crate) verdict: Verdict,
    summary: String,
    total: u64,
    passed: u64,
    failed: u64,
    without_verdict: u64,
    seconds: f64,
    sides: BTreeMap<Side, SideFigures>,
    fallback: Option<Fallback>,
    causes: Vec<Cause>,
    noise: Vec<Varied>,
    ignored: BTreeMap<String, u64>,
    skipped: Vec<Skipped>,
    sent_without_credentials: u64,
    /// What the run was to check and did not, each as a sentence.
    unchecked: Vec<String>,
    #[serde(skip)]
    units: Vec<UnitResult>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Pass,
    Fail,
    Inconclusive,
}

#[derive(Serialize)]
struct SideFigures {
    url: String,
    statuses: BTreeMap<u16, u64>,
    latency_ms: Option<Latency>,
}

#[derive(Serialize)]
pub(crate) struct Fallback {
    answers: Option<u64>,
    text: String,
}

#[derive(Serialize)]
pub(crate) struct Cause {
    pub(crate) title: String,
    pub(crate) count: u64,
    pub(crate) examples: Vec<Example>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Example {
    pub(crate) place: String,
    pub(crate) test: Option<String>,
    pub(crate) request: String,
    pub(crate) field: String,
    /// By `legacy` and `new`, or by `expected` and a side. These names sort in the order in which they are shown.
    #[serde(flatten)]
    pub(crate) values: BTreeMap<&'static str, Option<String>>,
    pub(crate) curl: BTreeMap<Side, String>,
    #[serde(skip)]
    pub(crate) rows: Vec<Row>,
    /// The lowest are shown.
    #[serde(skip)]
    pub(crate) rank: (bool, usize, u64),
}

#[derive(Serialize)]
struct Varied {
    field: String,
    count: u64,
    forms: Vec<String>,
}

/// How the cases of one [`Unit`] ended.
#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub(crate) total: u64,
    pub(crate) failed: u64,
    pub(crate) without_verdict: u64,
    /// The first example of each of its first causes.
    pub(crate) causes: BTreeMap<String, Example>,
}

struct UnitResult {
    file: String,
    name: Option<String>,
    counts: Counts,
}

impl Report {
    pub(crate) fn new(results: Results<'_>) -> Self {
        let Results { units, counts, secrets, reading, .. } = results;
        let sum = |count: fn(&Counts) -> u64| counts.iter().map(count).sum::<u64>();
        let (total, failed, without_verdict) =
            (sum(|it| it.total), sum(|it| it.failed), sum(|it| it.without_verdict));
        let sides = results.players.iter().map(|player| {
            let (url, figures) = (player.client.target.to_string(), player.figures.take());
            (
                player.side,
                SideFigures { url, statuses: figures.statuses, latency_ms: figures.latency.summary() },
            )
        });
        let noise = results.noise.list().map(|(field, count, forms)| {
            let forms = forms.iter().map(|form| printable(&secrets.replace(form.trim(), "[hidden]"), 100));
            // What two values of a secret share may be most of it.
            let forms = if secrets.hides(field) { Vec::new() } else { forms.collect() };
            Varied { field: printable(field, 200), count, forms }
        });
        let unit_results = units.iter().zip(counts).map(|(unit, counts)| UnitResult {
            file: printable(&unit.path.to_string_lossy(), 500),
            name: unit.test.as_ref().map(|test| printable(&secrets.replace(&test.name, "[hidden]"), 500)),
            counts,
        });
        let skipped =
            reading.skipped.into_values().map(|it| Skipped { first: printable(&it.first, 500), ..it });
        let mut report = Self {
            command: results.mode,
            verdict: Verdict::Inconclusive,
            summary: String::new(),
            total,
            passed: total - failed - without_verdict,
            failed,
            without_verdict,
            seconds: results.elapsed.as_millis() as f64 / 1000.0,
            sides: sides.collect(),
            fallback: results.fallback,
            causes: results.causes,
            noise: noise.collect(),
            ignored: results.ignored.iter().map(|(rule, &count)| (printable(&rule.0, 200), count)).collect(),
            skipped: skipped.collect(),
            sent_without_credentials: reading.without_credentials,
            units: unit_results.collect(),
            unchecked: results.gaps.iter().map(|gap| printable(gap, 1000)).collect(),
        };
        report.conclude();
        report
    }

    fn conclude(&mut self) {
        self.verdict = match (self.failed, self.without_verdict) {
            (0, 0) if self.unchecked.is_empty() => Verdict::Pass,
            (0, ..) => Verdict::Inconclusive,
            _ => Verdict::Fail,
        };
        let (all, good, bad) = match self.command {
            Mode::Run => ("run", "passed", "failed"),
            Mode::Compare => ("compared", "alike", "different"),
        };
        let undecided = Some(self.without_verdict).filter(|&count| count > 0);
        let undecided = undecided.map_or(String::new(), |count| format!(", {count} without a verdict"));
        let counts =
            format!("{} {all}, {} {good}, {} {bad}{undecided}", self.total, self.passed, self.failed);
        let is_partial = self.verdict == Verdict::Inconclusive && !self.unchecked.is_empty();
        self.summary = if is_partial { counts + ", but too little was checked" } else { counts };
    }

    /// What else a reader must know to weigh the verdict, each with a heading.
    fn notes(&self) -> Vec<(&'static str, String)> {
        let mut notes = Vec::new();
        for Varied { field, count, forms } in &self.noise {
            notes.push(("Noise", format!("{field} ({count}) {}", forms.join("  ")).trim_end().into()));
        }
        notes.extend(self.ignored.iter().map(|(rule, count)| ("Ignored", format!("{rule} ({count})"))));
        for Skipped { reason, count, first } in &self.skipped {
            let advice = if reason.starts_with("unsafe") { "; --unsafe-methods sends them" } else { "" };
            notes.push(("Skipped", format!("{count} {reason}, first at {first}{advice}")));
        }
        if self.sent_without_credentials > 0 {
            let count = self.sent_without_credentials;
            notes.push((
                "Removed",
                format!("credentials from {count} recorded requests; --send-credentials keeps them"),
            ));
        }
        notes.extend(self.fallback.iter().map(|fallback| ("Fallback", fallback.text.clone())));
        notes.extend(self.unchecked.iter().map(|gap| ("Unchecked", gap.clone())));
        notes
    }
}

impl SideFigures {
    /// Such as `12 2xx, 1 4xx`.
    fn classes(&self) -> String {
        let mut classes = BTreeMap::<u16, u64>::new();
        self.statuses.iter().for_each(|(status, count)| *classes.entry(status / 100).or_default() += count);
        classes.iter().map(|(class, count)| format!("{count} {class}xx")).collect::<Vec<_>>().join(", ")
    }

    fn percentiles(&self) -> [String; 4] {
        let all =
            self.latency_ms.as_ref().map(|it| [it.p50, it.p90, it.p99, it.max].map(|ms| format!("{ms:.2}")));
        all.unwrap_or_else(|| ["-"; 4].map(String::from))
    }
}

impl Verdict {
    pub(crate) fn exit_code(self) -> ExitCode {
        ExitCode::from(match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Inconclusive => 2,
        })
    }

    fn word(self) -> &'static str {
        match self {
            Self::Pass => "PASS",
            Self::Fail => "FAIL",
            Self::Inconclusive => "INCONCLUSIVE",
        }
    }
}

impl Fallback {
    pub(crate) fn counted(answers: u64, of: u64) -> Self {
        let caveat = if answers > 0 { ", and prove nothing about its own code" } else { "" };
        Self {
            answers: Some(answers),
            text: format!("{answers} of new's {of} answers came from legacy{caveat}"),
        }
    }

    pub(crate) fn unknown(reason: &str) -> Self {
        Self { answers: None, text: format!("unknown; {reason}") }
    }
}

/// Two values, fit to show. Long ones are cut to where they start to differ.
pub(crate) fn excerpts(field: &str, values: [Option<&str>; 2], secrets: &Secrets) -> [Option<String>; 2] {
    let ends_a_line = values.iter().flatten().all(|value| value.ends_with('\n'));
    let values =
        values.map(|value| value.map(|it| secrets.show(field, &it[..it.len() - usize::from(ends_a_line)])));
    let shared = match &values {
        [Some(one), Some(other)] if one != other => {
            one.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count()
        }
        _ => 0,
    };
    values.map(|value| {
        value.map(|value| match shared {
            ..200 => printable(&value, 300),
            _ => format!("…{}", printable(&value[value.floor_char_boundary(shared - 60)..], 300)),
        })
    })
}

/// At most `most` characters, none of which can move a cursor, reorder text or break XML.
pub(crate) fn printable(text: &str, most: usize) -> String {
    let mut out = String::new();
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == most => return out + "…",
            '\0'..' '
            | '\x7f'..='\u{9f}'
            | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => out.extend(character.escape_default()),
            _ => out.push(character),
        }
    }
    out
}

/// Text for HTML or XML, between tags or in a quoted attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
