//! The entries of all zones, in two views.
//!
//! A hit reads the sharded index and nothing else. Whatever changes the cache holds the one lock of the
//! [`Books`], which keep each zone's entries and fetches in order; it may then lock a shard, never the reverse.
//! It also tells the [`Disk`] under that lock, so that the disk hears of entries and purges in the order that they came.

mod admission;
mod books;
mod fetch;
mod handover;
mod lower_tier;
mod memory;
mod purge;
#[cfg(test)]
pub(crate) mod tests;
mod warming;

use std::{
    collections::HashMap,
    hash::BuildHasher,
    ops::Deref,
    sync::{
        Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc::SyncSender,
    },
};

use admission::Uses;
use books::Books;
pub(crate) use books::MAX_QUERY_KEYS;
pub use fetch::{Fetch, Flight, Outcome, Role, Turn};
pub use handover::Invalidation;
pub(crate) use memory::Reservation;
use phasegate_http_head::RequestHead;
pub use purge::Purge;
pub(crate) use purge::{Sieve, Url};
use warming::Gate;
pub use warming::Warming;

use crate::{Disk, Entry, Key, key::url_of, lock};

/// The cache: its memory, and any disk below that. Clones are the same store.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    index: Index,
    books: Mutex<Books>,
    capacity: AtomicU64,
    /// What all [`Reservation`]s hold.
    held: Arc<AtomicU64>,
    disk: Option<Arc<Disk>>,
    gate: Gate,
    uses: Uses,
    is_retired: AtomicBool,
    /// Once it is retired: where unsafe requests are reported.
    successor: Mutex<Option<SyncSender<Invalidation>>>,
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
        Self::with_disk(capacity, None)
    }

    /// The same, above `disk`, which is used once it is [opened](Self::open_disk).
    pub fn with_disk(capacity: u64, disk: Option<Disk>) -> Self {
        let index = Index { shards: std::array::from_fn(|_| Shard::default()), hasher: Default::default() };
        Self(Arc::new(Inner {
            index,
            books: Mutex::default(),
            capacity: capacity.into(),
            held: Arc::default(),
            disk: disk.map(Arc::new),
            gate: Gate::default(),
            uses: Uses::default(),
            is_retired: false.into(),
            successor: Mutex::default(),
        }))
    }

    /// The newest entry in memory that fits `request`, fresh or not.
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

impl Inner {
    /// Puts `entry` in memory, in place of those that it replaces. `None` if there is no room.
    fn insert(&self, books: &mut Books, key: &Arc<[u8]>, entry: &Arc<Entry>, was_used: bool) -> Option<()> {
        let (mut replaced, mut kept): (Vec<_>, Vec<_>) =
            self.index.read(key, |variants| variants.iter().cloned().partition(|old| entry.replaces(old)));
        let overhead = (ENTRY_OVERHEAD + key.len() + entry.size()) as u64;
        let _reservation = self.reserve(books, url_of(key)[0], overhead)?;
        let was_used = (was_used || !replaced.is_empty()).into();
        replaced.extend(kept.drain(..kept.len().saturating_sub(MAX_VARIANTS - 1)));
        let id = books.next_id();
        let size = overhead + entry.body.bytes().len() as u64;
        let stored = Stored { entry: entry.clone(), key: key.clone(), id, size, was_used, _reservation };
        books.insert(stored.into(), &replaced, &self.index);
        Some(())
    }

    /// Inserts an entry that comes from the disk or from a predecessor, unless memory has one that is newer.
    fn adopt(&self, books: &mut Books, key: &Arc<[u8]>, entry: &Arc<Entry>, was_used: bool) -> Option<()> {
        if self.index.read(key, |variants| variants.iter().any(|newer| newer.replaces(entry))) {
            return None;
        }
        let zone = url_of(key)[0];
        entry.body.hold(self.reserve(books, zone, entry.body.bytes().len() as u64)?);
        books.shelf(zone).note_query_key(&entry.query_key);
        self.insert(books, key, entry, was_used)
    }
}

pub(crate) const MAX_VARIANTS: usize = 32;
/// An entry's own structures, its places in the index and the books, and the allocator's share.
pub(crate) const ENTRY_OVERHEAD: usize = 1024;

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
