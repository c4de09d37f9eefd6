//! Shared HTTP/2 connections to an upstream, and a request on one.

use std::{
    cell::Cell,
    io,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use h2::{
    Reason,
    client::{ResponseFuture, SendRequest},
};
use http::uri::Scheme;
use phasegate_http_head::{Length, RequestHead, ResponseHead};
use phasegate_http1::Limits;
use phasegate_net::{Broken, Fault, Http2Sink, Http2Source, Inboxes, STREAM_WINDOW, Wire, convert};
use tokio::time::Instant;

use super::halves::{GivesHead, Halves};

/// An HTTP/2 connection to an upstream, which one worker's requests share. It closes when the last holder and
/// the last stream are gone.
pub(crate) struct Http2Connection {
    sender: SendRequest<Bytes>,
    is_secure: bool,
    streams: Cell<usize>,
    /// When its last stream ended, once one has.
    idle_since: Cell<Option<Instant>>,
    opened_at: Instant,
    inboxes: Rc<Inboxes>,
    /// When the first request was sent after which nothing has come, and how much had come by then.
    unanswered: Cell<Option<(Instant, u64)>>,
    patience: Duration,
}

impl Http2Connection {
    pub(crate) async fn open(wire: Wire, is_secure: bool, header_timeout: Duration) -> io::Result<Rc<Self>> {
        let inboxes = Rc::<Inboxes>::default();
        let handshake = h2::client::Builder::new()
            .enable_push(false)
            .initial_max_send_streams(MAX_STREAMS)
            .max_header_list_size(Limits::default().head_size as u32)
            .initial_window_size(STREAM_WINDOW)
            // Room for every stream's window, or a few clients that do not read would stall all the others.
            .initial_connection_window_size(STREAM_WINDOW * (MAX_STREAMS as u32 + 1))
            .max_send_buffer_size(64 * 1024)
            .handshake(inboxes.fill_from(wire));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        tokio::task::spawn_local(driver);
        Ok(Rc::new(Self {
            sender,
            is_secure,
            streams: Cell::new(0),
            idle_since: Cell::new(None),
            opened_at: Instant::now(),
            inboxes,
            unanswered: Cell::new(None),
            patience: MAX_SILENCE.min(header_timeout / 2),
        }))
    }

    /// False after a GOAWAY or an error.
    pub(crate) fn is_open(&self) -> bool {
        !matches!(
            self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop())),
            Poll::Ready(Err(_))
        )
    }

    pub(crate) fn has_room(&self) -> bool {
        self.streams.get() < self.sender.current_max_send_streams().min(MAX_STREAMS)
            && self.silent_since().is_none_or(|since| since.elapsed() < self.patience)
    }

    /// A NAT or a firewall may drop a connection without a word. It looks like a slow server, so it is not closed, but it gets
    /// no more requests until something comes. A ping would tell sooner, but gRPC servers hang up on clients that send many.
    fn silent_since(&self) -> Option<Instant> {
        self.unanswered
            .get()
            .filter(|(_, received)| *received == self.inboxes.received())
            .map(|(since, _)| since)
    }

    pub(crate) fn has_served(&self) -> bool {
        self.idle_since.get().is_some()
    }

    /// `None` while it has streams.
    pub(crate) fn idle_since(&self) -> Option<Instant> {
        (self.streams.get() == 0).then(|| self.idle_since.get().unwrap_or(self.opened_at))
    }

    pub(crate) fn send(
        self: Rc<Self>,
        request: &RequestHead,
        length: Length,
    ) -> Result<Http2Upstream, Fault> {
        let scheme = if self.is_secure { Scheme::HTTPS } else { Scheme::HTTP };
        let head = convert::request_to_http2(request, scheme).ok_or(Fault::Untranslatable)?;
        let ends = length == Length::Empty;
        let (response, stream) =
            self.sender.clone().send_request(head, ends).map_err(|_| Fault::Upstream(Broken::Refused))?;
        self.streams.set(self.streams.get() + 1);
        if self.silent_since().is_none() {
            self.unanswered.set(Some((Instant::now(), self.inboxes.received())));
        }
        let is_head = request.method == "HEAD";
        let head = Stream { connection: self, response, is_head };
        Ok(Halves { head, sink: Http2Sink::new(stream, ends), source: None })
    }
}

/// One request on an [`Http2Connection`]. Dropping it early cancels the stream.
pub(crate) type Http2Upstream = Halves<Stream, Http2Sink, Http2Source>;

pub(crate) struct Stream {
    connection: Rc<Http2Connection>,
    response: ResponseFuture,
    is_head: bool,
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.streams.set(self.connection.streams.get() - 1);
        self.connection.idle_since.set(Some(Instant::now()));
    }
}

impl GivesHead<Http2Sink, Http2Source> for Stream {
    fn poll_head(
        side: &mut Http2Upstream,
        cx: &mut Context<'_>,
        head: &mut ResponseHead,
    ) -> Poll<Result<Length, Broken>> {
        if let Some(interim) = ready!(side.head.response.poll_informational(cx)) {
            convert::response_from_parts(&interim.map_err(classify)?.into_parts().0, head);
            return Poll::Ready(Ok(Length::Empty));
        }
        let (parts, body) =
            ready!(Pin::new(&mut side.head.response).poll(cx)).map_err(classify)?.into_parts();
        convert::response_from_parts(&parts, head);
        if !(200..600).contains(&head.status) {
            return Poll::Ready(Err(phasegate_http1::Error::Status.into()));
        }
        let has_ended = body.is_end_stream();
        side.source = Some(side.head.connection.inboxes.source(body));
        if side.head.is_head || head.forbids_body() {
            side.source = None;
            return Poll::Ready(convert::declared_length(&head.headers).map(|_| Length::Empty));
        }
        Poll::Ready(convert::body_length(&head.headers, has_ended))
    }
}

/// A stream after the last id of a GOAWAY, or one that was refused, has not been acted on (RFC 9113 §8.7).
fn classify(error: h2::Error) -> Broken {
    match error.reason() {
        Some(Reason::REFUSED_STREAM) => Broken::Refused,
        _ if error.is_go_away() && error.is_remote() && error.reason() == Some(Reason::NO_ERROR) => {
            Broken::Refused
        }
        _ if error.is_io() => Broken::Unanswered,
        _ => error.into(),
    }
}

/// What RFC 9113 §6.5.2 asks every server to allow. More requests get another connection.
const MAX_STREAMS: usize = 100;
const MAX_SILENCE: Duration = Duration::from_secs(5);
