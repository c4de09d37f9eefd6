//! The bodies that an HTTP/2 connection receives.
//!
//! The library keeps a record of every unread frame, and ends the whole connection when many small ones have piled up. So
//! as the connection reads, it moves each stream's frames into that stream's inbox, where small ones are joined. The peer's
//! window opens only when the bytes are taken from there.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io::{self, IoSlice},
    mem,
    pin::Pin,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker, ready},
};

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use phasegate_http_head::Headers;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Broken, Piece, Source, convert};

/// Those of one connection.
#[derive(Default)]
pub struct Inboxes {
    open: RefCell<Vec<Weak<RefCell<Inbox>>>>,
    received: Cell<u64>,
}

struct Inbox {
    stream: RecvStream,
    pieces: VecDeque<Bytes>,
    /// Small frames, which come after the `pieces`.
    joined: BytesMut,
    /// Set once the stream has no more data.
    end: Option<Result<(), h2::Error>>,
    reader: Waker,
}

impl Inboxes {
    /// How many bytes the connection has read.
    pub fn received(&self) -> u64 {
        self.received.get()
    }

    /// Wraps the connection that the library is to read from.
    pub fn fill_from<T>(self: &Rc<Self>, connection: T) -> Filling<T> {
        Filling { connection, inboxes: self.clone(), filled_at: 0 }
    }

    pub fn source(&self, stream: RecvStream) -> Http2Source {
        if stream.is_end_stream() {
            return Http2Source { inbox: None, current: Bytes::new(), trailers: None };
        }
        let reader = Waker::noop().clone();
        let inbox = Inbox { stream, pieces: VecDeque::new(), joined: BytesMut::new(), end: None, reader };
        let inbox = Rc::new(RefCell::new(inbox));
        let mut open = self.open.borrow_mut();
        if open.len() == open.capacity() {
            open.retain(|inbox| inbox.strong_count() > 0);
            let room = open.len();
            open.reserve(room);
        }
        open.push(Rc::downgrade(&inbox));
        Http2Source { inbox: Some(inbox), current: Bytes::new(), trailers: None }
    }
}

impl Inbox {
    fn fill(&mut self) {
        while self.end.is_none()
            && let Poll::Ready(frame) = self.stream.poll_data(&mut Context::from_waker(&self.reader))
        {
            match frame {
                Some(Ok(data)) if data.len() < LARGE_FRAME && self.joined.len() < MAX_JOINED => {
                    self.joined.extend_from_slice(&data);
                }
                Some(Ok(data)) => self.pieces.extend([mem::take(&mut self.joined).freeze(), data]),
                end => self.end = Some(end.transpose().map(drop)),
            }
            self.reader.wake_by_ref();
        }
    }

    /// `None` at the end of the data.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, h2::Error>> {
        self.reader.clone_from(cx.waker());
        let joined = || (!self.joined.is_empty()).then(|| mem::take(&mut self.joined).freeze());
        let data = match self.pieces.pop_front().or_else(joined) {
            Some(data) => data,
            None if let Some(end) = &mut self.end => {
                return Poll::Ready(mem::replace(end, Ok(())).map(|()| None));
            }
            None => match ready!(self.stream.poll_data(cx)) {
                Some(data) => data?,
                None => return Poll::Ready(Ok(None)),
            },
        };
        self.stream.flow_control().release_capacity(data.len())?;
        Poll::Ready(Ok(Some(data)))
    }
}

/// Opens the peer's window only as pieces are taken.
pub struct Http2Source {
    /// `None` at the end.
    inbox: Option<Rc<RefCell<Inbox>>>,
    current: Bytes,
    trailers: Option<Headers>,
}

impl Source for Http2Source {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        self.current = Bytes::new();
        while let Some(inbox) = &self.inbox {
            let data = ready!(inbox.borrow_mut().poll_data(cx))?;
            match data {
                Some(data) if data.is_empty() => {}
                Some(data) => {
                    self.current = data;
                    return Poll::Ready(Ok(Piece::Data(&self.current)));
                }
                None => {
                    let trailers = ready!(inbox.borrow_mut().stream.poll_trailers(cx))?;
                    self.trailers = trailers.as_ref().map(convert::trailers_from_map);
                    self.inbox = None;
                }
            }
        }
        Poll::Ready(Ok(Piece::End(self.trailers.as_ref())))
    }
}

/// A connection that fills its [`Inboxes`] as it is read.
pub struct Filling<T> {
    connection: T,
    inboxes: Rc<Inboxes>,
    /// How much had been received when they were last filled.
    filled_at: u64,
}

impl<T: AsyncRead + Unpin> AsyncRead for Filling<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let received = self.inboxes.received();
        if received - self.filled_at >= FILL_EVERY {
            self.filled_at = received;
            self.inboxes
                .open
                .borrow()
                .iter()
                .filter_map(Weak::upgrade)
                .for_each(|inbox| inbox.borrow_mut().fill());
            // A stream that has only just begun gets its inbox when its task has had a turn.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.connection).poll_read(cx, buffer))?;
        self.inboxes.received.set(received + (buffer.filled().len() - before) as u64);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Filling<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.connection).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.connection).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        self.connection.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(cx)
    }
}

const FILL_EVERY: u64 = 64 * 1024;
/// For the library, which counts up to 256 for a small frame. The smallest is 10 bytes, so this covers two turns' worth.
pub const SMALL_FRAME_BUDGET: usize = 5 << 20;
/// Such a frame is kept as it is. A smaller one would keep a much larger read alive.
const LARGE_FRAME: usize = 8 * 1024;
const MAX_JOINED: usize = 16 * 1024;
