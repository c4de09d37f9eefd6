//! Copies a body from a source to a sink, through the transforms of modules.

use std::task::{Context, Poll};

use bytes::Bytes;
use phasegate_engine::{TransformFailed, Transforms};
use phasegate_http_head::Length;
use phasegate_net::{Broken, Piece, Sink, Source};

use super::relay::BACKLOG;
use crate::slow_lane::{Turn, Work};

/// A body on its way from a source to a sink: the response, or one direction of an upgraded connection.
#[derive(Default)]
pub(super) struct Download {
    /// Bytes given to the sink.
    pub(crate) sent: u64,
    has_ended: bool,
    is_done: bool,
    /// Its declared length makes it worth asking whether the kernel can pass it.
    is_large: bool,
    /// The sink has no room for what the kernel would pass, although it may have no backlog.
    pub(super) is_blocked: bool,
    /// Its last flush has not ended. It gets no more until that has.
    pub(super) is_sink_full: bool,
    /// Its declared length is so small that any sink can take it.
    is_small: bool,
    /// Up to which value of `sent` the sink is known to have room.
    room_until: u64,
    /// How much has gone through transforms since its last turn.
    transformed: usize,
    /// Set while it waits for the next.
    turn: Option<Turn>,
}

pub(super) enum Stopped {
    Source(Broken),
    Sink(Broken),
    Transform(TransformFailed),
}

impl Download {
    #[inline]
    pub(super) fn expect(&mut self, length: Length) {
        self.is_large = matches!(length, Length::Exact(LARGE..));
        self.is_small = matches!(length, Length::Empty | Length::Exact(..=FIRST_ROOM));
        self.room_until = FIRST_ROOM;
    }

    /// Whether the sink has sent all of it.
    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    /// Moves all that can move now, and returns whether anything did. Nothing is held back to wait for more.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        transforms: &mut Transforms,
    ) -> Result<bool, Stopped> {
        let mut moved = false;
        while !self.is_done {
            let has_more = !self.has_ended && self.may_feed(sink);
            if has_more && self.transformed >= TURN && !self.has_turn(cx) {
                self.is_sink_full = sink.poll_flush(cx).map_err(Stopped::Sink)?.is_pending();
                return Ok(moved);
            }
            if has_more && !self.is_small {
                let room = self.room(sink);
                source.limit_pieces(if transforms.is_empty() { room } else { room.min(TURN) });
            }
            if has_more && (self.is_large || self.sent >= LARGE) && transforms.is_empty() {
                let Poll::Ready(has_passed) = self.splice(cx, source, sink)? else { return Ok(moved) };
                if has_passed {
                    moved = true;
                    continue;
                }
            }
            if has_more && let Poll::Ready(piece) = source.poll_piece(cx) {
                match piece {
                    Ok(piece) => self.transformed += self.pass(piece, sink, transforms)?,
                    Err(broken) => return self.flush(sink, transforms).and(Err(Stopped::Source(broken))),
                }
                moved = true;
                continue;
            }
            let before = sink.backlog();
            let flushed = sink.poll_flush(cx).map_err(Stopped::Sink)?;
            self.is_sink_full = flushed.is_pending();
            match flushed {
                Poll::Ready(()) if !has_more => {
                    self.is_done = self.has_ended;
                    moved = true;
                }
                // The source has paused and the sink is idle. Any earlier, a flush would only cost ratio.
                Poll::Ready(()) if transforms.holds_back() => self.flush(sink, transforms)?,
                _ => return Ok(moved || sink.backlog() < before),
            }
        }
        Ok(moved)
    }

    #[inline]
    fn may_feed(&self, sink: &dyn Sink) -> bool {
        let backlog = sink.backlog();
        !self.is_sink_full && backlog < BACKLOG && (self.sent <= self.room_until || backlog == 0)
    }

    #[cold]
    fn has_turn(&mut self, cx: &Context<'_>) -> bool {
        let has_come = self.turn.get_or_insert_with(|| Turn::queue(cx, Work::Transform)).has_come();
        if has_come {
            self.turn = None;
            self.transformed = 0;
        }
        has_come
    }

    /// How much `sink` can take without keeping it, or else a little.
    fn room(&mut self, sink: &mut dyn Sink) -> usize {
        let known = self.room_until.saturating_sub(self.sent);
        if known < LARGEST_PIECE && (self.is_large || self.sent >= FIRST_ROOM) {
            self.room_until = self.sent.saturating_add(sink.room() as u64);
        }
        self.room_until.saturating_sub(self.sent).clamp(SMALLEST_PIECE, LARGEST_PIECE) as usize
    }

    /// Returns whether any bytes passed inside the kernel.
    #[inline(never)]
    fn splice(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
    ) -> Result<Poll<bool>, Stopped> {
        let Some(sink) = sink.unwatched_output() else { return Ok(Poll::Ready(false)) };
        let spliced = source.splice_to(sink, cx).map_err(|error| Stopped::Sink(error.into()))?;
        self.is_blocked = spliced.is_pending();
        Ok(spliced.map(|length| {
            self.sent += length as u64;
            length > 0
        }))
    }

    /// Returns how many bytes went through a transform.
    #[inline]
    fn pass(
        &mut self,
        piece: Piece<'_>,
        sink: &mut dyn Sink,
        transforms: &mut Transforms,
    ) -> Result<usize, Stopped> {
        let (mut data, end) = match piece {
            Piece::Data(data) => (data, None),
            Piece::End(trailers) => (&[][..], Some(trailers)),
        };
        let mut transformed = 0;
        if !transforms.is_empty() {
            transformed = data.len();
            data = transforms.feed(data, end.is_some()).map_err(Stopped::Transform)?;
        }
        self.send(data, sink)?;
        if let Some(trailers) = end {
            self.has_ended = true;
            sink.send_end(trailers).map_err(Stopped::Source)?;
        }
        Ok(transformed)
    }

    #[cold]
    fn flush(&mut self, sink: &mut dyn Sink, transforms: &mut Transforms) -> Result<(), Stopped> {
        self.send(transforms.flush().map_err(Stopped::Transform)?, sink)
    }

    /// A sink refuses only a body that contradicts its length, which is the source's doing.
    #[inline]
    fn send(&mut self, data: &[u8], sink: &mut dyn Sink) -> Result<(), Stopped> {
        self.sent += data.len() as u64;
        if data.is_empty() { Ok(()) } else { sink.send_data(data).map_err(Stopped::Source) }
    }
}

/// A smaller body is cheaper to copy than to splice.
const LARGE: u64 = 16 * 1024;
/// Any sink is given this much unasked.
const FIRST_ROOM: u64 = 32 * 1024;
const SMALLEST_PIECE: u64 = 4 * 1024;
const LARGEST_PIECE: u64 = 128 * 1024;
/// After transforming this much, a response lets the worker's other requests have a turn.
const TURN: usize = 16 * 1024;

/// A body that is already in memory.
pub(crate) struct Whole {
    rest: Bytes,
    taken: usize,
}

impl Whole {
    pub(crate) fn new(body: Bytes) -> Self {
        Self { rest: body, taken: 0 }
    }
}

impl Source for Whole {
    fn poll_piece(&mut self, _: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        let piece = &self.rest[self.taken..self.rest.len().min(self.taken + 4 * BACKLOG)];
        self.taken += piece.len();
        Poll::Ready(Ok(if piece.is_empty() { Piece::End(None) } else { Piece::Data(piece) }))
    }
}
