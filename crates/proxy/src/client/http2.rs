//! A client's HTTP/2 connection.

use std::{
    cell::Cell,
    future::poll_fn,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use h2::{Reason, RecvStream, server::SendResponse};
use phasegate_budget::Holding;
use phasegate_engine::Run;
use phasegate_http_head::Known;
use phasegate_http_head::{Headers, Length, ResponseHead};
use phasegate_net::{
    Broken, CONNECTION_WINDOW, ClientSide, Corked, Deadline, Ending, Http2Output, Http2Sink, Http2Source,
    Inboxes, Left, Piece, SMALL_FRAME_BUDGET, STREAM_WINDOW, Sink, Source, Wire, convert,
};
use phasegate_telemetry::log;
use tokio::{io::AsyncWriteExt, time::Instant};

use super::{Connection, boxed, dispatch::dispatch};
use crate::{
    peer::Peer,
    request::Arrival,
    slow_lane::{Turn, Work},
    worker::Worker,
};

/// Drives the connection, and gives each stream a task.
pub(super) async fn serve(connection: &mut Connection, mut wire: Wire, peer: Peer, first_head_by: Instant) {
    let Connection { worker, deadline, .. } = connection;
    let limits = worker.settings().limits.clone();
    let send_queue = wire.stream().send_queue();
    let corked = Corked::new(&mut wire);
    let inboxes = Rc::<Inboxes>::default();
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(limits.http2_max_streams.get())
        .max_header_list_size(limits.http1().head_size as u32)
        .max_pending_accept_reset_streams(limits.http2_max_resets.get() as usize)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER)
        .enable_connect_protocol()
        .data_frame_budget(SMALL_FRAME_BUDGET)
        .handshake(inboxes.fill_from(&corked));
    let handshake = corked.sending_beside(handshake);
    let Some(Ok(mut http2)) = deadline.limit(first_head_by, handshake).await else { return };

    let streams = Rc::new(Streams {
        worker: worker.clone(),
        peer,
        inboxes,
        output: Http2Output::new(send_queue),
        holding: deadline.holding().cloned(),
        open: Cell::new(0),
        idle_since: Cell::new(None),
        resets: Cell::new((Instant::now(), 0)),
        driver: poll_fn(|cx| Poll::Ready(cx.waker().clone())).await,
    });
    let mut closing_since = None;
    let mut is_punished = false;
    let has_ended_well = poll_fn(|cx| {
        loop {
            if streams.resets.get().1 > limits.http2_max_resets.get()
                && !std::mem::replace(&mut is_punished, true)
            {
                http2.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
                closing_since = Some(Instant::now());
            }
            // The library sends GOAWAY twice: first to stop new streams, and after a round trip with the last id.
            if closing_since.is_none() && worker.drain().is_some() {
                http2.graceful_shutdown();
                closing_since = Some(Instant::now());
            }
            let mut burst = 0;
            while let Poll::Ready(accepted) = http2.poll_accept(cx) {
                let Some(Ok((request, respond))) = accepted else { return Poll::Ready(accepted.is_none()) };
                burst += 1;
                spawn_stream(OpenStream::new(&streams), request, respond, burst > BURST);
            }
            match corked.poll_send(cx) {
                Poll::Ready(Ok(())) if !corked.has_backlog() => streams.output.note_empty(),
                Poll::Ready(Err(_)) => return Poll::Ready(false),
                _ => {}
            }
            if streams.open.get() > 0 && !deadline.is_evicted() {
                return Poll::Pending;
            }
            if deadline.is_evicted() && closing_since.is_some() {
                return Poll::Ready(false);
            }
            let idle_since = streams.idle_since.get();
            let Some(closing_since) = closing_since else {
                let idle_until = idle_since.map_or(first_head_by, |since| since + limits.keepalive_timeout.0);
                ready!(deadline.poll(cx, idle_until));
                http2.graceful_shutdown();
                closing_since = Some(Instant::now());
                continue;
            };
            // The client may still be reading the last response, or be too busy to answer the GOAWAY's ping.
            let since = idle_since.map_or(closing_since, |since| since.max(closing_since));
            let is_reading = http2.has_streams()
                || corked.has_backlog()
                || since.elapsed() >= PING_PATIENCE && !send_queue.is_empty();
            let patience = if is_reading && !is_punished { limits.idle_timeout.0 } else { PING_PATIENCE };
            // The timer may have fired only now, so the queue is asked again.
            ready!(deadline.poll(cx, since + patience));
            if is_reading || is_punished || send_queue.is_empty() {
                return Poll::Ready(false);
            }
        }
    })
    .await;
    drop(http2);
    if has_ended_well && !is_punished {
        linger(&mut wire, deadline, Instant::now() + limits.idle_timeout.0).await;
    }
}

