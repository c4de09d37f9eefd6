//! A stream socket on io_uring.

use std::{
    cell::RefCell,
    io::{self, IoSlice},
    mem,
    net::Shutdown,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    pin::Pin,
    task::{Context, Poll, ready},
};

use rustix::{
    io::Errno,
    net::{RecvFlags, SendFlags},
};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    task::coop,
};

use super::{
    Ring,
    slot::{Input, Operation, Output, Slot},
};
use crate::socket::buffer::{Buffer, SMALL, give_back, take_small};

/// A connected, non-blocking socket on a [`Ring`].
///
/// A small write is taken at once and sent with the next batch, so its error is that of a later call. Dropping the
/// socket loses what the kernel has no room for; [`Self::poll_sent`] and shutting down wait for that.
pub struct Socket {
    ring: &'static RefCell<Ring>,
    key: usize,
}

impl Socket {
    pub(crate) fn new(ring: &'static RefCell<Ring>, socket: OwnedFd) -> Self {
        let key = ring.borrow_mut().slots.insert(Slot::new(socket));
        ring.borrow_mut().enqueue(key);
        Self { ring, key }
    }

    pub(crate) fn with_options<T>(&self, apply: impl FnOnce(SockRef<'_>) -> T) -> T {
        apply(self.ring.borrow().slots[self.key].open().into())
    }

    /// Pending if a read would surely be.
    #[inline]
    pub(crate) fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.ring.borrow_mut().slots[self.key].poll_input(cx)
    }

    /// Reads without a copy, if what has arrived is one small buffer and nothing is known to follow it.
    #[inline]
    pub(crate) fn take_received(&self) -> Option<Vec<u8>> {
        let ring = &mut *self.ring.borrow_mut();
        let slot = &mut ring.slots[self.key];
        if slot.read > 0 || !(1..SMALL).contains(&slot.inbox.len()) || slot.input == Input::Direct {
            return None;
        }
        let received = mem::take(&mut slot.inbox);
        if let Input::Wanted(_) = slot.input {
            ring.enqueue(self.key);
        }
        Some(received)
    }

    /// Writes without a copy, if `output` is small and nothing is before it. Otherwise it is left as it is.
    #[inline]
    pub(crate) fn send_buffer(&self, output: &mut Buffer) {
        let ring = &mut *self.ring.borrow_mut();
        let slot = &mut ring.slots[self.key];
        if slot.output == Output::Free
            && !output.rest().is_empty()
            && let Some(bytes) = output.take_if_small()
        {
            slot.output = Output::Wanted(Operation::Send);
            slot.outbox = bytes;
            ring.enqueue(self.key);
        }
    }

    /// Whether the ring holds no input and receives none, so that a plain call gets the next bytes.
    pub(crate) fn reads_directly(&self) -> bool {
        let slot = &self.ring.borrow().slots[self.key];
        slot.inbox.is_empty() && slot.input == Input::Direct
    }

    pub(crate) fn has_sent_all(&self) -> bool {
        self.ring.borrow().slots[self.key].output == Output::Free
    }

    /// Ready when all that was written is with the kernel.
    pub(crate) fn poll_sent(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.ring.borrow_mut().slots[self.key].poll_free(cx)
    }

    /// Says that nothing more will be written. What still waits for the next batch then leaves in one packet with
    /// the FIN. Shutting down sends it; closing would drop it if input came meanwhile.
    pub(crate) fn send_last(&self) {
        let ring = &mut *self.ring.borrow_mut();
        let slot = &mut ring.slots[self.key];
        if slot.output != Output::Wanted(Operation::Send) {
            return;
        }
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT | SendFlags::MORE;
        match rustix::net::send(slot.open(), &slot.outbox, flags) {
            Ok(length) if length == slot.outbox.len() => {
                _ = rustix::net::shutdown(slot.open(), rustix::net::Shutdown::Write);
                give_back(mem::take(&mut slot.outbox));
                slot.output = Output::Free;
            }
            Ok(length) => drop(slot.outbox.drain(..length)),
            Err(_) => {}
        }
    }

    #[expect(unsafe_code)]
    fn read_directly(&self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let budget = ready!(coop::poll_proceed(cx));
        let ring = &mut *self.ring.borrow_mut();
        let slot = &mut ring.slots[self.key];
        // SAFETY: `recv` only writes to it.
        let room = unsafe { buffer.unfilled_mut() };
        let asked = room.len();
        let result = rustix::net::recv(slot.open(), room, RecvFlags::DONTWAIT).map(|(_, length)| length);
        if let Ok(length) = result {
            // SAFETY: `recv` has written that much.
            unsafe { buffer.assume_init(length) };
            buffer.advance(length);
            budget.made_progress();
        }
        let next = if buffer.filled().len() < SMALL { Operation::Receive } else { Operation::AwaitInput };
        slot.input = match result {
            Ok(length) if length == asked => Input::Direct,
            // A send whose result is not in yet may have met a reset. The ring reports the two in order.
            Ok(0) if slot.output != Output::UnderWay(Operation::Send) => Input::Ended,
            Ok(_) | Err(Errno::AGAIN) => Input::Wanted(next),
            Err(error) => Input::Failed(error),
        };
        let outcome = match slot.input {
            _ if matches!(result, Ok(1..)) => Poll::Ready(Ok(())),
            Input::Ended | Input::Failed(_) => Poll::Ready(slot.end()),
            _ => slot.poll_input(cx).map(Ok),
        };
        if let Input::Wanted(_) = slot.input {
            ring.enqueue(self.key);
        }
        outcome
    }

