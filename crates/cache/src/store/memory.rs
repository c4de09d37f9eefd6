//! Counts the store's memory.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{Inner, books::Books};

/// Bytes that count for the store and for one zone until this is dropped.
#[derive(Default)]
pub(crate) struct Reservation {
    accounts: [Option<Arc<AtomicU64>>; 2],
    bytes: u64,
}

impl Reservation {
    /// Bytes that count for `account` alone, and not against the store's size.
    pub(crate) fn apart(account: &Arc<AtomicU64>, bytes: u64) -> Self {
        account.fetch_add(bytes, Relaxed);
        Self { accounts: [Some(account.clone()), None], bytes }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }

    pub(crate) fn shrink_to(&mut self, bytes: u64) {
        let freed = self.bytes.saturating_sub(bytes);
        self.bytes -= freed;
        self.accounts.iter().flatten().for_each(|account| _ = account.fetch_sub(freed, Relaxed));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

impl Inner {
    /// Makes room for `bytes` more of `zone`, at the cost of whichever zone holds the most. One zone may thus use
    /// all that is free, but takes nothing from a zone that holds less than itself.
    ///
    /// Nor can it do so with slow readers or a slow origin. What those pin cannot be evicted, so for smaller zones it does not
    /// count. The process's memory budget bounds it.
    pub(super) fn reserve(&self, books: &mut Books, zone: &str, bytes: u64) -> Option<Reservation> {
        let own = books.shelf(zone).held.clone();
        let capacity = self.capacity.load(Relaxed);
        if bytes > capacity {
            return None;
        }
        let is_full = |excused: u64| self.held.load(Relaxed).saturating_sub(excused) + bytes > capacity;
        while is_full(0) && is_full(books.pinned_by_larger(own.load(Relaxed) + bytes)) {
            let has_evicted = match books.largest_size() > own.load(Relaxed) {
                true => books.evict_from_largest(&self.index),
                false => books.evict(zone, &self.index),
            };
            if !has_evicted {
                return None;
            }
        }
        let accounts = [self.held.clone(), own];
        accounts.iter().for_each(|account| _ = account.fetch_add(bytes, Relaxed));
        books.note_pinning(zone);
        Some(Reservation { accounts: accounts.map(Some), bytes })
    }
}
