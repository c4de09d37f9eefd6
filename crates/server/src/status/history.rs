//! Recent counts, for the graphs of the status page.

use std::{collections::BTreeMap, time::Duration};

use phasegate_telemetry::Traffic;
use serde::{Deserialize, Serialize};

/// The requests of the last hour, in at most [`COLUMNS`] columns. It passes to the successor, so its
/// times are on the clock that processes share.
///
/// The default is for a predecessor that kept none: the first totals are then of unknown age, and are not drawn.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct History {
    /// The highest totals so far. A draining generation reports late, so totals can dip just after a restart.
    seen: Option<Counts>,
    /// By the column's number since the clock began. Those without traffic are left out.
    columns: BTreeMap<u64, Counts>,
    /// When the first totals were seen.
    since: Option<Duration>,
}

/// Requests, by how they went and by who answered.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(super) struct Counts {
    pub(super) traffic: Traffic,
    pub(super) served: u64,
    /// By reason, which is text because another generation may know other reasons.
    pub(super) fallbacks: BTreeMap<String, u64>,
}

impl History {
    /// For counters that start at zero.
    pub(crate) fn fresh() -> Self {
        Self { seen: Some(Counts::default()), ..Self::default() }
    }

    /// Books what `totals` have gained to the column of `now`.
    pub(super) fn record(&mut self, now: Duration, totals: Counts) {
        let current = column_of(now);
        let seen = self.seen.get_or_insert_with(|| totals.clone());
        if self.since.is_none() {
            // A predecessor may have kept only who answered.
            if seen.total() > 0 {
                seen.traffic = totals.traffic.clone();
            }
            self.since = Some(now);
        }
        let gain = totals.above(seen);
        seen.add(&gain);
        if gain.total() > 0 {
            self.columns.entry(current).or_default().add(&gain);
        }
        self.columns.retain(|&column, _| current.checked_sub(column).is_some_and(|age| age < COLUMNS));
    }

    /// How long the last `count` columns have been counting.
    pub(super) fn seconds_in(&self, count: u64, now: Duration) -> f64 {
        let start = Duration::from_secs((column_of(now) + 1).saturating_sub(count) * COLUMN_SECONDS);
        now.saturating_sub(start.max(self.since.unwrap_or(now))).as_secs_f64().max(1.0)
    }

    /// Every column, oldest first. The last holds `now`.
    pub(super) fn last_hour(&self, now: Duration) -> Vec<Counts> {
        let aged = |age| self.columns.get(&column_of(now).checked_sub(age)?).cloned();
        (0..COLUMNS).rev().map(|age| aged(age).unwrap_or_default()).collect()
    }
}

impl Counts {
    pub(crate) fn sum(columns: &[Self]) -> Self {
        let mut sum = Self::default();
        columns.iter().for_each(|column| sum.add(column));
        sum
    }

    pub(super) fn fell_back(&self) -> u64 {
        self.fallbacks.values().sum()
    }

    pub(crate) fn total(&self) -> u64 {
        self.served + self.fell_back()
    }

    fn add(&mut self, other: &Self) {
        self.served += other.served;
        self.traffic.add(&other.traffic);
        for (reason, count) in &other.fallbacks {
            *self.fallbacks.entry(reason.clone()).or_default() += count;
        }
    }

    fn above(mut self, floor: &Self) -> Self {
        self.served = self.served.saturating_sub(floor.served);
        self.traffic.subtract(&floor.traffic);
        self.fallbacks.retain(|reason, count| {
            *count = count.saturating_sub(floor.fallbacks.get(reason).copied().unwrap_or(0));
            *count > 0
        });
        self
    }
}

pub(super) fn column_of(time: Duration) -> u64 {
    time.as_secs() / COLUMN_SECONDS
}

pub(super) const COLUMNS: u64 = 120;
pub(super) const COLUMN_SECONDS: u64 = 30;
/// Five minutes.
pub(super) const RECENT_COLUMNS: u64 = 10;

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(served: u64, by_mode: u64) -> Counts {
        Counts { served, fallbacks: [("mode".into(), by_mode)].into(), ..Counts::default() }
    }

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn requests_before_the_first_look_count_after_a_fresh_start() {
        let (mut history, mut totals) = (History::fresh(), counts(2, 0));
        totals.traffic.by_class[4] = 2;
        history.record(at(5), totals);
        assert_eq!(Counts::sum(&history.last_hour(at(5))).traffic.errors(), 2);
    }

    #[test]
    fn a_gain_lands_in_its_own_column_and_quiet_ones_stay_empty() {
        let mut history = History::fresh();
        for (time, totals) in [(5, counts(1, 1)), (10, counts(3, 1)), (35, counts(3, 1)), (60, counts(4, 3))]
        {
            history.record(at(time), totals);
        }
        assert_eq!(history.last_hour(at(60))[117..], [counts(3, 1), Counts::default(), counts(1, 2)]);
    }

    #[test]
    fn only_an_hour_is_kept() {
        let mut history = History::fresh();
        (0..2000).for_each(|step| history.record(at(step * 5), counts(step, 0)));
        assert_eq!(history.columns.len(), 120);
        history.record(at(10_000 + 3600), counts(1999, 0));
        assert!(history.columns.is_empty());
    }

    #[test]
    fn a_dip_in_the_totals_is_not_counted_twice() {
        let mut history = History::fresh();
        [10, 7, 11].into_iter().for_each(|total| history.record(at(0), counts(total, total)));
        assert_eq!(Counts::sum(&history.last_hour(at(0))), counts(11, 11));
    }

    #[test]
    fn totals_from_a_predecessor_without_history_are_not_drawn() {
        let mut history: History = serde_json::from_str("{}").unwrap();
        history.record(at(0), counts(1000, 500));
        history.record(at(5), counts(1002, 501));
        assert_eq!(Counts::sum(&history.last_hour(at(5))), counts(2, 1));
    }
}
