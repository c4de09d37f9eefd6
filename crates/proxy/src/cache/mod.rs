//! What joins `phasegate-cache-store` to sockets. The steps of a request through it are in `request::cached`.

mod fill;
mod sides;
mod status;

pub(crate) use fill::{Fill, Rest};
use phasegate_cache_store::Store;
pub(crate) use sides::{Nobody, StoredSide};
pub(crate) use status::{Served, Status, Why};

use crate::{
    config::Settings,
    observe::{Counter, Family, Samples},
};

/// The process's one cache.
pub(crate) struct Cache {
    pub(crate) store: Store,
    workers: Box<[Counts]>,
}

/// By [`Served`].
#[derive(Default)]
#[repr(align(64))]
struct Counts([Counter; Served::ALL.len()]);

impl Cache {
    pub(crate) fn new(settings: &Settings) -> Self {
        let workers = (0..settings.fixed.workers).map(|_| Counts::default()).collect();
        Self { store: Store::new(settings.cache.size), workers }
    }

    #[inline]
    pub(crate) fn count(&self, worker: usize, served: Served) {
        self.workers[worker].0[served as usize].add(1);
    }

    pub(crate) fn collect(&self, samples: &mut Samples) {
        for served in Served::ALL {
            let count = self.workers.iter().map(|counts| counts.0[served as usize].get()).sum();
            samples.add(Family::CacheRequests, &[("result", served.label())], count);
        }
        samples.add(Family::CacheEvictions, &[], self.store.usage().evictions);
    }

    pub(crate) fn collect_gauges(&self, samples: &mut Samples) {
        let usage = self.store.usage();
        samples.add(Family::CacheBytes, &[], usage.bytes);
        samples.add(Family::CacheEntries, &[], usage.entries);
    }
}
