//! Keeps a client from naming itself to an upstream by way of the legacy proxy, which knows nothing of the headers
//! that we vouch for and would pass them on. A request that has none is left as it is.

use std::sync::Arc;

use phasegate_engine::GuardedHeaders;
use phasegate_http_head::{Headers, Known, claims};
use phasegate_http1::{BodyDecoder, Decoded, Error, Framing, Limits};
use phasegate_net::Fault;

/// The headers in which we tell upstreams who the client is.
#[derive(Clone)]
pub(crate) struct Vouched {
    /// Those of the logins in the request's zone.
    pub(crate) by_zone: Option<Arc<GuardedHeaders>>,
    /// Those of the main file's zones, whose sites the legacy proxy may serve under any host.
    pub(super) by_others: Option<Arc<GuardedHeaders>>,
}

impl Vouched {
    pub(crate) fn has(&self, name: &[u8]) -> bool {
        claims::is_same_variable(name, Known::XClientCertSha256.name().as_bytes())
            || self.by_zone.iter().chain(&self.by_others).any(|headers| headers.is_identity(name))
    }
}

/// Removes their lines from the HTTP/1 head that is in `bytes` from `start` on. It goes by the bytes, since a malformed
/// request has lines that were not parsed.
pub(super) fn remove_lines(vouched: &Vouched, bytes: &mut Vec<u8>, start: usize) {
    let is_forged = |line: &[u8]| {
        let name = line.split(|&byte| byte == b':').next().unwrap_or_default();
        vouched.has(name.trim_ascii_end())
    };
    if !bytes[start..].split(|&byte| byte == b'\n').any(is_forged) {
        return;
    }
    let head = bytes.split_off(start);
    let mut has_begun = false;
    for line in head.split_inclusive(|&byte| byte == b'\n') {
        if !has_begun || !is_forged(line) {
            bytes.extend_from_slice(line);
        }
        has_begun |= !line.trim_ascii().is_empty();
    }
}

/// Fails a body whose trailers have one of them, before the legacy proxy gets its end.
pub(crate) struct TrailerWatch {
    vouched: Vouched,
    /// Follows a body that passes with its framing.
    decoder: Option<BodyDecoder>,
}

impl TrailerWatch {
    pub(crate) fn new(vouched: Vouched, is_raw: bool, limits: Limits) -> Self {
        Self { vouched, decoder: is_raw.then(|| BodyDecoder::new(Framing::Chunked, limits)) }
    }

    /// `data` is what another decoder has used up, so it never ends within a line of framing.
    pub(crate) fn check_data(&mut self, mut data: &[u8]) -> Result<(), Fault> {
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        while let (used, Decoded::Data(_)) = decoder.decode(data).map_err(Fault::BadBody)? {
            data = &data[used..];
        }
        self.check_end(self.decoder.as_ref().and_then(BodyDecoder::trailers))
    }

    pub(crate) fn check_end(&self, trailers: Option<&Headers>) -> Result<(), Fault> {
        let is_forged = trailers.is_some_and(|it| it.iter().any(|line| self.vouched.has(line.name)));
        if is_forged { Err(Fault::BadBody(Error::Trailers)) } else { Ok(()) }
    }
}
