//! The stream of one request (RFC 9114 §4.1).

use phasegate_http_head::{Headers, Known, RequestHead, syntax};

use crate::{
    Code, Error, Limits, fields,
    frames::{CANCEL_PUSH, DATA, Frames, GOAWAY, HEADERS, MAX_PUSH_ID, Part, SETTINGS, is_forbidden},
};

/// Reads a head, then a body, and then any trailers. After an error, it is of no more use.
pub struct RequestReader {
    limits: Limits,
    frames: Frames,
    /// A HEADERS frame that has come in several parts.
    block: Vec<u8>,
    has_head: bool,
    /// What `Content-Length` still promises.
    body_left: Option<u64>,
    trailers: Option<Headers>,
}

/// What [`RequestReader::read_body`] has found.
#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// The last bytes that it took from the input.
    Data(&'a [u8]),
    /// The input is used up.
    NeedsMore,
}

impl RequestReader {
    /// One for a new stream.
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            frames: Frames::default(),
            block: Vec::new(),
            has_head: false,
            body_left: None,
            trailers: None,
        }
    }

    /// Returns whether `head` is filled. If not, `input` is used up. The `:protocol` of an extended CONNECT becomes `Upgrade`.
    pub fn read_head(&mut self, input: &mut &[u8], head: &mut RequestHead) -> Result<bool, Error> {
        while let Some(part) = self.next_part(input)? {
            let limits = self.limits;
            if self.with_block(&part, |block| fields::read_head(block, limits, head))?.is_some() {
                self.has_head = true;
                self.body_left = head.headers.first(Known::ContentLength).and_then(syntax::decimal);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Call once the head is read.
    pub fn read_body<'a>(&mut self, input: &mut &'a [u8]) -> Result<Event<'a>, Error> {
        while let Some(part) = self.next_part(input)? {
            if part.kind == HEADERS {
                let limits = self.limits;
                self.trailers = self.with_block(&part, |block| fields::read_trailers(block, limits))?;
            } else if !part.payload.is_empty() {
                if let Some(left) = &mut self.body_left {
                    *left = left.checked_sub(part.payload.len() as u64).ok_or(WRONG_LENGTH)?;
                }
                return Ok(Event::Data(part.payload));
            }
        }
        Ok(Event::NeedsMore)
    }

    /// The stream has ended. Gives the trailers.
    pub fn end(&self) -> Result<Option<&Headers>, Error> {
        match self.body_left {
            _ if self.frames.is_within_frame() => {
                Err(Error::Connection(Code::FrameError, "a stream ends within a frame"))
            }
            _ if !self.has_head => Err(Error::Malformed("the stream ends before its head")),
            Some(1..) => Err(WRONG_LENGTH),
            _ => Ok(self.trailers.as_ref()),
        }
    }

    /// The next part of a HEADERS or DATA frame that may come now. Frames of unknown kinds are passed over.
    fn next_part<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Part<'a>>, Error> {
        while let Some(part) = self.frames.next(input) {
            match part.kind {
                HEADERS if self.trailers.is_none() => return Ok(Some(part)),
                DATA if self.has_head && self.trailers.is_none() => return Ok(Some(part)),
                kind if is_forbidden(kind)
                    || matches!(kind, HEADERS | DATA | SETTINGS | GOAWAY | CANCEL_PUSH | MAX_PUSH_ID) =>
                {
                    return Err(Error::Connection(
                        Code::FrameUnexpected,
                        "this frame does not belong here in a request",
                    ));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Calls `read` once the frame of `part` is whole.
    fn with_block<T>(
        &mut self,
        part: &Part<'_>,
        read: impl FnOnce(&[u8]) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        match part.announced {
            Some(length) if length > self.limits.head_size as u64 => return Err(Error::TooLarge),
            Some(_) if part.is_last => return read(part.payload).map(Some),
            _ => self.block.extend_from_slice(part.payload),
        }
        part.is_last.then(|| read(&std::mem::take(&mut self.block))).transpose()
    }
}

const WRONG_LENGTH: Error = Error::Malformed("the body is not as long as Content-Length says");