    /// Nothing may wait to be sent before it.
    pub(crate) fn write_directly(
        &self,
        cx: &mut Context<'_>,
        write: impl FnOnce(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let budget = ready!(coop::poll_proceed(cx));
        let ring = &mut *self.ring.borrow_mut();
        let slot = &mut ring.slots[self.key];
        match write(slot.open().as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                slot.output = Output::Wanted(Operation::AwaitRoom);
                slot.writer = Some(cx.waker().clone());
                ring.enqueue(self.key);
                Poll::Pending
            }
            result => {
                if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset) {
                    slot.output = Output::Failed(Errno::CONNRESET);
                }
                budget.made_progress();
                Poll::Ready(result)
            }
        }
    }
}

impl Slot {
    fn open(&self) -> &OwnedFd {
        self.socket.as_ref().expect("only dropping the socket takes it")
    }

    /// How the input ended. The kernel reports a reset once: if a send has met it, receiving finds a plain end.
    fn end(&self) -> io::Result<()> {
        match (self.input, self.output) {
            (Input::Failed(error), _) | (_, Output::Failed(error @ (Errno::CONNRESET | Errno::TIMEDOUT))) => {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.inbox.is_empty() || !matches!(self.input, Input::Wanted(_) | Input::UnderWay(_)) {
            return Poll::Ready(());
        }
        match &mut self.reader {
            Some(reader) => reader.clone_from(cx.waker()),
            None => self.reader = Some(cx.waker().clone()),
        }
        Poll::Pending
    }

    #[inline]
    fn poll_free(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.output {
            Output::Free => Poll::Ready(Ok(())),
            Output::Failed(error) => Poll::Ready(Err(error.into())),
            Output::Wanted(_) | Output::UnderWay(_) => {
                self.writer = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut borrowed = self.ring.borrow_mut();
        let ring = &mut *borrowed;
        let slot = &mut ring.slots[self.key];
        ready!(slot.poll_input(cx));
        if slot.inbox.is_empty() {
            return match slot.input {
                Input::Direct => {
                    drop(borrowed);
                    self.read_directly(cx, buffer)
                }
                _ => Poll::Ready(slot.end()),
            };
        }
        let length = buffer.remaining().min(slot.inbox.len() - slot.read);
        buffer.put_slice(&slot.inbox[slot.read..][..length]);
        slot.read += length;
        if slot.read == slot.inbox.len() {
            give_back(mem::take(&mut slot.inbox));
            if slot.input == Input::Direct && buffer.remaining() > 0 {
                drop(borrowed);
                _ = self.read_directly(cx, buffer);
            } else if let Input::Wanted(_) = slot.input {
                // At once, so that a pooled connection hears of its closing.
                ring.enqueue(self.key);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut borrowed = self.ring.borrow_mut();
        let ring = &mut *borrowed;
        let slot = &mut ring.slots[self.key];
        let length: usize = data.iter().map(|part| part.len()).sum();
        if slot.output != Output::Wanted(Operation::Send) || slot.outbox.len() + length > SMALL {
            ready!(slot.poll_free(cx))?;
            if length == 0 || length > SMALL {
                drop(borrowed);
                let flags = (SendFlags::NOSIGNAL | SendFlags::DONTWAIT).bits() as i32;
                return self.write_directly(cx, |socket| {
                    SockRef::from(&socket).send_vectored_with_flags(data, flags)
                });
            }
            slot.output = Output::Wanted(Operation::Send);
            slot.outbox = take_small();
        }
        data.iter().for_each(|part| slot.outbox.extend_from_slice(part));
        ring.enqueue(self.key);
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_sent(cx))?;
        Poll::Ready(self.with_options(|socket| socket.shutdown(Shutdown::Write)))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let ring = &mut *self.ring.borrow_mut();
        let slot = &mut ring.slots[self.key];
        if !slot.outbox.is_empty() && slot.output != Output::UnderWay(Operation::Send) {
            _ = rustix::net::send(slot.open(), &slot.outbox, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
            give_back(mem::take(&mut slot.outbox));
        }
        slot.is_dropped = true;
        slot.reader = None;
        slot.writer = None;
        // The descriptor is free at once. What is under way keeps the connection until it is called off.
        if !ring.is_behind {
            slot.socket = None;
        }
        ring.enqueue(self.key);
    }
}
