//! Passes the shared counters to the next process, which is on the same clock.

use std::{mem, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Counter, ROUTINE, SharedCounters};
use crate::counters::{Slot, Window, mark_of, millis};

/// A counter that has let requests pass which the store has not heard of. A slot is its end and its count.
#[derive(Deserialize, Serialize)]
pub struct Debt {
    zone: String,
    key: [u64; 2],
    limit: u64,
    length: u64,
    known: Vec<[u64; 2]>,
    unsent: Vec<[u64; 2]>,
}

impl SharedCounters {
    /// Every slot, for [`Self::import`]: little-endian 64-bit words, two of the key and then the end and the count. Zones are
    /// named as in [`Counters::export`](crate::Counters::export).
    pub fn export(&self, now: Duration) -> Vec<u8> {
        let now = millis(now);
        let mut out = Vec::new();
        let mut zone = 0;
        for index in 0..self.shards.len() {
            for (&key, counter) in &self.shard(index as u128).counters {
                let change = (mem::replace(&mut zone, counter.zone) != zone).then(|| Slot::naming(zone));
                let count = counter.sent + counter.waiting.len() as u64;
                let undecided = (count > 0).then_some(Slot { ends_at: now + counter.length, count });
                let slots = counter.known.slots(now).chain(counter.unsent.slots(now)).chain(undecided);
                for slot in change.into_iter().chain(slots) {
                    let words = [key as u64, (key >> 64) as u64, slot.ends_at, slot.count];
                    out.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
                }
            }
        }
        out
    }

    /// Takes over what [`Self::export`] gave, as counts that the store knows of.
    pub fn import(&self, exported: &[u8]) {
        let mut zone = 0;
        for words in exported.as_chunks::<8>().0.as_chunks::<4>().0 {
            match words.map(u64::from_le_bytes) {
                [_, _, 0, named] => zone = named,
                [low, high, ends_at, count] => {
                    let key = join([low, high]);
                    let empty = Counter { zone, ..Counter::default() };
                    self.shard(key)
                        .counters
                        .entry(key)
                        .or_insert(empty)
                        .known
                        .insert(Slot { ends_at, count });
                }
            }
        }
    }

    /// What the store is owed, if it is out of reach. Otherwise this process will tell it in a moment.
    pub fn debts(&self, now: Duration) -> Vec<Debt> {
        let listed =
            |window: &Window| window.slots(millis(now)).map(|slot| [slot.ends_at, slot.count]).collect();
        let mut debts = Vec::new();
        for index in (0..self.shards.len()).filter(|_| self.instances() == 0) {
            let shard = self.shard(index as u128);
            for (key, zone) in shard.queues.iter().flatten() {
                debts.extend(shard.counters.get(key).map(|counter| Debt {
                    zone: zone.to_string(),
                    key: [*key as u64, (key >> 64) as u64],
                    limit: counter.limit,
                    length: counter.length,
                    known: listed(&counter.known),
                    unsent: listed(&counter.unsent),
                }));
            }
        }
        debts
    }

    /// Call after [`Self::import`], whose counter it replaces.
    pub fn take_over(&self, debt: Debt) {
        let window = |slots: Vec<[u64; 2]>| {
            let mut window = Window::default();
            slots.into_iter().for_each(|[ends_at, count]| window.insert(Slot { ends_at, count }));
            window
        };
        let key = join(debt.key);
        let shard = &mut *self.shard(key);
        let counter = shard.counters.entry(key).or_default();
        counter.zone = mark_of(&debt.zone);
        counter.limit = debt.limit;
        counter.length = debt.length;
        counter.known = window(debt.known);
        counter.unsent = window(debt.unsent);
        if !mem::replace(&mut counter.is_queued[ROUTINE], true) {
            shard.queues[ROUTINE].push_back((key, debt.zone.into()));
        }
    }

    /// The successor has taken the [debts](Self::debts) over, and the store must not hear of them twice.
    pub fn forgive_debts(&self) {
        for index in 0..self.shards.len() {
            for counter in self.shard(index as u128).counters.values_mut() {
                mem::take(&mut counter.unsent)
                    .slots(0)
                    .for_each(|slot| counter.known.add(slot, counter.length));
            }
        }
    }
}

fn join([low, high]: [u64; 2]) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}
