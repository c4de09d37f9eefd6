//! Reads an instance's metrics, from itself or from Prometheus, and keeps what verdicts need of them.

#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod reader;
mod text;
mod window;

use std::collections::BTreeMap;

pub(crate) use reader::Reader;
use serde::{Deserialize, Serialize};
pub(crate) use window::{Sample, Window};

use crate::plan::Bounds;

/// One line of `/metrics`.
#[derive(Debug, PartialEq)]
struct Series {
    name: String,
    labels: BTreeMap<String, String>,
    value: f64,
}

/// A sum of series that only ever rises.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Key {
    Requests(ServedBy),
    Errors(ServedBy),
    ClientErrors(ServedBy),
    /// Requests that took at most this many microseconds.
    Within(ServedBy, u64),
    Seconds(ServedBy),
    /// Those that the plan does not expect.
    Fallbacks,
    /// Requests that fell back for being outside a cohort's share.
    OutsideShare,
    Shadowed,
    Mismatches,
    Cpu,
    Counter(String),
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ServedBy {
    Phasegate,
    Legacy,
}

/// An instance's figures at one moment. A metric that it lacks is absent, and not zero.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reading {
    pub(crate) counters: BTreeMap<Key, f64>,
    pub(crate) memory: Option<f64>,
}

impl Reading {
    fn of(all: &[Series], bounds: &Bounds) -> Self {
        let mut reading = Self::default();
        for series in all.iter().filter(|series| series.value.is_finite()) {
            let label = |name: &str| series.labels.get(name).map_or("", |value| value);
            let mut add = |key, counts: bool| {
                *reading.counters.entry(key).or_default() += if counts { series.value } else { 0.0 };
            };
            let side = if label("served_by") == "legacy" { ServedBy::Legacy } else { ServedBy::Phasegate };
            for selector in bounds.counters().filter(|selector| selector.metric == series.name) {
                if selector.labels.iter().all(|(name, value)| label(name) == value) {
                    add(Key::Counter(selector.to_string()), true);
                }
            }
            match &*series.name {
                REQUESTS => {
                    add(Key::Requests(side), true);
                    add(Key::Errors(side), label("status") == "5xx");
                    add(Key::ClientErrors(side), label("status") == "4xx");
                }
                BUCKETS => {
                    // The cast turns +Inf into the greatest number.
                    let bound = label("le").parse::<f64>().map(|seconds| (seconds * 1e6).round() as u64);
                    bound.into_iter().for_each(|micros| add(Key::Within(side, micros), true));
                }
                SECONDS => add(Key::Seconds(side), true),
                FALLBACKS => {
                    add(Key::OutsideShare, label("reason") == "cohort");
                    add(Key::Fallbacks, !bounds.expected_fallbacks.iter().any(|it| it == label("reason")))
                }
                SHADOW => {
                    add(Key::Shadowed, matches!(label("result"), "match" | "mismatch"));
                    add(Key::Mismatches, label("result") == "mismatch");
                }
                CPU => add(Key::Cpu, true),
                MEMORY => reading.memory = Some(series.value),
                _ => {}
            }
        }
        reading
    }
}

pub(crate) const REQUESTS: &str = "phasegate_requests_total";
pub(crate) const BUCKETS: &str = "phasegate_request_duration_seconds_bucket";
const SECONDS: &str = "phasegate_request_duration_seconds_sum";
pub(crate) const FALLBACKS: &str = "phasegate_fallbacks_total";
pub(crate) const SHADOW: &str = "phasegate_shadow_total";
pub(crate) const CPU: &str = "process_cpu_seconds_total";
pub(crate) const MEMORY: &str = "process_resident_memory_bytes";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_add_up_by_side_and_expected_fallbacks_are_left_out() {
        let page = r#"
            phasegate_requests_total{served_by="self",status="2xx"} 87
            phasegate_requests_total{served_by="self",status="4xx"} 3
            phasegate_requests_total{served_by="self",status="5xx"} 10
            phasegate_requests_total{served_by="legacy",status="2xx"} 7
            phasegate_request_duration_seconds_bucket{served_by="legacy",le="+Inf"} 7
            phasegate_fallbacks_total{reason="cohort"} 5
            phasegate_fallbacks_total{reason="rule"} 2
            phasegate_shadow_total{result="mismatch"} 1
            phasegate_shadow_total{result="skipped"} 9
            process_cpu_seconds_total NaN"#;
        let reading = Reading::of(&text::parse(page).unwrap(), &Bounds::default());
        let expected = [
            (Key::Requests(ServedBy::Phasegate), 100.0),
            (Key::Errors(ServedBy::Phasegate), 10.0),
            (Key::Requests(ServedBy::Legacy), 7.0),
            (Key::Errors(ServedBy::Legacy), 0.0),
            (Key::ClientErrors(ServedBy::Phasegate), 3.0),
            (Key::ClientErrors(ServedBy::Legacy), 0.0),
            (Key::Within(ServedBy::Legacy, u64::MAX), 7.0),
            (Key::Fallbacks, 2.0),
            (Key::OutsideShare, 5.0),
            (Key::Shadowed, 1.0),
            (Key::Mismatches, 1.0),
        ];
        assert_eq!((reading.counters, reading.memory), (expected.into(), None));
    }
}
