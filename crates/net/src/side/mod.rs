//! What the request path knows of a client or an upstream, whatever protocol it speaks.
//!
//! Each is a [`Source`] of the body that it sends and a [`Sink`] for the body that it gets. Nothing here
//! awaits, so that one task can poll both directions of both sides.

pub mod convert;
mod http1;
mod http2;
mod http2_inbox;
mod http2_output;
mod part;
mod splice;

use std::{
    io,
    ops::Range,
    task::{Context, Poll},
};

pub use http1::Http1Bodies;
pub use http2::{CONNECTION_WINDOW, Http2Sink, STREAM_WINDOW};
pub use http2_inbox::{Http2Source, Inboxes, SMALL_FRAME_BUDGET};
pub use http2_output::Http2Output;
pub use part::Part;
use phasegate_http_head::{Headers, Length, ResponseHead};
pub use splice::{Pipe, Unwatched};

/// Gives a body piece by piece. It reads no further than it is polled, which is the back-pressure.
pub trait Source {
    /// After the end, every call gives the end again.
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>>;

    /// Asks for pieces of at most `most` bytes from now on. What a stalled sink cannot take then stays where it is, and is
    /// not copied to wait in memory.
    fn limit_pieces(&mut self, _most: usize) {}

    /// Before the first piece of a whole body: gives only `part` of it. False if it cannot, and a [`Part`] must.
    fn seek(&mut self, _part: &Range<u64>) -> bool {
        false
    }

    /// Has the kernel pass some of the body to `sink`, and returns how much. With zero, the caller reads as usual.
    /// Pending if `sink` has no room.
    fn splice_to(&mut self, _sink: Unwatched<'_>, _cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(0))
    }
}

pub enum Piece<'a> {
    Data(&'a [u8]),
    End(Option<&'a Headers>),
}

/// Takes a body. What it is given waits in a backlog until it is flushed, so a head and a small body leave in
/// one write.
pub trait Sink {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken>;

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken>;

    /// The bytes that wait. The caller keeps this small.
    fn backlog(&self) -> usize;

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>>;

    /// About how much it could pass on without waiting. It may take a system call to tell.
    fn room(&mut self) -> usize {
        usize::MAX
    }

    /// Its connection, if the kernel may put the body there unseen.
    fn unwatched_output(&mut self) -> Option<Unwatched<'_>> {
        None
    }
}

/// The client's end of one request.
pub trait ClientSide: Source + Sink {
    /// Passes on a 1xx response, if the protocol can.
    fn send_interim(&mut self, head: &ResponseHead);

    /// After a 101, both bodies are the bytes of the upgraded connection.
    fn send_head(&mut self, head: &ResponseHead, length: Length) -> Result<(), Broken>;

    /// Watches for the client leaving while nothing else is read from it.
    fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<Left>;

    /// Keeps the framing of what is read from now on, for [`Self::go_raw`], or stops keeping it.
    fn keep_framing(&mut self, _keep: bool) {}

    /// Makes both bodies and the response's heads pass as the bytes that they are, if the protocol is HTTP/1.
    /// `body`, which is all that has been read, gets its framing back.
    fn go_raw(&mut self, _body: &mut Vec<u8>) -> bool {
        false
    }

    /// Lets the connection be idle for `time` after this request, if the protocol is HTTP/1. Zero ends it.
    fn keep_alive_for(&mut self, _time: std::time::Duration) {}

    /// Undoes [`Self::go_raw`] for the response, which is now our own.
    fn answer_normally(&mut self) {}

    /// `None` unless the protocol is HTTP/1.
    fn on_wire(&self) -> Option<OnWire> {
        None
    }
}

/// What only an HTTP/1 connection knows of a request.
#[derive(Clone, Copy, Default)]
pub struct OnWire {
    /// The request was there before the one before it had its response.
    pub is_pipelined: bool,
    /// The size of the response's head, with the lines that the connection has added.
    pub head_size: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Left {
    Surely,
    /// It closed its sending half. TCP does not tell whether it still reads.
    Maybe,
}

/// The upstream's end of one request, whose head is already in the backlog.
pub trait UpstreamSide: Source + Sink {
    /// Gives each interim response and then the final one.
    fn poll_head(&mut self, cx: &mut Context<'_>, head: &mut ResponseHead) -> Poll<Result<Length, Broken>>;
}

/// Why a side cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("closed the connection without answering")]
    Unanswered,
    /// An HTTP/2 peer's promise that it has not acted on the request (RFC 9113 §8.7).
    #[error("refused the stream")]
    Refused,
    #[error("closed the connection in the middle of a message")]
    Closed,
    #[error("{0}")]
    Invalid(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Http1(#[from] phasegate_http1::Error),
    #[error(transparent)]
    Http2(Box<h2::Error>),
    /// A FastCGI server broke its protocol.
    #[error(transparent)]
    Gateway(tower::BoxError),
    #[error(transparent)]
    Layer(tower::BoxError),
}

impl From<h2::Error> for Broken {
    fn from(error: h2::Error) -> Self {
        Self::Http2(Box::new(error))
    }
}

/// How a response ended, for the connection to act on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The client must be able to tell that it did not get everything.
    CutShort,
}
