//! A connection with its input and output buffers.

use std::{
    fs::File,
    io,
    ops::Range,
    pin::{Pin, pin},
    task::{Context, Poll, Waker, ready},
};

use bytes::BufMut;
use rustix::net::SendFlags;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::{
    buffer::{Buffer, SMALL},
    options::hold_acknowledgements,
    stream::Stream,
};

/// A connection with its unread input and unsent output. It holds a buffer only while there are bytes in it.
pub struct Wire {
    stream: Stream,
    input: Buffer,
    output: Buffer,
    /// TLS may hold bytes of its own after the output has gone.
    needs_flush: bool,
    /// The kernel reports a reset once. If a write has met it, reading finds what looks like a plain end.
    was_reset: bool,
    needs_closing_alert: bool,
    acknowledgements: Acknowledgements,
}

/// A peer that sends its answer in small parts may wait for the first to be acknowledged (Nagle's algorithm).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Acknowledgements {
    AsUsual,
    Held,
    /// Something has come, so the next wait for more ends the holding.
    Owed,
}

impl Wire {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            input: Buffer::default(),
            output: Buffer::default(),
            needs_flush: false,
            was_reset: false,
            needs_closing_alert: false,
            acknowledgements: Acknowledgements::AsUsual,
        }
    }

    /// For a socket that [holds its acknowledgements](hold_acknowledgements).
    pub fn holding_acknowledgements(stream: Stream) -> Self {
        Self { acknowledgements: Acknowledgements::Held, ..Self::new(stream) }
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// From now on, a TLS peer that closes without saying so has failed.
    pub fn require_closing_alert(&mut self) {
        self.needs_closing_alert = true;
    }

    /// What has been read and not consumed.
    #[inline]
    pub fn input(&self) -> &[u8] {
        self.input.rest()
    }

    /// The start of [`Self::input`].
    #[inline]
    pub fn input_up_to(&self, most: usize) -> &[u8] {
        &self.input()[..self.input().len().min(most)]
    }

    /// Consumes input and returns it. The buffer stays until [`Self::release`] or the next read.
    #[inline]
    pub fn consume(&mut self, length: usize) -> &[u8] {
        self.input.consume(length)
    }

    /// Gives the input buffer back, if all of it is consumed.
    #[inline]
    pub fn release(&mut self) {
        self.input.release_if_empty();
    }

    /// Reads once and returns how much came; zero when the peer has closed. Unless the socket has reported
    /// input since it was last emptied, this makes no system call.
    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.poll_fill_up_to(cx, MAX_READ)
    }

    /// Like [`Self::poll_fill`], for a reader that has use for only about `most` bytes.
    #[inline]
    pub fn poll_fill_up_to(&mut self, cx: &mut Context<'_>, most: usize) -> Poll<io::Result<usize>> {
        let filled = self.poll_read_once(cx, most);
        match (self.acknowledgements, &filled) {
            (Acknowledgements::Held, Poll::Ready(_)) => self.acknowledgements = Acknowledgements::Owed,
            (Acknowledgements::Owed, Poll::Pending) => self.acknowledge(),
            _ => {}
        }
        filled
    }

    #[cold]
    fn acknowledge(&mut self) {
        self.acknowledgements = Acknowledgements::AsUsual;
        self.stream.with_socket(|socket| hold_acknowledgements(socket, false));
    }

    #[inline]
    fn poll_read_once(&mut self, cx: &mut Context<'_>, most: usize) -> Poll<io::Result<usize>> {
        self.input.release_if_empty();
        // Most calls find nothing, and should not borrow a buffer to learn that.
        ready!(self.stream.poll_read_ready(cx))?;
        if let (Stream::Ring(socket), []) = (&self.stream, self.input.rest())
            && let Some(received) = socket.take_received()
        {
            self.input = received.into();
            return Poll::Ready(Ok(self.input.rest().len()));
        }
        self.poll_append(cx, most.clamp(MIN_READ, MAX_READ))
    }

    fn poll_append(&mut self, cx: &mut Context<'_>, most: usize) -> Poll<io::Result<usize>> {
        let bytes = self.input.for_appending(most);
        bytes.reserve(MIN_READ);
        let result = pin!(self.stream.read_buf(&mut bytes.limit(most))).poll(cx);
        self.input.release_if_empty();
        let result = match result {
            // Many TLS peers close without saying so. HTTP's own framing tells whether a message was whole.
            Poll::Ready(Err(error))
                if error.kind() == io::ErrorKind::UnexpectedEof && !self.needs_closing_alert =>
            {
                Poll::Ready(Ok(0))
            }
            result => result,
        };
        match result {
            Poll::Ready(Ok(0)) if self.was_reset => Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
            result => result,
        }
    }

    /// Where to append what [`Self::poll_send`] should send.
    #[inline]
    pub fn output(&mut self) -> &mut Vec<u8> {
        self.output_for(0)
    }

    /// Like [`Self::output`], for a piece that may be large.
    #[inline]
    pub fn output_for(&mut self, length: usize) -> &mut Vec<u8> {
        self.needs_flush = true;
        self.output.for_appending(length)
    }

    /// Appends to the output. A large piece with nothing before it is sent at once, and only its rest is copied.
    #[inline]
    pub(crate) fn append(&mut self, mut data: &[u8]) {
        if data.len() > SMALL && self.backlog() == 0 {
            // `poll_send` meets an error or a full socket again, and has a waker.
            let mut cx = Context::from_waker(Waker::noop());
            match Pin::new(&mut self.stream).poll_write(&mut cx, data) {
                Poll::Ready(Ok(written)) => data = &data[written..],
                Poll::Ready(Err(error)) => self.note_reset(&error),
                Poll::Pending => {}
            }
        }
        self.output_for(data.len()).extend_from_slice(data);
    }

    #[inline]
    pub fn backlog(&self) -> usize {
        self.output.rest().len()
    }

    /// Whether the kernel has all that was written to a plain socket.
    pub(crate) fn has_sent_all(&self) -> bool {
        self.backlog() == 0
            && match &self.stream {
                Stream::Ring(socket) => socket.has_sent_all(),
                Stream::Tcp(_) => true,
                Stream::Unix(_) | Stream::Tls(_) => false,
            }
    }

    /// Ready when all output is on its way.
    #[inline]
    pub fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.needs_flush {
            return Poll::Ready(Ok(()));
        }
        if let Stream::Ring(socket) = &self.stream {
            socket.send_buffer(&mut self.output);
        }
        while self.backlog() > 0 {
            let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(cx, self.output.rest()) else {
                self.output.compact();
                return Poll::Pending;
            };
            match written.inspect_err(|error| self.note_reset(error))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => _ = self.output.consume(written),
            }
        }
        self.output.release_if_empty();
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        self.needs_flush = false;
        Poll::Ready(Ok(()))
    }

    /// Sends the output and then the start of `range` to a plain socket, and returns how much of the file.
    pub(crate) fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        file: &File,
        range: Range<u64>,
    ) -> Poll<io::Result<usize>> {
        while self.backlog() > 0 {
            // A head then leaves in one packet with the start of its body.
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT | SendFlags::MORE;
            let head = self.output.rest();
            let sent =
                ready!(self.stream.poll_write_with(cx, |socket| Ok(rustix::net::send(socket, head, flags)?)));
            let sent = sent.inspect_err(|error| self.note_reset(error))?;
            self.output.consume(sent);
        }
        self.output.release_if_empty();
        let length = (range.end - range.start) as usize;
        let sent = ready!(self.stream.poll_write_with(cx, |socket| {
            Ok(rustix::fs::sendfile(socket, file, Some(&mut { range.start }), length)?)
        }));
        Poll::Ready(sent.inspect_err(|error| self.note_reset(error)))
    }

    #[cold]
    pub(crate) fn note_reset(&mut self, error: &io::Error) {
        self.was_reset |= error.kind() == io::ErrorKind::ConnectionReset;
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
        self.needs_flush = true;
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.needs_flush = true;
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

const MIN_READ: usize = 4 * 1024;
pub(crate) const MAX_READ: usize = 128 * 1024;

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, net::TcpListener, time::Duration};

    use tokio::{io::Interest, net::TcpStream};

    use super::*;

    #[tokio::test]
    async fn acknowledgements_are_held_until_a_reader_waits_for_the_rest_of_an_answer() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut peer, _) = listener.accept().unwrap();
        hold_acknowledgements(&stream, true);
        let mut wire = Wire::holding_acknowledgements(Stream::Tcp(stream));
        let is_quick =
            |wire: &Wire| wire.stream.with_socket(|it| rustix::net::sockopt::tcp_quickack(it).unwrap());
        let mut cx = Context::from_waker(Waker::noop());

        assert!(wire.poll_fill(&mut cx).is_pending());
        assert_eq!(is_quick(&wire), Some(false));
        io::Write::write_all(&mut peer, b"a head").unwrap();
        poll_fn(|cx| wire.poll_fill(cx)).await.unwrap();
        assert!(wire.poll_fill(&mut cx).is_pending());
        assert_eq!(is_quick(&wire), Some(true));
    }

    #[tokio::test]
    async fn a_reset_that_a_write_has_met_is_no_plain_end_to_the_reader() {
        for length in [10, 2 * SMALL] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (peer, _) = listener.accept().unwrap();
            socket2::SockRef::from(&peer).set_linger(Some(Duration::ZERO)).unwrap();
            drop(peer);
            stream.ready(Interest::READABLE).await.unwrap();

            let mut wire = Wire::new(Stream::Tcp(stream));
            wire.append(&vec![0; length]);
            poll_fn(|cx| wire.poll_send(cx)).await.unwrap_err();
            let read = poll_fn(|cx| wire.poll_fill(cx)).await;
            assert_eq!(read.unwrap_err().kind(), io::ErrorKind::ConnectionReset, "{length}");
        }
    }
}
