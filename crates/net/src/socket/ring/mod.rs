//! Batches the socket calls of one worker through io_uring, under its tokio runtime.
//!
//! Tasks only note on their [`Socket`] what they want. One more task, the driver, runs after them, and gives all of
//! it to the kernel in one system call. That serves small messages, where the calls cost more than the bytes. Large
//! ones use plain calls, which need no copy, and only wait through the ring.

mod buffers;
mod slot;
pub(super) mod socket;
#[cfg(test)]
mod tests;

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io,
    os::fd::{AsRawFd, RawFd},
    task::{Context, Poll, Waker},
};

use buffers::Buffers;
use io_uring::{EnterFlags, IoUring, squeue::Entry};
use slab::Slab;
use slot::{Operation, Slot};
use tokio::io::{Interest, unix::AsyncFd};

/// One thread's ring. It is never freed, because the kernel may use its buffers until the thread has ended.
pub struct Ring {
    uring: IoUring,
    buffers: Buffers,
    slots: Slab<Slot>,
    /// The slots that have something for the kernel.
    queue: Vec<usize>,
    /// Taken when the driver is woken.
    driver: Option<Waker>,
    /// The kernel has not taken all entries, so a descriptor that they name must not be closed and used again.
    is_behind: bool,
}

impl Ring {
    /// Gives this thread a ring, and its runtime the driver. Fails before Linux 6.0, and where io_uring is forbidden.
    #[expect(unsafe_code)]
    pub fn start() -> io::Result<()> {
        // A socket's work waits until the worker next leaves the kernel, and interrupts nothing. Deferring it until
        // we ask would need an eventfd to end tokio's sleep, and Linux 7 signals that milliseconds late.
        let uring = IoUring::builder()
            .setup_single_issuer()
            .setup_coop_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        // SAFETY: the ring outlives the registration: after a failure it is dropped later, and otherwise never.
        let watched = unsafe { AsyncFd::register_with_interest(uring.as_raw_fd(), Interest::READABLE) }?;
        let buffers = Buffers::lend_to(&uring)?;
        let ring =
            Self { uring, buffers, slots: Slab::new(), queue: Vec::new(), driver: None, is_behind: false };
        let ring: &RefCell<_> = Box::leak(Box::new(RefCell::new(ring)));
        CURRENT.set(Some(ring));
        tokio::task::spawn_local(poll_fn(move |cx| ring.borrow_mut().drive(cx, &watched)));
        Ok(())
    }

    /// For when the runtime has stopped waiting. Completions interrupt that wait, and only a second one would report them.
    pub fn look_for_completions() {
        if let Some(mut ring) = Self::current().map(RefCell::borrow_mut)
            && !ring.uring.completion().is_empty()
        {
            ring.driver.take().into_iter().for_each(Waker::wake);
        }
    }

    pub(crate) fn current() -> Option<&'static RefCell<Self>> {
        CURRENT.get()
    }

    /// Has the driver look at a slot, once the tasks that are ready have run.
    #[inline]
    fn enqueue(&mut self, key: usize) {
        if !std::mem::replace(&mut self.slots[key].is_queued, true) {
            self.queue.push(key);
            if let Some(driver) = self.driver.take() {
                driver.wake();
            }
        }
    }

    /// One turn. `watched` is readable when there are completions.
    fn drive(&mut self, cx: &mut Context<'_>, watched: &AsyncFd<RawFd>) -> Poll<()> {
        self.driver = None;
        while let Poll::Ready(Ok(mut readable)) = watched.poll_read_ready(cx) {
            readable.clear_ready();
        }
        self.submit();
        self.reap();
        if self.has_work() || !self.queue.is_empty() {
            cx.waker().wake_by_ref();
        } else {
            self.driver = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    fn has_work(&mut self) -> bool {
        let submissions = self.uring.submission();
        !submissions.is_empty() || submissions.taskrun() || submissions.cq_overflow()
    }

    #[expect(unsafe_code)]
    fn submit(&mut self) {
        let mut submissions = self.uring.submission();
        let room = (submissions.capacity() - submissions.len()) / Slot::MAX_ENTRIES;
        for key in self.queue.drain(..room.min(self.queue.len())) {
            let slot = &mut self.slots[key];
            slot.is_queued = false;
            // SAFETY: an entry points only to the slot's `outbox`, which stays as it is until the entry completes.
            slot.prepare(key, |entry: Entry| unsafe { submissions.push(&entry) }.expect("room was counted"));
            if slot.is_finished() {
                self.slots.remove(key);
            }
        }
        let count = submissions.len() as u32;
        drop(submissions);
        if self.has_work() {
            // SAFETY: there is no argument, and it does not wait. After a failure the entries go with the next turn.
            _ = unsafe { self.uring.submitter().enter::<()>(count, 0, EnterFlags::GETEVENTS.bits(), None) };
        }
        self.is_behind = !self.uring.submission().is_empty();
    }

    fn reap(&mut self) {
        for completion in self.uring.completion() {
            let Some((key, operation)) = Operation::from_tag(completion.user_data()) else { continue };
            let slot = &mut self.slots[key];
            if slot.complete(operation, &completion, &mut self.buffers) && !slot.is_queued {
                slot.is_queued = true;
                self.queue.push(key);
            }
            if slot.is_finished() {
                self.slots.remove(key);
            }
        }
    }
}

thread_local! {
    static CURRENT: Cell<Option<&'static RefCell<Ring>>> = const { Cell::new(None) };
}

const SUBMISSIONS: u32 = 512;
/// The kernel keeps what does not fit, at a higher cost.
const COMPLETIONS: u32 = 2048;
