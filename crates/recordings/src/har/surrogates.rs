//! JavaScript's strings may hold half of a surrogate pair, and browsers write it into a HAR file as `\ud83d`. No Rust
//! string can hold it. On the wire the browser sent U+FFFD in its place, so that is what it reads as here.

use std::io::{self, Read};

/// JSON in which each lone surrogate has become `\ufffd`. No position moves.
pub(super) struct WellFormed<R> {
    json: R,
    buffer: Vec<u8>,
    /// How much of `buffer` has been looked through. The rest may be the start of a pair.
    ready: usize,
}

impl<R> WellFormed<R> {
    pub(super) fn new(json: R) -> Self {
        Self { json, buffer: Vec::new(), ready: 0 }
    }
}

impl<R: Read> Read for WellFormed<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ready == 0 {
            let has_ended = self.json.by_ref().take(CHUNK as u64).read_to_end(&mut self.buffer)? < CHUNK;
            let end = self.buffer.len() - if has_ended { 0 } else { 2 * ESCAPE };
            while self.ready < end {
                self.ready += mend(&mut self.buffer[self.ready..]);
            }
        }
        let length = self.ready.min(out.len());
        out[..length].copy_from_slice(&self.buffer[..length]);
        self.buffer.drain(..length);
        self.ready -= length;
        Ok(length)
    }
}

/// Mends the byte or escape with which `json` starts, and returns its length.
fn mend(json: &mut [u8]) -> usize {
    if json[0] != b'\\' {
        return 1;
    }
    let unit_at = |at: usize| {
        let digits = json.get(at..at + ESCAPE)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    match (unit_at(0), unit_at(ESCAPE)) {
        (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 2 * ESCAPE,
        (Some(0xd800..0xe000), _) => {
            json[..ESCAPE].copy_from_slice(b"\\ufffd");
            ESCAPE
        }
        _ => json.len().min(2),
    }
}

const CHUNK: usize = 4096;
/// The length of `\uXXXX`.
const ESCAPE: usize = 6;
