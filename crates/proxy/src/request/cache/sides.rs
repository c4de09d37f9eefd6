//! Adapters that let the relay read a cached response, and refresh one with no client attached.

use std::task::{Context, Poll, ready};

use phasegate_cache_store::{BodyReader, Read};
use phasegate_http_head::{Headers, Length, ResponseHead};
use phasegate_net::{Broken, ClientSide, Left, Piece, Sink, Source, UpstreamSide};
use phasegate_upstream::Lease;

use super::fill::{Rest, Stop};
use crate::worker::Worker;

/// A body from the store. Its head is already in the exchange.
pub(crate) struct StoredSide {
    reader: Option<BodyReader>,
    rest: Option<Rest>,
    /// See [`Stop::TooLarge`].
    overflow: Option<(Vec<u8>, Box<Lease>)>,
}

impl StoredSide {
    /// Without a reader there is no body.
    #[inline]
    pub(crate) fn lease(reader: Option<BodyReader>, rest: Option<Rest>) -> Lease {
        Lease::unpooled(Box::new(Self { reader, rest, overflow: None }))
    }
}

impl Drop for StoredSide {
    fn drop(&mut self) {
        if let Some((_, lease)) = self.overflow.take()
            && let Some(worker) = Worker::current()
        {
            lease.release(&worker.pools);
        }
    }
}

impl Source for StoredSide {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        if self.overflow.is_some() {
            self.reader = None;
            return self.overflow.as_mut().map_or(Poll::Pending, |(_, lease)| lease.side().poll_piece(cx));
        }
        let Some(reader) = &mut self.reader else { return Poll::Ready(Ok(Piece::End(None))) };
        Poll::Ready(match ready!(reader.poll(cx)) {
            Read::Data(data) => Ok(Piece::Data(data)),
            Read::End(trailers) => Ok(Piece::End(trailers)),
            Read::BrokenOff => match self.rest.as_ref().and_then(|rest| rest.take()) {
                Some(Stop::TooLarge(piece, lease)) => {
                    Ok(Piece::Data(&self.overflow.insert((piece, lease)).0))
                }
                Some(Stop::Broken(broken)) => Err(broken),
                None => Err(Broken::Closed),
            },
        })
    }
}

impl UpstreamSide for StoredSide {
    fn poll_head(&mut self, _: &mut Context<'_>, _: &mut ResponseHead) -> Poll<Result<Length, Broken>> {
        Poll::Ready(Err(Broken::Unanswered))
    }
}

/// The client of a refresh in the background. It sends no body, and never leaves.
pub(crate) struct Nobody;

impl Source for Nobody {
    fn poll_piece(&mut self, _: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        Poll::Ready(Ok(Piece::End(None)))
    }
}

impl ClientSide for Nobody {
    fn send_interim(&mut self, _: &ResponseHead) {}

    fn send_head(&mut self, _: &ResponseHead, _: Length) -> Result<(), Broken> {
        Ok(())
    }

    fn poll_left(&mut self, _: &mut Context<'_>) -> Poll<Left> {
        Poll::Pending
    }
}

macro_rules! takes_and_forgets {
    ($($side:ty),*) => {$(
        impl Sink for $side {
            fn send_data(&mut self, _: &[u8]) -> Result<(), Broken> {
                Ok(())
            }

            fn send_end(&mut self, _: Option<&Headers>) -> Result<(), Broken> {
                Ok(())
            }

            fn backlog(&self) -> usize {
                0
            }

            fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Broken>> {
                Poll::Ready(Ok(()))
            }
        }
    )*};
}

takes_and_forgets!(StoredSide, Nobody);
