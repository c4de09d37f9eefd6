//! The slices of one body: which are there, and who fetches those that are not.

use std::{
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use super::{Disk, name::Name, queue::Job};
use crate::{
    Body, Key, Slices, lock,
    store::Reservation,
    wakers::{Ticket, Wakers},
};

/// One client's hold on the slices of a body. While it lasts, only eviction removes them.
///
/// A slice is named by any offset in it.
pub struct SliceSet {
    pub(super) disk: Arc<Disk>,
    first: Name,
    /// How the body is divided.
    pub slices: Slices,
}

/// A slice in memory, on its way to the disk.
pub struct Slice {
    /// It may still be growing.
    pub body: Arc<Body>,
    /// Whether it was written, once that is settled.
    fate: Mutex<(Option<bool>, Wakers)>,
}

/// The duty to fill one [`Slice`]. If it is dropped before that, the slice breaks off.
pub struct SliceFetch {
    disk: Arc<Disk>,
    pub(super) name: Name,
    pub(super) slice: Arc<Slice>,
}

impl Disk {
    /// The `slices` of a body that is stored under `key`.
    pub fn slices_of(self: &Arc<Self>, key: &Key, slices: Slices) -> SliceSet {
        let first = Name::of(&key.0).of_slice(&slices, 0);
        *lock(&self.readers).entry(first).or_default() += 1;
        SliceSet { disk: self.clone(), first, slices }
    }
}

impl SliceSet {
    /// Whether a slice is known to be on disk or arriving.
    pub fn has(&self, offset: u64) -> bool {
        // In this order, since it stops arriving after it has entered the index.
        self.arriving(offset).is_some() || self.disk.read().index.get(self.name(offset)).is_some()
    }

    /// Whether a slice is known to be neither. Just after a start, that is known of none.
    pub fn lacks(&self, offset: u64) -> bool {
        self.arriving(offset).is_none() && !self.disk.read().index.may_hold(self.name(offset))
    }

    /// A slice that somebody is fetching, or that waits to be written.
    pub fn arriving(&self, offset: u64) -> Option<Arc<Slice>> {
        lock(&self.disk.arriving).get(&self.name(offset)).cloned()
    }

    /// Makes the caller the one who fetches a slice, unless another is.
    pub fn claim(&self, offset: u64) -> Result<SliceFetch, Arc<Slice>> {
        let name = self.name(offset);
        let mut arriving = lock(&self.disk.arriving);
        if let Some(slice) = arriving.get(&name) {
            return Err(slice.clone());
        }
        let part = self.slices.around(offset);
        let length = part.end - part.start;
        let body = Body::new(Some(length), length, Reservation::apart(&self.disk.arriving_bytes, length));
        let slice = Arc::new(Slice { body: body.into(), fate: Mutex::default() });
        arriving.insert(name, slice.clone());
        Ok(SliceFetch { disk: self.disk.clone(), name, slice })
    }

    pub(super) fn name(&self, offset: u64) -> Name {
        self.first.of_slice(&self.slices, offset)
    }
}

impl Drop for SliceSet {
    fn drop(&mut self) {
        let mut readers = lock(&self.disk.readers);
        let left = readers.remove(&self.first).unwrap_or(1) - 1;
        if left > 0 {
            readers.insert(self.first, left);
        }
    }
}

impl Slice {
    /// If so, a reader should let go of this memory and open the file.
    pub fn is_written(&self) -> bool {
        lock(&self.fate).0 == Some(true)
    }

    pub(super) fn poll_written(&self, cx: &mut Context<'_>, ticket: &mut Ticket) -> Poll<bool> {
        let (fate, waiters) = &mut *lock(&self.fate);
        fate.map_or_else(
            || {
                waiters.add(ticket, cx.waker());
                Poll::Pending
            },
            Poll::Ready,
        )
    }
}

impl SliceFetch {
    /// What it fills.
    pub fn slice(&self) -> Arc<Slice> {
        self.slice.clone()
    }

    /// Returns whether `data` fits in the slice.
    pub fn append(&self, data: &[u8]) -> bool {
        self.slice.body.append(data, |_| None)
    }

    /// Whether to go on. A fetch outlives its clients only while slices take little memory.
    pub fn is_wanted(&self) -> bool {
        // The table of arriving slices and this fetch hold it too.
        Arc::strong_count(&self.slice) > 2 || self.disk.arriving_bytes.load(Relaxed) <= MAX_UNATTENDED
    }

    /// Has the slice written, if it is whole.
    pub fn finish(self) {
        if self.slice.body.finish(None) && self.disk.is_open() {
            self.disk.clone().offer(Job::Slice(self));
        }
    }

    pub(super) fn settle(self, is_written: bool) {
        lock(&self.slice.fate).0 = Some(is_written);
    }
}

impl Drop for SliceFetch {
    fn drop(&mut self) {
        lock(&self.disk.arriving).remove(&self.name);
        self.slice.body.break_off();
        let (fate, waiters) = &mut *lock(&self.slice.fate);
        fate.get_or_insert(false);
        waiters.wake();
    }
}

const MAX_UNATTENDED: u64 = 64 << 20;
