//! Header blocks (RFC 9204 §4.5), for a peer that has been given no room for a dynamic table.

use crate::{Code, Error, huffman, static_table::STATIC_TABLE};

/// Gives `take` each line's name and value, until they add up to more than `max_size`.
pub(crate) fn read(
    block: &[u8],
    max_size: usize,
    mut take: impl FnMut(&[u8], &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut block = Block(block);
    // How many entries of the dynamic table it needs, and where it counts them from.
    block.integer(8).filter(|&needed| needed == 0).and_then(|_| block.integer(7)).ok_or(UNREADABLE)?;
    let (mut name_room, mut value_room, mut size) = (Vec::new(), Vec::new(), 0);
    while !block.0.is_empty() {
        let (name, value) = block.line(&mut name_room, &mut value_room).ok_or(UNREADABLE)?;
        size += name.len() + value.len() + 32;
        if size > max_size {
            return Err(Error::TooLarge);
        }
        take(name, value)?;
    }
    Ok(())
}

struct Block<'a>(&'a [u8]);

impl<'a> Block<'a> {
    /// The rooms take what is in Huffman's code.
    fn line<'r>(
        &mut self,
        name_room: &'r mut Vec<u8>,
        value_room: &'r mut Vec<u8>,
    ) -> Option<(&'r [u8], &'r [u8])>
    where
        'a: 'r,
    {
        let entry = |index| {
            STATIC_TABLE
                .get(index)
                .map(|(name, value): &(&'static str, &'static str)| (name.as_bytes(), value.as_bytes()))
        };
        match *self.0.first()? {
            first if first & 0b1100_0000 == INDEXED => entry(self.integer(6)?),
            first if first & 0b1101_0000 == INDEXED_NAME => {
                Some((entry(self.integer(4)?)?.0, self.string(7, value_room)?))
            }
            first if first & 0b1110_0000 == LITERAL => {
                Some((self.string(3, name_room)?, self.string(7, value_room)?))
            }
            _ => None,
        }
    }

    /// Its length starts in the lowest `bits` of the next byte, and the bit above those says whether it is coded.
    fn string<'r>(&mut self, bits: u32, room: &'r mut Vec<u8>) -> Option<&'r [u8]>
    where
        'a: 'r,
    {
        let is_coded = self.0.first()? >> bits & 1 == 1;
        let length = self.integer(bits)?;
        let bytes = self.0.split_off(..length)?;
        if is_coded { huffman::decode(bytes, room) } else { Some(bytes) }
    }

    /// As in RFC 7541 §5.1. Nothing in a block needs more than 28 bits.
    fn integer(&mut self, bits: u32) -> Option<usize> {
        let full = (1 << bits) - 1;
        let mut value = usize::from(*self.0.split_off_first()?) & full;
        if value < full {
            return Some(value);
        }
        for shift in [0, 7, 14, 21] {
            let byte = *self.0.split_off_first()?;
            value += usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}

/// What a block begins with.
pub(crate) const WITHOUT_DYNAMIC_TABLE: [u8; 2] = [0, 0];

/// `name` may be in any letter case.
pub(crate) fn write_line(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    let has_name = |(known, _): &(&str, &str)| name.eq_ignore_ascii_case(known.as_bytes());
    match STATIC_TABLE.iter().position(has_name) {
        Some(first) => {
            let same = STATIC_TABLE[first..]
                .iter()
                .take_while(|entry| has_name(entry))
                .position(|entry| entry.1.as_bytes() == value);
            if let Some(offset) = same {
                return write_integer(INDEXED, 6, first + offset, out);
            }
            write_integer(INDEXED_NAME, 4, first, out);
        }
        None => {
            write_integer(LITERAL, 3, name.len(), out);
            out.extend(name.iter().map(u8::to_ascii_lowercase));
        }
    }
    write_integer(0, 7, value.len(), out);
    out.extend_from_slice(value);
}

fn write_integer(flags: u8, bits: u32, value: usize, out: &mut Vec<u8>) {
    let full = (1 << bits) - 1;
    out.push(flags | value.min(full) as u8);
    let Some(mut rest) = value.checked_sub(full) else { return };
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// The first bits of each kind of line, with the one that names the static table.
const INDEXED: u8 = 0b1100_0000;
const INDEXED_NAME: u8 = 0b0101_0000;
const LITERAL: u8 = 0b0010_0000;
const UNREADABLE: Error = Error::Connection(Code::QpackDecompressionFailed, "a header block cannot be read");
