//! The request's body on its way to an upstream.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use phasegate_engine::GuardedHeaders;
use phasegate_http_head::{Headers, Length, ResponseHead};
use phasegate_net::{ClientSide, Fault, Piece, Sink, Source, Spool, SpoolError};

use super::{fallback::identity::TrailerWatch, relay::BACKLOG};

/// The request body on its way from the client to an upstream, through any number of attempts.
///
/// Its start may be kept: because a module asked to see it, or so that it can be sent again. Once more has been
/// read than is kept, no further attempt is possible, unless all of it was collected in a spool.
pub struct Upload {
    pub(crate) length: Length,
    /// Bytes read from the client.
    pub(crate) received: u64,
    pub(crate) limit: u64,
    /// What the trailers lose.
    pub(super) guarded: Vec<Arc<GuardedHeaders>>,
    /// What they may not have on the way to the legacy proxy.
    pub(crate) watch: Option<Box<TrailerWatch>>,
    /// The client waits for `100 Continue`.
    owes_continue: bool,
    has_ended: bool,
    /// How much to keep for another attempt.
    keep: usize,
    /// How much of what is kept this attempt has sent.
    replayed: usize,
    state: State,
    origin: Origin,
}

/// Where an attempt gets the body.
enum Origin {
    /// What is kept, and then the client.
    Client,
    Spool(Box<Spool>),
    /// An internal redirect has made it a request without a body.
    Nowhere,
    /// nginx.conf has given it another.
    Replaced(Box<Bytes>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Sending,
    Flushing,
    /// All is sent, or the upstream takes no more. Its answer tells which.
    Over,
}

impl Upload {
    pub fn new(length: Length, limit: u64) -> Self {
        let has_ended = length == Length::Empty;

        Self {
            length,
            received: 0,
            limit,
            guarded: Vec::new(),
            watch: None,
            owes_continue: false,
            has_ended,
            keep: 0,
            replayed: 0,
            state: State::Sending,
            origin: Origin::Client,
        }
    }

    /// Sets whether the client waits for our `100 Continue`.
    #[inline]
    pub(crate) fn expect_continue(&mut self, is_waiting: bool) {
        self.owes_continue = is_waiting && !self.has_ended;
    }

    /// Leaves the limit and `Expect` to the legacy proxy. `kept` is all that has been read.
    pub(super) fn hand_over(&mut self, kept: &[u8]) {
        self.limit = u64::MAX;
        self.owes_continue = false;
        self.received = kept.len() as u64;
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(crate) fn is_over(&self) -> bool {
        self.state == State::Over
    }

    /// Whether all that was read so far is in `kept`, or in the spool.
    pub(super) fn can_repeat(&self, kept: &[u8]) -> bool {
        self.received == kept.len() as u64 || self.is_collected()
    }

    pub(super) fn is_collected(&self) -> bool {
        !matches!(self.origin, Origin::Client)
    }

    /// From now on, attempts send the whole body that is in `spool`.
    pub(super) fn set_collected(&mut self, spool: Box<Spool>) {
        self.origin = Origin::Spool(spool);
    }

    /// From now on, attempts send no body.
    pub(super) fn abandon(&mut self) {
        self.origin = Origin::Nowhere;
        self.length = Length::Empty;
        self.has_ended = true;
    }

    /// From now on, attempts send `body` in place of the client's.
    pub(super) fn replace(&mut self, body: Bytes) {
        self.length = Length::Exact(body.len() as u64);
        self.origin = Origin::Replaced(body.into());
        self.has_ended = true;
    }

    pub(super) fn is_replaced(&self) -> bool {
        matches!(self.origin, Origin::Replaced(_))
    }

    /// Starts over for a new upstream connection, keeping a body of up to `keep` bytes for the one after.
    pub(super) fn begin_attempt(&mut self, keep: usize) {
        self.keep = keep;
        self.replayed = 0;
        self.state = State::Sending;
        if let Origin::Spool(spool) = &mut self.origin {
            spool.rewind();
        }
    }

    /// Reads one piece into `kept`, without an upstream.
    pub(super) fn poll_keep(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn ClientSide,
        kept: &mut Vec<u8>,
    ) -> Poll<Result<(), Fault>> {
        self.invite(client);
        if let Poll::Ready(Err(_)) = client.poll_flush(cx) {
            return Poll::Ready(Err(Fault::ClientLeft));
        }
        match ready!(client.poll_piece(cx)).map_err(Fault::of_client)? {
            Piece::Data(data) => kept.extend_from_slice(self.count(data)?),
            Piece::End(_) => self.has_ended = true,
        }
        Poll::Ready(Ok(()))
    }

    /// Throws away a small body that has already arrived, so that the connection can serve another request.
    pub(super) fn skip_what_is_here(&mut self, cx: &mut Context<'_>, client: &mut dyn ClientSide) {
        let stop_at = self.received + BACKLOG as u64;
        while !self.has_ended && self.received <= stop_at {
            match client.poll_piece(cx) {
                Poll::Ready(Ok(Piece::Data(data))) => self.received += data.len() as u64,
                Poll::Ready(Ok(Piece::End(_))) => self.has_ended = true,
                _ => return,
            }
        }
    }

    /// Moves all that can move now, and returns whether anything did.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn ClientSide,
        upstream: &mut dyn Sink,
        kept: &mut Vec<u8>,
    ) -> Result<bool, Fault> {
        let mut moved = false;
        while self.state != State::Over {
            let has_more = self.state == State::Sending && upstream.backlog() < BACKLOG;
            if has_more && self.take_piece(cx, client, upstream, kept)?.is_ready() {
                moved = true;
                continue;
            }
            let before = upstream.backlog();
            match upstream.poll_flush(cx) {
                // An upstream may answer early and stop reading, as with a 413. That answer must get through.
                Poll::Ready(Err(_)) => self.state = State::Over,
                Poll::Ready(Ok(())) if self.state == State::Flushing => self.state = State::Over,
                Poll::Ready(Ok(())) if !has_more => {}
                _ => return Ok(moved || upstream.backlog() < before),
            }
            moved = true;
        }
        Ok(moved)
    }

