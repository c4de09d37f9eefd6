//! The effect that counts requests: in a window of time, or in flight.

use alloc::vec::Vec;
use core::time::Duration;

/// Adds one to a counter that all workers share.
///
/// For a limit, use [`Self::up_to`], whose window slides. Otherwise a window opens with the first count and lasts
/// `window`; then the counter starts from zero. Counters belong to the zone and the module, and outlive reloads as
/// long as key and window stay the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Count {
    window: Duration,
    /// Zero if it has none.
    limit: u64,
    is_shared: bool,
    is_in_flight: bool,
    /// Most keys fit here, so that counting does not allocate. The rest continues in `overflow`.
    inline: [u8; 47],
    inline_length: u8,
    overflow: Vec<u8>,
}

impl Count {
    /// A count with an empty key.
    pub fn per(window: Duration) -> Self {
        Self {
            window,
            limit: 0,
            is_shared: false,
            is_in_flight: false,
            inline: [0; _],
            inline_length: 0,
            overflow: Vec::new(),
        }
    }

    /// A count of the requests that are under way in this process. The request is among them until its response has ended.
    /// With [`Self::up_to`], one too many gives `limit + 1` and takes no place.
    pub fn in_flight() -> Self {
        Self { is_in_flight: true, ..Self::per(Duration::ZERO) }
    }

    #[doc(hidden)]
    #[inline]
    pub fn is_in_flight(&self) -> bool {
        self.is_in_flight
    }

    /// Adds a part to the key. Parts stay apart: `"a", "bc"` and `"ab", "c"` are two counters.
    #[must_use]
    #[inline]
    pub fn key(mut self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        let start = usize::from(self.inline_length);
        match self.inline.get_mut(start..=start + part.len()) {
            Some([length, room @ ..]) if self.overflow.is_empty() => {
                *length = part.len() as u8;
                room.copy_from_slice(part);
                self.inline_length += *length + 1;
            }
            _ => {
                self.overflow.push(u8::MAX);
                self.overflow.extend_from_slice(&(part.len() as u64).to_le_bytes());
                self.overflow.extend_from_slice(part);
            }
        }
        self
    }

    /// Makes it a limit: at most `limit` counts are taken in any stretch of time as long as the window. One more
    /// gives `limit + 1` and is not counted. A limit of zero is none.
    #[must_use]
    #[inline]
    pub fn up_to(mut self, limit: u64) -> Self {
        self.limit = limit;
        self
    }

    /// As [`Self::up_to`], but for the whole fleet if the host is part of one. Up to a tenth more can then be taken,
    /// and the phase may have to wait for the other instances' counts.
    #[must_use]
    #[inline]
    pub fn shared_up_to(mut self, limit: u64) -> Self {
        self.is_shared = limit > 0;
        self.up_to(limit)
    }

    #[doc(hidden)]
    #[inline]
    pub fn limit(&self) -> Option<u64> {
        (self.limit > 0).then_some(self.limit)
    }

    #[doc(hidden)]
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// The window's length.
    #[doc(hidden)]
    pub fn window(&self) -> Duration {
        self.window
    }

    #[doc(hidden)]
    pub fn key_bytes(&self) -> [&[u8]; 2] {
        [&self.inline[..self.inline_length.into()], &self.overflow]
    }
}

/// The result of a [`Count`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counted {
    /// The counter's value, this count included.
    pub count: u64,
    /// How long until the count falls: when a fixed window ends, or when a limit has more room.
    pub resets_in: Duration,
}

impl Counted {
    #[doc(hidden)]
    pub fn new(count: u64, resets_in: Duration) -> Self {
        Self { count, resets_in }
    }
}
