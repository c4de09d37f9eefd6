//! Keeps a client from naming itself to an upstream by way of the legacy proxy, which knows nothing of the zone's
//! identity headers and would pass them on. A request that has none is left as it is.

use std::sync::Arc;

use phasegate_engine::{GuardedHeaders, Mode, Zone};
use phasegate_head::Headers;
use phasegate_http1::{BodyDecoder, Decoded, Error, Framing, Limits};

use crate::request::Fault;

/// `None` also in the modes that promise the legacy proxy's behaviour, whatever the zone's modules say.
#[inline]
pub(super) fn guarded_by(zone: &Zone) -> Option<Arc<GuardedHeaders>> {
    let serves = zone.migration.as_ref().is_none_or(|migration| migration.mode == Mode::Serve);
    zone.plan.identity_headers().filter(|_| serves).cloned()
}

/// Removes their lines from the HTTP/1 head that is in `bytes` from `start` on. It goes by the bytes, since an odd
/// request has lines that were not parsed.
pub(super) fn remove_lines(guarded: &GuardedHeaders, bytes: &mut Vec<u8>, start: usize) {
    let is_forged = |line: &[u8]| {
        let name = line.split(|&byte| byte == b':').next().unwrap_or_default();
        guarded.is_identity(name.trim_ascii_end())
    };
    if !bytes[start..].split(|&byte| byte == b'\n').any(is_forged) {
        return;
    }
    let (head, mut has_begun) = (bytes.split_off(start), false);
    for line in head.split_inclusive(|&byte| byte == b'\n') {
        if !has_begun || !is_forged(line) {
            bytes.extend_from_slice(line);
        }
        has_begun |= !line.trim_ascii().is_empty();
    }
}

/// Fails a body whose trailers have one of them, before the legacy proxy gets its end.
pub(in crate::request) struct TrailerWatch {
    guarded: Arc<GuardedHeaders>,
    /// Follows a body that passes with its framing.
    decoder: Option<BodyDecoder>,
}

impl TrailerWatch {
    pub(super) fn new(guarded: Arc<GuardedHeaders>, is_raw: bool, limits: Limits) -> Self {
        Self { guarded, decoder: is_raw.then(|| BodyDecoder::new(Framing::Chunked, limits)) }
    }

    /// `data` is what another decoder has used up, so it never ends within a line of framing.
    pub(in crate::request) fn check_data(&mut self, mut data: &[u8]) -> Result<(), Fault> {
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        while let (used, Decoded::Data(_)) = decoder.decode(data).map_err(Fault::BadBody)? {
            data = &data[used..];
        }
        self.check_end(self.decoder.as_ref().and_then(BodyDecoder::trailers))
    }

    pub(in crate::request) fn check_end(&self, trailers: Option<&Headers>) -> Result<(), Fault> {
        let is_forged = trailers.is_some_and(|it| it.iter().any(|line| self.guarded.is_identity(line.name)));
        if is_forged { Err(Fault::BadBody(Error::Trailers)) } else { Ok(()) }
    }
}
