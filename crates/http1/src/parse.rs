//! Parses the head of a request or response as its bytes arrive, within limits.

use std::{mem::MaybeUninit, ops::Range};

use httparse::{Header, ParserConfig, Status};
use phasegate_http_head::{Headers, Known, RequestHead, ResponseHead, Version};

use crate::{Error, Framing};

/// Parses one head from input that grows between calls, in time linear in its size however it is split.
#[derive(Debug)]
pub struct HeadParser {
    limits: Limits,
    /// How much input is known not to hold the end of the head.
    searched: usize,
    allows_malformed: bool,
}

/// Bounds on a head, and on trailers.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes, with the first line and the closing blank one.
    pub head_size: usize,
    /// Header lines.
    pub headers: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { head_size: 64 * 1024, headers: STACK_HEADERS }
    }
}

/// What a whole head says about its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parsed {
    /// The bytes that the head took.
    pub length: usize,
    /// How its body ends.
    pub framing: Framing,
    /// Whether the sender allows another message after this one.
    pub keep_alive: bool,
    /// It must not be served, but may be handed on as it is. See [`HeadParser::allowing_malformed`].
    pub is_malformed: bool,
}

impl HeadParser {
    /// A parser at the start of a message.
    pub fn new(limits: Limits) -> Self {
        Self { limits, searched: 0, allows_malformed: false }
    }

    /// Sets whether a request that breaks the grammar, but whose framing is beyond doubt, is parsed and marked
    /// as [malformed](Parsed::is_malformed), and not refused.
    #[must_use]
    pub fn allowing_malformed(self, allows_malformed: bool) -> Self {
        Self { allows_malformed, ..self }
    }

    /// Parses the request at the start of `input` into `head`. `None` asks for the same input, and more.
    pub fn request(&mut self, input: &[u8], head: &mut RequestHead) -> Result<Option<Parsed>, Error> {
        let allows_malformed = self.allows_malformed;
        let mut is_malformed = false;
        let length = self.parse(input, |input, slots| {
            let mut request = httparse::Request::new(&mut []);
            let length = match request.parse_with_uninit_headers(input, slots) {
                Ok(Status::Complete(length)) => length,
                Ok(Status::Partial) => return Ok(None),
                Err(error) if allows_malformed => {
                    is_malformed = true;
                    return crate::malformed::request(input, head).map_err(|_| error.into());
                }
                Err(error) => return Err(error.into()),
            };
            overwrite(&mut head.method, request.method);
            overwrite(&mut head.target, request.path);
            head.version = version(request.version);
            index(&mut head.headers, &input[..length], request.headers);
            Ok(Some(length))
        })?;
        let Some(length) = length else { return Ok(None) };
        let framing = Framing::declared(&mut head.headers, head.version)?.unwrap_or(Framing::Empty);
        Ok(Some(Parsed {
            length,
            framing,
            keep_alive: keeps_alive(&head.headers, head.version),
            is_malformed,
        }))
    }

    /// Like [`Self::request`], for a response. An answer to `HEAD` has no body, whatever it declares.
    pub fn response(
        &mut self,
        input: &[u8],
        to_head: bool,
        head: &mut ResponseHead,
    ) -> Result<Option<Parsed>, Error> {
        let length = self.parse(input, |input, slots| {
            let mut response = httparse::Response::new(&mut []);
            let status =
                ParserConfig::default().parse_response_with_uninit_headers(&mut response, input, slots)?;
            let Status::Complete(length) = status else { return Ok(None) };
            head.status = response.code.filter(|code| (100..600).contains(code)).ok_or(Error::Status)?;
            overwrite(&mut head.reason, response.reason);
            head.version = version(response.version);
            index(&mut head.headers, &input[..length], response.headers);
            Ok(Some(length))
        })?;
        let Some(length) = length else { return Ok(None) };
        let declared = Framing::declared(&mut head.headers, head.version)?;
        let framing = match head.status {
            101 => Framing::UntilClose,
            _ if to_head || head.forbids_body() => Framing::Empty,
            _ => declared.unwrap_or(Framing::UntilClose),
        };
        // A 204 that declares a body may go on to send one, which would then pass for the next response.
        let may_send_stray_body = head.status == 204 && !matches!(declared, None | Some(Framing::Exact(0)));
        let keep_alive = framing != Framing::UntilClose
            && !may_send_stray_body
            && keeps_alive(&head.headers, head.version);
        Ok(Some(Parsed { length, framing, keep_alive, is_malformed: false }))
    }

    #[inline]
    fn parse<'a>(
        &mut self,
        input: &'a [u8],
        parse: impl FnOnce(&'a [u8], &mut [MaybeUninit<Header<'a>>]) -> Result<Option<usize>, Error>,
    ) -> Result<Option<usize>, Error> {
        let input = &input[..input.len().min(self.limits.head_size)];
        // The first try is usually the only one, and refuses what is not HTTP at once.
        if self.searched == 0 || ends_a_head(input, self.searched.saturating_sub(2)) {
            let length = match [const { MaybeUninit::uninit() }; STACK_HEADERS].get_mut(..self.limits.headers)
            {
                Some(slots) => parse(input, slots)?,
                None => parse(input, &mut Box::new_uninit_slice(self.limits.headers))?,
            };
            if length.is_some() {
                self.searched = 0;
                return Ok(length);
            }
        }
        self.searched = input.len();
        match input.len() == self.limits.head_size {
            true if input.trim_ascii_start().contains(&b'\n') => Err(Error::HeadTooLarge),
            true => Err(Error::FirstLineTooLong),
            false => Ok(None),
        }
    }
}

/// Whether a line with text that ends at or after `from` is followed by an empty one. Empty lines before a
/// request do not count, or each would have all of them parsed again.
fn ends_a_head(input: &[u8], from: usize) -> bool {
    memchr::memchr_iter(b'\n', &input[from..]).map(|at| from + at).any(|at| {
        let is_after_blank = matches!(input[..at], [] | [b'\r'] | [.., b'\n'] | [.., b'\n', b'\r']);
        !is_after_blank && matches!(input[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..])
    })
}

#[inline]
pub(crate) fn index(headers: &mut Headers, head: &[u8], lines: &[Header<'_>]) {
    let range = |part: &[u8]| -> Range<usize> {
        let start = part.as_ptr().addr() - head.as_ptr().addr();
        start..start + part.len()
    };
    headers.receive(head);
    for line in lines {
        let name = range(line.name.as_bytes());
        // An empty slice need not point into the head.
        let value = if line.value.is_empty() { name.end..name.end } else { range(line.value) };
        headers.index(name, value);
    }
}

#[inline]
fn overwrite(field: &mut String, text: Option<&str>) {
    field.clear();
    field.push_str(text.unwrap_or(""));
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::Http10 } else { Version::Http11 }
}

/// Whether the sender of these headers allows another message on its connection.
#[inline]
pub fn keeps_alive(headers: &Headers, version: Version) -> bool {
    !headers.lists(Known::Connection, "close")
        && (version == Version::Http11 || headers.lists(Known::Connection, "keep-alive"))
}

const STACK_HEADERS: usize = 128;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_lines_that_trickle_in_are_not_parsed_again() {
        for blank in ["\r\n", "\n"] {
            let input = blank.repeat(100);
            let mut parser = HeadParser::new(Limits::default());
            let mut parses = 0;
            for end in 1..=input.len() {
                let parsed = parser.parse(&input.as_bytes()[..end], |_, _| {
                    parses += 1;
                    Ok(None)
                });
                assert_eq!(parsed, Ok(None));
            }
            assert_eq!(parses, 1);
        }
    }
}
