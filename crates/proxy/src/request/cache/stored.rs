//! Lets the relay read a body from the cache.

use std::task::{Context, Poll, ready};

use phasegate_cache_store::{BodyReader, Read};
use phasegate_http_head::Length;
use phasegate_net::{Broken, Piece, Source};

use super::fill::{Rest, Stop};
use crate::{
    request::content::{Body, Content},
    worker::Worker,
};

/// A body from the store. Its head is already in the exchange.
pub(crate) struct StoredBody {
    reader: Option<BodyReader>,
    rest: Option<Rest>,
    /// See [`Stop::TooLarge`].
    overflow: Option<(Vec<u8>, Box<Content>)>,
}

impl StoredBody {
    /// Without a reader there is no body.
    #[inline]
    pub(super) fn content(reader: Option<BodyReader>, rest: Option<Rest>, length: Length) -> Content {
        Content { body: Body::Stored(Self { reader, rest, overflow: None }), length }
    }

    /// If so, and it outgrows the cache, its rest comes straight from the upstream.
    pub(crate) fn is_being_filled(&self) -> bool {
        self.rest.is_some()
    }
}

impl Drop for StoredBody {
    fn drop(&mut self) {
        if let Some((_, content)) = self.overflow.take()
            && let Some(worker) = Worker::current()
        {
            content.release(&worker.pools);
        }
    }
}

impl Source for StoredBody {
    fn limit_pieces(&mut self, most: usize) {
        self.reader.iter_mut().for_each(|reader| reader.limit_pieces(most));
        self.overflow.iter_mut().for_each(|(_, content)| content.source().limit_pieces(most));
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        if self.overflow.is_some() {
            self.reader = None;
            return self
                .overflow
                .as_mut()
                .map_or(Poll::Pending, |(_, content)| content.source().poll_piece(cx));
        }
        let Some(reader) = &mut self.reader else { return Poll::Ready(Ok(Piece::End(None))) };
        Poll::Ready(match ready!(reader.poll(cx)) {
            Read::Data(data) => Ok(Piece::Data(data)),
            Read::End(trailers) => Ok(Piece::End(trailers)),
            Read::BrokenOff => match self.rest.as_ref().and_then(|rest| rest.take()) {
                Some(Stop::TooLarge(piece, content)) => {
                    Ok(Piece::Data(&self.overflow.insert((piece, content)).0))
                }
                Some(Stop::Broken(broken)) => Err(broken),
                None => Err(Broken::Closed),
            },
        })
    }
}
