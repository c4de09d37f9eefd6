//! Content codings, and the output that asks the host for one.

use core::ops::RangeInclusive;

/// Has the host compress the response body, in `response`.
///
/// It takes effect after the last `response` phase, so it follows every [`Transform`](crate::output::Transform)
/// whatever the order of modules. The host adds `Accept-Encoding` to `Vary`, sets `Content-Encoding`, and edits the
/// head as for [`TransformBody`](crate::output::TransformBody). A response that has no body, is a range or is
/// already encoded gets only the `Vary`. The last one emitted counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compress {
    choice: Option<(Coding, u8)>,
    varies: bool,
}

impl Compress {
    /// How an `ETag` ends that was strong before its body was compressed.
    #[doc(hidden)]
    pub const TAG_END: &[u8] = b"-compressed\"";

    /// Compresses at `level`, or at the nearest of [`Coding::levels`].
    pub fn with(coding: Coding, level: u8) -> Self {
        let levels = coding.levels();
        Self { choice: Some((coding, level.clamp(*levels.start(), *levels.end()))), varies: true }
    }

    /// Leaves this body as it is, but tells caches that another request might have got it compressed.
    pub fn vary_only() -> Self {
        Self { choice: None, varies: true }
    }

    /// Leaves `Vary` to the module.
    #[doc(hidden)]
    #[must_use]
    pub fn without_vary(self) -> Self {
        Self { varies: false, ..self }
    }

    #[doc(hidden)]
    pub fn varies(self) -> bool {
        self.varies
    }

    /// The coding and its level.
    #[doc(hidden)]
    pub fn choice(self) -> Option<(Coding, u8)> {
        self.choice
    }
}

/// A content coding that every host can produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Coding {
    /// RFC 1952.
    Gzip,
    /// RFC 7932.
    #[serde(alias = "br")]
    Brotli,
    /// RFC 8878.
    Zstd,
}

impl Coding {
    /// Its name in `Content-Encoding`.
    pub const fn token(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Brotli => "br",
            Self::Zstd => "zstd",
        }
    }

    /// The levels on offer. Higher ones would let one tenant take a worker's time and memory from the rest.
    pub const fn levels(self) -> RangeInclusive<u8> {
        match self {
            Self::Gzip | Self::Zstd => 1..=9,
            Self::Brotli => 1..=6,
        }
    }

    /// Which of `offered` a client likes best, given its `Accept-Encoding` lines (RFC 9110 §12.5.3). The first
    /// wins a tie. `None` if it accepts none of them, or prefers `identity`.
    pub fn negotiate<'a>(
        offered: impl IntoIterator<Item = Self>,
        accept_encoding: impl Iterator<Item = &'a [u8]>,
    ) -> Option<Self> {
        let mut weights = [None; 3];
        let mut any = None;
        let mut identity = None;
        for item in accept_encoding.flat_map(|line| line.split(|&byte| byte == b',')) {
            let mut parts = item.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
            let name = parts.next().unwrap_or_default();
            let is = |token: &str| name.eq_ignore_ascii_case(token.as_bytes());
            let slot = match () {
                () if is("gzip") || is("x-gzip") => &mut weights[Self::Gzip as usize],
                () if is("br") => &mut weights[Self::Brotli as usize],
                () if is("zstd") => &mut weights[Self::Zstd as usize],
                () if is("*") => &mut any,
                () if is("identity") => &mut identity,
                () => continue,
            };
            // Every client can read a plain body, so what is malformed or contradictory counts as a refusal.
            let weight = parts.next().map_or(1000, |parameter| thousandths(parameter).unwrap_or(0));
            *slot = Some(slot.map_or(weight, |earlier: u16| earlier.min(weight)));
        }
        let weight = |coding: Self| weights[coding as usize].or(any).unwrap_or(0);
        let best = offered.into_iter().min_by_key(|&coding| core::cmp::Reverse(weight(coding)))?;
        (weight(best) >= identity.or(any).unwrap_or(0).max(1)).then_some(best)
    }
}

fn thousandths(parameter: &[u8]) -> Option<u16> {
    let [b'q' | b'Q', b'=', whole @ (b'0' | b'1'), rest @ ..] = parameter else { return None };
    let decimals = if rest.is_empty() { rest } else { rest.strip_prefix(b".")? };
    let mut weight = u16::from(whole - b'0');
    for place in 0..3 {
        weight = weight * 10 + char::from(*decimals.get(place).unwrap_or(&b'0')).to_digit(10)? as u16;
    }
    (weight <= 1000 && decimals.len() <= 3).then_some(weight)
}
