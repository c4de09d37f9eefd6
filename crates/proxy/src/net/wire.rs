use std::{
    cell::RefCell,
    io, mem,
    pin::{Pin, pin},
    task::{Context, Poll, Waker, ready},
};

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::Stream;

/// A connection with its unread input and unsent output. It holds a buffer only while there are bytes in it.
pub(crate) struct Wire {
    stream: Stream,
    input: Buffer,
    output: Buffer,
    /// TLS may hold bytes of its own after the output has gone.
    needs_flush: bool,
}

impl Wire {
    pub(crate) fn new(stream: Stream) -> Self {
        Self { stream, input: Buffer::default(), output: Buffer::default(), needs_flush: false }
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    /// What has been read and not consumed.
    #[inline]
    pub(crate) fn input(&self) -> &[u8] {
        self.input.rest()
    }

    /// Consumes input and returns it. The buffer stays until [`Self::release`] or the next read.
    #[inline]
    pub(crate) fn consume(&mut self, length: usize) -> &[u8] {
        self.input.start += length;
        &self.input.bytes[self.input.start - length..self.input.start]
    }

    /// Gives the input buffer back, if all of it is consumed.
    #[inline]
    pub(crate) fn release(&mut self) {
        self.input.release_if_empty();
    }

    /// Reads once and returns how much came; zero when the peer has closed. Unless the socket has reported
    /// input since it was last emptied, this makes no system call.
    #[inline]
    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        // Most calls find nothing, and should not borrow a buffer to learn that.
        ready!(self.stream.poll_read_ready(cx))?;
        self.poll_append(cx)
    }

    fn poll_append(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let bytes = self.input.for_appending();
        bytes.reserve(MIN_READ);
        let result = pin!(self.stream.read_buf(&mut bytes.limit(MAX_READ))).poll(cx);
        self.input.release_if_empty();
        match result {
            // Many TLS peers close without saying so. HTTP's own framing tells whether a message was whole.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(0)),
            result => result,
        }
    }

    /// Where to append what [`Self::poll_send`] should send.
    #[inline]
    pub(crate) fn output(&mut self) -> &mut Vec<u8> {
        self.needs_flush = true;
        self.output.for_appending()
    }

    /// Appends to the output. A large piece with nothing before it is sent at once, and only its rest is copied.
    #[inline]
    pub(crate) fn append(&mut self, mut data: &[u8]) {
        if data.len() > MIN_UNCOPIED && self.backlog() == 0 {
            // `poll_send` meets an error or a full socket again, and has a waker.
            let mut cx = Context::from_waker(Waker::noop());
            if let Poll::Ready(Ok(written)) = Pin::new(&mut self.stream).poll_write(&mut cx, data) {
                data = &data[written..];
            }
        }
        self.output().extend_from_slice(data);
    }

    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        self.output.rest().len()
    }

    /// Ready when all output is on its way.
    #[inline]
    pub(crate) fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.needs_flush {
            return Poll::Ready(Ok(()));
        }
        while self.backlog() > 0 {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, self.output.rest()))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.output.start += written,
            }
        }
        self.output.release_if_empty();
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.needs_flush = false;
        Poll::Ready(Ok(()))
    }
}

/// For the TLS and HTTP/2 libraries, which take over a connection that has already been read from.
impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.input().is_empty() {
            ready!(self.poll_fill(cx))?;
        }
        let length = self.input().len().min(buffer.remaining());
        buffer.put_slice(self.consume(length));
        self.release();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// A queue of bytes whose memory is borrowed from the thread's pool. The pool is a stack, so the few buffers
/// that a busy worker needs at once stay in its cache.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    #[inline]
    fn rest(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    fn for_appending(&mut self) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 {
            self.bytes = POOL.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(CAPACITY));
        } else if self.start > 0 {
            self.bytes.drain(..mem::take(&mut self.start));
        }
        &mut self.bytes
    }

    #[inline]
    fn release_if_empty(&mut self) {
        if self.start == self.bytes.len() && self.bytes.capacity() > 0 {
            let mut bytes = mem::take(&mut self.bytes);
            bytes.clear();
            self.start = 0;
            POOL.with_borrow_mut(|pool| {
                if pool.len() < POOLED && bytes.capacity() == CAPACITY {
                    pool.push(bytes);
                }
            });
        }
    }
}

thread_local! {
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

const MIN_READ: usize = 4 * 1024;
const MAX_READ: usize = 128 * 1024;
const MIN_UNCOPIED: usize = 16 * 1024;
/// One whole read on top of a backlog. Pages that are never written to take no memory.
const CAPACITY: usize = 160 * 1024;
const POOLED: usize = 64;
