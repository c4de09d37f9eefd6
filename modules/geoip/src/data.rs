//! The values in a MaxMind DB file, read in place. Whatever is damaged reads as absent.

/// One value in a section of data.
#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    section: &'a [u8],
    kind: u8,
    /// The bytes of a scalar, the entries of a map or a list, or where a pointer leads.
    size: usize,
    /// Where its contents begin.
    start: usize,
}

impl<'a> Item<'a> {
    /// The value at `offset`, or the one that a pointer there leads to.
    pub(crate) fn at(section: &'a [u8], offset: usize) -> Option<Self> {
        let item = Self::head(section, offset)?;
        if item.kind == POINTER { Self::head(section, item.size) } else { Some(item) }
    }

    /// The value under `key`, if this is a map.
    pub(crate) fn get(self, key: &str) -> Option<Self> {
        let mut at = self.start;
        let mut steps = MAX_STEPS;
        for _ in (0..self.size).take_while(|_| self.kind == MAP) {
            let value = self.skip(at, &mut steps)?;
            if Self::at(self.section, at)?.text() == Some(key.as_bytes()) {
                return Self::at(self.section, value);
            }
            at = self.skip(value, &mut steps)?;
        }
        None
    }

    pub(crate) fn text(self) -> Option<&'a [u8]> {
        self.bytes().filter(|_| self.kind == TEXT)
    }

    pub(crate) fn number(self) -> Option<u32> {
        let digits = self.bytes().filter(|digits| UNSIGNED.contains(&self.kind) && digits.len() <= 4)?;
        big_endian(0, digits).try_into().ok()
    }

    fn bytes(self) -> Option<&'a [u8]> {
        self.section.get(self.start..)?.get(..self.size)
    }

    /// Where the value at `at` ends. `steps` bounds the work that a file can ask for.
    fn skip(self, mut at: usize, steps: &mut usize) -> Option<usize> {
        let mut left = 1_usize;
        while left > 0 {
            *steps = steps.checked_sub(1)?;
            let item = Self::head(self.section, at)?;
            left -= 1;
            at = item.start;
            match item.kind {
                MAP => left = left.checked_add(2 * item.size)?,
                LIST => left = left.checked_add(item.size)?,
                POINTER | BOOLEAN => {}
                _ => at += item.size,
            }
        }
        Some(at)
    }

    /// Reads the control byte at `at`, and the bytes that extend its type and its size.
    fn head(section: &'a [u8], at: usize) -> Option<Self> {
        let control = *section.get(at)?;
        let (kind, at) = match control >> 5 {
            0 => (section.get(at + 1)?.checked_add(7)?, at + 2),
            kind => (kind, at + 1),
        };
        let low = usize::from(control & 31);
        let (length, high_bits, base) = match (kind, low) {
            (POINTER, 0..8) => (1, low & 7, 0),
            (POINTER, 8..16) => (2, low & 7, 2048),
            (POINTER, 16..24) => (3, low & 7, 526_336),
            (POINTER, _) => (4, 0, 0),
            (_, 29) => (1, 0, 29),
            (_, 30) => (2, 0, 285),
            (_, 31) => (3, 0, 65_821),
            _ => (0, low, 0),
        };
        let size = base + big_endian(high_bits, section.get(at..at + length)?);
        Some(Self { section, kind, size, start: at + length })
    }
}

fn big_endian(high_bits: usize, bytes: &[u8]) -> usize {
    bytes.iter().fold(high_bits, |number, &byte| number << 8 | usize::from(byte))
}

const POINTER: u8 = 1;
const TEXT: u8 = 2;
const UNSIGNED: [u8; 3] = [5, 6, 9];
const MAP: u8 = 7;
const LIST: u8 = 11;
const BOOLEAN: u8 = 14;
/// The largest records of MaxMind's own have a few hundred values.
const MAX_STEPS: usize = 2000;
