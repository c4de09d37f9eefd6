//! Lets the streams of an HTTP/2 connection wait for its socket.
//!
//! The library takes what a stream's window allows, also when the socket is full, and keeps it in memory.

use std::{
    cell::{Cell, RefCell},
    task::{Context, Poll, Waker},
};

use crate::SendQueue;

/// What a connection's driver tells its streams.
pub struct Http2Output {
    pub socket: SendQueue,
    /// How many of the driver's turns have left nothing unsent.
    emptied: Cell<u64>,
    waiting: RefCell<Vec<Waker>>,
}

impl Http2Output {
    pub fn new(socket: SendQueue) -> Self {
        Self { socket, emptied: Cell::new(0), waiting: RefCell::default() }
    }

    /// The driver has sent all that it had.
    #[inline]
    pub fn note_empty(&self) {
        self.emptied.set(self.emptied.get() + 1);
        self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Ready when the driver has next sent all. `since` starts as `None`, and belongs to one stream.
    pub fn poll_empty(&self, cx: &Context<'_>, since: &mut Option<u64>, driver: &Waker) -> Poll<()> {
        match *since {
            Some(emptied) if emptied < self.emptied.get() => {
                *since = None;
                return Poll::Ready(());
            }
            Some(_) => {}
            None => {
                *since = Some(self.emptied.get());
                self.waiting.borrow_mut().push(cx.waker().clone());
                driver.wake_by_ref();
            }
        }
        Poll::Pending
    }
}
