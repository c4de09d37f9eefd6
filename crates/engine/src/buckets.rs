//! Leaky buckets, which space requests evenly as NGINX's `limit_req` does.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use foldhash::HashMap;
use phasegate_module::{effect::Counted, host::Bucket};

use crate::counters::millis;

/// When it is full, the buckets that would be empty soonest are forgotten.
pub(crate) struct Buckets {
    shards: [Mutex<HashMap<u64, Level>>; 64],
    shard_capacity: usize,
}

#[derive(Clone, Copy)]
struct Level {
    /// In thousandths of a request.
    excess: u64,
    /// In milliseconds, like the next.
    at: u64,
    empty_at: u64,
}

impl Buckets {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            shards: std::array::from_fn(|_| Mutex::default()),
            shard_capacity: capacity.div_ceil(64).max(2),
        }
    }

    /// Adds a request to each of `buckets`, which come with their keys' hashes, unless it would overflow any.
    pub(crate) fn throttle(&self, buckets: &[(u64, &Bucket)], now: Duration) -> Counted {
        let now = millis(now);
        let raised = |levels: &HashMap<u64, Level>, key: u64, bucket: &Bucket| {
            let leaked = |level: &Level| bucket.rate.saturating_mul(now.saturating_sub(level.at)) / 1000;
            let excess =
                levels.get(&key).map_or(0, |level| (level.excess + 1000).saturating_sub(leaked(level)));
            if excess <= bucket.burst * 1000 {
                Ok(excess)
            } else {
                Err(Duration::from_millis(excess * 1000 / bucket.rate))
            }
        };
        for (&(key, bucket), count) in buckets.iter().zip(2..).filter(|_| buckets.len() > 1) {
            if let Err(time) = raised(&self.shard(key), key, bucket) {
                return Counted::new(count, time);
            }
        }
        let mut delay = 0;
        for (&(key, bucket), count) in buckets.iter().zip(2..) {
            let mut levels = self.shard(key);
            let excess = match raised(&levels, key, bucket) {
                Ok(excess) => excess,
                Err(time) => return Counted::new(count, time),
            };
            if levels.len() >= self.shard_capacity && !levels.contains_key(&key) {
                make_room(&mut levels);
            }
            levels
                .insert(key, Level { excess, at: now, empty_at: now + (excess + 1000) * 1000 / bucket.rate });
            delay = delay.max(excess.saturating_sub(bucket.undelayed * 1000) * 1000 / bucket.rate);
        }
        Counted::new(1, Duration::from_millis(delay))
    }

    pub(crate) fn sweep(&self, now: Duration) {
        for shard in 0..self.shards.len() as u64 {
            let mut levels = self.shard(shard);
            levels.retain(|_, level| level.empty_at >= millis(now));
            let room = levels.len() * 2;
            levels.shrink_to(room);
        }
    }

    fn shard(&self, key: u64) -> MutexGuard<'_, HashMap<u64, Level>> {
        self.shards[key as usize % self.shards.len()].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn make_room(levels: &mut HashMap<u64, Level>) {
    let mut ends: Vec<_> = levels.iter().map(|(&key, level)| (level.empty_at, key)).collect();
    let middle = ends.len() / 2;
    ends.select_nth_unstable(middle).0.iter().for_each(|(_, key)| _ = levels.remove(key));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_spaced_out_and_the_rest_refused() {
        let buckets = Buckets::new(1000);
        let bucket = Bucket { key: Vec::new(), rate: 10_000, burst: 3, undelayed: 1 };
        let at = |millis| {
            let counted = buckets.throttle(&[(7, &bucket)], Duration::from_millis(millis));
            (counted.count == 1).then_some(counted.resets_in.as_millis())
        };
        assert_eq!(
            [0, 0, 0, 0, 0, 99, 100, 900].map(at),
            [Some(0), Some(0), Some(100), Some(200), None, None, Some(200), Some(0)]
        );
    }
}
