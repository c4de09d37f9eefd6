//! Adds differences up, in memory that does not grow with the traffic.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Write,
};

use phasegate_proxy::explain::{Offline, Places, Rule};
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
    /// By list and position, in the new config.
    has_matched: Vec<Vec<bool>>,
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
    pub(super) fn new(config: &Offline) -> Self {
        // No request can reach a TCP zone's rules, so they are not reported as idle.
        let tcp_zones: HashSet<_> = config.tcp_zones().collect();
        let is_tcp = |list| config.places.rule((list, 0)).is_some_and(|rule| tcp_zones.contains(rule.zone));
        let lists = config.places.list_lengths().enumerate();
        Self {
            has_matched: lists.map(|(list, length)| vec![is_tcp(list); length]).collect(),
            ..Self::default()
        }
    }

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
        for &(list, position) in after.run.exchange.matched.borrow().iter() {
            let position = if new.places.is_file(list) { 0 } else { position };
            if let Some(has_matched) = self.has_matched.get_mut(list).and_then(|list| list.get_mut(position))
            {
                *has_matched = true;
            }
        }

        let (old, new, mut differs) =
            (Side { config: old, fate: before }, Side { config: new, fate: after }, false);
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

    /// `rules` are the new config's.
    pub(super) fn text(&self, rules: &Places) -> String {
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
        let idle: Vec<_> = self.never_matched(rules).collect();
        if !idle.is_empty() {
            lines.push(format!("{} of the new config never matched", count(idle.len() as u64, "rule")));
            for rule in idle.iter().take(MAX_IDLE_SHOWN) {
                let what = if rule.is_row { "(every row)".into() } else { condition(rule) };
                lines.push(format!("  {}  {}  {what}", place(rule), rule.module.unwrap_or("(zone)")));
            }
            lines.extend((idle.len() > MAX_IDLE_SHOWN).then(|| "  --json lists the rest".into()));
            lines.push(String::new());
        }
        lines.extend(self.skipped().lines().map(String::from));
        lines.push(match self.different {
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

    pub(super) fn json(&self, rules: &Places) -> Value {
        let sample =
            |it: &Sample| json!({ "place": it.place, "request": it.request, "old": it.old, "new": it.new });
        let cause = |(cause, group): (&String, &Group)| json!({ "cause": cause, "requests": group.requests, "samples": Vec::from_iter(group.samples.iter().map(sample)) });
        let idle = |rule: Rule<'_>| json!({ "place": place(&rule), "zone": rule.zone, "module": rule.module, "when": condition(&rule) });
        let skipped = |(reason, (lines, first))| json!({ "reason": reason, "lines": lines, "first": first });
        json!({
            "requests": self.requests,
            "different": self.different,
            "causes": Vec::from_iter(self.ranked().into_iter().map(cause)),
            "never_matched": Vec::from_iter(self.never_matched(rules).map(idle)),
            "skipped": Vec::from_iter(self.skipped.clone().into_iter().map(skipped)),
        })
    }

    fn ranked(&self) -> Vec<(&String, &Group)> {
        let mut causes: Vec<_> = self.causes.iter().collect();
        causes.sort_by_key(|&(cause, group)| (cause == OTHERS, std::cmp::Reverse(group.requests), cause));
        causes
    }

    fn never_matched<'a>(&self, rules: &'a Places) -> impl Iterator<Item = Rule<'a>> + use<'a> {
        let idle = self.has_matched.iter().enumerate().flat_map(|(list, positions)| {
            let idle = positions.iter().enumerate().filter(|(_, has_matched)| !**has_matched);
            idle.map(move |(position, _)| (list, position))
        });
        let mut idle: Vec<_> = idle.filter_map(|rule| rules.rule(rule)).collect();
        idle.sort_by_key(|rule| (rule.file, rule.line));
        idle.into_iter()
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
const MAX_IDLE_SHOWN: usize = 50;
