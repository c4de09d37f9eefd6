//! A client's HTTP/1 connection.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use phasegate_http_head::{Headers, Known, Length, RequestHead, ResponseHead, Version};
use phasegate_http1::{
    Framing, HeadParser, Limits, Parsed, Persistence, keeps_alive, write_received, write_response,
};
use phasegate_net::{
    Broken, ClientSide, Deadline, Ending, Http1Bodies, Left, OnWire, Piece, Sink, Source, Unwatched, Wire,
    about_now,
};
use tokio::{io::AsyncWrite, time::Instant};

use super::{Connection, boxed, dispatch::dispatch};
use crate::{peer::Peer, request::Arrival, worker::Worker};

/// Serves requests one after another until the connection ends.
pub(super) async fn serve(connection: &mut Connection, wire: &mut Wire, peer: &Peer, first_head_by: Instant) {
    let mut head_by = Some(first_head_by);
    while boxed(|| serve_one(connection, wire, peer, head_by.take())).await == Next::Request {
        if connection.deadline.is_evicted() || !wait_while_idle(connection, wire).await {
            finish_sending(wire, &connection.worker, &mut connection.deadline).await;
            // For TLS's closing message. It is not worth waiting for.
            _ = poll_fn(|cx| Poll::Ready(Pin::new(&mut *wire).poll_shutdown(cx))).await;
            return;
        }
    }
}

/// The end of a response may still wait for a slow client, and closing would lose it.
fn finish_sending(wire: &Wire, worker: &Worker, deadline: &mut Deadline) -> impl Future<Output = ()> {
    let give_up = about_now() + worker.settings().limits.idle_timeout.0;
    poll_fn(move |cx| match wire.stream().poll_sent(cx) {
        Poll::Pending => deadline.poll(cx, give_up),
        sent => sent,
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Request,
    Close,
}

/// Returns whether another request has begun. While draining, an idle client gets a grace period: a request
/// that is already on its way is then answered, with `Connection: close`, and not reset.
fn wait_while_idle(connection: &mut Connection, wire: &mut Wire) -> impl Future<Output = bool> {
    connection.is_pipelined = !wire.input().is_empty();
    let idle_since = about_now();
    let own = connection.keepalive.map(|millis| Duration::from_millis(millis.get().into()));
    let keep_until =
        idle_since + own.unwrap_or_else(|| connection.worker.settings().limits.keepalive_timeout.0);
    poll_fn(move |cx| {
        if !wire.input().is_empty() {
            return Poll::Ready(true);
        }
        if let Poll::Ready(read) = wire.poll_fill(cx) {
            return Poll::Ready(matches!(read, Ok(1..)));
        }
        let drained_at = connection.worker.drain().map(|drain| drain.since.max(idle_since) + drain.grace);
        connection.deadline.poll(cx, drained_at.map_or(keep_until, |at| at.min(keep_until))).map(|()| false)
    })
}

async fn serve_one(
    connection: &mut Connection,
    wire: &mut Wire,
    peer: &Peer,
    head_by: Option<Instant>,
) -> Next {
    let Connection { worker, deadline, keepalive, is_pipelined } = connection;
    let started = Instant::now();
    let is_first = head_by.is_some();
    let (limits, head_by, has_legacy) = {
        let settings = worker.settings();
        (
            settings.limits.http1(),
            head_by.unwrap_or(started + settings.limits.header_timeout.0),
            settings.legacy.is_some(),
        )
    };
    let mut run = worker.take_run();
    let head = &mut run.exchange.request;
    let mut parser = HeadParser::new(limits).allowing_malformed(has_legacy);
    let mut reading = None;
    let read = poll_fn(|cx| {
        let read = poll_head(cx, wire, &mut parser, head);
        if read.is_pending() && reading.is_none() && !wire.input().is_empty() {
            reading = Some(worker.metrics().reading.enter());
        }
        read
    });
    let read = deadline.limit(head_by, read).await;
    drop(reading);
    let parsed = match read {
        Some(Some(parsed)) => parsed,
        None if !wire.input().is_empty() => Err(408),
        _ => {
            finish_sending(wire, worker, deadline).await;
            return Next::Close;
        }
    };
    if parsed.is_err() {
        *head = RequestHead::default();
    }

    let framing = parsed.map_or(Framing::UntilClose, |parsed| parsed.framing);
    let mut client = Http1Client {
        bodies: Http1Bodies::new(framing, Framing::Empty, limits),
        // What follows a CONNECT was meant for the tunnel, and must not be read as requests.
        keep_alive: parsed.is_ok_and(|parsed| parsed.keep_alive) && head.method != "CONNECT",
        is_old: head.version == Version::Http10,
        raw: Raw::Neither,
        on_wire: OnWire { is_pipelined: *is_pipelined, head_size: 0 },
        idle_limit: keepalive,
        worker,
        wire,
        limits,
    };
    let arrival = Arrival {
        started,
        body: parsed.map(|parsed| parsed.framing.into()),
        is_malformed: parsed.is_ok_and(|parsed| parsed.is_malformed),
        is_first,
    };
    let ending = dispatch(worker, peer, &mut client, &mut run, deadline, arrival).await;
    worker.recycle_run(run);
    deadline.holding().inspect(|holding| holding.rest());
    if ending == Ending::Whole && client.keep_alive && client.bodies.received_all() {
        client.wire.release();
        return Next::Request;
    }
    Box::pin(client.wind_down(ending, deadline)).await
}

/// Gives `None` if the client leaves first, and a status if the head must be refused.
fn poll_head(
    cx: &mut Context<'_>,
    wire: &mut Wire,
    parser: &mut HeadParser,
    head: &mut RequestHead,
) -> Poll<Option<Result<Parsed, u16>>> {
    loop {
        match parser.request(wire.input(), head) {
            Ok(Some(parsed)) => {
                wire.consume(parsed.length);
                wire.release();
                return Poll::Ready(Some(Ok(parsed)));
            }
            Ok(None) if matches!(ready!(wire.poll_fill(cx)), Ok(1..)) => {}
            Ok(None) => return Poll::Ready(None),
            Err(error) => return Poll::Ready(Some(Err(error.status()))),
        }
    }
}

struct Http1Client<'a> {
    worker: &'a Worker,
    wire: &'a mut Wire,
    bodies: Http1Bodies,
    limits: Limits,
    keep_alive: bool,
    idle_limit: &'a mut Option<std::num::NonZero<u32>>,
    /// HTTP/1.0 knows neither chunks nor interim responses.
    is_old: bool,
    raw: Raw,
    on_wire: OnWire,
}

/// Which of the two messages pass as the bytes that they came in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Raw {
    Neither,
    Request,
    Both,
}

