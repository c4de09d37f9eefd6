//! Counts of the requests that are under way.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

/// How many requests hold a place under each key. A key goes with its last request, so the open requests bound its size.
pub(crate) struct InFlight([Arc<Shard>; 64]);

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<HashMap<u64, u64>>);

/// One request's part of a count. Dropping it lowers the count.
pub struct Place {
    shard: Arc<Shard>,
    key: u64,
}

impl InFlight {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| Arc::default()))
    }

    /// Gives the count with this request, and its place unless that is over `limit`, which is at least 1.
    pub(crate) fn enter(&self, key: u64, limit: u64) -> (u64, Option<Place>) {
        let shard = &self.0[key as usize % self.0.len()];
        let mut counts = shard.counts();
        let count = counts.entry(key).or_default();
        if *count >= limit {
            return (limit.saturating_add(1), None);
        }
        *count += 1;
        (*count, Some(Place { shard: shard.clone(), key }))
    }
}

impl Shard {
    fn counts(&self) -> MutexGuard<'_, HashMap<u64, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut counts = self.shard.counts();
        match counts.get_mut(&self.key) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(&self.key),
        }
    }
}
