//! The buffers that io_uring receives into.

use std::{io, mem, ptr::NonNull};

use io_uring::{IoUring, types::BufRingEntry};

use crate::socket::buffer::{SMALL, take_small};

/// Buffers that the kernel picks from when bytes arrive, so that a socket that waits holds none.
pub(super) struct Buffers {
    /// Shared with the kernel, and never freed.
    entries: NonNull<BufRingEntry>,
    tail: u16,
    lent: [Vec<u8>; COUNT as usize],
}

#[repr(C, align(4096))]
struct Page([u8; 4096]);

#[expect(unsafe_code)]
impl Buffers {
    pub(super) const GROUP: u16 = 0;

    pub(super) fn lend_to(uring: &IoUring) -> io::Result<Self> {
        const { assert!(COUNT as usize * size_of::<BufRingEntry>() <= size_of::<Page>()) };
        let entries = NonNull::from(Box::leak(Box::new(Page([0; _])))).cast();
        let address = entries.as_ptr() as u64;
        // SAFETY: the page has room for the entries, and lives for ever.
        unsafe { uring.submitter().register_buf_ring_with_flags(address, COUNT, Self::GROUP, 0) }?;
        let mut buffers = Self { entries, tail: 0, lent: [const { Vec::new() }; _] };
        (0..COUNT).for_each(|id| _ = buffers.replace(id));
        Ok(buffers)
    }

    /// Takes back the buffer that a completion names.
    ///
    /// # Safety
    /// The kernel has written `length` bytes to it, and is done with it.
    #[inline]
    pub(super) unsafe fn take_filled(&mut self, id: u16, length: usize) -> Vec<u8> {
        let mut filled = self.replace(id);
        // SAFETY: the caller's promise.
        unsafe { filled.set_len(length) };
        filled
    }

    /// Lends a new buffer under `id`, and returns the one before it.
    #[inline]
    fn replace(&mut self, id: u16) -> Vec<u8> {
        let mut fresh = take_small();
        // SAFETY: the index is within the page, and the kernel does not read this entry before the tail passes it.
        let entry = unsafe { self.entries.add(usize::from(self.tail % COUNT)).as_mut() };
        entry.set_addr(fresh.as_mut_ptr() as u64);
        entry.set_len(SMALL as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the start of the registered ring, and `lent` keeps the buffer until it is filled.
        unsafe { BufRingEntry::publish_tail(self.entries.as_ptr(), self.tail) };
        mem::replace(&mut self.lent[usize::from(id)], fresh)
    }
}

/// A socket that finds none left reads by a plain call.
const COUNT: u16 = 64;
