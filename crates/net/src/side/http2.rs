//! The body that one HTTP/2 stream sends, for a client and an upstream alike.

use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use h2::{Reason, SendStream};
use http::HeaderMap;
use phasegate_http_head::Headers;

use super::{Broken, Sink, convert};

/// Hands the library no more than the peer's window allows, since it would buffer any amount.
pub struct Http2Sink {
    stream: SendStream<Bytes>,
    backlog: BytesMut,
    state: State,
}

enum State {
    Open,
    Ending(Option<HeaderMap>),
    Ended,
}

impl Http2Sink {
    /// `has_ended` if the head closed the stream.
    pub fn new(stream: SendStream<Bytes>, has_ended: bool) -> Self {
        Self { stream, backlog: BytesMut::new(), state: if has_ended { State::Ended } else { State::Open } }
    }

    pub fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stream.poll_reset(cx).map(drop)
    }

    pub fn reset(&mut self, reason: Reason) {
        self.stream.send_reset(reason);
    }
}

impl Sink for Http2Sink {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.backlog.extend_from_slice(data);
        Ok(())
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        if let State::Open = self.state {
            self.state = State::Ending(trailers.map(convert::trailers_to_map).filter(|map| !map.is_empty()));
        }
        Ok(())
    }

    fn backlog(&self) -> usize {
        self.backlog.len()
    }

    fn room(&mut self) -> usize {
        // The library tells only of what is reserved, which no other stream could use.
        self.stream.reserve_capacity(self.backlog.len() + STREAM_WINDOW as usize);
        let capacity = self.stream.capacity();
        self.stream.reserve_capacity(self.backlog.len());
        capacity.saturating_sub(self.backlog.len())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        if matches!(self.state, State::Open) && self.poll_reset(cx).is_ready() {
            return Poll::Ready(Err(Broken::Closed));
        }
        while !self.backlog.is_empty() {
            self.stream.reserve_capacity(self.backlog.len());
            while self.stream.capacity() == 0 {
                ready!(self.stream.poll_capacity(cx)).ok_or(Broken::Closed)??;
            }
            let data = self.backlog.split_to(self.stream.capacity().min(self.backlog.len())).freeze();
            if self.backlog.is_empty() {
                // Or the memory of the largest piece would stay with a stalled stream.
                self.backlog = BytesMut::new();
            }
            let is_last = self.backlog.is_empty() && matches!(self.state, State::Ending(None));
            self.stream.send_data(data, is_last)?;
            if is_last {
                self.state = State::Ended;
            }
        }
        if let State::Ending(trailers) = &mut self.state {
            match trailers.take() {
                Some(trailers) => self.stream.send_trailers(trailers)?,
                None => self.stream.send_data(Bytes::new(), true)?,
            }
            self.state = State::Ended;
        }
        Poll::Ready(Ok(()))
    }
}

/// What a peer may send ahead on one stream: enough for 80 Mbit/s at a round trip of 50 ms.
pub const STREAM_WINDOW: u32 = 512 * 1024;
/// The same for a client's whole connection, and so the most body that it can make us hold.
pub const CONNECTION_WINDOW: u32 = 4 * 1024 * 1024;
