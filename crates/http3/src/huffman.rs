//! Decodes the Huffman code of RFC 7541, appendix B.
//!
//! The code is canonical: sorted by length and then by symbol, each code is the next free one. So the lengths alone define it.

/// Gives what `coded` stands for, in `out`.
pub(crate) fn decode<'a>(mut coded: &[u8], out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    out.clear();
    out.reserve(coded.len() * 8 / SHORTEST);
    // The next `count` bits, in the highest of `bits`.
    let (mut bits, mut count) = (0_u64, 0);
    loop {
        while count <= 56
            && let Some(&byte) = coded.split_off_first()
        {
            bits |= u64::from(byte) << (56 - count);
            count += 8;
        }
        let next = bits >> 32;
        let length = (SHORTEST..=LONGEST).find(|&length| next < CODE.end[length])?;
        if length > count {
            // The last byte is filled up with ones.
            return (count < 8 && bits.leading_ones() as usize == count).then_some(out);
        }
        let among_its_length = (next - CODE.end[length - 1]) >> (32 - length);
        out.push(CODE.symbols[CODE.first[length] + among_its_length as usize].try_into().ok()?);
        bits <<= length;
        count -= length;
    }
}

struct Code {
    /// By length: the least 32 bits that begin with a longer code.
    end: [u64; LONGEST + 1],
    /// By length: where its symbols start.
    first: [usize; LONGEST + 1],
    /// In the order of their codes.
    symbols: [u16; 257],
}

static CODE: Code = {
    let mut code = Code { end: [0; _], first: [0; _], symbols: [0; _] };
    let (mut length, mut placed) = (1, 0);
    while length <= LONGEST {
        (code.end[length], code.first[length]) = (code.end[length - 1], placed);
        let mut symbol = 0;
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] as usize == length {
                code.symbols[placed] = symbol as u16;
                code.end[length] += 1 << (32 - length);
                placed += 1;
            }
            symbol += 1;
        }
        length += 1;
    }
    code
};

const SHORTEST: usize = 5;
const LONGEST: usize = 30;
/// In bits, for each byte, and then for the end of a string, which must not occur.
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28, 28, 28,
    28, 28, 28, 28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5, 5, 6, 6, 6, 6, 6,
    6, 6, 7, 8, 15, 6, 12, 10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 8, 7,
    8, 13, 19, 13, 14, 6, 15, 5, 6, 5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6, 6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7,
    15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24,
    23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23,
    23, 21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23, 26, 26, 20, 19, 22, 23, 22, 25, 26,
    26, 26, 27, 27, 26, 24, 25, 19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20,
    21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27,
    27, 27, 26, 30,
];
