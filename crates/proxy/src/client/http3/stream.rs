//! One request's stream, as the request path sees it.

use std::{
    future::poll_fn,
    mem,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use phasegate_http_head::{Headers, Length, RequestHead, ResponseHead, Version};
use phasegate_http3::{Code, Error, Event, RequestReader, write_data, write_response, write_trailers};
use phasegate_net::{
    Broken, ClientSide, Deadline, Ending, Left, Piece, STREAM_WINDOW, Sink, Source, convert,
};
use phasegate_telemetry::log;
use quinn_proto::{StreamId, WriteError};
use tokio::time::Instant;

use super::connection::{Client, Quic, number};
use crate::{client::dispatch::dispatch, request::Arrival};

pub(super) fn spawn(client: &Rc<Client>, id: StreamId) {
    client.quic.streams.borrow_mut().insert(id, Waker::noop().clone());
    let stream = Stream {
        client: client.clone(),
        id,
        reader: RequestReader::new(client.limits),
        input: Bytes::new(),
        piece: Bytes::new(),
        has_read_all: false,
        backlog: Vec::new(),
        blocked: Bytes::new(),
        sending: Sending::Open,
    };
    // Tokio copies a task's future several times as it starts and ends, and this one is large.
    tokio::task::spawn_local(Box::pin(serve(stream)));
}

/// Ends both directions of a stream.
pub(super) fn abort(quic: &Quic, id: StreamId, code: Code) {
    let mut state = quic.state.borrow_mut();
    _ = state.recv_stream(id).stop(number(code));
    _ = state.send_stream(id).reset(number(code));
}

async fn serve(mut stream: Stream) {
    let client = stream.client.clone();
    let Client { quic, worker, peer, holding, .. } = &*client;
    let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    quic.streams.borrow_mut().insert(stream.id, task.clone());
    let mut deadline = holding.as_ref().map(|it| Deadline::of(it.stream(task).into())).unwrap_or_default();

    let (started, mut run) = (Instant::now(), worker.take_run());
    let head = &mut run.exchange.request;
    let head_by = started + worker.settings().limits.header_timeout.0;
    let body = match deadline.limit(head_by, poll_fn(|_| stream.poll_head(head))).await {
        Some(Some(body)) if !stream.has_left() => body,
        Some(_) => return stream.count_reset(),
        None => Err(408),
    };
    match body {
        Err(_) => (*head, head.version) = (RequestHead::default(), Version::Http3),
        Ok(Length::Empty) => {}
        // What its client may send ahead.
        Ok(_) => deadline.holding().into_iter().for_each(|holding| holding.weigh(STREAM_WINDOW as usize / 4)),
    }
    head.headers.checkpoint();

    let arrival = Arrival { started, body, is_malformed: false, is_first: stream.id.index() == 0 };
    let ending = dispatch(worker, peer, &mut stream, &mut run, &mut deadline, arrival).await;
    worker.recycle_run(run);
    if ending == Ending::CutShort && stream.has_left() {
        stream.count_reset();
    }
}

struct Stream {
    client: Rc<Client>,
    id: StreamId,
    reader: RequestReader,
    /// Received, and not yet read.
    input: Bytes,
    /// The piece of the body that was last given out.
    piece: Bytes,
    has_read_all: bool,
    backlog: Vec<u8>,
    /// What QUIC had no room for. It goes before the backlog.
    blocked: Bytes,
    sending: Sending,
}

#[derive(PartialEq)]
enum Sending {
    Open,
    Ending,
    Ended,
}

impl Stream {
    /// Gives `None` if the client has left, and a status if the head must be refused. The driver wakes the task.
    fn poll_head(&mut self, head: &mut RequestHead) -> Poll<Option<Result<Length, u16>>> {
        loop {
            let mut input = &self.input[..];
            let has_head = self.reader.read_head(&mut input, head);
            self.input.advance(self.input.len() - input.len());
            let error = match has_head {
                Ok(true) => break,
                Ok(false) if self.has_read_all => self.reader.end().err(),
                Ok(false) if ready!(self.poll_fill()).is_ok() => continue,
                Ok(false) => None,
                Err(error) => Some(error),
            };
            return Poll::Ready(error.and_then(|error| self.status_for(error)).map(Err));
        }
        // The end nearly always comes with the head of a request that has no body.
        if self.input.is_empty()
            && let Poll::Ready(Err(_)) = self.poll_fill()
        {
            return Poll::Ready(None);
        }
        Poll::Ready(Some(convert::body_length(&head.headers, self.has_read_all).map_err(|_| 400)))
    }

    /// Call it when the input is used up.
    fn poll_fill(&mut self) -> Poll<Result<(), Broken>> {
        match ready!(self.client.quic.poll_read(self.id)).map_err(|()| Broken::Closed)? {
            Some(bytes) => self.input = bytes,
            None => self.has_read_all = true,
        }
        Poll::Ready(Ok(()))
    }

    /// `None` if the error has ended the connection.
    fn status_for(&self, error: Error) -> Option<u16> {
        match error {
            Error::Malformed(_) => Some(400),
            Error::TooLarge => Some(431),
            Error::Connection(code, why) => {
                self.client.quic.close(code, why);
                None
            }
        }
    }

    fn broken_by(&self, error: Error) -> Broken {
        self.status_for(error).map_or(Broken::Closed, |_| phasegate_http1::Error::WrongLength.into())
    }

    fn has_left(&self) -> bool {
        let mut state = self.client.quic.state.borrow_mut();
        state.is_closed() || matches!(state.send_stream(self.id).stopped(), Ok(Some(_)))
    }

    /// Giving a request up frees its place at once, so only counting them bounds the work that a client can cause.
    fn count_reset(&self) {
        let resets = &self.client.quic.resets;
        let (since, count) = resets.get();
        resets.set(if since.elapsed() < RESET_WINDOW { (since, count + 1) } else { (Instant::now(), 1) });
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let quic = &self.client.quic;
        if self.sending != Sending::Ended {
            abort(quic, self.id, Code::InternalError);
        } else if !self.has_read_all {
            // The response stands, and the rest of the request is not needed (RFC 9114 §4.1).
            _ = quic.state.borrow_mut().recv_stream(self.id).stop(number(Code::NoError));
        }
        quic.streams.borrow_mut().remove(&self.id);
        quic.wake_driver();
        log::report_stray_panic();
    }
}

impl ClientSide for Stream {
    fn send_interim(&mut self, head: &ResponseHead) {
        write_response(head, &mut self.backlog);
    }

    fn send_head(&mut self, head: &ResponseHead, length: Length) -> Result<(), Broken> {
        let small_body = if let Length::Exact(length @ ..=4096) = length { length as usize } else { 0 };
        self.backlog.reserve(256 + small_body);
        write_response(head, &mut self.backlog);
        if length == Length::Empty {
            self.sending = Sending::Ending;
        }
        Ok(())
    }

    fn poll_left(&mut self, _: &mut Context<'_>) -> Poll<Left> {
        if self.has_left() { Poll::Ready(Left::Surely) } else { Poll::Pending }
    }
}

impl Source for Stream {
    fn poll_piece(&mut self, _: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        loop {
            let mut input = &self.input[..];
            if let Event::Data(data) =
                self.reader.read_body(&mut input).map_err(|error| self.broken_by(error))?
            {
                self.piece = self.input.slice_ref(data);
                self.input.advance(self.input.len() - input.len());
                return Poll::Ready(Ok(Piece::Data(&self.piece)));
            }
            self.input.clear();
            if self.has_read_all {
                return Poll::Ready(self.reader.end().map(Piece::End).map_err(|error| self.broken_by(error)));
            }
            ready!(self.poll_fill())?;
        }
    }
}

impl Sink for Stream {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        write_data(data, &mut self.backlog);
        Ok(())
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        if self.sending == Sending::Open {
            trailers.inspect(|trailers| write_trailers(trailers, &mut self.backlog));
            self.sending = Sending::Ending;
        }
        Ok(())
    }

    fn backlog(&self) -> usize {
        self.blocked.len() + self.backlog.len()
    }

    /// quinn does not tell, and whatever it refuses waits here.
    fn room(&mut self) -> usize {
        32 * 1024
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        if self.backlog() == 0 && self.sending != Sending::Ending {
            return Poll::Ready(if self.has_left() { Err(Broken::Closed) } else { Ok(()) });
        }
        let quic = &self.client.quic;
        let mut state = quic.state.borrow_mut();
        if state.is_closed() {
            return Poll::Ready(Err(Broken::Closed));
        }
        let mut stream = state.send_stream(self.id);
        while !self.blocked.is_empty() || !self.backlog.is_empty() {
            if self.blocked.is_empty() {
                self.blocked = mem::take(&mut self.backlog).into();
            }
            match stream.write_chunks(std::slice::from_mut(&mut self.blocked)) {
                Ok(_) => quic.wake_driver(),
                Err(WriteError::Blocked) if stream.stopped() == Ok(None) => return Poll::Pending,
                Err(_) => return Poll::Ready(Err(Broken::Closed)),
            }
        }
        if self.sending == Sending::Ending {
            stream.finish().map_err(|_| Broken::Closed)?;
            self.sending = Sending::Ended;
            quic.wake_driver();
        }
        Poll::Ready(Ok(()))
    }
}

const RESET_WINDOW: Duration = Duration::from_secs(10);
