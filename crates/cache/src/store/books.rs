//! The accounts of each zone's entries and fetches, and eviction.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use phasegate_module::cache::QueryKey;

use super::{Flight, Index, Sieve, Stored};
use crate::key::url_of;

/// What each zone has stored and is fetching.
#[derive(Default)]
pub(super) struct Books {
    pub(super) shelves: HashMap<Arc<str>, Shelf>,
    /// The zones that have entries, by [`Shelf::size`].
    by_size: BTreeSet<(u64, Arc<str>)>,
    /// The zones that may have much [pinned](Shelf::pinned).
    pinning: BTreeSet<Arc<str>>,
    last_id: u64,
    pub(super) entries: u64,
    pub(super) evictions: u64,
    /// While a predecessor's entries are arriving: by zone, what has been purged or invalidated since they were stored.
    pub(super) void_inheritance: Option<HashMap<Box<str>, Vec<Sieve>>>,
}

/// A key, and the id of an entry or a flight.
pub(super) type Place = (Arc<[u8]>, u64);

#[derive(Default)]
pub(super) struct Shelf {
    name: Arc<str>,
    pub(super) by_key: BTreeMap<Place, Arc<Stored>>,
    pub(super) by_age: BTreeMap<u64, Arc<Stored>>,
    /// The id at which the search for an entry to evict goes on.
    hand: u64,
    /// Of its entries.
    size: u64,
    /// The same, with what is being fetched, or is removed and still being read.
    pub(super) held: Arc<AtomicU64>,
    /// The fetches whose response may still be stored. A purge takes them out.
    pub(super) flights: BTreeMap<Place, Arc<Flight>>,
    /// All fetches under way, also those.
    pub(super) fetches: usize,
    /// By a key's hash, until when its requests do not wait for each other.
    pub(super) unshared: HashMap<u64, Duration>,
    /// The ways in which its keys hold a query, oldest first. One URL has a key for each.
    pub(super) query_keys: Vec<QueryKey>,
}

impl Shelf {
    /// What it holds and no eviction can free: bodies that are being fetched, or are removed and still being read.
    fn pinned(&self) -> u64 {
        self.held.load(Relaxed).saturating_sub(self.size)
    }

    pub(super) fn note_query_key(&mut self, query_key: &QueryKey) {
        if !self.query_keys.contains(query_key) {
            self.query_keys.drain(..self.query_keys.len().saturating_sub(MAX_QUERY_KEYS - 1));
            self.query_keys.push(query_key.clone());
        }
    }
}

/// Reloads could add to them for ever, and each costs every unsafe request a search.
pub(crate) const MAX_QUERY_KEYS: usize = 64;

impl Books {
    pub(super) fn shelf(&mut self, zone: &str) -> &mut Shelf {
        if !self.shelves.contains_key(zone) {
            let name = Arc::<str>::from(zone);
            self.shelves.insert(name.clone(), Shelf { name, ..Shelf::default() });
        }
        self.shelves.get_mut(zone).expect("it was just inserted")
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Lists `stored` in place of `replaced`, in one step for those who look.
    pub(super) fn insert(&mut self, stored: Arc<Stored>, replaced: &[Arc<Stored>], index: &Index) {
        let mut shard = index.write(&stored.key);
        shard.entry(stored.key.clone()).or_insert_with(|| Vec::with_capacity(1)).push(stored.clone());
        drop(shard);
        let zone = url_of(&stored.key)[0];
        let shelf = self.shelf(zone);
        shelf.by_key.insert((stored.key.clone(), stored.id), stored.clone());
        shelf.by_age.insert(stored.id, stored.clone());
        self.entries += 1;
        self.change_size(zone, |size| size + stored.size);
        replaced.iter().for_each(|old| _ = self.remove(old, index));
    }

    /// Returns whether it was still there.
    pub(super) fn remove(&mut self, stored: &Stored, index: &Index) -> bool {
        let zone = url_of(&stored.key)[0];
        let shelf = self.shelf(zone);
        if shelf.by_age.remove(&stored.id).is_none() {
            return false;
        }
        shelf.by_key.remove(&(stored.key.clone(), stored.id));
        self.entries -= 1;
        self.change_size(zone, |size| size - stored.size);
        self.note_pinning(zone);
        let mut shard = index.write(&stored.key);
        if let Some(variants) = shard.get_mut(&stored.key) {
            variants.retain(|other| other.id != stored.id);
            if variants.is_empty() {
                shard.remove(&stored.key);
            }
        }
        true
    }

    /// Call when `zone` may have pinned more.
    pub(super) fn note_pinning(&mut self, zone: &str) {
        let shelf = self.shelf(zone);
        if shelf.pinned() >= MUCH_PINNED {
            let name = shelf.name.clone();
            self.pinning.insert(name);
        }
    }

    /// What is pinned by the zones that each have pinned more than `size`.
    pub(super) fn pinned_by_larger(&mut self, size: u64) -> u64 {
        let pinned = |zone: &Arc<str>| self.shelves.get(zone).map_or(0, Shelf::pinned);
        self.pinning.retain(|zone| pinned(zone) >= MUCH_PINNED);
        self.pinning.iter().map(pinned).filter(|&pinned| pinned > size).sum()
    }

    pub(super) fn largest_size(&self) -> u64 {
        self.by_size.last().map_or(0, |(size, _)| *size)
    }

    pub(super) fn evict_from_largest(&mut self, index: &Index) -> bool {
        self.by_size.last().cloned().is_some_and(|(_, zone)| self.evict(&zone, index))
    }

    /// Removes one entry of `zone`, if it has any.
    pub(super) fn evict(&mut self, zone: &str, index: &Index) -> bool {
        let Some(victim) = self.shelf(zone).victim() else { return false };
        self.evictions += 1;
        self.remove(&victim, index)
    }

    fn change_size(&mut self, zone: &str, change: impl FnOnce(u64) -> u64) {
        let shelf = self.shelf(zone);
        let name = shelf.name.clone();
        let before = shelf.size;
        let after = change(shelf.size);
        shelf.size = after;
        self.by_size.remove(&(before, name.clone()));
        if after > 0 {
            self.by_size.insert((after, name));
        }
    }
}

impl Shelf {
    /// SIEVE: a hand goes round from old to new, and spares what was used since it last came by. A hit thus only
    /// sets a flag, and a crawl of pages that nobody asks for twice does not push out the popular ones.
    fn victim(&mut self) -> Option<Arc<Stored>> {
        let round = self.by_age.range(self.hand..).chain(&self.by_age).map(|(_, stored)| stored);
        let mut steps = round.chain(self.by_age.values()).enumerate();
        let (_, victim) = steps.find(|(step, it)| !it.was_used.swap(false, Relaxed) || *step == MAX_STEPS)?;
        self.hand = victim.id;
        Some(victim.clone())
    }
}

const MUCH_PINNED: u64 = 256 * 1024;
/// Bounds how long one eviction holds the lock.
const MAX_STEPS: usize = 4096;
