//! A figure, with the range in which chance could have put it.

use std::collections::BTreeMap;

use crate::{
    metrics::{self, Key, ServedBy, Window},
    plan::Measure,
};

/// A window, or the part of its requests that one side served.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) window: &'a Window,
    pub(super) side: Option<ServedBy>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub(super) low: f64,
    pub(super) value: f64,
    pub(super) high: f64,
    /// How many requests it rests on.
    pub(super) count: f64,
    /// For a percentile: the edges of its histogram bucket, and the mean, which is exact.
    pub(super) bucket: Option<(f64, f64)>,
    pub(super) mean: Option<f64>,
}

impl View<'_> {
    pub(super) fn requests(self) -> f64 {
        self.sum(Key::Requests).unwrap_or(0.0)
    }

    /// The error is the name of the metric that is missing.
    pub(super) fn estimate(self, measure: &Measure, quantile: f64) -> Result<Estimate, String> {
        let all = Self { side: None, ..self }.sum(Key::Requests).ok_or(metrics::REQUESTS)?;
        let of = |wanted: Key| self.window.sum(|key| *key == wanted);
        let exact = |value| Estimate { low: value, value, high: value, count: all, ..Estimate::default() };
        Ok(match measure {
            Measure::ErrorRate => rate(self.sum(Key::Errors).unwrap_or(0.0), self.requests()),
            Measure::ClientErrorRate => rate(self.sum(Key::ClientErrors).unwrap_or(0.0), self.requests()),
            Measure::Latency => self.percentile(quantile).ok_or(metrics::BUCKETS)?,
            Measure::FallbackRate => rate(of(Key::Fallbacks).ok_or(metrics::FALLBACKS)?, all),
            Measure::ShadowMismatches => {
                rate(of(Key::Mismatches).unwrap_or(0.0), of(Key::Shadowed).ok_or(metrics::SHADOW)?)
            }
            Measure::Cpu => exact(of(Key::Cpu).ok_or(metrics::CPU)? / all.max(1.0)),
            Measure::Memory => exact(self.window.memory.ok_or(metrics::MEMORY)?),
            Measure::MemoryGrowth => exact(self.window.memory_growth.ok_or(metrics::MEMORY)?),
            Measure::Counter(name) => rate(of(Key::Counter(name.to_string())).ok_or(name.to_string())?, all),
        })
    }

    fn has(self, side: ServedBy) -> bool {
        self.side.is_none_or(|own| own == side)
    }

    pub(super) fn sum(self, key_of: fn(ServedBy) -> Key) -> Option<f64> {
        let sides = [ServedBy::Phasegate, ServedBy::Legacy];
        self.window.sum(|key| sides.iter().any(|&side| self.has(side) && *key == key_of(side)))
    }

    /// Interpolates within a bucket, as Prometheus does. Chance moves the rank, and with it the value.
    fn percentile(self, quantile: f64) -> Option<Estimate> {
        let mut buckets = BTreeMap::<u64, f64>::new();
        for (key, count) in &self.window.increases {
            if let Key::Within(side, micros) = key {
                *buckets.entry(*micros).or_default() += if self.has(*side) { *count } else { 0.0 };
            }
        }
        let count = *buckets.get(&u64::MAX)?;
        let locate = |quantile: f64| {
            let (mut lower, mut below, rank) = (0.0, 0.0, quantile * count);
            for (&micros, &within) in &buckets {
                let upper = if micros == u64::MAX { lower } else { micros as f64 / 1e6 };
                if within >= rank && within > below {
                    return (lower + (upper - lower) * (rank - below) / (within - below), (lower, upper));
                }
                lower = upper;
                below = within;
            }
            (0.0, (0.0, 0.0))
        };
        let (ranks, (value, bucket)) = (rate(quantile * count, count), locate(quantile));
        let mean = self.sum(Key::Seconds).map(|seconds| seconds / count.max(1.0));
        Some(Estimate {
            low: locate(ranks.low).0,
            value,
            high: locate(ranks.high).0,
            count,
            bucket: Some(bucket),
            mean,
        })
    }
}

/// Wilson's score interval, which holds up near zero. A counter that can rise more than once for a request
/// gets the same interval for a Poisson count.
fn rate(events: f64, count: f64) -> Estimate {
    if count <= 0.0 {
        return Estimate { high: 1.0, ..Estimate::default() };
    }
    let (value, squared) = (events / count, Z * Z);
    let (variance, scale) =
        if value <= 1.0 { (events * (1.0 - value), count + squared) } else { (events, count) };
    let (middle, reach) = (events + squared / 2.0, Z * (variance + squared / 4.0).sqrt());
    let (low, high) = ((middle - reach) / scale, (middle + reach) / scale);
    Estimate { low: low.clamp(0.0, value), value, high: high.max(value), count, ..Estimate::default() }
}

/// Chance goes beyond this once in 4,000 looks; a bake takes many, at several figures.
const Z: f64 = 3.5;
