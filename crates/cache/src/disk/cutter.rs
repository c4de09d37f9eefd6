//! Stores a body in slices while it passes to a client.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use super::{Disk, Slice, SliceSet, queue::Job};
use crate::{Key, Slices, wakers::Ticket};

/// Others see a slice only once it is whole, so the client whose speed this has holds up nobody.
pub struct Cutter {
    set: SliceSet,
    /// The start of the slice that is being gathered, and its bytes so far.
    start: u64,
    gathered: Vec<u8>,
    /// Oldest first.
    unwritten: VecDeque<Arc<Slice>>,
    ticket: Ticket,
    has_lost_any: bool,
    /// No entry stands for its slices yet.
    is_new: bool,
}

impl Disk {
    /// Cuts a body from its first byte. Without `slices` it is a new one, whose length need not be known.
    pub fn cutter(self: &Arc<Self>, key: &Key, slices: Option<Slices>) -> Option<Cutter> {
        let is_new = slices.is_none();
        // Until it ends, it is taken to be as long as it may be.
        let slices = slices.or_else(|| Slices::new(self.largest_whole_body(), self.slice_size()))?;
        Some(Cutter {
            set: self.slices_of(key, slices),
            start: 0,
            gathered: Vec::new(),
            unwritten: VecDeque::new(),
            ticket: None,
            has_lost_any: false,
            is_new,
        })
    }

    /// A larger body would push out its own first slices, and all else, before it is of any use.
    pub fn largest_whole_body(&self) -> u64 {
        self.capacity.load(Relaxed) / 2
    }
}

impl Cutter {
    /// Takes the next bytes.
    pub fn push(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            let part = self.set.slices.around(self.start);
            if self.start >= part.end {
                self.has_lost_any = true;
                return;
            }
            let room = (part.end - part.start) as usize - self.gathered.len();
            let (now, later) = data.split_at(room.min(data.len()));
            self.gathered.extend_from_slice(now);
            data = later;
            if now.len() == room {
                self.cut();
            }
        }
    }

    /// Ready when the disk is not far behind. The sender should wait for that, but not for long.
    pub fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(oldest) = self.unwritten.front() {
            let written = oldest.poll_written(cx, &mut self.ticket);
            if written.is_pending() && self.unwritten.len() as u64 * self.set.slices.size <= MAX_AHEAD {
                break;
            }
            self.has_lost_any |= !ready!(written);
            self.unwritten.pop_front();
            self.ticket = None;
        }
        Poll::Ready(())
    }

    /// Whether some slice has not reached the disk, and will not.
    pub fn has_lost_any(&self) -> bool {
        self.has_lost_any
    }

    /// Call at the body's end. Returns its slices, unless some are known to be lost.
    pub fn finish(mut self) -> Option<Slices> {
        self.set.slices.length = self.start + self.gathered.len() as u64;
        if !self.gathered.is_empty() {
            self.cut();
        }
        self.is_new &= self.has_lost_any;
        (!self.has_lost_any).then_some(self.set.slices)
    }

    fn cut(&mut self) {
        if !self.set.has(self.start)
            && let Ok(fetch) = self.set.claim(self.start)
        {
            fetch.append(&self.gathered);
            self.unwritten.push_back(fetch.slice());
            fetch.finish();
        }
        self.start += self.gathered.len() as u64;
        self.gathered.clear();
    }
}

impl Drop for Cutter {
    fn drop(&mut self) {
        if self.is_new && self.start > 0 {
            self.set.disk.queue.add_removal(Job::RemoveSlices(self.set.name(0)));
        }
    }
}

const MAX_AHEAD: u64 = 4 << 20;
