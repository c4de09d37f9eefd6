//! Memory for bytes in transit, borrowed from the thread's pools. A pool is a stack, so the few buffers that a busy
//! worker needs at once stay in its cache. Pages that are never written to take no memory.

use std::{cell::RefCell, mem};

/// A queue of bytes that holds memory only while it is in use.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    #[inline]
    pub(crate) fn rest(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// Takes bytes off the front, and returns them.
    #[inline]
    pub(crate) fn consume(&mut self, length: usize) -> &[u8] {
        self.start += length;
        &self.bytes[self.start - length..self.start]
    }

    /// Where to append about `length` bytes.
    #[inline]
    pub(super) fn for_appending(&mut self, length: usize) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 && length <= SMALL {
            self.bytes = take_small();
        } else if self.start > 0 || self.bytes.capacity() - self.bytes.len() < length {
            self.make_room(length);
        }
        &mut self.bytes
    }

    fn make_room(&mut self, length: usize) {
        self.bytes.drain(..mem::take(&mut self.start));
        if self.bytes.capacity() < LARGE && self.bytes.capacity() - self.bytes.len() < length {
            let large = POOLS.with_borrow_mut(|pools| pools.large.pop());
            let mut large = large.unwrap_or_else(|| Vec::with_capacity(LARGE));
            large.extend_from_slice(&self.bytes);
            give_back(mem::replace(&mut self.bytes, large));
        }
    }

    #[inline]
    pub(super) fn release_if_empty(&mut self) {
        if self.start == self.bytes.len() && self.bytes.capacity() > 0 {
            give_back(mem::take(self).bytes);
        }
    }

    /// Moves a few bytes that must wait out of a large buffer, which a stalled peer would otherwise keep.
    #[inline]
    pub(super) fn compact(&mut self) {
        if self.bytes.capacity() >= LARGE && self.rest().len() <= LARGE / 2 {
            let few = self.rest().to_vec();
            give_back(mem::replace(self, few.into()).bytes);
        }
    }

    /// Gives up its bytes with their memory, if that is a small buffer and none is consumed.
    #[inline]
    pub(super) fn take_if_small(&mut self) -> Option<Vec<u8>> {
        (self.start == 0 && self.bytes.capacity() == SMALL).then(|| mem::take(&mut self.bytes))
    }
}

impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, start: 0 }
    }
}

/// An empty buffer with room for [`SMALL`] bytes.
#[inline]
pub(super) fn take_small() -> Vec<u8> {
    POOLS.with_borrow_mut(|pools| pools.small.pop()).unwrap_or_else(|| Vec::with_capacity(SMALL))
}

#[inline]
pub(super) fn give_back(mut bytes: Vec<u8>) {
    bytes.clear();
    POOLS.with_borrow_mut(|pools| match bytes.capacity() {
        SMALL if pools.small.len() < 256 => pools.small.push(bytes),
        LARGE if pools.large.len() < 16 => pools.large.push(bytes),
        _ => {}
    });
}

/// Frees what a burst has left in this thread's pools. Call it now and then.
pub fn trim_buffers() {
    POOLS.with_borrow_mut(|pools| {
        pools.small.truncate(pools.small.len() / 2);
        pools.large.clear();
    });
}

struct Pools {
    small: Vec<Vec<u8>>,
    large: Vec<Vec<u8>>,
}

thread_local! {
    static POOLS: RefCell<Pools> = const { RefCell::new(Pools { small: Vec::new(), large: Vec::new() }) };
}

/// What passes through the ring in one piece.
pub(crate) const SMALL: usize = 16 * 1024;
/// One whole read on top of a backlog.
const LARGE: usize = 160 * 1024;