impl Http1Client<'_> {
    /// Sends the legacy proxy's head, which also decides whether the connection lives on.
    fn send_raw_head(&mut self, head: &ResponseHead, length: Length) {
        let is_delimited =
            !head.opens_tunnel() && (length != Length::Unknown || head.headers.has(Known::TransferEncoding));
        self.keep_alive &= is_delimited && keeps_alive(&head.headers, head.version);
        if self.keep_alive && self.worker.drain().is_some() {
            self.keep_alive = false;
            write_received(
                head.headers.received(),
                &["connection", "keep-alive"],
                b"Connection: close\r\n",
                self.wire.output(),
            );
        } else {
            self.wire.output().extend_from_slice(head.headers.received());
        }
        self.bodies.begin_raw(if is_delimited { Framing::Empty } else { Framing::UntilClose });
    }

    /// Deals with what the client is still sending. Closing with unread input would reset the connection, and
    /// the reset could overtake the response (RFC 9112 §9.6).
    async fn wind_down(mut self, ending: Ending, deadline: &mut Deadline) -> Next {
        let give_up = Instant::now() + LINGER;
        if ending == Ending::CutShort && self.bodies.ends_by_closing() {
            self.wire.stream().reset_on_close();
            return Next::Close;
        }
        if ending == Ending::Whole && self.keep_alive && self.skip_body(deadline, give_up).await {
            return Next::Request;
        }
        if ending == Ending::Whole {
            if self.bodies.received_all() && self.wire.input().is_empty() {
                self.wire.stream().send_last();
            }
            finish_sending(self.wire, self.worker, deadline).await;
        }
        let is_quiet = self.bodies.received_all() && self.wire.input().is_empty();
        // Closing says the same, with one system call less.
        if is_quiet && !self.wire.stream().is_tls() {
            return Next::Close;
        }
        let shut = deadline
            .limit(Instant::now() + LINGER_IDLE, poll_fn(|cx| Pin::new(&mut *self.wire).poll_shutdown(cx)));
        if matches!(shut.await, Some(Ok(()))) && !is_quiet {
            self.bodies.expect(Framing::UntilClose, self.limits);
            self.skip_body(deadline, give_up).await;
        }
        Next::Close
    }

    /// Returns whether the body ended in time.
    async fn skip_body(&mut self, deadline: &mut Deadline, give_up: Instant) -> bool {
        while Instant::now() < give_up {
            let is_end = poll_fn(|cx| self.poll_piece(cx).map_ok(|piece| matches!(piece, Piece::End(_))));
            match deadline.limit(give_up.min(Instant::now() + LINGER_IDLE), is_end).await {
                Some(Ok(false)) => {}
                outcome => return matches!(outcome, Some(Ok(true))),
            }
        }
        false
    }
}