/// A client sends frames while it reads. If they met a closed socket, the reset would destroy the end of its
/// responses. So this waits until it closes, or has everything and is silent.
async fn linger(wire: &mut Wire, deadline: &mut Deadline, give_up: Instant) {
    _ = deadline.limit(give_up, wire.shutdown()).await;
    while Instant::now() < give_up && !deadline.is_evicted() {
        wire.consume(wire.input().len());
        wire.release();
        let has_everything = wire.stream().send_queue().is_empty();
        match deadline
            .limit(give_up.min(Instant::now() + LINGER_IDLE), poll_fn(|cx| wire.poll_fill(cx)))
            .await
        {
            Some(Ok(1..)) => {}
            None if !has_everything => {}
            _ => return,
        }
    }
}

/// What a connection's streams share with its driver.
struct Streams {
    worker: Rc<Worker>,
    peer: Peer,
    inboxes: Rc<Inboxes>,
    output: Http2Output,
    holding: Option<Rc<Holding>>,
    open: Cell<u32>,
    /// When the last stream ended.
    idle_since: Cell<Option<Instant>>,
    /// Streams that the client reset since this time.
    resets: Cell<(Instant, u32)>,
    driver: Waker,
}

struct OpenStream(Rc<Streams>);

impl OpenStream {
    fn new(streams: &Rc<Streams>) -> Self {
        streams.open.set(streams.open.get() + 1);
        Self(streams.clone())
    }

    /// A reset frees its stream's slot at once, so only counting them bounds the work that a client can cause.
    fn count_reset(&self) {
        let (since, count) = self.0.resets.get();
        self.0.resets.set(if since.elapsed() < RESET_WINDOW {
            (since, count + 1)
        } else {
            (Instant::now(), 1)
        });
        self.0.driver.wake_by_ref();
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.open.set(self.0.open.get() - 1);
        if self.0.open.get() == 0 {
            self.0.idle_since.set(Some(Instant::now()));
            self.0.holding.iter().for_each(|holding| holding.rest());
            self.0.driver.wake_by_ref();
        }
        log::report_stray_panic();
    }
}

/// Converts the head at once, so that the library's copy is freed while it is in the cache, and the next can use its memory.
fn spawn_stream(
    stream: OpenStream,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
    must_queue: bool,
) {
    let (parts, source) = request.into_parts();
    let mut run = stream.0.worker.take_run();
    let head = &mut run.exchange.request;
    convert::request_from_parts(&parts, head);
    if let Some(protocol) = parts.extensions.get::<h2::ext::Protocol>() {
        head.headers.set_known(Known::Upgrade, protocol.as_str().escape_default().to_string());
    }
    head.headers.checkpoint();
    let body = match head.headers.len() > stream.0.worker.settings().limits.http1().headers {
        true => Err(431),
        false => convert::body_length(&head.headers, source.is_end_stream()).map_err(|_| 400),
    };
    let client = Http2Client {
        respond,
        source: stream.0.inboxes.source(source),
        sink: None,
        connection: stream.0.clone(),
        is_crowded: false,
        unsent_since: None,
    };
    // Tokio copies a task's future several times as it starts and ends, and this one is large.
    tokio::task::spawn_local(boxed(|| serve_stream(stream, client, run, body, must_queue)));
}

