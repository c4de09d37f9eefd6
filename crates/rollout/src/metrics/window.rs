//! How far counters rose between samples.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Key, Reading};

/// A reading, and when it was taken, counted from the start of the bake.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub(crate) at: Duration,
    pub(crate) reading: Reading,
}

/// What happened between the first and the last of some samples.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Window {
    pub(crate) increases: Vec<(Key, f64)>,
    pub(crate) memory: Option<f64>,
    pub(crate) memory_growth: Option<f64>,
}

impl Window {
    /// A step in which a counter fell is left out: the process restarted, and what it had counted is unknown.
    pub(crate) fn over(samples: &[Sample]) -> Self {
        let Some(last) = samples.last() else { return Self::default() };
        let mut increases: BTreeMap<&Key, f64> = last.reading.counters.keys().map(|key| (key, 0.0)).collect();
        let (mut seen, mut growth) = (BTreeSet::new(), 0.0);
        for pair in samples.windows(2) {
            let (before, after) = (&pair[0].reading, &pair[1].reading);
            seen.extend(before.counters.keys());
            let fell = |(key, old): (&Key, &f64)| after.counters.get(key).is_some_and(|new| new < old);
            if before.counters.is_empty() || before.counters.iter().any(fell) {
                continue;
            }
            for (key, new) in &after.counters {
                // A series that is new began at zero. One that is back after a gap did not.
                let old = before.counters.get(key).unwrap_or(if seen.contains(key) { new } else { &0.0 });
                increases.entry(key).and_modify(|sum| *sum += new - old);
            }
            growth += after.memory.zip(before.memory).map_or(0.0, |(new, old)| new - old);
        }
        Self {
            increases: increases.into_iter().map(|(key, sum)| (key.clone(), sum)).collect(),
            memory: last.reading.memory,
            memory_growth: last.reading.memory.map(|_| growth.max(0.0)),
        }
    }

    /// Several instances as one: their counts together, and their mean memory.
    pub(crate) fn pool(windows: &[Self]) -> Self {
        let mut increases = BTreeMap::<Key, f64>::new();
        for (key, increase) in windows.iter().flat_map(|window| &window.increases) {
            *increases.entry(key.clone()).or_default() += increase;
        }
        let mean = |gauge: fn(&Self) -> Option<f64>| {
            let values: Vec<f64> = windows.iter().filter_map(gauge).collect();
            (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
        };
        Self {
            increases: increases.into_iter().collect(),
            memory: mean(|window| window.memory),
            memory_growth: mean(|window| window.memory_growth),
        }
    }

    /// The sum of the counters that are `wanted`, if the instance has any of them.
    pub(crate) fn sum(&self, wanted: impl Fn(&Key) -> bool) -> Option<f64> {
        self.increases.iter().filter(|(key, _)| wanted(key)).map(|(_, it)| *it).reduce(|a, b| a + b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn increase(values: &[Option<f64>]) -> Option<f64> {
        let sample = |value: &Option<f64>| {
            let counters =
                value.map(|it| (Key::Fallbacks, it)).into_iter().chain([(Key::Cpu, 1.0)]).collect();
            Sample { at: Duration::ZERO, reading: Reading { counters, memory: None } }
        };
        Window::over(&Vec::from_iter(values.iter().map(sample))).sum(|key| *key == Key::Fallbacks)
    }

    #[test]
    fn a_counter_that_resets_gives_no_negative_or_huge_rate() {
        assert_eq!(increase(&[1e9, 1e9 + 10.0, 3.0, 8.0].map(Some)), Some(15.0));
        assert_eq!(increase(&[1e9, 1e9 - 1.0, 1e9 + 4.0].map(Some)), Some(5.0));
    }

    #[test]
    fn series_may_come_and_go() {
        assert_eq!(increase(&[None, Some(4.0), Some(6.0)]), Some(6.0));
        assert_eq!(increase(&[Some(1e9), None, Some(1e9), Some(1e9 + 2.0)]), Some(2.0));
        assert_eq!(increase(&[Some(1.0), Some(2.0), None]), None);
    }
}