impl ClientSide for Http1Client<'_> {
    fn send_interim(&mut self, head: &ResponseHead) {
        if self.raw == Raw::Both {
            self.wire.output().extend_from_slice(head.headers.received());
        } else if !self.is_old {
            write_response(head, Framing::Empty, Persistence::Implied, self.wire.output());
        }
    }

    fn send_head(&mut self, head: &ResponseHead, length: Length) -> Result<(), Broken> {
        if head.opens_tunnel() {
            self.bodies.expect(Framing::UntilClose, self.limits);
        }
        if self.raw == Raw::Both {
            self.send_raw_head(head, length);
            return Ok(());
        }
        let framing = match length {
            Length::Empty => Framing::Empty,
            Length::Exact(length) => Framing::Exact(length),
            Length::Unknown if self.is_old || head.opens_tunnel() => Framing::UntilClose,
            Length::Unknown => Framing::Chunked,
        };
        // A refusal tells the client to stop sending its body, which it can only do by closing.
        let refuses_body = head.status >= 300 && !self.bodies.received_all();
        self.keep_alive &= framing != Framing::UntilClose && !refuses_body && self.worker.drain().is_none();
        let persistence = match (self.keep_alive, self.is_old) {
            (false, _) => Persistence::Close,
            (true, true) => Persistence::KeepAlive,
            (true, false) => Persistence::Implied,
        };
        let start = self.wire.output().len();
        write_response(head, framing, persistence, self.wire.output());
        self.on_wire.head_size = (self.wire.output().len() - start) as u32;
        self.bodies.begin(framing);
        Ok(())
    }

    fn keep_framing(&mut self, keep: bool) {
        self.bodies.keep_framing(keep);
    }

    fn go_raw(&mut self, body: &mut Vec<u8>) -> bool {
        if let Some(framed) = self.bodies.take_framed() {
            *body = framed;
        }
        self.raw = Raw::Both;
        true
    }

    fn keep_alive_for(&mut self, time: Duration) {
        *self.idle_limit = std::num::NonZero::new(time.as_millis().try_into().unwrap_or(u32::MAX));
        self.keep_alive &= self.idle_limit.is_some();
    }

    fn answer_normally(&mut self) {
        self.raw = Raw::Request;
    }

    fn on_wire(&self) -> Option<OnWire> {
        Some(self.on_wire)
    }

    fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<Left> {
        // With another request waiting there is no more to learn, and reading on would buffer without bound.
        if self.wire.input().is_empty() {
            match ready!(self.wire.poll_fill(cx)) {
                Ok(0) => return Poll::Ready(Left::Maybe),
                Err(_) => return Poll::Ready(Left::Surely),
                Ok(_) => {}
            }
        }
        Poll::Pending
    }
}

impl Source for Http1Client<'_> {
    fn limit_pieces(&mut self, most: usize) {
        self.bodies.limit_pieces(most);
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        match self.raw {
            Raw::Neither => self.bodies.poll_piece(self.wire, cx),
            _ => self.bodies.poll_raw(self.wire, cx, |_| {}),
        }
    }
}

impl Sink for Http1Client<'_> {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.bodies.send_data(self.wire, data)
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        self.bodies.send_end(self.wire, trailers)
    }

    fn backlog(&self) -> usize {
        self.wire.backlog()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.bodies.poll_flush(self.wire, cx)
    }

    fn room(&mut self) -> usize {
        self.wire.stream().send_queue().room().saturating_sub(self.wire.backlog())
    }

    fn unwatched_output(&mut self) -> Option<Unwatched<'_>> {
        Some(Unwatched { bodies: &mut self.bodies, wire: self.wire })
    }
}

/// How long a client may go on sending after its answer: in all, and between two reads.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_IDLE: Duration = Duration::from_secs(2);
