//! Which zones have metrics of their own, and their traffic in the last five minutes.
//!
//! A series for each of 100,000 zones would swamp Prometheus. A zone keeps its place until another is far busier, so that
//! series seldom come and go.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use phasegate_module::Text;
use phasegate_telemetry::{Samples, Traffic};
use serde::{Deserialize, Serialize};

use super::history::{RECENT_COLUMNS, column_of};

/// It passes to the successor.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Busiest {
    /// By zone, and by the column of the history.
    shown: BTreeMap<String, BTreeMap<u64, Traffic>>,
    /// The other zones' requests. They are halved with each column, and so stand for about the last minute.
    #[serde(skip)]
    challengers: HashMap<Text, u64>,
    column: u64,
}

impl Busiest {
    /// Adds new traffic to `samples`. `room` is how many zones may be shown.
    pub(crate) fn count(
        &mut self,
        new: impl Iterator<Item = (Text, Traffic)>,
        room: usize,
        now: Duration,
        samples: &mut Samples,
    ) {
        let mut others = Traffic::default();
        let mut new: Vec<_> = new.collect();
        new.sort_by_key(|(_, traffic)| Reverse(traffic.requests()));
        for (zone, traffic) in new {
            let is_one_zone = *zone != *Traffic::OTHER_ZONES;
            if is_one_zone && (self.shown.len() < room || self.shown.contains_key(&*zone)) {
                self.shown
                    .entry(zone.to_string())
                    .or_default()
                    .entry(column_of(now))
                    .or_default()
                    .add(&traffic);
                traffic.add_to(samples, &zone);
                continue;
            }
            others.add(&traffic);
            if is_one_zone {
                *self.challengers.entry(zone).or_default() += traffic.requests();
            }
        }
        if others.requests() > 0 {
            others.add_to(samples, Traffic::OTHER_ZONES);
        }
    }

    /// Gives the places of quiet zones to busier ones.
    pub(crate) fn rank(&mut self, room: usize, now: Duration) {
        let column = column_of(now);
        if std::mem::replace(&mut self.column, column) != column {
            self.challengers.values_mut().for_each(|requests| *requests /= 2);
            self.challengers.retain(|_, requests| *requests > 0);
        }
        self.shown.values_mut().for_each(|columns| columns.retain(|&its, _| its + RECENT_COLUMNS > column));
        let mut holders = self.recent();
        for (zone, _) in holders.drain(room.min(holders.len())..) {
            self.shown.remove(&zone);
        }
        let mut challengers: Vec<_> =
            self.challengers.iter().map(|(zone, &requests)| (Reverse(requests), zone.clone())).collect();
        challengers.sort_unstable();
        for ((Reverse(requests), challenger), (holder, traffic)) in
            challengers.into_iter().zip(holders.into_iter().rev())
        {
            if requests < LEAST_TO_CHALLENGE || 2 * requests <= traffic.requests() {
                break;
            }
            self.shown.remove(&holder);
            self.challengers.remove(&challenger);
            self.shown.insert(challenger.to_string(), BTreeMap::new());
        }
    }

    /// The zones that are shown, with their traffic, the busiest first.
    pub(super) fn recent(&self) -> Vec<(String, Traffic)> {
        let sum = |(zone, columns): (&String, &BTreeMap<_, _>)| {
            let mut sum = Traffic::default();
            columns.values().for_each(|traffic| sum.add(traffic));
            (zone.clone(), sum)
        };
        let mut zones: Vec<_> = self.shown.iter().map(sum).collect();
        zones.sort_by_key(|(_, traffic)| Reverse(traffic.requests()));
        zones
    }

    /// Drops the series of the zones that are not shown.
    pub(crate) fn trim(&self, samples: &mut Samples) {
        samples.keep_zones(self.shown.keys().map(String::as_str).chain([Traffic::OTHER_ZONES]));
    }
}

/// A stray request is no reason to start a series.
const LEAST_TO_CHALLENGE: u64 = 5;
