//! What is known of each file without asking the disk: its size and its last use. It chooses what to evict.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::RangeBounds,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};

use super::name::{FileId, Name, ZoneId};
use crate::store::ENTRY_OVERHEAD;

/// It fills one subfolder at a time. Of the others it says that any file may be there.
#[derive(Default)]
pub(super) struct Index {
    zones: HashMap<ZoneId, Shelf, foldhash::fast::RandomState>,
    by_size: BTreeSet<(u64, ZoneId)>,
    /// A bit for each subfolder that has been listed.
    listed: [u64; 4],
    /// Counts the bytes of the entries that were used, and so orders the uses.
    clock: AtomicU64,
    pub(super) bytes: u64,
    pub(super) files: u64,
}

/// One zone's files.
#[derive(Default)]
struct Shelf {
    slots: BTreeMap<FileId, Slot>,
    bytes: u64,
    /// Where the search for files to evict goes on.
    hand: FileId,
    /// What it has found, with the last use that each had then. The last goes first.
    victims: Vec<(u64, FileId)>,
}

pub(super) struct Slot {
    pub(super) size: u32,
    /// For a slice whose checksum was right, the file's [stamp](super::slice_file::stamp) at that time. Otherwise zero.
    pub(super) checked: AtomicU32,
    /// By the clock, or for a file of an earlier process, when it was written, in seconds.
    used_at: AtomicU64,
}

impl Index {
    pub(super) fn get(&self, name: Name) -> Option<&Slot> {
        self.zones.get(&name.zone)?.slots.get(&name.id)
    }

    /// Notes a use, and returns the slot and how far the clock has moved since the last one.
    pub(super) fn touch(&self, name: Name) -> Option<(&Slot, u64)> {
        let slot = self.get(name)?;
        let now = self.tick(name, slot.size);
        Some((slot, now.saturating_sub(slot.used_at.swap(now, Relaxed))))
    }

    /// Notes a use of the files by which a variant of the key `first` is found.
    pub(super) fn touch_variant(&self, first: Name, variant: &[u8]) {
        self.touch(first);
        self.touch(first.of_variant(variant));
    }

    pub(super) fn is_listed(&self, subfolder: u8) -> bool {
        self.listed[usize::from(subfolder / 64)] & 1 << (subfolder % 64) != 0
    }

    pub(super) fn mark_listed(&mut self, subfolder: u8) {
        self.listed[usize::from(subfolder / 64)] |= 1 << (subfolder % 64);
    }

    pub(super) fn is_complete(&self) -> bool {
        self.listed == [u64::MAX; 4]
    }

    pub(super) fn may_hold(&self, name: Name) -> bool {
        !self.is_listed(name.subfolder()) || self.get(name).is_some()
    }

    pub(super) fn may_hold_url(&self, name: Name) -> bool {
        !self.is_listed(name.subfolder()) || self.names(name.zone, name.whole_url()).next().is_some()
    }

    pub(super) fn may_hold_zone(&self, zone: ZoneId) -> bool {
        !self.is_complete() || self.zones.contains_key(&zone)
    }

    pub(super) fn zones(&self) -> impl Iterator<Item = ZoneId> {
        self.zones.keys().copied()
    }

    pub(super) fn files_of(&self, zone: ZoneId) -> usize {
        self.zones.get(&zone).map_or(0, |shelf| shelf.slots.len())
    }

    pub(super) fn names(&self, zone: ZoneId, ids: impl RangeBounds<FileId>) -> impl Iterator<Item = Name> {
        let slots = self.zones.get(&zone).map(|shelf| shelf.slots.range(ids));
        slots.into_iter().flatten().map(move |(&id, _)| Name { zone, id })
    }

    /// Of `names`, the one that was used longest ago.
    pub(super) fn least_used(&self, names: impl Iterator<Item = Name>) -> Option<Name> {
        names.min_by_key(|&name| self.get(name).map(|slot| slot.used_at.load(Relaxed)))
    }

    /// Adds a file that was just written, and whose stamp is `checked`.
    pub(super) fn insert_new(&mut self, name: Name, size: u32, checked: u32) {
        self.insert(name, Slot { size, checked: checked.into(), used_at: self.tick(name, size).into() });
    }

    /// Adds a file that an earlier process wrote, at so many seconds of Unix time.
    pub(super) fn insert_old(&mut self, name: Name, size: u32, written: u64) {
        self.insert(name, Slot { size, checked: 0.into(), used_at: written.min(CLOCK_START).into() });
    }

    pub(super) fn remove(&mut self, name: Name) {
        let removed = self.zones.get_mut(&name.zone).and_then(|shelf| shelf.slots.remove(&name.id));
        if let Some(slot) = removed {
            self.files -= 1;
            self.change_size(name.zone, |bytes| bytes - blocks(slot.size));
        }
    }

    /// The file to evict next. As in memory, it is one of the zone that holds the most.
    pub(super) fn victim(&mut self) -> Option<Name> {
        let &(_, zone) = self.by_size.last()?;
        Some(Name { zone, id: self.zones.get_mut(&zone)?.victim()? })
    }

    fn insert(&mut self, name: Name, slot: Slot) {
        let added = blocks(slot.size);
        let replaced = self.zones.entry(name.zone).or_default().slots.insert(name.id, slot);
        self.files += u64::from(replaced.is_none());
        self.change_size(name.zone, |bytes| bytes + added - replaced.map_or(0, |slot| blocks(slot.size)));
    }

    fn change_size(&mut self, zone: ZoneId, change: impl FnOnce(u64) -> u64) {
        let Some(shelf) = self.zones.get_mut(&zone) else { return };
        let before = shelf.bytes;
        shelf.bytes = change(before);
        self.bytes = self.bytes - before + shelf.bytes;
        self.by_size.remove(&(before, zone));
        if shelf.slots.is_empty() {
            self.zones.remove(&zone);
        } else {
            self.by_size.insert((shelf.bytes, zone));
        }
    }

    /// Slices hardly move the clock, since they never compete for memory.
    fn tick(&self, name: Name, size: u32) -> u64 {
        let step = if name.id.is_slice() { 1 } else { u64::from(size) + ENTRY_OVERHEAD as u64 };
        CLOCK_START + self.clock.fetch_add(step, Relaxed) + step
    }
}

impl Shelf {
    /// A hand goes round the files, and takes the sixteenth of each stretch that was used longest ago. That comes
    /// close to the least recently used of all, without a list that would double the index.
    fn victim(&mut self) -> Option<FileId> {
        while let Some((used_at, id)) = self.victims.pop() {
            if self.slots.get(&id).is_some_and(|slot| slot.used_at.load(Relaxed) == used_at) {
                return Some(id);
            }
        }
        let round = self.slots.range(self.hand..).chain(self.slots.range(..self.hand));
        let mut stretch: Vec<_> =
            round.take(STRETCH).map(|(&id, slot)| (slot.used_at.load(Relaxed), id)).collect();
        self.hand = stretch.last()?.1;
        stretch.sort_unstable();
        self.victims = stretch[..stretch.len().div_ceil(16)].iter().rev().copied().collect();
        self.victims.pop().map(|(_, id)| id)
    }
}

/// What a file of `size` takes on most file systems.
pub(super) fn blocks(size: u32) -> u64 {
    u64::from(size).max(1).next_multiple_of(4096)
}

/// Later than any time in seconds, and so much later that no cache in memory is that large.
const CLOCK_START: u64 = 1 << 48;
const STRETCH: usize = 2048;
