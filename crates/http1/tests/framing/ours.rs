//! Reads a connection's bytes with this crate, the way that the proxy does.

use phasegate_http_head::{RequestHead, ResponseHead};
use phasegate_http1::{BodyDecoder, Decoded, Error, Framing, HeadParser, Limits};

use crate::{Kind, Seen};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub(crate) seen: Seen,
    pub(crate) target: String,
    pub(crate) framing: Framing,
    /// The offset after its last byte.
    pub(crate) end: usize,
}

/// The whole messages in `input`, which arrives in reads of the lengths in `reads`, over and over, and then closes.
pub(crate) fn read(
    kind: Kind,
    input: &[u8],
    reads: &[usize],
    limits: Limits,
) -> (Vec<Message>, Option<Error>) {
    let mut feed = Feed { input, reads: reads.iter().cycle(), start: 0, end: 0 };
    let mut messages = Vec::new();
    loop {
        match read_one(kind, &mut feed, limits, &mut messages) {
            Ok(true) => {}
            outcome => return (messages, outcome.err()),
        }
    }
}

/// Returns whether another message may follow.
fn read_one(kind: Kind, feed: &mut Feed, limits: Limits, messages: &mut Vec<Message>) -> Result<bool, Error> {
    let (mut request, mut response) = (RequestHead::default(), ResponseHead::default());
    let mut parser = HeadParser::new(limits);
    let parsed = loop {
        let parsed = match kind {
            Kind::Request => parser.request(feed.rest(), &mut request)?,
            _ => parser.response(feed.rest(), kind == Kind::ResponseToHead, &mut response)?,
        };
        match parsed {
            Some(parsed) => break parsed,
            None if feed.fill() => {}
            None => return Ok(false),
        }
    };
    feed.start += parsed.length;

    let start = if kind == Kind::Request { request.method } else { response.status.to_string() };
    let (mut seen, mut decoder) =
        (Seen { start, ..Seen::default() }, BodyDecoder::new(parsed.framing, limits));
    while !decoder.is_done() {
        let (used, decoded) = decoder.decode(feed.rest())?;
        match decoded {
            Decoded::Data(data) => seen.body.extend_from_slice(&feed.rest()[data]),
            Decoded::NeedMore if !feed.fill() => decoder.close()?,
            Decoded::NeedMore | Decoded::End => {}
        }
        feed.start += used;
    }
    for trailer in decoder.trailers().iter().flat_map(|trailers| trailers.iter()) {
        seen.trailers.push((String::from_utf8_lossy(trailer.name).to_lowercase(), trailer.value.into()));
    }
    seen.trailers.sort();
    messages.push(Message { seen, target: request.target, framing: parsed.framing, end: feed.start });
    Ok(parsed.keep_alive)
}

struct Feed<'a> {
    input: &'a [u8],
    reads: std::iter::Cycle<std::slice::Iter<'a, usize>>,
    start: usize,
    end: usize,
}

impl Feed<'_> {
    fn rest(&self) -> &[u8] {
        &self.input[self.start..self.end]
    }

    fn fill(&mut self) -> bool {
        let before = self.end;
        self.end = self.reads.next().map_or(self.input.len(), |read| self.input.len().min(before + read));
        self.end > before
    }
}
