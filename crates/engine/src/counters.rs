//! The counters of one process.

mod window;

use std::{
    cmp::Reverse,
    hash::{Hash, Hasher},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::in_flight::{InFlight, Place};
use foldhash::HashMap;
use phasegate_module::effect::{Count, Counted};
use siphasher::sip::SipHasher13;
pub(crate) use window::{Slot, Window};

/// The counters behind `Count` effects, shared by all workers and bounded in memory.
///
/// When it is full, empty windows go first. Then the zones with the most counters lose those that have asked least, refusals
/// included. So a flood of new keys cannot push out a client that is being limited, least of all in another zone.
pub struct Counters {
    /// Keys are kept as keyed hashes, so that nobody can aim at another client's counter.
    secret: [AtomicU64; 2],
    shards: Box<[Shard]>,
    shard_capacity: usize,
    in_flight: InFlight,
    buckets: crate::buckets::Buckets,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<HashMap<u64, Counter>>);

#[derive(Default)]
struct Counter {
    zone: ZoneMark,
    window: Window,
}

/// Tells a zone's counters from those of others, in every process alike. Zero where an older build has not said.
pub(crate) type ZoneMark = u64;

pub(crate) fn mark_of(zone: &str) -> ZoneMark {
    SipHasher13::new().hash(zone.as_bytes())
}

impl Counters {
    /// Room for about `capacity` counters. `secret` should be random.
    pub fn new(capacity: usize, secret: [u64; 2]) -> Self {
        let count = shard_count(capacity, 256);
        let shards = (0..count).map(|_| Shard::default()).collect();
        Self {
            secret: secret.map(AtomicU64::new),
            shards,
            shard_capacity: capacity.div_ceil(count).max(2),
            in_flight: InFlight::new(),
            buckets: crate::buckets::Buckets::new(capacity),
        }
    }

    /// Performs `count` for `module` in `zone`. `now` is on any clock that never goes back.
    pub fn count(&self, zone: &str, module: &str, count: &Count, now: Duration) -> Counted {
        let now = millis(now);
        let length = millis(count.window());
        let key = self.key(zone, module, count);

        let mut windows = self.shard(key);
        if windows.len() >= self.shard_capacity && !windows.contains_key(&key) {
            make_room(&mut windows, self.shard_capacity / 2, now);
        }
        let Counter { zone: mark, window } = windows.entry(key).or_default();
        if *mark == 0 {
            *mark = mark_of(zone);
        }
        match count.limit() {
            Some(limit) => window.count_up_to(limit, length, now),
            None => window.count_fixed(length, now),
        }
    }

    /// Performs an `Errand::Throttle`, but for its waiting.
    pub fn throttle(&self, buckets: &[phasegate_module::host::Bucket], now: Duration) -> Counted {
        let hasher = SipHasher13::new_with_keys(self.secret[0].load(Relaxed), self.secret[1].load(Relaxed));
        self.buckets
            .throttle(&Vec::from_iter(buckets.iter().map(|bucket| (hasher.hash(&bucket.key), bucket))), now)
    }

    /// Performs a count of the requests in flight.
    pub(crate) fn enter(&self, zone: &str, module: &str, count: &Count) -> (Counted, Option<Place>) {
        let (total, place) =
            self.in_flight.enter(self.key(zone, module, count), count.limit().unwrap_or(u64::MAX));
        (Counted::new(total, Duration::ZERO), place)
    }

    #[inline]
    fn key(&self, zone: &str, module: &str, count: &Count) -> u64 {
        let mut hasher =
            SipHasher13::new_with_keys(self.secret[0].load(Relaxed), self.secret[1].load(Relaxed));
        hasher.write_u64(millis(count.window()));
        hasher.write_u64((zone.len() as u64) << 32 | module.len() as u64);
        for part in [zone.as_bytes(), module.as_bytes()].into_iter().chain(count.key_bytes()) {
            hasher.write(part);
        }
        hasher.finish()
    }

    /// How many counters there are.
    pub fn held(&self) -> u64 {
        (0..self.shards.len() as u64).map(|shard| self.shard(shard).len() as u64).sum()
    }

    /// Forgets every count in a window.
    pub fn clear(&self) {
        (0..self.shards.len() as u64).for_each(|shard| self.shard(shard).clear());
    }

    /// Frees the counters whose window is empty.
    pub fn sweep(&self, now: Duration) {
        self.buckets.sweep(now);
        for shard in 0..self.shards.len() as u64 {
            let mut windows = self.shard(shard);
            make_room(&mut windows, usize::MAX, millis(now));
            let room = windows.len() * 2;
            windows.shrink_to(room);
        }
    }

    /// Every slot, for [`Self::import`] in a process on the same clock: little-endian 64-bit words, two
    /// of the secret and then key, end and count of each slot. A slot that ends at zero gives the zone of those after it
    /// in its count, and a build that knows no zones takes it for one that has ended.
    pub fn export(&self, now: Duration) -> Vec<u8> {
        let mut out: Vec<u8> = self.secret.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).collect();
        for shard in 0..self.shards.len() as u64 {
            let mut zone = None;
            for (&key, counter) in self.shard(shard).iter() {
                let change = zone.replace(counter.zone).is_none_or(|last| last != counter.zone);
                for slot in change
                    .then(|| Slot::naming(counter.zone))
                    .into_iter()
                    .chain(counter.window.slots(millis(now)))
                {
                    out.extend_from_slice(
                        [key, slot.ends_at, slot.count].map(u64::to_le_bytes).as_flattened(),
                    );
                }
            }
        }
        out
    }

    /// Takes over what [`Self::export`] gave, before anything is counted here.
    pub fn import(&self, exported: &[u8]) {
        let Some((secret, windows)) = exported.as_chunks::<8>().0.split_first_chunk::<2>() else { return };
        for (word, bytes) in self.secret.iter().zip(secret) {
            word.store(u64::from_le_bytes(*bytes), Relaxed);
        }
        let mut zone = 0;
        for words in windows.as_chunks::<3>().0 {
            match words.map(u64::from_le_bytes) {
                [_, 0, named] => zone = named,
                [key, ends_at, count] => {
                    let empty = Counter { zone, window: Window::default() };
                    self.shard(key).entry(key).or_insert(empty).window.insert(Slot { ends_at, count });
                }
            }
        }
    }

    fn shard(&self, key: u64) -> MutexGuard<'_, HashMap<u64, Counter>> {
        self.shards[key as usize & (self.shards.len() - 1)].0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Leaves at most `keep` windows, so that the next call is at least as many counts away.
fn make_room(counters: &mut HashMap<u64, Counter>, keep: usize, now: u64) {
    keep_fairly(counters, keep, |counter| {
        counter.window.expire(now);
        (counter.zone, counter.window.demand())
    });
}

/// Drops the counters without demand. Then each zone keeps its highest, its second highest and so on, until there are `keep`.
/// `weigh` gives a counter's zone and demand.
pub(crate) fn keep_fairly<K: Copy + Hash + Ord, C>(
    counters: &mut HashMap<K, C>,
    keep: usize,
    weigh: impl Fn(&mut C) -> (ZoneMark, u64),
) {
    counters.retain(|_, counter| weigh(counter).1 > 0);
    if counters.len() <= keep {
        return;
    }
    let mut weighed: Vec<_> = counters.iter_mut().map(|(&key, counter)| (weigh(counter), key)).collect();
    weighed.sort_unstable();
    let zones = weighed.chunk_by(|((one, _), _), ((other, _), _)| one == other);
    let ranks = zones.flat_map(|zone| zone.iter().rev().enumerate());
    let mut ranked: Vec<_> = ranks.map(|(rank, &((_, demand), key))| (rank, Reverse(demand), key)).collect();
    ranked.select_nth_unstable(keep);
    ranked[keep..].iter().for_each(|(.., key)| _ = counters.remove(key));
}

pub(crate) fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

/// A power of two. Many shards let workers seldom meet, and keep making room in one brief. But keys fall unevenly on
/// small ones, and the fullest would forget its counts while the whole is nearly empty.
pub(crate) fn shard_count(capacity: usize, most: usize) -> usize {
    (capacity / 4096).next_power_of_two().min(most)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Numbers that are the same for the same seed.
    pub(crate) struct Random(pub(crate) u64);

    impl Random {
        pub(crate) fn below(&mut self, bound: u64) -> u64 {
            self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (self.0 >> 33) % bound
        }
    }

    /// The most of `times`, which are in order, that lie within any `length` milliseconds.
    pub(crate) fn most_in_any_window(times: &[u64], length: u64) -> u64 {
        let from = |start: usize| times[start..].partition_point(|&time| time < times[start] + length);
        (0..times.len()).map(from).max().unwrap_or(0) as u64
    }

    fn limited(counters: &Counters, limit: u64, length: u64, now: u64) -> Counted {
        let count = Count::per(Duration::from_millis(length)).up_to(limit);
        counters.count("shop", "limit", &count, Duration::from_millis(now))
    }

    #[test]
    fn no_window_has_more_than_the_limit_and_a_refusal_says_when_there_is_room() {
        for seed in 0..200 {
            let mut random = Random(seed);
            let limit = 1 + random.below(if seed % 4 == 0 { 300 } else { 20 });
            let length = [1, 30, 1000, 3_600_000][random.below(4) as usize];
            let counters = Counters::new(1000, [1, 2]);
            let mut now = 0;
            let mut passed = Vec::new();
            for _ in 0..100 {
                for _ in 0..random.below(limit / 2 + 2) {
                    let counted = limited(&counters, limit, length, now);
                    if counted.count > limit {
                        now += millis(counted.resets_in) - 1;
                        assert_eq!(limited(&counters, limit, length, now).count, limit + 1, "seed {seed}");
                        now += 1;
                        assert!(limited(&counters, limit, length, now).count <= limit, "seed {seed}");
                    }
                    passed.push(now);
                }
                now += random.below(length / 10 + 1);
                assert!(counters.export(Duration::ZERO).len() <= 16 + 23 * 24, "seed {seed}");
            }
            assert_eq!(most_in_any_window(&passed, length), limit, "seed {seed}");
        }
    }

    #[test]
    fn a_steady_client_gets_nearly_all_of_the_limit() {
        for limit in [1, 2, 10, 100, 2000] {
            for tenths in [9, 10, 11, 50] {
                let counters = Counters::new(1000, [1, 2]);
                let offered = limit * tenths;
                let passes = |request: &u64| {
                    limited(&counters, limit, 60_000, request * 600_000 / offered).count <= limit
                };
                let passed = (0..offered).filter(passes).count() as u64;
                // A limit of 1 can only take every other request of a client that is a little too fast.
                let least = if limit < 10 && tenths == 11 { offered / 2 } else { 9 * limit };
                assert!(passed >= least, "{passed} of {offered} under {limit}");
            }
        }
    }

    fn count(counters: &Counters, zone: &str, key: &str, second: u64) -> (u64, u64) {
        let count = Count::per(Duration::from_secs(10)).key(key);
        let counted = counters.count(zone, "limit", &count, Duration::from_secs(second));
        (counted.count, counted.resets_in.as_secs())
    }

    #[test]
    fn without_a_limit_a_window_opens_with_its_first_count() {
        let counters = Counters::new(1000, [1, 2]);
        assert_eq!(
            [3, 4, 12, 13].map(|second| count(&counters, "shop", "a", second)),
            [(1, 10), (2, 9), (3, 1), (1, 10)]
        );
    }

    #[test]
    fn zones_and_keys_count_apart() {
        let counters = Counters::new(1000, [1, 2]);
        let long = "k".repeat(100);
        for (zone, key) in
            [("shop", "a"), ("blog", "a"), ("shop", "b"), ("shop", &long), ("shop", &long[1..])]
        {
            assert_eq!(count(&counters, zone, key, 0).0, 1);
        }
    }

    #[test]
    fn a_flood_of_keys_stays_bounded_and_spares_the_limited_client() {
        let counters = Counters::new(2048, [1, 2]);
        (0..5).for_each(|_| _ = count(&counters, "shop", "heavy", 0));
        (0..50_000).for_each(|key| _ = count(&counters, "shop", &key.to_string(), 1));
        assert_eq!(count(&counters, "shop", "heavy", 2).0, 6);
        assert!(counters.held() <= 2048);
    }

    #[test]
    fn a_flood_of_keys_spares_a_client_that_a_limit_of_one_has_refused() {
        let counters = Counters::new(2048, [1, 2]);
        assert_eq!([0, 1].map(|now| limited(&counters, 1, 60_000, now).count), [1, 2]);
        (0..50_000).for_each(|key| _ = count(&counters, "shop", &key.to_string(), 1));
        assert_eq!(limited(&counters, 1, 60_000, 2000).count, 2);
    }

    #[test]
    fn a_flood_of_busier_keys_frees_no_client_of_another_zone_even_after_a_restart() {
        let [old, new] = [1, 3].map(|secret| Counters::new(2048, [secret, 2]));
        let flood =
            |counters| (0..70_000).for_each(|key| _ = count(counters, "blog", &(key / 7).to_string(), 1));
        count(&old, "shop", "quiet", 0);
        flood(&old);
        new.import(&old.export(Duration::from_secs(1)));
        flood(&new);
        assert_eq!(count(&new, "shop", "quiet", 2).0, 2);
    }

    #[test]
    fn nothing_is_forgotten_while_a_tenth_is_free() {
        for capacity in [1000, 8192, 40_000] {
            let counters = Counters::new(capacity, [1, 2]);
            let keys = capacity / 10 * 9;
            (0..keys).for_each(|key| _ = count(&counters, "shop", &key.to_string(), 0));
            assert_eq!(counters.held(), keys as u64);
        }
    }

    #[test]
    fn counts_pass_to_another_instance() {
        let old = Counters::new(1000, [1, 2]);
        let new = Counters::new(1000, [3, 4]);
        count(&old, "shop", "a", 0);
        new.import(&old.export(Duration::from_secs(1)));
        assert_eq!(count(&new, "shop", "a", 2), (2, 8));
    }
}
