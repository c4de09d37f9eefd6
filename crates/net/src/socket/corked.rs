//! Gathers an HTTP/2 connection's frames into few writes.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io::{self, IoSlice},
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::wire::Wire;

/// Gathers small writes, also across a flush, until its owner calls [`Self::poll_send`].
///
/// The HTTP/2 library flushes after every DATA frame. This makes all that a connection has to say in one turn a single
/// TLS record and a single system call.
pub struct Corked<'a> {
    wire: RefCell<&'a mut Wire>,
    /// The last write was too large to gather, and found no room.
    is_blocked: Cell<bool>,
}

impl<'a> Corked<'a> {
    pub fn new(wire: &'a mut Wire) -> Self {
        Self { wire: RefCell::new(wire), is_blocked: Cell::new(false) }
    }

    /// Ready when all that was written is on its way.
    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.wire.borrow_mut().poll_send(cx)
    }

    /// Runs `future`, and sends what it writes. If sending fails, so does its next read.
    pub async fn sending_beside<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let outcome = future.as_mut().poll(cx);
            _ = self.poll_send(cx);
            outcome
        })
        .await
    }

    /// Whether bytes wait here, or in the library for want of room.
    pub fn has_backlog(&self) -> bool {
        self.wire.borrow().backlog() > 0 || self.is_blocked.get()
    }
}

impl AsyncRead for &Corked<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut **self.wire.borrow_mut()).poll_read(cx, buffer)
    }
}

impl AsyncWrite for &Corked<'_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let wire = &mut **self.wire.borrow_mut();
        let length: usize = data.iter().map(|part| part.len()).sum();
        if wire.backlog() + length > GATHERED {
            ready!(wire.poll_send(cx))?;
        }
        if length > GATHERED {
            let written = Pin::new(wire).poll_write_vectored(cx, data);
            self.is_blocked.set(written.is_pending());
            return written;
        }
        self.is_blocked.set(false);
        let output = wire.output();
        data.iter().for_each(|part| output.extend_from_slice(part));
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut **self.wire.borrow_mut()).poll_shutdown(cx)
    }
}

/// With its TLS framing, this is still one small write for the ring.
const GATHERED: usize = 16 * 1024 - 64;
