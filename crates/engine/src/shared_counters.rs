//! One instance's side of the counters that a fleet shares through a store, such as Redis.
//!
//! A count is answered at once, from the store's last total and what has passed here since. The host carries
//! [`Tally`]s to the store and its totals back. Between two totals only an allowance may pass, which
//! is what bounds the fleet's overshoot however fast requests come.

use std::{
    collections::VecDeque,
    hash::Hasher,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use phasegate_module::{
    Text,
    effect::{Count, Counted},
};
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::counters::{millis, shard_count};

/// The counters behind [shared](Count::shared_up_to) `Count` effects. It is bounded in memory the way that
/// [`Counters`](crate::Counters) is.
pub struct SharedCounters {
    shards: Box<[Mutex<Shard>]>,
    shard_capacity: usize,
    /// How many instances use the store; 0 while it is out of reach.
    instances: AtomicU64,
}

/// What all instances of a fleet agree on.
#[derive(Clone, Copy, Hash)]
pub struct Sharing {
    /// The key of the hash that names counters.
    pub secret: [u8; 16],
    /// So many may pass unconfirmed, even if that is more than an instance's part of a tenth of the limit.
    pub burst: u64,
    /// How long the store may take before a counter goes on without it.
    pub patience: Duration,
}

/// What the store is to be told of one counter.
#[non_exhaustive]
pub struct Tally {
    /// The counter's zone.
    pub zone: Text,
    /// Its name within the zone, which is the same in every instance and build.
    pub key: u128,
    /// How many have passed here since the last tally.
    pub add: u64,
    /// The least that the store should hold before that. It restores a store that has lost its data.
    pub at_least: u64,
    /// How long the window lasts, unless the store has one open.
    pub millis_left: u64,
    opened_at: u64,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    windows: HashMap<u128, Window>,
    /// The counters with something to tell. The first queue has those that are running out of allowance, so that
    /// a flood of other keys cannot hold them up.
    queues: [VecDeque<(u128, Text)>; 2],
}

/// Times are in milliseconds.
#[derive(Clone, Copy, Default)]
struct Window {
    /// Tells this window from the counter's next.
    opened_at: u64,
    ends_at: u64,
    /// The fleet's total, as last heard.
    known: u64,
    /// On their way to the store.
    sent: u64,
    unsent: u64,
    /// When the store last answered, and how many it confirmed then.
    heard_at: u64,
    confirmed: u64,
    /// When the allowance ran out.
    blocked_at: Option<u64>,
    is_queued: [bool; 2],
}

impl SharedCounters {
    /// Room for about `capacity` counters.
    pub fn new(capacity: usize) -> Self {
        let count = shard_count(capacity, 64);
        let shards = (0..count).map(|_| Mutex::default()).collect();
        Self { shards, shard_capacity: capacity.div_ceil(count).max(2), instances: AtomicU64::new(0) }
    }

    /// Performs `count` for `module` in `zone`. Calls `hurry` if the store should hear of it without delay.
    pub fn count(
        &self,
        (zone, module): (&Text, &str),
        count: &Count,
        sharing: &Sharing,
        now: Duration,
        hurry: impl FnOnce(),
    ) -> Counted {
        let (key, now) = (key(zone, module, count, &sharing.secret), millis(now));
        let (limit, instances) = (count.shared_limit().unwrap_or(u64::MAX), self.instances());
        let mut guard = self.shard(key);
        if guard.windows.len() >= self.shard_capacity && !guard.windows.contains_key(&key) {
            guard.make_room(self.shard_capacity / 2, now);
        }
        let shard = &mut *guard;
        let window = shard.windows.entry(key).or_default();
        if window.ends_at <= now {
            let ends_at = now.saturating_add(millis(count.window()));
            *window = Window { opened_at: now, ends_at, is_queued: window.is_queued, ..Window::default() };
        }
        let (left, over) = (Duration::from_millis(window.ends_at - now), limit.saturating_add(1));
        if window.total() >= limit {
            return Counted::new(over, left);
        }
        // The other instances are probably as busy as this one has just been, and their counts are not in yet.
        let is_fresh = now.saturating_sub(window.heard_at) < millis(sharing.patience);
        let unheard = if is_fresh { window.confirmed.saturating_mul(instances.saturating_sub(1)) } else { 0 };
        let allowance = allowance(limit, window.known.saturating_add(unheard), instances, sharing.burst);
        if window.sent + window.unsent >= allowance
            && now.saturating_sub(*window.blocked_at.get_or_insert(now)) < millis(sharing.patience)
        {
            let has_news = window.unsent > 0;
            if has_news && !std::mem::replace(&mut window.is_queued[0], true) {
                shard.queues[0].push_back((key, zone.clone()));
            }
            drop(guard);
            if has_news {
                hurry();
            }
            return Counted::new(over, left.min(sharing.patience));
        }
        window.unsent += 1;
        let queue = usize::from(window.unsent < (allowance / 2).max(2));
        if !std::mem::replace(&mut window.is_queued[queue], true) {
            shard.queues[queue].push_back((key, zone.clone()));
        }
        let (total, is_due) = (window.total(), window.unsent >= allowance / 8);
        drop(guard);
        if is_due {
            hurry();
        }
        Counted::new(total, left)
    }

    /// The next batch for the store, of at most 1,024, and whether more are waiting. Each must be
    /// [settled](Self::settle).
    pub fn take_tallies(&self, sharing: &Sharing, now: Duration) -> (Vec<Tally>, bool) {
        let (mut tallies, mut has_more, now) = (Vec::new(), false, millis(now));
        for index in 0..self.shards.len() {
            let (shard, full) =
                (&mut *self.shard(index as u128), tallies.len() + TALLIES / self.shards.len());
            for (position, queue) in shard.queues.iter_mut().enumerate() {
                while tallies.len() < full
                    && let Some((key, zone)) = queue.pop_front()
                {
                    let Some(window) = shard.windows.get_mut(&key) else { continue };
                    window.is_queued[position] = false;
                    if window.unsent == 0 || window.ends_at <= now {
                        continue;
                    }
                    let (add, millis_left) = (std::mem::take(&mut window.unsent), window.ends_at - now);
                    window.sent += add;
                    // Near its end the store may be in the next window, which must not inherit this one's total.
                    let at_least = if millis_left > 2 * millis(sharing.patience) { window.known } else { 0 };
                    tallies.push(Tally {
                        zone,
                        key,
                        add,
                        at_least,
                        millis_left,
                        opened_at: window.opened_at,
                    });
                }
                has_more |= !queue.is_empty();
            }
        }
        (tallies, has_more)
    }

    /// Takes in the store's answer to `tally`. Without one the tally is not sent again, since it may have arrived:
    /// the next one's `at_least` covers it.
    pub fn settle(&self, tally: &Tally, answer: Option<Counted>, now: Duration) {
        let mut shard = self.shard(tally.key);
        let window = shard.windows.get_mut(&tally.key).filter(|window| window.opened_at == tally.opened_at);
        let Some(window) = window else { return };
        window.sent = window.sent.saturating_sub(tally.add);
        match answer {
            Some(answer) => {
                (window.known, window.blocked_at) = (answer.count, None);
                (window.heard_at, window.confirmed) = (millis(now), tally.add);
                window.ends_at = millis(now.saturating_add(answer.resets_in));
            }
            None => window.known = window.known.saturating_add(tally.add),
        }
    }

    /// How many instances use the store; 0 while it is out of reach.
    pub fn instances(&self) -> u64 {
        self.instances.load(Relaxed)
    }

    /// Sets what [`Self::instances`] gives.
    pub fn set_instances(&self, instances: u64) {
        self.instances.store(instances, Relaxed);
    }

    /// Forgets every count.
    pub fn clear(&self) {
        (0..self.shards.len()).for_each(|index| *self.shard(index as u128) = Shard::default());
    }

    /// Frees the counters whose window has ended.
    pub fn sweep(&self, now: Duration) {
        for index in 0..self.shards.len() {
            let mut shard = self.shard(index as u128);
            shard.make_room(usize::MAX, millis(now));
            let room = shard.windows.len() * 2;
            shard.windows.shrink_to(room);
            shard.queues.iter_mut().for_each(|queue| queue.shrink_to(room));
        }
    }

    /// Every open window, for [`Self::import`] in a process on the same clock: little-endian 64-bit words, two of
    /// the key and then the end and the total of each.
    pub fn export(&self, now: Duration) -> Vec<u8> {
        let mut out = Vec::new();
        for index in 0..self.shards.len() {
            let shard = self.shard(index as u128);
            for (&key, window) in shard.windows.iter().filter(|(_, window)| window.ends_at > millis(now)) {
                let words = [key as u64, (key >> 64) as u64, window.ends_at, window.total()];
                out.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
            }
        }
        out
    }

    /// Takes over what [`Self::export`] gave.
    pub fn import(&self, exported: &[u8]) {
        for words in exported.as_chunks::<8>().0.as_chunks::<4>().0 {
            let [low, high, ends_at, known] = words.map(u64::from_le_bytes);
            let key = u128::from(high) << 64 | u128::from(low);
            self.shard(key).windows.insert(key, Window { ends_at, known, ..Window::default() });
        }
    }

    fn shard(&self, key: u128) -> MutexGuard<'_, Shard> {
        self.shards[key as usize & (self.shards.len() - 1)].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shard {
    /// Drops ended windows, and then those with the lowest totals until at most `keep` are left.
    fn make_room(&mut self, keep: usize, now: u64) {
        let windows = &mut self.windows;
        windows.retain(|_, window| window.ends_at > now);
        if windows.len() > keep {
            let mut ranked: Vec<_> = windows.iter().map(|(&key, window)| (window.total(), key)).collect();
            let (lowest, _, _) = ranked.select_nth_unstable(windows.len() - keep);
            lowest.iter().for_each(|(_, key)| _ = windows.remove(key));
        }
        self.queues.iter_mut().for_each(|queue| queue.retain(|(key, _)| windows.contains_key(key)));
    }
}

impl Window {
    fn total(&self) -> u64 {
        self.known.saturating_add(self.sent + self.unsent)
    }
}

/// How many may pass here that the store has not confirmed.
///
/// Once the store's total reaches the limit, no instance adds more than this, so `most` bounds the overshoot.
/// Sharing out what remains makes it far smaller while all instances are busy, because then their news is fresh.
fn allowance(limit: u64, used: u64, instances: u64, burst: u64) -> u64 {
    if instances <= 1 {
        return limit;
    }
    let tolerated = limit / 10 / instances;
    let (least, most) = (tolerated.clamp(1, SMALLEST_SHARE), tolerated.max(burst));
    limit.saturating_sub(used).div_ceil(instances).max(least).min(most)
}

/// Instances of different builds must agree on this.
fn key(zone: &str, module: &str, count: &Count, secret: &[u8; 16]) -> u128 {
    let mut hasher = SipHasher13::new_with_key(secret);
    let lengths = [millis(count.window()), zone.len() as u64, module.len() as u64].map(u64::to_le_bytes);
    for part in
        [lengths.as_flattened(), zone.as_bytes(), module.as_bytes()].into_iter().chain(count.key_bytes())
    {
        hasher.write(part);
    }
    hasher.finish128().as_u128()
}

/// In one batch, from all shards together.
const TALLIES: usize = 1024;
/// A few requests that come together should pass near the end of a limit, if they cannot overshoot it by a tenth.
const SMALLEST_SHARE: u64 = 4;

#[cfg(test)]
mod tests;
