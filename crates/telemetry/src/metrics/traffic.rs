//! Requests summed up: by status class and by duration, with their bytes. It serves the metrics of zones and the status page.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{BUCKETS_MICROS, bucket_bounds, bucket_of, class_of};
use crate::{Family, Samples};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Traffic {
    /// From 1xx to 5xx.
    pub by_class: [u64; 5],
    by_duration: [u64; BUCKETS_MICROS.len() + 1],
    micros: u64,
    received: u64,
    pub sent: u64,
}

impl Traffic {
    /// The label of all the zones that have no series of their own.
    pub const OTHER_ZONES: &str = "(other)";

    #[inline]
    pub(super) fn count(&mut self, status: u16, micros: u64, received: u64, sent: u64) {
        self.by_class[class_of(status)] += 1;
        self.by_duration[bucket_of(micros)] += 1;
        self.micros += micros;
        self.received += received;
        self.sent += sent;
    }

    /// That of all requests, by status and duration.
    pub fn of_all(samples: &Samples) -> Self {
        let mut traffic = Self::default();
        for served_by in ["self", "legacy"].map(|name| ("served_by", name)) {
            for (class, count) in (1..).zip(&mut traffic.by_class) {
                *count += samples.value(Family::Requests, &[served_by, ("status", &format!("{class}xx"))]);
            }
            let mut below = 0;
            for (bound, count) in bucket_bounds().zip(&mut traffic.by_duration) {
                let up_to =
                    samples.value_of_part(Family::RequestDuration, "_bucket", &[served_by, ("le", &bound)]);
                *count += up_to.saturating_sub(std::mem::replace(&mut below, up_to));
            }
        }
        traffic
    }

    pub fn requests(&self) -> u64 {
        self.by_class.iter().sum()
    }

    /// Answers with a status from 500 on.
    pub fn errors(&self) -> u64 {
        self.by_class[4]
    }

    /// About the time within which this share of the requests ended. Within a bucket they are taken to be evenly spread.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let mut rank = share * self.by_duration.iter().sum::<u64>() as f64;
        let mut low = 0;
        for (&count, high) in self.by_duration.iter().zip(BUCKETS_MICROS) {
            if count > 0 && rank <= count as f64 {
                return Some(Duration::from_micros(low + ((high - low) as f64 * rank / count as f64) as u64));
            }
            rank -= count as f64;
            low = high;
        }
        (rank > 0.0).then(|| Duration::from_micros(low))
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    /// Leaves what it has beyond `floor`.
    pub fn subtract(&mut self, floor: &Self) {
        self.combine(floor, u64::saturating_sub);
    }

    /// Adds it to the series of `zone`.
    pub fn add_to(&self, samples: &mut Samples, zone: &str) {
        let zone = ("zone", zone);
        for (class, count) in (1..).zip(self.by_class) {
            samples.add(Family::ZoneRequests, &[zone, ("status", &format!("{class}xx"))], count);
        }
        let mut below = 0;
        for (bound, count) in bucket_bounds().zip(self.by_duration) {
            below += count;
            samples.add_part(Family::ZoneRequestDuration, "_bucket", &[zone, ("le", &bound)], below as f64);
        }
        samples.add_part(Family::ZoneRequestDuration, "_count", &[zone], below as f64);
        samples.add_part(Family::ZoneRequestDuration, "_sum", &[zone], self.micros as f64 / 1e6);
        samples.add(Family::ZoneReceivedBytes, &[zone], self.received);
        samples.add(Family::ZoneSentBytes, &[zone], self.sent);
    }

    fn combine(&mut self, other: &Self, join: fn(u64, u64) -> u64) {
        let ours = self.by_class.iter_mut().chain(&mut self.by_duration).chain([
            &mut self.micros,
            &mut self.received,
            &mut self.sent,
        ]);
        let theirs = other.by_class.into_iter().chain(other.by_duration).chain([
            other.micros,
            other.received,
            other.sent,
        ]);
        ours.zip(theirs).for_each(|(ours, theirs)| *ours = join(*ours, theirs));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_lies_in_the_bucket_of_its_request() {
        let mut traffic = Traffic::default();
        assert_eq!(traffic.quantile(0.5), None);
        (0..90).for_each(|_| traffic.count(200, 700, 0, 0));
        (0..9).for_each(|_| traffic.count(200, 300_000, 0, 0));
        traffic.count(504, 90_000_000, 0, 0);
        let millis = |share| traffic.quantile(share).unwrap().as_secs_f64() * 1000.0;
        assert!((0.5..=1.0).contains(&millis(0.5)) && (250.0..=500.0).contains(&millis(0.95)));
        assert_eq!((millis(1.0), traffic.errors()), (60_000.0, 1));
    }
}
