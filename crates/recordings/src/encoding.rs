//! From the bytes of a file to UTF-8 without a byte order mark.

use std::io::{self, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

pub(crate) const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

pub(crate) fn decode<'a>(input: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let (start, input) = peek(input, 2)?;
    let plain: Box<dyn Read + 'a> =
        if start == b"\x1f\x8b" { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    // A log may hold any bytes that a client sent, and they are replayed as they are.
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
    // Asked for under four bytes at the file's end, the decoder would cut its last character.
    Ok(BufReader::new(decoder))
}

/// Returns the first `length` bytes, and a reader that still starts with them.
pub(crate) fn peek<R: Read>(mut input: R, length: u64) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut start = Vec::new();
    input.by_ref().take(length).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(input)))
}
