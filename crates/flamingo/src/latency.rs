//! Percentiles of answer times, in memory that does not grow with the run.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

/// Counts of microseconds, each cut to its seven leading bits: within 2%, in bounded memory.
#[derive(Default)]
pub(crate) struct Histogram(BTreeMap<u64, u64>);

/// In milliseconds.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Latency {
    pub(crate) p50: f64,
    pub(crate) p90: f64,
    pub(crate) p99: f64,
    pub(crate) max: f64,
}

impl Histogram {
    pub(crate) fn record(&mut self, latency: Duration) {
        let micros = (latency.as_micros() as u64).max(1);
        let cut = micros.ilog2().saturating_sub(6);
        *self.0.entry(micros >> cut << cut).or_default() += 1;
    }

    pub(crate) fn summary(&self) -> Option<Latency> {
        let total: u64 = self.0.values().sum();
        let at = |percent: u64| {
            let mut seen = 0;
            self.0.iter().find_map(|(&micros, count)| {
                seen += count;
                (seen * 100 >= total * percent).then_some(micros as f64 / 1000.0)
            })
        };
        Some(Latency { p50: at(50)?, p90: at(90)?, p99: at(99)?, max: at(100)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_those_of_the_samples() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.summary(), None);
        (1..=99).chain([1_000_000]).for_each(|micros| histogram.record(Duration::from_micros(micros)));
        assert_eq!(histogram.summary(), Some(Latency { p50: 0.05, p90: 0.09, p99: 0.099, max: 999.424 }));
    }
}
