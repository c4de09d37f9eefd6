//! The `ETag` of a compressed response, and the way back to the upstream's own.
//!
//! `"v1"` becomes `W/"v1-compressed"`. It is weak because the same body may compress to other bytes next time. It is
//! marked because some upstreams have weak tags of their own and expect them back unchanged.

use phasegate_module::{HeadersRef, prelude::*};

use crate::Compression;

/// Gives the request's conditions the tags that the upstream knows.
#[doc(hidden)]
pub struct RestoreTags;

impl Phase for RestoreTags {
    type Module = Compression;
    type Stage = stage::Forward;
    type Inputs = (RequestHeaders,);
    type Outputs = (Publish<HeldTags>, RequestHeader);

    fn run(_: &Compression, mut cx: Cx<Self>) {
        let headers = cx.get(RequestHeaders);
        for (name, restored) in restored_conditions(headers) {
            cx.emit(RequestHeader::set(HeaderName::from_static(name), restored));
        }
        if let Some(held) = HeldTags::of(headers) {
            cx.emit(Publish(held));
        }
    }
}

/// What stands for `tag` once its body is compressed, if it is strong.
pub(crate) fn marked(tag: &[u8]) -> Option<Vec<u8>> {
    let opaque = tag.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    Some([WEAK_START, opaque, Compress::TAG_END].concat())
}

/// The conditions that name a marked tag, each with the upstream's tags in their place.
///
/// `If-Range` is never among them, nor `If-Match` beside a `Range`: the upstream's bytes do not continue the
/// compressed ones that the client holds.
fn restored_conditions(headers: HeadersRef<'_>) -> impl Iterator<Item = (&'static str, HeaderValue)> {
    // `If` is WebDAV's.
    ["If-None-Match", "If-Match", "If"].into_iter().filter_map(move |name| {
        let has_mark = headers.all(name).any(|line| find(line, Compress::TAG_END).is_some());
        if !has_mark || (name == "If-Match" && headers.get("range").is_some()) {
            return None;
        }
        let lines: Vec<_> = headers.all(name).map(restore).collect();
        Some((name, HeaderValue::escape(lines.join(&b", "[..]))))
    })
}

fn restore(mut rest: &[u8]) -> Vec<u8> {
    let mut restored = Vec::with_capacity(rest.len());
    while let Some(start) = find(rest, WEAK_START)
        && let Some(length) = find(&rest[start + WEAK_START.len()..], b"\"")
    {
        let end = start + WEAK_START.len() + length + 1;
        match rest[start + WEAK_START.len()..end].strip_suffix(Compress::TAG_END) {
            Some(opaque) => restored.extend([&rest[..start], b"\"", opaque, b"\""].concat()),
            None => restored.extend_from_slice(&rest[..end]),
        }
        rest = &rest[end..];
    }
    restored.extend_from_slice(rest);
    restored
}

/// `If-None-Match` as the client wrote it, if it has a weak tag.
#[doc(hidden)]
pub struct HeldTags(Vec<u8>);

impl ModuleValue for HeldTags {
    type Producer = RestoreTags;
}

impl HeldTags {
    fn of(headers: HeadersRef<'_>) -> Option<Self> {
        let lines = headers.all("if-none-match");
        let has_weak_tag = lines.clone().any(|line| find(line, WEAK_START).is_some());
        has_weak_tag.then(|| Self(lines.flatten().copied().collect()))
    }

    /// The weak form in which the client holds `tag`, if it does. A cache would not apply a 304 with another form to
    /// its compressed copy (RFC 9111 §4.3.4).
    pub(crate) fn form_of(&self, tag: &[u8]) -> Option<HeaderValue> {
        let mut forms = marked(tag).into_iter().chain([[b"W/", tag].concat()]);
        forms.find(|form| find(&self.0, form).is_some()).map(HeaderValue::escape)
    }
}

fn find(text: &[u8], wanted: &[u8]) -> Option<usize> {
    text.windows(wanted.len()).position(|window| window == wanted)
}

const WEAK_START: &[u8] = b"W/\"";
