//! A FastCGI response: a CGI head and a body on stdout, and messages for the log on stderr.

use phasegate_http_head::{Length, ResponseHead};
use phasegate_http1::{Decoded, Limits};

use super::records::{Found, Records};
use crate::{Error, cgi_head::CgiHeadParser};

/// Reads one response: [`Self::head`] until that is whole, and then [`Self::body`].
///
/// Both return how many bytes of their input they used up. The rest must be passed again.
#[derive(Debug)]
pub struct ResponseDecoder {
    records: Records,
    parser: CgiHeadParser,
    is_for_head: bool,
    /// How much of the body is still to come, if the head has said so.
    body_left: Option<u64>,
    stderr: Vec<u8>,
}

impl ResponseDecoder {
    /// How much of stderr is kept. The rest is dropped.
    pub const MAX_STDERR: usize = 1500;

    /// A decoder for the answer to a request with `method`.
    pub fn new(method: &str, limits: Limits) -> Self {
        Self {
            records: Records::default(),
            parser: CgiHeadParser::new(limits),
            is_for_head: method == "HEAD",
            body_left: None,
            stderr: Vec::new(),
        }
    }

    /// Once the head is whole, fills in `head` and gives the length of the body.
    pub fn head(&mut self, input: &[u8], head: &mut ResponseHead) -> Result<(usize, Option<Length>), Error> {
        let mut at = 0;
        let declared = loop {
            match self.records.next(input, &mut at)? {
                Found::Stdout(piece) => {
                    if let Some(parsed) = self.parser.parse(&input[piece.clone()], head)? {
                        self.records.put_back(piece.len() - parsed.used, &mut at);
                        break parsed.content_length;
                    }
                }
                Found::Stderr(piece) => self.keep_stderr(&input[piece]),
                Found::NeedMore => return Ok((at, None)),
                Found::End => return Err(Error::NoHead),
            }
        };
        self.body_left = if self.is_for_head || head.forbids_body() { Some(0) } else { declared };
        let length = match self.body_left {
            Some(0) => Length::Empty,
            Some(length) => Length::Exact(length),
            None => Length::Unknown,
        };
        Ok((at, Some(length)))
    }

    /// Finds the next piece of the body, without copying it.
    ///
    /// A body ends at its declared length, since a script may work on for long after that. What it prints beyond
    /// that length is dropped.
    pub fn body(&mut self, input: &[u8]) -> Result<(usize, Decoded), Error> {
        let mut at = 0;
        loop {
            let is_whole = self.body_left == Some(0);
            let found = match self.records.next(input, &mut at) {
                Err(_) if is_whole => return Ok((at, Decoded::End)),
                found => found?,
            };
            match found {
                Found::Stderr(piece) => self.keep_stderr(&input[piece]),
                Found::Stdout(_) if is_whole => {}
                Found::Stdout(mut piece) => {
                    if let Some(left) = &mut self.body_left {
                        let length = (piece.len() as u64).min(*left);
                        *left -= length;
                        piece.end = piece.start + length as usize;
                    }
                    return Ok((at, Decoded::Data(piece)));
                }
                Found::NeedMore if !is_whole => return Ok((at, Decoded::NeedMore)),
                Found::End if matches!(self.body_left, Some(1..)) => {
                    return Err(phasegate_http1::Error::WrongLength.into());
                }
                Found::NeedMore | Found::End => return Ok((at, Decoded::End)),
            }
        }
    }

    /// Whether the server has ended the request, after which the connection can take another.
    pub fn has_ended(&self) -> bool {
        self.records.has_ended()
    }

    /// The start of what the application has written to stderr so far.
    pub fn stderr(&self) -> &[u8] {
        &self.stderr
    }

    #[cold]
    fn keep_stderr(&mut self, piece: &[u8]) {
        let room = Self::MAX_STDERR - self.stderr.len();
        self.stderr.extend_from_slice(&piece[..piece.len().min(room)]);
    }
}
