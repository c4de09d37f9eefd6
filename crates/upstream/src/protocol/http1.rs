//! A request to an HTTP/1.1 upstream.

use std::{
    io,
    task::{Context, Poll, Waker, ready},
};

use phasegate_http_head::{Headers, Length, RequestHead, ResponseHead};
use phasegate_http1::{Framing, HeadParser, Limits, keeps_alive, write_request};
use phasegate_net::{Broken, Http1Bodies, Piece, Sink, Source, Unwatched, UpstreamSide, Wire};

use super::{response_limits, sample::BodySample};

/// One request on an HTTP/1.1 connection to an upstream.
pub struct Http1Upstream {
    wire: Wire,
    bodies: Http1Bodies,
    parser: HeadParser,
    limits: Limits,
    is_head: bool,
    has_answered: bool,
    /// Set by a final response that allows another request.
    keep_alive: bool,
    /// Set if bodies pass with their framing, to whether the request allows another.
    raw: Option<bool>,
    /// Takes in the response's body as it passes.
    pub sample: Option<Box<BodySample>>,
}

impl Http1Upstream {
    /// For the request that a module has drafted.
    #[inline]
    pub(crate) fn drafted(
        mut wire: Wire,
        request: &RequestHead,
        is_http10: bool,
        length: Length,
        limits: Limits,
    ) -> Self {
        phasegate_http1::write_request_as_it_is(request, is_http10, framing_of(length), wire.output());
        Self::begun(wire, request, framing_of(length), limits)
    }

    #[inline]
    pub fn new(mut wire: Wire, request: &RequestHead, length: Length, limits: Limits) -> Self {
        let framing = framing_of(length);
        write_request(request, framing, wire.output());
        Self::begun(wire, request, framing, limits)
    }

    /// For a request whose head is already in the output of `wire`. Bodies pass both ways with their framing.
    #[inline]
    pub fn raw(wire: Wire, request: &RequestHead, limits: Limits) -> Self {
        let mut upstream = Self::begun(wire, request, Framing::Empty, limits);
        upstream.bodies.begin_raw(Framing::Empty);
        upstream.raw = Some(keeps_alive(&request.headers, request.version));
        upstream
    }

    /// For a request whose head is already in the output of `wire`, and whose body has `framing`.
    #[inline]
    pub(crate) fn begun(wire: Wire, request: &RequestHead, framing: Framing, limits: Limits) -> Self {
        let limits = response_limits(limits);
        Self {
            wire,
            bodies: Http1Bodies::new(Framing::Empty, framing, limits),
            parser: HeadParser::new(limits),
            limits,
            is_head: request.method == "HEAD",
            has_answered: false,
            keep_alive: false,
            raw: None,
            sample: None,
        }
    }

    /// The connection, if both messages ended where they should and nothing follows them.
    #[inline]
    pub fn into_reusable(mut self) -> Option<Wire> {
        if !self.keep_alive || !self.bodies.sent_all() || self.wire.backlog() > 0 {
            return None;
        }
        // A module may have replaced the body. If the original has all arrived, skipping it saves the connection.
        while !self.bodies.received_all() && !self.wire.input().is_empty() {
            if !matches!(self.poll_piece(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(_))) {
                return None;
            }
        }
        self.wire.release();
        (self.bodies.received_all() && self.wire.input().is_empty()).then_some(self.wire)
    }
}

fn framing_of(length: Length) -> Framing {
    match length {
        Length::Empty => Framing::Empty,
        Length::Exact(length) => Framing::Exact(length),
        Length::Unknown => Framing::Chunked,
    }
}

impl UpstreamSide for Http1Upstream {
    fn poll_head(&mut self, cx: &mut Context<'_>, head: &mut ResponseHead) -> Poll<Result<Length, Broken>> {
        let parsed = loop {
            if !self.wire.input().is_empty() {
                self.has_answered = true;
                if let Some(parsed) = self.parser.response(self.wire.input(), self.is_head, head)? {
                    break parsed;
                }
            }
            if !matches!(ready!(self.wire.poll_fill(cx)), Ok(1..)) {
                return Poll::Ready(Err(if self.has_answered { Broken::Closed } else { Broken::Unanswered }));
            }
        };
        self.wire.consume(parsed.length);
        self.bodies.expect(parsed.framing, self.limits);
        self.keep_alive = parsed.keep_alive && head.status >= 200 && self.raw != Some(false);
        if head.opens_tunnel() {
            self.bodies.begin(Framing::UntilClose);
        } else if parsed.framing == Framing::UntilClose {
            // Nothing else tells such a body from one that was cut short (RFC 9112 §9.8).
            self.wire.require_closing_alert();
        }
        Poll::Ready(Ok(parsed.framing.into()))
    }
}

impl Source for Http1Upstream {
    fn limit_pieces(&mut self, most: usize) {
        self.bodies.limit_pieces(most);
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        let mut sample = |data: &[u8]| self.sample.iter_mut().for_each(|sample| sample.add(data));
        if self.raw.is_some() {
            return self.bodies.poll_raw(&mut self.wire, cx, sample);
        }
        let piece = ready!(self.bodies.poll_piece(&mut self.wire, cx))?;
        if let Piece::Data(data) = piece {
            sample(data);
        }
        Poll::Ready(Ok(piece))
    }

    fn splice_to(&mut self, sink: Unwatched<'_>, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.sample.is_some() {
            return Poll::Ready(Ok(0));
        }
        Poll::Ready(Unwatched { bodies: &mut self.bodies, wire: &mut self.wire }.splice_to(sink, cx))
    }
}

impl Sink for Http1Upstream {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.bodies.send_data(&mut self.wire, data)
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        self.bodies.send_end(&mut self.wire, trailers)
    }

    fn backlog(&self) -> usize {
        self.wire.backlog()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.bodies.poll_flush(&mut self.wire, cx)
    }
}
