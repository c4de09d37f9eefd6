//! Finds a body's data and its end in the bytes of a connection.

use std::ops::Range;

use phasegate_http_head::Headers;

use crate::{Error, Framing, Limits, framing::MAX_LENGTH, parse::index};

/// Finds the data of one body in its framing. Chunk extensions are checked and dropped.
///
/// Inside a chunked body every line must end in CRLF: parsers disagree on a bare LF, which is a way to smuggle.
#[derive(Debug)]
pub struct BodyDecoder {
    state: State,
    limits: Limits,
    trailers: Option<Box<Headers>>,
}

/// What [`BodyDecoder::decode`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decoded {
    /// These bytes of the input are body data. The range is never empty.
    Data(Range<usize>),
    /// More input is needed.
    NeedMore,
    /// The body has ended, and further calls say so again.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Exact(u64),
    UntilClose,
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailers { searched: usize },
    Done,
    Failed(Error),
}

impl BodyDecoder {
    /// A decoder at the start of a body.
    #[inline]
    pub fn new(framing: Framing, limits: Limits) -> Self {
        let state = match framing {
            Framing::Empty | Framing::Exact(0) => State::Done,
            Framing::Exact(length) => State::Exact(length),
            Framing::Chunked => State::ChunkSize,
            Framing::UntilClose => State::UntilClose,
        };
        Self { state, limits, trailers: None }
    }

    /// Returns how many bytes of `input` it used up, and what they held. The rest must be passed again.
    /// After an error, every call gives that error again.
    #[inline]
    pub fn decode(&mut self, input: &[u8]) -> Result<(usize, Decoded), Error> {
        self.advance(input).inspect_err(|&error| self.state = State::Failed(error))
    }

    #[inline]
    fn advance(&mut self, input: &[u8]) -> Result<(usize, Decoded), Error> {
        let mut used = 0;
        loop {
            let rest = &input[used..];
            let data = |left: u64| {
                let length = rest.len().min(left.try_into().unwrap_or(usize::MAX));
                (left - length as u64, (used + length, Decoded::Data(used..used + length)))
            };
            let framing = match self.state {
                State::Done => return Ok((used, Decoded::End)),
                State::Failed(error) => return Err(error),
                _ if rest.is_empty() => None,
                State::UntilClose => return Ok(data(u64::MAX).1),
                State::Exact(left) => {
                    let (left, decoded) = data(left);
                    self.state = if left == 0 { State::Done } else { State::Exact(left) };
                    return Ok(decoded);
                }
                State::ChunkData(left) => {
                    let (left, decoded) = data(left);
                    self.state = if left == 0 { State::ChunkEnd } else { State::ChunkData(left) };
                    return Ok(decoded);
                }
                State::ChunkSize => chunk_size(rest)?,
                State::ChunkEnd => chunk_end(rest)?,
                State::Trailers { searched } => self.read_trailers(rest, searched)?,
            };
            let Some((length, next)) = framing else { return Ok((used, Decoded::NeedMore)) };
            used += length;
            self.state = next;
        }
    }

    /// What is still to come of a body that has a length, or else zero.
    pub fn unframed_left(&self) -> u64 {
        if let State::Exact(left) = self.state { left } else { 0 }
    }

    /// Counts bytes that went past it, up to [`Self::unframed_left`].
    pub fn skip(&mut self, length: u64) {
        if let State::Exact(left) = self.state {
            self.state = if left > length { State::Exact(left - length) } else { State::Done };
        }
    }

    /// The sender has closed. That ends a body framed by closing, and cuts any other short.
    pub fn close(&mut self) -> Result<(), Error> {
        match self.state {
            State::UntilClose | State::Done => self.state = State::Done,
            _ => return Err(Error::WrongLength),
        }
        Ok(())
    }

    /// Whether the whole body has been decoded.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// The trailers, once the body has ended with some.
    #[inline]
    pub fn trailers(&self) -> Option<&Headers> {
        self.trailers.as_deref()
    }

    fn read_trailers(&mut self, input: &[u8], searched: usize) -> Result<Option<(usize, State)>, Error> {
        if input.starts_with(b"\r\n") {
            return Ok(Some((2, State::Done)));
        }
        let input = &input[..input.len().min(self.limits.head_size)];
        for at in memchr::memchr_iter(b'\n', &input[searched..]).map(|at| searched + at) {
            match input[..at] {
                [.., b'\n', b'\r'] => {
                    return self.parse_trailers(&input[..=at]).map(|()| Some((at + 1, State::Done)));
                }
                [.., b'\r'] => {}
                _ => return Err(Error::Trailers),
            }
        }
        self.state = State::Trailers { searched: input.len() };
        if input.len() == self.limits.head_size { Err(Error::HeadTooLarge) } else { Ok(None) }
    }

    fn parse_trailers(&mut self, section: &[u8]) -> Result<(), Error> {
        let mut slots = vec![httparse::EMPTY_HEADER; self.limits.headers];
        match httparse::parse_headers(section, &mut slots) {
            Ok(httparse::Status::Complete((length, lines))) if length == section.len() => {
                index(self.trailers.insert(Box::default()), section, lines);
                Ok(())
            }
            Err(httparse::Error::TooManyHeaders) => Err(Error::TooManyHeaders),
            _ => Err(Error::Trailers),
        }
    }
}

fn chunk_size(input: &[u8]) -> Result<Option<(usize, State)>, Error> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_CHUNK_LINE)]) else {
        return if input.len() < MAX_CHUNK_LINE && input[0].is_ascii_hexdigit() {
            Ok(None)
        } else {
            Err(Error::Chunk)
        };
    };
    let line = input[..end].strip_suffix(b"\r").ok_or(Error::Chunk)?;
    let (digits, extension) = line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    let has_control = extension.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t');
    // An unclosed quote would make a parser that honours quotes read on into the data.
    let is_extension =
        matches!(extension.trim_ascii_start(), [] | [b';', ..]) && quotes_are_closed(extension);
    let size = str::from_utf8(digits).ok().and_then(|digits| u64::from_str_radix(digits, 16).ok());
    match size.filter(|&size| size <= MAX_LENGTH && is_extension && !has_control) {
        Some(0) => Ok(Some((end + 1, State::Trailers { searched: 0 }))),
        Some(size) => Ok(Some((end + 1, State::ChunkData(size)))),
        None => Err(Error::Chunk),
    }
}

fn quotes_are_closed(extension: &[u8]) -> bool {
    let mut bytes = extension.iter();
    let mut quoted = false;
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => quoted = !quoted,
            b'\\' if quoted => _ = bytes.next(),
            _ => {}
        }
    }
    !quoted
}

fn chunk_end(input: &[u8]) -> Result<Option<(usize, State)>, Error> {
    match input {
        [b'\r', b'\n', ..] => Ok(Some((2, State::ChunkSize))),
        [b'\r'] => Ok(None),
        _ => Err(Error::Chunk),
    }
}

/// A chunk's size with its extensions.
const MAX_CHUNK_LINE: usize = 1024;
