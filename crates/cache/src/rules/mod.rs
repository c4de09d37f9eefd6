//! What RFC 9110 and RFC 9111 say of a request and a response, as plain functions.

mod freshness;
mod said;
mod slices;
mod tailor;
#[cfg(test)]
mod tests;
mod wishes;
mod zone_limits;

use std::time::{Duration, SystemTime};

pub use freshness::{Freshness, judge};
use phasegate_http_head::{Headers, syntax};
use phasegate_module::output::Compress;
pub use slices::{ContentRange, Slices, first_wanted_byte, is_same_version, strong_validator};
pub use tailor::{is_not_modified, make_not_modified, tailor};
pub use wishes::Wishes;
pub(crate) use wishes::has_credentials;
pub use zone_limits::ZoneLimits;

/// Whether `name` is `lower` in any letter case, and with `_` for `-`, as CGI and its heirs read it.
#[inline]
pub(crate) fn is_named(name: &[u8], lower: &str) -> bool {
    name.len() == lower.len()
        && name
            .iter()
            .zip(lower.bytes())
            .all(|(&byte, wanted)| byte.to_ascii_lowercase() == wanted || (byte == b'_' && wanted == b'-'))
}

/// The items of a list, split at the commas that are not in quotes.
#[inline]
pub(crate) fn items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    // A stray quote must not hide a `private` that follows it.
    let has_pairs = value.iter().filter(|&&byte| byte == b'"').count() % 2 == 0;
    let mut is_quoted = false;
    let is_separator = move |&byte: &u8| {
        is_quoted ^= has_pairs && byte == b'"';
        byte == b',' && !is_quoted
    };
    value.split(is_separator).map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// The names in `Vary`, in lower case.
pub(crate) fn vary_names(headers: &Headers) -> impl Iterator<Item = Box<str>> {
    headers.all("vary").flat_map(items).map(|name| String::from_utf8_lossy(name).to_ascii_lowercase().into())
}

/// The directives of a `Cache-Control` line, as a name in lower case and an argument without its quotes.
fn directives(value: &[u8]) -> impl Iterator<Item = (Vec<u8>, Option<&[u8]>)> {
    // Some write `;` for `,`.
    items(value).flat_map(|item| item.split(|&byte| byte == b';')).map(|item| {
        let mut parts = item.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
        let name = parts.next().unwrap_or_default().to_ascii_lowercase();
        (
            name,
            parts.next().map(|it| it.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(it)),
        )
    })
}

/// RFC 9111 §1.2.2: a number that is too large is 2^31.
fn seconds(text: &[u8]) -> Option<Duration> {
    let is_number = !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    is_number.then(|| Duration::from_secs(syntax::decimal(text).unwrap_or(u64::MAX).min(1 << 31)))
}

/// Since the Unix epoch.
fn date(text: &[u8]) -> Option<Duration> {
    httpdate::parse_http_date(str::from_utf8(text).ok()?).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()
}

/// The weak comparison of RFC 9110 §8.8.3.2. A tag that another tier has marked as compressed is the same as the
/// plain one.
pub(crate) fn same_tag(one: &[u8], other: &[u8]) -> bool {
    fn bare(tag: &[u8]) -> &[u8] {
        let tag = tag.strip_prefix(b"W/").unwrap_or(tag);
        tag.strip_suffix(Compress::TAG_END).or(tag.strip_suffix(b"\"")).unwrap_or(tag)
    }
    bare(one) == bare(other)
}
