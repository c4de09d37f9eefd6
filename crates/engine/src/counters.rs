use std::{
    hash::Hasher,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use phasegate_module::effect::{Count, Counted};
use siphasher::sip::SipHasher13;

/// The counters behind `Count` effects, shared by all workers and bounded in memory.
///
/// When it is full, ended windows go first, and then the half with the lowest counts: a flood of new keys
/// cannot push out a client that is being limited.
pub struct Counters {
    /// Keys are kept as keyed hashes, so that nobody can aim at another client's counter.
    secret: [AtomicU64; 2],
    shards: Box<[Shard]>,
    shard_capacity: usize,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<HashMap<u64, Window>>);

#[derive(Clone, Copy)]
struct Window {
    ends_at_millis: u64,
    count: u64,
}

impl Counters {
    /// Room for about `capacity` counters. `secret` should be random.
    pub fn new(capacity: usize, secret: [u64; 2]) -> Self {
        let count = shard_count(capacity, 256);
        let shards = (0..count).map(|_| Shard::default()).collect();
        Self { secret: secret.map(AtomicU64::new), shards, shard_capacity: capacity.div_ceil(count).max(2) }
    }

    /// Performs `count` for `module` in `zone`. `now` is on any clock that never goes back.
    pub fn count(&self, zone: &str, module: &str, count: &Count, now: Duration) -> Counted {
        let (now, length) = (millis(now), millis(count.window()));
        let mut hasher =
            SipHasher13::new_with_keys(self.secret[0].load(Relaxed), self.secret[1].load(Relaxed));
        hasher.write_u64(length);
        hasher.write_u64((zone.len() as u64) << 32 | module.len() as u64);
        for part in [zone.as_bytes(), module.as_bytes()].into_iter().chain(count.key_bytes()) {
            hasher.write(part);
        }
        let key = hasher.finish();

        let mut windows = self.shard(key);
        if windows.len() >= self.shard_capacity && !windows.contains_key(&key) {
            make_room(&mut windows, self.shard_capacity / 2, now);
        }
        let window = windows.entry(key).or_insert(Window { ends_at_millis: 0, count: 0 });
        if window.ends_at_millis <= now {
            *window = Window { ends_at_millis: now.saturating_add(length), count: 0 };
        }
        window.count += 1;
        Counted::new(window.count, Duration::from_millis(window.ends_at_millis - now))
    }

    /// Frees the counters whose window has ended.
    pub fn sweep(&self, now: Duration) {
        for shard in 0..self.shards.len() as u64 {
            let mut windows = self.shard(shard);
            windows.retain(|_, window| window.ends_at_millis > millis(now));
            let room = windows.len() * 2;
            windows.shrink_to(room);
        }
    }

    /// Every open window, for [`Self::import`] in a process on the same clock: little-endian 64-bit words, two
    /// of the secret and then key, end and count of each window.
    pub fn export(&self, now: Duration) -> Vec<u8> {
        let mut out: Vec<u8> = self.secret.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).collect();
        for shard in 0..self.shards.len() as u64 {
            for (&key, window) in
                self.shard(shard).iter().filter(|(_, window)| window.ends_at_millis > millis(now))
            {
                out.extend_from_slice(
                    [key, window.ends_at_millis, window.count].map(u64::to_le_bytes).as_flattened(),
                );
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
        for words in windows.as_chunks::<3>().0 {
            let [key, ends_at_millis, count] = words.map(u64::from_le_bytes);
            self.shard(key).insert(key, Window { ends_at_millis, count });
        }
    }

    fn shard(&self, key: u64) -> MutexGuard<'_, HashMap<u64, Window>> {
        self.shards[key as usize & (self.shards.len() - 1)].0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Leaves at most `keep` windows, so that the next call is at least as many counts away.
fn make_room(windows: &mut HashMap<u64, Window>, keep: usize, now: u64) {
    windows.retain(|_, window| window.ends_at_millis > now);
    if windows.len() > keep {
        let mut ranked: Vec<_> =
            windows.iter().map(|(&key, window)| (window.count, window.ends_at_millis, key)).collect();
        let (lowest, _, _) = ranked.select_nth_unstable(windows.len() - keep);
        lowest.iter().for_each(|(_, _, key)| _ = windows.remove(key));
    }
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
mod tests {
    use super::*;

    fn count(counters: &Counters, zone: &str, key: &str, second: u64) -> (u64, u64) {
        let count = Count::per(Duration::from_secs(10)).key(key);
        let counted = counters.count(zone, "limit", &count, Duration::from_secs(second));
        (counted.count, counted.resets_in.as_secs())
    }

    #[test]
    fn a_window_opens_with_its_first_count() {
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
        assert!(counters.export(Duration::ZERO).len() <= 16 + 2048 * 24);
    }

    #[test]
    fn nothing_is_forgotten_while_a_tenth_is_free() {
        for capacity in [1000, 8192, 40_000] {
            let (counters, keys) = (Counters::new(capacity, [1, 2]), capacity / 10 * 9);
            (0..keys).for_each(|key| _ = count(&counters, "shop", &key.to_string(), 0));
            assert_eq!(counters.export(Duration::ZERO).len(), 16 + keys * 24);
        }
    }

    #[test]
    fn counts_pass_to_another_instance() {
        let (old, new) = (Counters::new(1000, [1, 2]), Counters::new(1000, [3, 4]));
        count(&old, "shop", "a", 0);
        new.import(&old.export(Duration::from_secs(1)));
        assert_eq!(count(&new, "shop", "a", 2), (2, 8));
    }
}
