//! Decides from a message's headers where its body ends (RFC 9112 §6).

use phasegate_http_head::{Headers, Known, Length, Version, syntax};

use crate::Error;

/// How the end of a body is found (RFC 9112 §6.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// There is no body.
    Empty,
    /// After this many bytes.
    Exact(u64),
    /// At the last chunk.
    Chunked,
    /// When the sender closes: an old-style response, or an upgraded connection.
    UntilClose,
}

impl Framing {
    /// What the headers declare, if anything. Repeats of one length are merged into a single line.
    pub(crate) fn declared(headers: &mut Headers, version: Version) -> Result<Option<Self>, Error> {
        match (headers.has(Known::TransferEncoding), headers.has(Known::ContentLength)) {
            (true, true) => Err(Error::LengthWithChunking),
            (true, false) => chunked(headers, version).map(Some),
            (false, true) => exact(headers).map(Some),
            (false, false) => Ok(None),
        }
    }
}

fn chunked(headers: &Headers, version: Version) -> Result<Framing, Error> {
    let is_chunked = |coding: &[u8]| coding.trim_ascii().eq_ignore_ascii_case(b"chunked");
    let mut codings =
        headers.known(Known::TransferEncoding).flat_map(|line| line.split(|&byte| byte == b','));
    if version == Version::Http10 || !codings.next_back().is_some_and(is_chunked) {
        return Err(Error::TransferEncoding);
    }
    match codings.next() {
        None => Ok(Framing::Chunked),
        Some(coding) if is_chunked(coding) || !syntax::is_token(coding.trim_ascii()) => {
            Err(Error::TransferEncoding)
        }
        Some(_) => Err(Error::UnsupportedCoding),
    }
}

fn exact(headers: &mut Headers) -> Result<Framing, Error> {
    let mut lengths = headers.known(Known::ContentLength).map(syntax::decimal);
    let length =
        lengths.next().flatten().filter(|&length| length <= MAX_LENGTH).ok_or(Error::ContentLength)?;
    let repeats = lengths.try_fold(0, |repeats, other| (other == Some(length)).then_some(repeats + 1));
    drop(lengths);
    if repeats.ok_or(Error::ContentLength)? > 0 {
        headers.set_known(Known::ContentLength, length.to_string());
    }
    Ok(Framing::Exact(length))
}

impl From<Framing> for Length {
    fn from(framing: Framing) -> Self {
        match framing {
            Framing::Empty | Framing::Exact(0) => Self::Empty,
            Framing::Exact(length) => Self::Exact(length),
            Framing::Chunked | Framing::UntilClose => Self::Unknown,
        }
    }
}

/// Beyond this, a parser with signed lengths would read a negative number.
pub(crate) const MAX_LENGTH: u64 = i64::MAX as u64;