    fn take_piece(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut dyn ClientSide,
        upstream: &mut dyn Sink,
        kept: &mut Vec<u8>,
    ) -> Result<Poll<()>, Fault> {
        if self.is_collected() {
            return self.take_collected(cx, upstream);
        }
        if self.replayed < kept.len() {
            let piece = &kept[self.replayed..kept.len().min(self.replayed + BACKLOG)];
            self.replayed += piece.len();
            return upstream.send_data(piece).map(Poll::Ready).map_err(Fault::of_client);
        }
        self.invite(client);
        let Poll::Ready(piece) = client.poll_piece(cx) else { return Ok(Poll::Pending) };
        let sent = match piece.map_err(Fault::of_client)? {
            Piece::Data(data) => {
                self.watch.as_mut().map_or(Ok(()), |watch| watch.check_data(data))?;
                if self.can_repeat(kept) && kept.len() + data.len() <= self.keep {
                    kept.extend_from_slice(data);
                    self.replayed = kept.len();
                }
                upstream.send_data(self.count(data)?)
            }
            Piece::End(trailers) => {
                self.watch.as_ref().map_or(Ok(()), |watch| watch.check_end(trailers))?;
                self.has_ended = true;
                self.state = State::Flushing;
                let strip = |trailers: &Headers| {
                    self.guarded.iter().fold(trailers.clone(), |rest, it| it.remove_from(&rest))
                };
                upstream.send_end(trailers.map(strip).as_ref())
            }
        };
        sent.map(Poll::Ready).map_err(Fault::of_client)
    }

    fn take_collected(&mut self, cx: &mut Context<'_>, upstream: &mut dyn Sink) -> Result<Poll<()>, Fault> {
        let piece = match &mut self.origin {
            Origin::Spool(spool) => spool.poll_piece(cx),
            Origin::Replaced(body) if self.replayed < body.len() => {
                let piece = &body[self.replayed..body.len().min(self.replayed + BACKLOG)];
                self.replayed += piece.len();
                Poll::Ready(Ok(Piece::Data(piece)))
            }
            Origin::Client | Origin::Nowhere | Origin::Replaced(_) => Poll::Ready(Ok(Piece::End(None))),
        };
        let Poll::Ready(piece) = piece else { return Ok(Poll::Pending) };
        let sent = match piece.map_err(|broken| Fault::Spool(SpoolError::Disk(io::Error::other(broken))))? {
            Piece::Data(data) => upstream.send_data(data),
            Piece::End(trailers) => {
                self.state = State::Flushing;
                upstream.send_end(trailers)
            }
        };
        sent.map(Poll::Ready).map_err(Fault::of_client)
    }

    fn count<'a>(&mut self, data: &'a [u8]) -> Result<&'a [u8], Fault> {
        self.received += data.len() as u64;
        if self.received > self.limit { Err(Fault::BodyTooLarge) } else { Ok(data) }
    }

    /// Sends the `100 Continue` that is owed, now that there is a use for the body.
    fn invite(&mut self, client: &mut dyn ClientSide) {
        if std::mem::take(&mut self.owes_continue) {
            let mut head = ResponseHead::default();
            head.reset(100);
            client.send_interim(&head);
        }
    }
}
