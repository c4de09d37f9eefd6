//! The entries of all zones, in two views.
//!
//! A hit reads the sharded index and nothing else. Whatever changes the cache holds the one lock of the
//! [`Books`], which keep each zone's entries and fetches in order; it may then lock a shard, never the reverse.

mod books;
mod fetch;
mod memory;
mod purge;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    hash::BuildHasher,
    ops::Deref,
    sync::{
        Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use books::Books;
pub use fetch::{Fetch, Flight, Outcome, Role, Turn};
pub(crate) use memory::Reservation;
use phasegate_http_head::RequestHead;
pub use purge::Purge;

use crate::{Entry, Key, lock};

/// The cache's memory. Clones are the same store.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    index: Index,
    books: Mutex<Books>,
    capacity: AtomicU64,
    /// What all [`Reservation`]s hold.
    held: Arc<AtomicU64>,
}

/// Why there is no entry for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// Nothing is stored under its key.
    Key,
    /// What is stored is for other values of the headers in `Vary`.
    Variant,
}

/// Figures for metrics.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Usage {
    /// Stored, being fetched, or removed and still being read.
    pub bytes: u64,
    /// Stored responses.
    pub entries: u64,
    /// Responses that were ever removed to make room.
    pub evictions: u64,
}

impl Store {
    /// An empty store of `capacity` bytes.
    pub fn new(capacity: u64) -> Self {
        let index = Index { shards: std::array::from_fn(|_| Shard::default()), hasher: Default::default() };
        Self(Arc::new(Inner {
            index,
            books: Mutex::default(),
            capacity: capacity.into(),
            held: Arc::default(),
        }))
    }

    /// The newest entry that fits `request`, fresh or not.
    #[inline]
    pub fn find(&self, key: &Key, request: &RequestHead) -> Result<Arc<Entry>, Miss> {
        self.0.index.read(&key.0, |variants| {
            let found = variants.iter().rev().find(|stored| stored.fits(request));
            let found = found.ok_or(if variants.is_empty() { Miss::Key } else { Miss::Variant })?;
            if !found.was_used.load(Relaxed) {
                found.was_used.store(true, Relaxed);
            }
            Ok(found.entry.clone())
        })
    }

    /// Changes the capacity, and evicts what no longer fits.
    pub fn resize(&self, capacity: u64) {
        self.0.capacity.store(capacity, Relaxed);
        let is_over = |excused: u64| self.0.held.load(Relaxed).saturating_sub(excused) > capacity;
        while is_over(0) {
            let mut books = lock(&self.0.books);
            let largest = books.largest_size();
            if !is_over(books.pinned_by_larger(largest)) || !books.evict_from_largest(&self.0.index) {
                break;
            }
        }
    }

    /// What it holds now.
    pub fn usage(&self) -> Usage {
        let books = lock(&self.0.books);
        Usage { bytes: self.0.held.load(Relaxed), entries: books.entries, evictions: books.evictions }
    }
}

/// An entry in the store.
struct Stored {
    entry: Arc<Entry>,
    key: Arc<[u8]>,
    /// Rises with each one that is stored.
    id: u64,
    /// With its body.
    size: u64,
    was_used: AtomicBool,
    _reservation: Reservation,
}

impl Deref for Stored {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

struct Index {
    shards: [Shard; 64],
    hasher: foldhash::fast::RandomState,
}

/// Each key's variants, oldest first.
type Variants = HashMap<Arc<[u8]>, Vec<Arc<Stored>>, foldhash::fast::RandomState>;

#[derive(Default)]
#[repr(align(128))]
struct Shard(RwLock<Variants>);

impl Index {
    #[inline]
    fn read<T>(&self, key: &[u8], read: impl FnOnce(&[Arc<Stored>]) -> T) -> T {
        read(
            self.shard(key)
                .read()
                .unwrap_or_else(PoisonError::into_inner)
                .get(key)
                .map_or(&[], Vec::as_slice),
        )
    }

    fn write(&self, key: &[u8]) -> RwLockWriteGuard<'_, Variants> {
        self.shard(key).write().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn shard(&self, key: &[u8]) -> &RwLock<Variants> {
        &self.shards[self.hasher.hash_one(key) as usize % self.shards.len()].0
    }
}
