//! The head of a CGI response (RFC 3875 §6): headers without a status line.

use httparse::{EMPTY_HEADER, Header};
use phasegate_http_head::{Known, ResponseHead, syntax};
use phasegate_http1::{Error as HttpError, Limits};

use crate::Error;

/// Parses one head from pieces, in time linear in its size however it is split.
#[derive(Debug)]
pub(crate) struct CgiHeadParser {
    limits: Limits,
    /// The earlier pieces. It stays empty for a head that comes in one.
    begun: Vec<u8>,
    /// How many lines have ended in them.
    lines: usize,
}

pub(crate) struct Parsed {
    /// How much of the last piece belongs to the head.
    pub(crate) used: usize,
    pub(crate) content_length: Option<u64>,
}

impl CgiHeadParser {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, begun: Vec::new(), lines: 0 }
    }

    /// Takes the next piece. `None` asks for the one after it.
    pub(crate) fn parse(&mut self, piece: &[u8], head: &mut ResponseHead) -> Result<Option<Parsed>, Error> {
        let room = self.limits.head_size - self.begun.len();
        let Some(used) = self.find_end(&piece[..piece.len().min(room)])? else {
            if piece.len() >= room {
                return Err(HttpError::HeadTooLarge.into());
            }
            self.begun.extend_from_slice(piece);
            return Ok(None);
        };
        let mut text = &piece[..used];
        if !self.begun.is_empty() {
            self.begun.extend_from_slice(text);
            text = &self.begun;
        }
        let content_length = match self.lines {
            ..=USUAL_HEADERS => read(text, &mut [EMPTY_HEADER; USUAL_HEADERS], head),
            lines => read(text, &mut vec![EMPTY_HEADER; lines], head),
        }?;
        Ok(Some(Parsed { used, content_length }))
    }

    /// Where the empty line ends in `piece`.
    fn find_end(&mut self, piece: &[u8]) -> Result<Option<usize>, HttpError> {
        for at in memchr::memchr_iter(b'\n', piece) {
            let mut backwards = self.begun.iter().chain(&piece[..at]).rev().peekable();
            backwards.next_if_eq(&&b'\r');
            if matches!(backwards.next(), None | Some(b'\n')) {
                return Ok(Some(at + 1));
            }
            self.lines += 1;
            if self.lines > self.limits.headers {
                return Err(HttpError::TooManyHeaders);
            }
        }
        Ok(None)
    }
}

/// Fills in `head` from a whole one, and returns the length that it declares.
fn read<'a>(text: &'a [u8], slots: &mut [Header<'a>], head: &mut ResponseHead) -> Result<Option<u64>, Error> {
    let httparse::Status::Complete((_, lines)) =
        httparse::parse_headers(text, slots).map_err(HttpError::from)?
    else {
        return Err(Error::NoHead);
    };
    let find = |name| lines.iter().find(|line| line.name.eq_ignore_ascii_case(name));
    match find("status") {
        Some(status) => read_status(status.value, head)?,
        None if find("location").is_some() => head.reset(302),
        None => head.reset(200),
    }

    let mut content_length = None;
    for line in lines.iter().filter(|line| !line.name.eq_ignore_ascii_case("status")) {
        match Known::find(line.name.as_bytes()) {
            // Records frame the body. A script that relays another server's headers sends this, but no chunks.
            Some(Known::TransferEncoding) => {}
            Some(Known::ContentLength) => {
                let length = syntax::decimal(line.value).filter(|&length| i64::try_from(length).is_ok());
                if length.is_none() || content_length.is_some_and(|earlier| Some(earlier) != length) {
                    return Err(HttpError::ContentLength.into());
                }
                content_length = length;
                head.headers.set_known(Known::ContentLength, line.value);
            }
            _ => head.headers.append(line.name, line.value),
        }
    }
    Ok(content_length)
}

/// Starts `head` over with the code in `value`, and with the reason phrase if there is one.
fn read_status(value: &[u8], head: &mut ResponseHead) -> Result<(), Error> {
    let (code, reason) =
        value.split_at(value.iter().position(u8::is_ascii_whitespace).unwrap_or(value.len()));
    let status = syntax::decimal(code).filter(|status| (200..600).contains(status)).ok_or(Error::Status)?;
    head.reset(status as u16);
    head.reason.push_str(str::from_utf8(reason.trim_ascii()).unwrap_or(""));
    Ok(())
}

/// So many are parsed without an allocation.
const USUAL_HEADERS: usize = 32;
