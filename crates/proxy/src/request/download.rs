use std::task::{Context, Poll};

use bytes::Bytes;
use phasegate_engine::{TransformFailed, Transforms};

use super::relay::BACKLOG;
use crate::side::{Broken, Piece, Sink, Source};

/// A body on its way from a source to a sink: the response, or one direction of an upgraded connection.
#[derive(Default)]
pub(super) struct Download {
    /// Bytes given to the sink.
    pub(super) sent: u64,
    has_ended: bool,
    is_done: bool,
}

pub(super) enum Stopped {
    Source(Broken),
    Sink(Broken),
    Transform(TransformFailed),
}

impl Download {
    /// Whether the sink has sent all of it.
    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    /// Moves all that can move now, and returns whether anything did. Nothing is held back to wait for more.
    #[inline]
    pub(super) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        transforms: &mut Transforms,
    ) -> Result<bool, Stopped> {
        let mut moved = false;
        while !self.is_done {
            let has_more = !self.has_ended && sink.backlog() < BACKLOG;
            if has_more && let Poll::Ready(piece) = source.poll_piece(cx) {
                self.pass(piece.map_err(Stopped::Source)?, sink, transforms)?;
                moved = true;
                continue;
            }
            let before = sink.backlog();
            match sink.poll_flush(cx).map_err(Stopped::Sink)? {
                Poll::Ready(()) if !has_more => (self.is_done, moved) = (self.has_ended, true),
                _ => return Ok(moved || sink.backlog() < before),
            }
        }
        Ok(moved)
    }

    #[inline]
    fn pass(
        &mut self,
        piece: Piece<'_>,
        sink: &mut dyn Sink,
        transforms: &mut Transforms,
    ) -> Result<(), Stopped> {
        let (mut data, end) = match piece {
            Piece::Data(data) => (data, None),
            Piece::End(trailers) => (&[][..], Some(trailers)),
        };
        if !transforms.is_empty() {
            data = transforms.apply(data, end.is_some()).map_err(Stopped::Transform)?;
        }
        // A sink refuses only a body that contradicts its length, which is the source's doing.
        if !data.is_empty() {
            self.sent += data.len() as u64;
            sink.send_data(data).map_err(Stopped::Source)?;
        }
        if let Some(trailers) = end {
            self.has_ended = true;
            sink.send_end(trailers).map_err(Stopped::Source)?;
        }
        Ok(())
    }
}

/// A body that is already in memory.
pub(super) struct Whole {
    rest: Bytes,
    taken: usize,
}

impl Whole {
    pub(super) fn new(body: Bytes) -> Self {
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
