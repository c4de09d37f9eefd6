//! Lets the relay read a body from the cache.

use std::{
    io,
    ops::Range,
    task::{Context, Poll, ready},
};

use phasegate_cache_store::{BodyReader, Read};
use phasegate_http_head::Length;
use phasegate_net::{Broken, Part, Piece, Source, Unwatched};

use super::{
    fill::{Rest, Stop},
    passing::Passing,
    sliced::SlicedBody,
};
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
    /// In place of the others, for a body that is in slices or is being cut into them.
    large: Option<Box<dyn Source>>,
    is_passing: bool,
}

impl StoredBody {
    /// Without a reader there is no body.
    #[inline]
    pub(super) fn content(reader: Option<BodyReader>, rest: Option<Rest>, length: Length) -> Content {
        let stored = Self { reader, rest, overflow: None, large: None, is_passing: false };
        Content { body: Body::Stored(stored), length }
    }

    pub(super) fn sliced(body: Box<SlicedBody>, length: Length) -> Content {
        Self::large(body, false, length)
    }

    pub(super) fn passing(body: Box<Passing>) -> Content {
        let length = if body.rest.end == u64::MAX { Length::Unknown } else { Length::Exact(body.rest.end) };
        Self::large(body, true, length)
    }

    /// Leaves `part` of a body that is whole.
    pub(crate) fn part_of(mut whole: Content, part: Range<u64>) -> Content {
        let length = Length::Exact(part.end - part.start);
        if whole.source().seek(&part) {
            return Content { length, ..whole };
        }
        Self::large(Box::new(Part::of(Passing::new(whole, 0..u64::MAX, None), part)), true, length)
    }

    fn large(body: Box<dyn Source>, is_passing: bool, length: Length) -> Content {
        let stored = Self { reader: None, rest: None, overflow: None, large: Some(body), is_passing };
        Content { body: Body::Stored(stored), length }
    }

    /// One that is being filled without a `length` may outgrow the memory, and then comes straight from the upstream.
    pub(crate) fn may_hold_a_server(&self, length: Length) -> bool {
        self.is_passing || (self.rest.is_some() && length == Length::Unknown)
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
    fn seek(&mut self, part: &Range<u64>) -> bool {
        self.reader.iter_mut().for_each(|reader| reader.seek(part.clone()));
        self.large.as_mut().is_none_or(|large| large.seek(part))
    }

    fn splice_to(&mut self, sink: Unwatched<'_>, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.large.as_mut().map_or(Poll::Ready(Ok(0)), |large| large.splice_to(sink, cx))
    }

    fn limit_pieces(&mut self, most: usize) {
        self.large.iter_mut().for_each(|large| large.limit_pieces(most));
        self.reader.iter_mut().for_each(|reader| reader.limit_pieces(most));
        self.overflow.iter_mut().for_each(|(_, content)| content.source().limit_pieces(most));
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        if let Some(large) = &mut self.large {
            return large.poll_piece(cx);
        }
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
