//! Writes heads and chunked bodies for the next hop.

use std::io::Write;

use phasegate_http_head::{Headers, Known, RequestHead, ResponseHead, reason_phrase};

use crate::{Error, Framing};

/// Writes a request head for an upstream, as HTTP/1.1. Of the hop-by-hop headers, `Upgrade` and `TE: trailers`
/// are passed on. An exact length must already stand in the headers.
pub fn write_request(head: &RequestHead, framing: Framing, out: &mut Vec<u8>) {
    for part in [head.method.as_bytes(), b" ", head.target.as_bytes(), b" HTTP/1.1\r\n"] {
        out.extend_from_slice(part);
    }
    head.headers.write_end_to_end(out);
    if head.headers.has(Known::Upgrade) {
        write_upgrade(&head.headers, out);
    } else if head.headers.lists(Known::Te, "trailers") {
        out.extend_from_slice(b"TE: trailers\r\nConnection: TE\r\n");
    }
    end_head(framing, out);
}

/// Writes a request head with the hop-by-hop headers that it has. Only `framing` says whether chunks follow.
pub fn write_request_as_it_is(head: &RequestHead, is_http10: bool, framing: Framing, out: &mut Vec<u8>) {
    let version = if is_http10 { b" HTTP/1.0\r\n" } else { b" HTTP/1.1\r\n" };
    for part in [head.method.as_bytes(), b" ", head.target.as_bytes(), version] {
        out.extend_from_slice(part);
    }
    head.headers.write_without(|known| known == Known::TransferEncoding, out);
    end_head(framing, out);
}

/// What a response says of its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    /// Nothing, which in HTTP/1.1 keeps it open.
    Implied,
    /// `Connection: keep-alive`, for HTTP/1.0.
    KeepAlive,
    /// `Connection: close`
    Close,
}

/// Writes a response head for a client. An exact length must already stand in the headers.
pub fn write_response(head: &ResponseHead, framing: Framing, persistence: Persistence, out: &mut Vec<u8>) {
    let digit = |place: u16| b'0' + (head.status / place % 10) as u8;
    let reason = if head.reason.is_empty() { reason_phrase(head.status) } else { &head.reason };
    for part in [b"HTTP/1.1 ", &[digit(100), digit(10), digit(1), b' '][..], reason.as_bytes(), b"\r\n"] {
        out.extend_from_slice(part);
    }
    head.headers.write_end_to_end(out);
    // A 426 must name the protocols that it asks for (RFC 9110 §15.5.22).
    if head.status == 101 || head.status == 426 && head.headers.has(Known::Upgrade) {
        write_upgrade(&head.headers, out);
    }
    match persistence {
        _ if head.status == 101 => {}
        Persistence::Implied => {}
        Persistence::KeepAlive => out.extend_from_slice(b"Connection: keep-alive\r\n"),
        Persistence::Close => out.extend_from_slice(b"Connection: close\r\n"),
    }
    end_head(framing, out);
}

/// Writes a head as it was received, except that headers named in `without` are left out and the lines of `with`
/// are added. Names match in any letter case, and with `_` for `-`.
pub fn write_received(head: &[u8], without: &[&str], with: &[u8], out: &mut Vec<u8>) {
    let mut has_begun = false;
    for (line, next) in crate::malformed::lines(head) {
        let name = head[line.clone()].split(|&byte| byte == b':').next().unwrap_or_default();
        let is_named = |other: &&str| phasegate_http_head::claims::is_same_variable(name, other.as_bytes());
        if has_begun && line.is_empty() {
            out.extend_from_slice(with);
        }
        if !has_begun || !without.iter().any(is_named) {
            out.extend_from_slice(&head[line.start..next]);
        }
        has_begun |= !line.is_empty();
    }
}

fn write_upgrade(headers: &Headers, out: &mut Vec<u8>) {
    for protocol in headers.known(Known::Upgrade) {
        out.extend_from_slice(&[b"Upgrade: ", protocol, b"\r\n"].concat());
    }
    out.extend_from_slice(b"Connection: Upgrade\r\n");
}

#[inline]
fn end_head(framing: Framing, out: &mut Vec<u8>) {
    if framing == Framing::Chunked {
        out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
    }
    out.extend_from_slice(b"\r\n");
}

/// Frames one body. It holds the writer to a declared length, so that no stray byte can start another message.
#[derive(Debug)]
pub struct BodyEncoder(Framing);

impl BodyEncoder {
    /// An encoder at the start of a body.
    #[inline]
    pub fn new(framing: Framing) -> Self {
        Self(if framing == Framing::Empty { Framing::Exact(0) } else { framing })
    }

    /// Appends `data`. Empty data writes nothing, since an empty chunk would end the body.
    #[inline]
    pub fn data(&mut self, data: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
        if self.count_unframed(data)? {
            out.extend_from_slice(data);
        } else if !data.is_empty() {
            _ = write!(out, "{:x}\r\n", data.len());
            out.extend_from_slice(data);
            out.extend_from_slice(b"\r\n");
        }
        Ok(())
    }

    /// Returns whether `data` goes out as it is. If so it is counted, and the caller sends it.
    #[inline]
    pub fn count_unframed(&mut self, data: &[u8]) -> Result<bool, Error> {
        if let Framing::Exact(left) = &mut self.0 {
            *left = left.checked_sub(data.len() as u64).ok_or(Error::WrongLength)?;
        }
        Ok(self.0 != Framing::Chunked)
    }

    /// How much more data may go out with no framing around it.
    pub fn unframed_room(&self) -> u64 {
        match self.0 {
            Framing::Exact(left) => left,
            Framing::UntilClose => u64::MAX,
            Framing::Empty | Framing::Chunked => 0,
        }
    }

    /// Counts bytes that went past it, up to [`Self::unframed_room`].
    pub fn skip(&mut self, length: u64) {
        if let Framing::Exact(left) = &mut self.0 {
            *left = left.saturating_sub(length);
        }
    }

    /// Ends the body. Only chunks can carry trailers.
    #[inline]
    pub fn end(&mut self, trailers: Option<&Headers>, out: &mut Vec<u8>) -> Result<(), Error> {
        match self.0 {
            Framing::Exact(1..) => return Err(Error::WrongLength),
            Framing::Chunked => {
                out.extend_from_slice(b"0\r\n");
                for trailer in trailers.into_iter().flat_map(Headers::as_trailers) {
                    out.extend_from_slice(&[trailer.name, b": ", trailer.value, b"\r\n"].concat());
                }
                out.extend_from_slice(b"\r\n");
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether the body ends by closing the connection.
    #[inline]
    pub fn ends_by_closing(&self) -> bool {
        self.0 == Framing::UntilClose
    }
}
