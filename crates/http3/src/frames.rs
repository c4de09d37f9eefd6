//! Cuts a stream into frames as it comes (RFC 9114 §7.1).

/// Reads QUIC's integers of variable length (RFC 9000 §16), which may be cut anywhere.
#[derive(Default)]
pub(crate) struct Integer {
    value: u64,
    /// Zero between two integers.
    bytes_left: u8,
}

impl Integer {
    pub(crate) fn read(&mut self, input: &mut &[u8]) -> Option<u64> {
        loop {
            let byte = *input.split_off_first()?;
            (self.value, self.bytes_left) = match self.bytes_left {
                0 => (u64::from(byte & 0x3f), (1 << (byte >> 6)) - 1),
                left => (self.value << 8 | u64::from(byte), left - 1),
            };
            if self.bytes_left == 0 {
                return Some(self.value);
            }
        }
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.bytes_left > 0
    }
}

/// `value` is below 2⁶².
pub(crate) fn write_integer(value: u64, out: &mut Vec<u8>) {
    match value {
        ..0x40 => out.push(value as u8),
        0x40..0x4000 => out.extend((value as u16 | 1 << 14).to_be_bytes()),
        0x4000..0x4000_0000 => out.extend((value as u32 | 2 << 30).to_be_bytes()),
        _ => out.extend((value | 3 << 62).to_be_bytes()),
    }
}

#[derive(Default)]
pub(crate) struct Frames {
    integer: Integer,
    kind: Option<u64>,
    /// Of the payload, once its length is known.
    left: Option<u64>,
}

/// Some of one frame.
pub(crate) struct Part<'a> {
    pub(crate) kind: u64,
    /// The length of the whole payload, in the frame's first part.
    pub(crate) announced: Option<u64>,
    pub(crate) payload: &'a [u8],
    pub(crate) is_last: bool,
}

impl Frames {
    /// Gives `None` when `input` is used up.
    pub(crate) fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Part<'a>> {
        let kind = match self.kind {
            Some(kind) => kind,
            None => *self.kind.insert(self.integer.read(input)?),
        };
        let (left, announced) = match self.left {
            Some(_) if input.is_empty() => return None,
            Some(left) => (left, None),
            None => self.integer.read(input).map(|length| (length, Some(length)))?,
        };
        let payload = input.split_off(..left.min(input.len() as u64) as usize)?;
        self.left = Some(left - payload.len() as u64).filter(|&left| left > 0);
        self.kind = self.left.and(self.kind);
        Some(Part { kind, announced, payload, is_last: self.left.is_none() })
    }

    pub(crate) fn is_within_frame(&self) -> bool {
        self.kind.is_some() || self.integer.has_begun()
    }
}

pub(crate) const DATA: u64 = 0;
pub(crate) const HEADERS: u64 = 1;
pub(crate) const CANCEL_PUSH: u64 = 3;
pub(crate) const SETTINGS: u64 = 4;
pub(crate) const GOAWAY: u64 = 7;
pub(crate) const MAX_PUSH_ID: u64 = 13;

/// Those of HTTP/2 alone, and PUSH_PROMISE, which only a server sends.
pub(crate) fn is_forbidden(kind: u64) -> bool {
    matches!(kind, 2 | 5 | 6 | 8 | 9)
}
