//! Holds a response to a rate.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use phasegate_http_head::Headers;
use phasegate_net::{Broken, Sink};
use tokio::time::{Instant, Sleep, sleep};

/// What waits for its turn, and when that comes.
pub(super) struct Pace {
    /// In bytes a second.
    rate: u64,
    /// How many bytes may still pass at any speed.
    free: u64,
    held: Vec<u8>,
    /// How much of `held` has passed.
    passed: usize,
    /// Set while the end waits, to the trailers if there are any.
    end: Option<Option<Headers>>,
    next_turn: Pin<Box<Sleep>>,
}

/// A sink that takes a body at a [`Pace`].
pub(super) struct Paced<'a> {
    pub(super) pace: &'a mut Pace,
    pub(super) sink: &'a mut dyn Sink,
}

impl Pace {
    pub(super) fn new(rate: u64, free: u64) -> Box<Self> {
        Box::new(Self {
            rate,
            free,
            held: Vec::new(),
            passed: 0,
            end: None,
            next_turn: Box::pin(sleep(Duration::ZERO)),
        })
    }

    pub(super) fn backlog(&self) -> usize {
        self.held.len() - self.passed
    }

    /// How much of the backlog may pass now.
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<usize> {
        let waiting = self.backlog() as u64;
        if self.free > 0 {
            let length = waiting.min(self.free);
            self.free -= length;
            return Poll::Ready(length as usize);
        }
        let due = self.next_turn.deadline();
        if Instant::now() < due {
            ready!(self.next_turn.as_mut().poll(cx));
        }
        let length = waiting.min(self.rate.div_ceil(TURNS_A_SECOND.into()));
        // A timer that fires late is made up for, but a pause earns no burst.
        let earliest = Instant::now() - Duration::from_secs(1) / TURNS_A_SECOND;
        self.next_turn
            .as_mut()
            .reset(due.max(earliest) + Duration::from_secs_f64(length as f64 / self.rate as f64));
        Poll::Ready(length as usize)
    }
}

impl Sink for Paced<'_> {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.pace.held.drain(..std::mem::take(&mut self.pace.passed));
        self.pace.held.extend_from_slice(data);
        Ok(())
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        self.pace.end = Some(trailers.cloned());
        Ok(())
    }

    fn backlog(&self) -> usize {
        self.pace.backlog() + self.sink.backlog()
    }

    fn room(&mut self) -> usize {
        // Whatever it is given waits here.
        self.sink.room().min(32 * 1024)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        loop {
            ready!(self.sink.poll_flush(cx))?;
            if self.pace.backlog() > 0 {
                let length = ready!(self.pace.poll_turn(cx));
                self.sink.send_data(&self.pace.held[self.pace.passed..][..length])?;
                self.pace.passed += length;
            } else if let Some(trailers) = self.pace.end.take() {
                self.sink.send_end(trailers.as_ref())?;
            } else {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

const TURNS_A_SECOND: u32 = 20;
