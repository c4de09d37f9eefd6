//! One instance's side of the counters that a fleet shares through a store, such as Redis.
//!
//! An instance may let a small allowance of a limit pass before the store has heard of it. All allowances
//! together are within a tenth of the limit, which bounds the overshoot however fast requests come. Any further
//! count waits until the store grants or denies it. The host carries [`Tally`]s to the store, and [`Stored`] back.

mod handover;

use std::{
    collections::VecDeque,
    hash::Hasher,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
pub use handover::Debt;
use phasegate_module::{
    Text,
    effect::{Count, Counted},
};
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::counters::{Slot, Window, ZoneMark, keep_fairly, mark_of, millis, shard_count};

/// The counters behind [shared](Count::shared_up_to) `Count` effects. It is bounded in memory the way that
/// [`Counters`](crate::Counters) is.
pub struct SharedCounters {
    shards: Box<[Mutex<Shard>]>,
    shard_capacity: usize,
    /// How many instances use the store; 0 unless it has answered.
    instances: AtomicU64,
    /// Whether a count may wait for the store. Otherwise this instance enforces the whole limit alone.
    expects_answers: AtomicBool,
}

/// What all instances of a fleet agree on.
#[derive(Clone, Copy, Hash)]
pub struct Sharing {
    /// The key of the hash that names counters.
    pub secret: [u8; 16],
    /// The least allowance, as far as an instance's part of a tenth of the limit permits.
    pub burst: u64,
    /// How long the store may take before a counter goes on without it.
    pub patience: Duration,
}

/// Takes the store's verdict on one count. If it is dropped unused, the first answer stands.
pub type Waiter = Box<dyn FnOnce(Counted) + Send>;

/// What the store is to be told and asked about one counter. A slot is its milliseconds left, and its count.
#[non_exhaustive]
pub struct Tally {
    /// The counter's zone.
    pub zone: Text,
    /// Its name within the zone, which is the same in every instance and build.
    pub key: u128,
    /// How many may pass in a window.
    pub limit: u64,
    /// The window's length in milliseconds.
    pub length: u64,
    /// The slots that have passed here since the last tally.
    pub passed: Vec<[u64; 2]>,
    /// The slots that the store should hold before those. They restore a store that has lost its data.
    pub known: Vec<[u64; 2]>,
    /// The counts that the store is to grant, as far as the limit has room.
    pub waiting: Vec<Waiter>,
    taken_at: u64,
}

/// The store's answer to a [`Tally`].
pub struct Stored {
    /// How many of those waiting may pass.
    pub granted: u64,
    /// The whole fleet's slots, those granted included.
    pub slots: Vec<[u64; 2]>,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    counters: HashMap<u128, Counter>,
    /// The counters with something to tell, [`URGENT`] ones apart so that a flood of other keys cannot hold them up.
    queues: [VecDeque<(u128, Text)>; 2],
}

#[derive(Default)]
struct Counter {
    zone: ZoneMark,
    limit: u64,
    length: u64,
    /// The fleet's counts, as last heard.
    known: Window,
    /// How many have passed or wait in a tally that is on its way.
    sent: u64,
    unsent: Window,
    waiting: Vec<Waiter>,
    /// Here, since the counter was last empty.
    refusals: u64,
    is_queued: [bool; 2],
}

impl SharedCounters {
    /// Room for about `capacity` counters. They are local until the store is expected.
    pub fn new(capacity: usize) -> Self {
        let count = shard_count(capacity, 64);
        Self {
            shards: (0..count).map(|_| Mutex::default()).collect(),
            shard_capacity: capacity.div_ceil(count).max(2),
            instances: AtomicU64::new(0),
            expects_answers: AtomicBool::new(false),
        }
    }

    /// Performs `count` for `module` in `zone`. Returns the answer, and whether the store should hear of it at once.
    ///
    /// If the store has to decide, `wait` is called. The answer then holds only in case the store gives none.
    pub fn count(
        &self,
        (zone, module): (&Text, &str),
        count: &Count,
        sharing: &Sharing,
        now: Duration,
        wait: impl FnOnce() -> Waiter,
    ) -> (Counted, bool) {
        let key = key(zone, module, count, &sharing.secret);
        let now = millis(now);
        let limit = count.limit().unwrap_or(u64::MAX);
        let length = millis(count.window()).clamp(1, MAX_LENGTH);

        let shard = &mut *self.shard(key);
        if shard.counters.len() >= self.shard_capacity && !shard.counters.contains_key(&key) {
            shard.make_room(self.shard_capacity / 2, now);
        }
        let counter = shard.counters.entry(key).or_default();
        if counter.zone == 0 {
            counter.zone = mark_of(zone);
        }
        counter.limit = limit;
        counter.length = length;
        counter.expire(now);
        let total = counter.total();
        if total >= limit {
            counter.refusals = counter.refusals.saturating_add(1);
            return (counter.refusal(now), false);
        }

        let allowance = self.allowance(limit, sharing.burst);
        if counter.unconfirmed() < allowance {
            counter.pass(1, now);
        } else {
            counter.waiting.push(wait());
        }
        let is_urgent = !counter.waiting.is_empty() || counter.unsent.total() >= allowance.div_ceil(2);
        let queue = if is_urgent { URGENT } else { ROUTINE };
        if !std::mem::replace(&mut counter.is_queued[queue], true) {
            shard.queues[queue].push_back((key, zone.clone()));
        }
        (Counted::new(total + 1, counter.known.time_until_freed(1, length, now)), is_urgent)
    }

    /// How many of a counter's requests may pass here that the store has not confirmed.
    ///
    /// It is half of an instance's part of a tenth, which leaves room for instances that have only just joined.
    fn allowance(&self, limit: u64, burst: u64) -> u64 {
        if !self.expects_answers.load(Relaxed) {
            return u64::MAX;
        }
        let most = (limit / 10).checked_div(self.instances()).unwrap_or(0);
        burst.clamp(most / 2, most)
    }

    /// The next batch for the store, of at most 1,024, and whether more are waiting. Each must be
    /// [settled](Self::settle) before the next batch is taken.
    pub fn take_tallies(&self, sharing: &Sharing, now: Duration) -> (Vec<Tally>, bool) {
        let mut tallies = Vec::new();
        let mut has_more = false;
        for index in 0..self.shards.len() {
            let shard = &mut *self.shard(index as u128);
            let full = tallies.len() + TALLIES / self.shards.len();
            for (position, queue) in shard.queues.iter_mut().enumerate() {
                while tallies.len() < full
                    && let Some((key, zone)) = queue.pop_front()
                {
                    let Some(counter) = shard.counters.get_mut(&key) else { continue };
                    counter.is_queued[position] = false;
                    tallies.extend(counter.take_tally(zone, key, sharing, millis(now)));
                }
                has_more |= !queue.is_empty();
            }
        }
        (tallies, has_more)
    }

    /// Takes in the store's answer to `tally`, and tells those who wait. Without an answer they pass, and the tally is
    /// not sent again, since it may have arrived: the next one's `known` covers it.
    pub fn settle(&self, tally: Tally, answer: Option<Stored>, now: Duration) {
        let now = millis(now);
        let Tally { limit, length, .. } = tally;
        let slot = |[left, count]: [u64; 2], from: u64| Slot { ends_at: from + left.min(length), count };
        let mut shard = self.shard(tally.key);
        let mut evicted = Counter::default();
        let counter = shard.counters.get_mut(&tally.key).unwrap_or(&mut evicted);
        counter.sent = 0;
        let Some(stored) = answer else {
            for passed in tally.passed {
                counter.known.add(slot(passed, tally.taken_at), length);
            }
            if !tally.waiting.is_empty() {
                counter.known.add(slot([length, tally.waiting.len() as u64], now), length);
            }
            return;
        };

        counter.known = Window::default();
        for heard in stored.slots {
            counter.known.insert(slot(heard, now));
        }
        let total = counter.known.total();
        let refusal = counter.known.refusal(total, limit, length, now);
        let resets_in = counter.known.time_until_freed(1, length, now);
        drop(shard);
        let before = total.saturating_sub(stored.granted);
        for (place, waiter) in (1..).zip(tally.waiting) {
            let is_granted = place <= stored.granted;
            waiter(if is_granted { Counted::new((before + place).min(limit), resets_in) } else { refusal });
        }
    }

    /// How many instances use the store; 0 while it is out of reach.
    pub fn instances(&self) -> u64 {
        self.instances.load(Relaxed)
    }

    /// The store has answered, and so many instances use it. With 0, its first answer is yet to come.
    pub fn expect_store(&self, instances: u64) {
        self.instances.store(instances, Relaxed);
        self.expects_answers.store(true, Relaxed);
    }

    /// The store is out of reach. Those who wait for it pass, and limits are local until it is expected again.
    pub fn lose_store(&self, now: Duration) {
        self.instances.store(0, Relaxed);
        if !self.expects_answers.swap(false, Relaxed) {
            return;
        }
        for index in 0..self.shards.len() {
            let shard = &mut *self.shard(index as u128);
            for (key, _) in &shard.queues[URGENT] {
                if let Some(counter) = shard.counters.get_mut(key).filter(|it| !it.waiting.is_empty()) {
                    let released = std::mem::take(&mut counter.waiting);
                    counter.pass(released.len() as u64, millis(now));
                }
            }
        }
    }

    /// How many counters there are.
    pub fn held(&self) -> u64 {
        (0..self.shards.len()).map(|index| self.shard(index as u128).counters.len() as u64).sum()
    }

    /// Forgets every count.
    pub fn clear(&self) {
        (0..self.shards.len()).for_each(|index| *self.shard(index as u128) = Shard::default());
    }

    /// Frees the counters whose window is empty.
    pub fn sweep(&self, now: Duration) {
        for index in 0..self.shards.len() {
            let mut shard = self.shard(index as u128);
            shard.make_room(usize::MAX, millis(now));
            let room = shard.counters.len() * 2;
            shard.counters.shrink_to(room);
            shard.queues.iter_mut().for_each(|queue| queue.shrink_to(room));
        }
    }

    fn shard(&self, key: u128) -> MutexGuard<'_, Shard> {
        self.shards[key as usize & (self.shards.len() - 1)].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shard {
    /// Drops empty counters, and then the largest zones' least used until at most `keep` are left.
    fn make_room(&mut self, keep: usize, now: u64) {
        keep_fairly(&mut self.counters, keep, |counter| {
            counter.expire(now);
            (counter.zone, counter.total().saturating_add(counter.refusals))
        });
        self.queues.iter_mut().for_each(|queue| queue.retain(|(key, _)| self.counters.contains_key(key)));
    }
}

impl Counter {
    fn expire(&mut self, now: u64) {
        self.known.expire(now);
        self.unsent.expire(now);
        if self.refusals > 0 && self.total() == 0 {
            self.refusals = 0;
        }
    }

    fn pass(&mut self, count: u64, now: u64) {
        self.unsent.add(Slot { ends_at: now + self.length, count }, self.length);
    }

    /// Those who wait hold a place: the store denies it only if another instance has taken it.
    fn unconfirmed(&self) -> u64 {
        self.sent + self.unsent.total() + self.waiting.len() as u64
    }

    fn total(&self) -> u64 {
        self.known.total().saturating_add(self.unconfirmed())
    }

    fn refusal(&self, now: u64) -> Counted {
        // While the store is out of reach, all that is left of a window may be unsent.
        let oldest = if self.known.total() > 0 { &self.known } else { &self.unsent };
        oldest.refusal(self.total(), self.limit, self.length, now)
    }

    fn take_tally(&mut self, zone: Text, key: u128, sharing: &Sharing, now: u64) -> Option<Tally> {
        self.expire(now);
        if self.unsent.total() == 0 && self.waiting.is_empty() {
            return None;
        }
        self.sent = self.unconfirmed();
        let relative = |slot: Slot| [slot.ends_at - now, slot.count];
        // A slot that is nearly over may have ended in the store by the time that this arrives.
        let lasts_until = now.saturating_add(millis(sharing.patience).saturating_mul(2));
        Some(Tally {
            zone,
            key,
            limit: self.limit,
            length: self.length,
            passed: std::mem::take(&mut self.unsent).slots(now).map(relative).collect(),
            known: self.known.slots(lasts_until).map(relative).collect(),
            waiting: std::mem::take(&mut self.waiting),
            taken_at: now,
        })
    }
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
/// The queue of counters that have somebody waiting, or have used half of their allowance.
const URGENT: usize = 0;
const ROUTINE: usize = 1;
/// A century, which the store's clock can still add to.
const MAX_LENGTH: u64 = 100 * 365 * 86_400_000;

#[cfg(test)]
mod tests;
