//! One counter's memory of what it has counted in the last window.

use std::time::Duration;

use phasegate_module::effect::Counted;

/// A sliding window. Counts that come within a twentieth of its length share a slot, and all leave the window
/// when the last of them does. So it holds about 21 slots however large the limit is, never forgets a count early,
/// and keeps none more than a twentieth too long. Times are in milliseconds.
#[derive(Clone, Default)]
pub(crate) struct Window {
    /// In the order of their ends.
    slots: Vec<Slot>,
    /// Since the window was last empty. They take no place in it.
    refusals: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub(crate) ends_at: u64,
    pub(crate) count: u64,
}

impl Slot {
    /// For an export: it says whose slots follow.
    pub(crate) fn naming(zone: super::ZoneMark) -> Self {
        Self { ends_at: 0, count: zone }
    }
}

impl Window {
    /// Counts one more if fewer than `limit` are in the window. What is refused does not count.
    pub(crate) fn count_up_to(&mut self, limit: u64, length: u64, now: u64) -> Counted {
        self.expire(now);
        let total = self.total();
        if total >= limit {
            self.refusals = self.refusals.saturating_add(1);
            return self.refusal(total, limit, length, now);
        }
        self.add(Slot { ends_at: now.saturating_add(length), count: 1 }, length);
        Counted::new(total + 1, self.time_until_freed(1, length, now))
    }

    /// Counts one more in a fixed window, which is a single slot that opens with its first count.
    pub(crate) fn count_fixed(&mut self, length: u64, now: u64) -> Counted {
        self.expire(now);
        match self.slots.last_mut() {
            Some(slot) => slot.count = slot.count.saturating_add(1),
            None => self.insert(Slot { ends_at: now.saturating_add(length), count: 1 }),
        }
        Counted::new(self.total(), self.time_until_freed(1, length, now))
    }

    /// The answer when `total` are taken: one over the limit, and how long until there is room.
    pub(crate) fn refusal(&self, total: u64, limit: u64, length: u64, now: u64) -> Counted {
        let excess = total.saturating_sub(limit).saturating_add(1);
        Counted::new(limit.saturating_add(1), self.time_until_freed(excess, length, now))
    }

    /// How long until `count` have left the window. If it holds fewer, that is its whole length.
    pub(crate) fn time_until_freed(&self, count: u64, length: u64, now: u64) -> Duration {
        let mut freed = 0_u64;
        for slot in &self.slots {
            freed = freed.saturating_add(slot.count);
            if freed >= count {
                return Duration::from_millis(slot.ends_at.saturating_sub(now));
            }
        }
        Duration::from_millis(length)
    }

    /// Adds to the slot of the same twentieth, or makes one.
    pub(crate) fn add(&mut self, new: Slot, length: u64) {
        let width = length.div_ceil(SLOTS).max(1);
        let start = new.ends_at - new.ends_at % width;
        let is_near = |slot: &&mut Slot| slot.ends_at >= start && slot.ends_at - start < width;
        match self.slots.iter_mut().rfind(is_near) {
            Some(slot) => {
                slot.ends_at = slot.ends_at.max(new.ends_at);
                slot.count = slot.count.saturating_add(new.count);
            }
            None => self.insert(new),
        }
    }

    /// Adds a slot as it is.
    pub(crate) fn insert(&mut self, new: Slot) {
        // Most counters never get a second slot.
        self.slots.reserve_exact(1);
        self.slots.insert(self.slots.partition_point(|slot| slot.ends_at <= new.ends_at), new);
    }

    /// Forgets the slots that have ended.
    pub(crate) fn expire(&mut self, now: u64) {
        self.slots.retain(|slot| slot.ends_at > now);
        if self.slots.is_empty() {
            self.refusals = 0;
        }
    }

    /// How many have asked, whether or not they passed.
    pub(crate) fn demand(&self) -> u64 {
        self.total().saturating_add(self.refusals)
    }

    pub(crate) fn total(&self) -> u64 {
        self.slots.iter().fold(0, |total, slot| total.saturating_add(slot.count))
    }

    /// Those that have not ended, the first to end first.
    pub(crate) fn slots(&self, now: u64) -> impl Iterator<Item = Slot> {
        self.slots.iter().copied().filter(move |slot| slot.ends_at > now)
    }
}

/// The script that keeps shared counters in Redis has the same number.
const SLOTS: u64 = 20;
