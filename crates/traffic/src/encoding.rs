//! From the bytes of a file to UTF-8 without a byte order mark.

use std::io::{self, BufReader, Bytes, Cursor, Read};

use flate2::read::MultiGzDecoder;

pub(crate) const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

pub(crate) fn decode<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (start, input) = peek(input, 2)?;
    let plain: Box<dyn Read> =
        if start == b"\x1f\x8b" { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    let (start, mut plain) = peek(plain, 3)?;
    let unit: fn([u8; 2]) -> u16 = match start[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ if start == UTF8_MARK => return plain.read_exact(&mut [0; 3]).map(|()| Box::new(plain) as _),
        _ => return Ok(Box::new(plain)),
    };
    plain.read_exact(&mut [0; 2])?;
    Ok(Box::new(Utf16 { bytes: BufReader::new(plain).bytes(), unit, ready: Cursor::default() }))
}

/// Returns the first `length` bytes, and a reader that still starts with them.
pub(crate) fn peek<R: Read>(mut input: R, length: u64) -> io::Result<(Vec<u8>, impl Read + use<R>)> {
    let mut start = Vec::new();
    input.by_ref().take(length).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(input)))
}

/// What PowerShell's `>` writes.
struct Utf16<R> {
    bytes: Bytes<BufReader<R>>,
    unit: fn([u8; 2]) -> u16,
    ready: Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            let mut units = Vec::new();
            while let (Some(first), Some(second)) = (self.bytes.next(), self.bytes.next()) {
                let unit = (self.unit)([first?, second?]);
                units.push(unit);
                let starts_a_pair = (0xd800..0xdc00).contains(&unit);
                if units.len() > 4096 + usize::from(starts_a_pair) {
                    break;
                }
            }
            self.ready = Cursor::new(String::from_utf16_lossy(&units));
        }
        self.ready.read(out)
    }
}