async fn serve_stream(
    stream: OpenStream,
    mut client: Http2Client,
    mut run: Box<Run>,
    body: Result<Length, u16>,
    must_queue: bool,
) {
    if must_queue {
        Turn::wait(Work::Start).await;
    }
    let Streams { worker, peer, holding, .. } = &*stream.0;
    if poll_fn(|cx| Poll::Ready(client.poll_left(cx))).await.is_ready() {
        worker.recycle_run(run);
        return stream.count_reset();
    }

    let mut deadline = Deadline::default();
    if let Some(connection) = holding {
        let holding = poll_fn(|cx| Poll::Ready(connection.stream(cx.waker().clone()))).await;
        if body != Ok(Length::Empty) {
            // What its client may send ahead.
            holding.weigh(STREAM_WINDOW as usize / 4);
        }
        deadline = Deadline::of(holding.into());
    }
    let is_first = u32::from(client.respond.stream_id()) == 1;
    let arrival = Arrival { started: Instant::now(), body, is_malformed: false, is_first };
    let ending = dispatch(worker, peer, &mut client, &mut run, &mut deadline, arrival).await;
    worker.recycle_run(run);
    if ending == Ending::CutShort {
        if poll_fn(|cx| Poll::Ready(client.poll_left(cx))).await.is_ready() {
            stream.count_reset();
        }
        // A reset discards what the stream has queued, so let the driver send that first.
        tokio::task::yield_now().await;
        match &mut client.sink {
            Some(sink) => sink.reset(Reason::INTERNAL_ERROR),
            None => client.respond.send_reset(Reason::INTERNAL_ERROR),
        }
    }
}

struct Http2Client {
    respond: SendResponse<Bytes>,
    source: Http2Source,
    /// Set once the head is sent.
    sink: Option<Http2Sink>,
    connection: Rc<Streams>,
    /// The socket is nearly full, so the next flush waits for it.
    is_crowded: bool,
    unsent_since: Option<u64>,
}

impl ClientSide for Http2Client {
    fn send_interim(&mut self, head: &ResponseHead) {
        // A stream that cannot take this fails again on the final response.
        _ = self.respond.send_informational(convert::response_to_http(head));
    }

    fn send_head(&mut self, head: &ResponseHead, length: Length) -> Result<(), Broken> {
        let ends = length == Length::Empty;
        self.sink =
            Some(Http2Sink::new(self.respond.send_response(convert::response_to_http(head), ends)?, ends));
        Ok(())
    }

    fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<Left> {
        match &mut self.sink {
            Some(sink) => sink.poll_reset(cx).map(|()| Left::Surely),
            None => self.respond.poll_reset(cx).map(|_| Left::Surely),
        }
    }
}

impl Source for Http2Client {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        self.source.poll_piece(cx)
    }
}

impl Sink for Http2Client {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.sink.as_mut().ok_or(Broken::Closed)?.send_data(data)
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        self.sink.as_mut().ok_or(Broken::Closed)?.send_end(trailers)
    }

    fn backlog(&self) -> usize {
        self.sink.as_ref().map_or(0, Sink::backlog)
    }

    fn room(&mut self) -> usize {
        let in_socket = self.connection.output.socket.room();
        self.is_crowded = in_socket < SEND_BUFFER;
        self.sink.as_mut().map_or(0, Sink::room).min(in_socket)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        let Some(sink) = &mut self.sink else { return Poll::Ready(Ok(())) };
        let has_data = sink.backlog() > 0 || self.unsent_since.is_some();
        ready!(sink.poll_flush(cx))?;
        if self.is_crowded && has_data {
            ready!(self.connection.output.poll_empty(cx, &mut self.unsent_since, &self.connection.driver));
        }
        Poll::Ready(Ok(()))
    }
}

/// For each stream, on top of its backlog.
const SEND_BUFFER: usize = 64 * 1024;
/// Of the streams that begin at once, those after this many queue in the slow lane.
const BURST: u32 = 16;
const RESET_WINDOW: Duration = Duration::from_secs(10);
const PING_PATIENCE: Duration = Duration::from_secs(5);
/// How long a client that has all of its responses may be silent before the socket closes.
const LINGER_IDLE: Duration = Duration::from_secs(2);
