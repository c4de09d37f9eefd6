//! Adds differences up, in memory that does not grow with the traffic.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Write,
};

use phasegate_explain::{Offline, Rule};
use phasegate_redact::{Form, redact};
use serde_json::{Value, json};

use super::compare::{Side, compare};
use crate::cli::{count, explain::printable};

#[derive(Default)]
pub(super) struct Report {
    pub(super) requests: u64,
    /// Those that either config has a zone for.
    pub(super) in_a_zone: u64,
    pub(super) different: u64,
    causes: HashMap<String, Group>,
    /// By reason: how many, and where the first is.
    skipped: BTreeMap<String, (u64, String)>,
    /// What the replay was to check and did not, each as a sentence.
    pub(super) unchecked: Vec<String>,
    /// A buffer for the cause in hand.
    cause: String,
}

#[derive(Default)]
struct Group {
    requests: u64,
    /// The number of the last request that was counted here.
    last: u64,
    samples: Vec<Sample>,
}

struct Sample {
    place: String,
    request: String,
    old: String,
    new: String,
}

impl Report {
    pub(super) fn skip(&mut self, reason: &str, place: impl FnOnce() -> String) {
        self.skipped.entry(reason.into()).or_insert_with(|| (0, place())).0 += 1;
    }

    pub(super) fn skipped_for(&self, reason: &str) -> u64 {
        self.skipped.get(reason).map_or(0, |(lines, _)| *lines)
    }

    /// Counts the request that both configs have just played. `describe` gives its place and its URL.
    pub(super) fn add(&mut self, old: &Offline, new: &Offline, describe: &dyn Fn() -> (String, String)) {
        let Some((before, after)) = old.last().zip(new.last()) else { return };
        self.requests += 1;
        self.in_a_zone += u64::from(before.zone().or(after.zone()).is_some());

        let old = Side { config: old, fate: before };
        let new = Side { config: new, fate: after };
        let mut differs = false;
        compare(old, new, &mut |cause, detail| {
            differs = true;
            self.cause.clear();
            _ = self.cause.write_fmt(cause);
            let has_room = self.causes.len() < MAX_CAUSES;
            let group = match self.causes.get_mut(&self.cause) {
                Some(group) => group,
                None => {
                    self.causes.entry(if has_room { self.cause.clone() } else { OTHERS.into() }).or_default()
                }
            };
            if std::mem::replace(&mut group.last, self.requests) == self.requests {
                return;
            }
            group.requests += 1;
            // Three times the same URL would tell no more than once.
            if group.samples.len() < MAX_SAMPLES && group.requests <= MAX_SAMPLE_TRIES {
                let (place, request) = describe();
                let [request, old, new] = [request, detail(old), detail(new)].map(shortened);
                if group.samples.iter().all(|sample| sample.request != request) {
                    group.samples.push(Sample { place, request, old, new });
                }
            }
        });
        self.different += u64::from(differs);
    }

    /// `idle` are the rules of the new config that never matched.
    pub(super) fn text(&self, idle: &[Rule<'_>]) -> String {
        let mut lines = Vec::new();
        for (cause, group) in self.ranked() {
            lines.push(format!(
                "{}, {}, {cause}",
                count(group.requests, "request"),
                self.share(group.requests)
            ));
            for Sample { place, request, old, new } in &group.samples {
                lines.push(format!("  {place}  {request}: {old} -> {new}"));
            }
            lines.push(String::new());
        }
        if !idle.is_empty() {
            lines.push(format!("{} of the new config never matched", count(idle.len() as u64, "rule")));
            for rule in idle.iter().take(MAX_LISTED) {
                let what = if rule.is_row { "(every row)".into() } else { condition(rule) };
                lines.push(format!("  {}  {}  {what}", place(rule), rule.module.unwrap_or("(zone)")));
            }
            lines.extend((idle.len() > MAX_LISTED).then(|| "  --json lists the rest".into()));
            lines.push(String::new());
        }
        if !self.unchecked.is_empty() {
            lines.push("Not checked".into());
            lines.extend(self.unchecked.iter().take(MAX_LISTED).map(|gap| format!("  {gap}")));
            lines.extend((self.unchecked.len() > MAX_LISTED).then(|| "  --json lists the rest".into()));
            lines.push(String::new());
        }
        lines.extend(self.skipped().lines().map(String::from));
        lines.push(match self.different {
            0 if !self.unchecked.is_empty() => {
                format!(
                    "{} replayed: no difference was found, but too little was checked",
                    count(self.requests, "request")
                )
            }
            0 => format!("{} replayed: none would be treated differently", count(self.requests, "request")),
            different => format!(
                "{} replayed: {different}, {}, would be treated differently",
                count(self.requests, "request"),
                self.share(different)
            ),
        });
        lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
    }

    pub(super) fn skipped(&self) -> String {
        let line = |(reason, (lines, first)): (&String, &(u64, String))| {
            format!("{} skipped: {reason} (first at {first})\n", count(*lines, "line"))
        };
        self.skipped.iter().map(line).collect()
    }

    pub(super) fn json(&self, idle: &[Rule<'_>]) -> Value {
        let sample =
            |it: &Sample| json!({ "place": it.place, "request": it.request, "old": it.old, "new": it.new });
        let cause = |(cause, group): (&String, &Group)| json!({ "cause": cause, "requests": group.requests, "samples": Vec::from_iter(group.samples.iter().map(sample)) });
        let rule = |rule: &Rule<'_>| json!({ "place": place(rule), "zone": rule.zone, "module": rule.module, "when": condition(rule) });
        let skipped = |(reason, (lines, first))| json!({ "reason": reason, "lines": lines, "first": first });
        json!({
            "requests": self.requests,
            "different": self.different,
            "causes": Vec::from_iter(self.ranked().into_iter().map(cause)),
            "never_matched": Vec::from_iter(idle.iter().map(rule)),
            "unchecked": self.unchecked,
            "skipped": Vec::from_iter(self.skipped.clone().into_iter().map(skipped)),
        })
    }

    fn ranked(&self) -> Vec<(&String, &Group)> {
        let mut causes: Vec<_> = self.causes.iter().collect();
        causes.sort_by_key(|&(cause, group)| (cause == OTHERS, std::cmp::Reverse(group.requests), cause));
        causes
    }

    /// Never 0% for some, and never 100% for nearly all.
    fn share(&self, requests: u64) -> String {
        match 100.0 * requests as f64 / self.requests as f64 {
            _ if requests == self.requests => "100%".into(),
            ..0.1 => "under 0.1%".into(),
            percent => format!("{:.1}%", percent.min(99.9)),
        }
    }
}

fn condition(rule: &Rule<'_>) -> String {
    redact(Form::Condition, &rule.condition()).into()
}

fn place(rule: &Rule<'_>) -> String {
    if rule.is_row { rule.file.into() } else { rule.place() }
}

fn shortened(text: String) -> String {
    text.char_indices().nth(200).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

const MAX_CAUSES: usize = 200;
const OTHERS: &str = "would differ for other causes";
const MAX_SAMPLES: usize = 3;
const MAX_SAMPLE_TRIES: u64 = 100;
const MAX_LISTED: usize = 50;
