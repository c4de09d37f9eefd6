//! How a large body divides into slices, and when a partial response belongs to it (RFC 9110 §14, §15.3.7.3).

use std::ops::Range;

use phasegate_http_head::{Known, RequestHead, ResponseHead, syntax};
use serde::{Deserialize, Serialize};

use super::{date, items, tailor::single_range};
use crate::body::random;

/// The division of one body into slices of equal size, of which the last may be shorter.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Slices {
    /// Of the whole body.
    pub length: u64,
    /// Of a slice. It is not zero.
    pub size: u64,
    pub(crate) version: u64,
}

impl Slices {
    /// For a body of which nothing is stored yet. `None` if it would have too many slices.
    pub fn new(length: u64, size: u64) -> Option<Self> {
        (length.checked_div(size)? < MAX_SLICES).then(|| Self { length, size, version: random() })
    }

    /// Whether the sender of `head` gives ranges, and a validator by which they can be joined.
    pub fn can_resume(head: &ResponseHead) -> bool {
        let mut units = head.headers.all("accept-ranges").flat_map(items);
        head.status == 200
            && units.any(|unit| unit.eq_ignore_ascii_case(b"bytes"))
            && strong_validator(head).is_some()
    }

    /// The bytes of the slice that holds `offset`.
    pub fn around(&self, offset: u64) -> Range<u64> {
        let start = offset - offset % self.size;
        start..start.saturating_add(self.size).min(self.length)
    }

    /// Where each slice that `part` touches starts.
    pub fn starts(&self, part: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
        (self.around(part.start).start..part.end.min(self.length)).step_by(self.size as usize)
    }
}

/// What a 206 says that it holds.
#[derive(Debug, PartialEq, Eq)]
pub struct ContentRange {
    /// It is not empty.
    pub part: Range<u64>,
    /// Of the whole body.
    pub length: u64,
}

impl ContentRange {
    /// `None` unless `response` is a 206 with one range of a body of known length.
    pub fn of(response: &ResponseHead) -> Option<Self> {
        let mut lines = response.headers.all("content-range");
        let line = lines.next().filter(|_| response.status == 206 && lines.next().is_none())?;
        let (part, length) = str::from_utf8(line).ok()?.strip_prefix("bytes ")?.split_once('/')?;
        let (first, last) = part.split_once('-')?;
        let [first, last, length] = [first, last, length].map(|number| syntax::decimal(number.as_bytes()));
        let (part, length) = (first?..last?.checked_add(1)?, length?);
        (!part.is_empty() && part.end <= length).then_some(Self { part, length })
    }

    /// Makes its `response` the head of the whole body.
    pub fn make_whole(&self, response: &mut ResponseHead) {
        response.status = 200;
        response.reason.clear();
        let headers = &mut response.headers;
        ["content-range", "content-md5", "content-digest"].into_iter().for_each(|name| headers.remove(name));
        headers.set("Accept-Ranges", "bytes");
        headers.set_known(Known::ContentLength, self.length.to_string());
    }
}

/// The first byte of the one range that `request` asks for. For a range that counts from the unknown end, it is zero.
pub fn first_wanted_byte(request: &RequestHead) -> Option<u64> {
    let header = request.headers.get("range")?;
    let part = single_range(header, u64::MAX).filter(|part| !part.is_empty())?;
    let counts_from_end = header[b"bytes=".len()..].trim_ascii().starts_with(b"-");
    Some(if counts_from_end { 0 } else { part.start })
}

/// What `If-Range` may hold for `head`: a strong `ETag`, or without any, a `Last-Modified` before its `Date`.
pub fn strong_validator(head: &ResponseHead) -> Option<&[u8]> {
    if let Some(tag) = head.headers.get("etag") {
        return Some(tag).filter(|tag| !tag.is_empty() && !tag.starts_with(b"W/"));
    }
    let modified = head.headers.get("last-modified")?;
    (date(modified)? < date(head.headers.first(Known::Date)?)?).then_some(modified)
}

/// Whether the bodies of two responses are surely the same, byte for byte.
pub fn is_same_version(stored: &ResponseHead, new: &ResponseHead) -> bool {
    let validator = if stored.headers.get("etag").is_some() { "etag" } else { "last-modified" };
    // Beside an `ETag`, a 206 may leave the date out. If it has one, that must agree too.
    let dates = stored.headers.get("last-modified").zip(new.headers.get("last-modified"));
    new.status == stored.status
        && strong_validator(stored).is_some_and(|known| Some(known) == new.headers.get(validator))
        && dates.is_none_or(|(stored, new)| stored == new)
        && stored.headers.get("content-encoding") == new.headers.get("content-encoding")
        && stored.headers.first(Known::ContentLength) == new.headers.first(Known::ContentLength)
}

/// A slice's number must fit in its file's name.
const MAX_SLICES: u64 = u32::MAX as u64;

#[cfg(test)]
mod tests {
    use super::*;

    fn head(status: u16, lines: &[(&str, &str)]) -> ResponseHead {
        let mut head = ResponseHead::default();
        head.reset(status);
        lines.iter().for_each(|(name, value)| head.headers.append(name, value));
        head
    }

    #[test]
    fn only_one_range_within_a_known_length_is_a_part() {
        let of = |line| ContentRange::of(&head(206, &[("Content-Range", line)]));
        assert_eq!(of("bytes 5-9/10"), Some(ContentRange { part: 5..10, length: 10 }));
        for line in [
            "bytes 5-10/10",
            "bytes 6-5/10",
            "bytes 5-9/*",
            "bytes */10",
            "bytes 0-18446744073709551615/1",
            "",
        ] {
            assert_eq!(of(line), None, "{line}");
        }
    }

    #[test]
    fn versions_are_the_same_only_by_a_strong_validator() {
        let (early, late) = ("Mon, 01 Jan 2024 00:00:00 GMT", "Mon, 01 Jan 2024 00:00:01 GMT");
        let same = |stored, new| is_same_version(&head(200, stored), &head(200, new));
        let tagged = &[("ETag", "\"a\""), ("Last-Modified", early)][..];
        let dated = &[("Last-Modified", early), ("Date", late)][..];
        let just_written = &[("Last-Modified", late), ("Date", late)][..];
        let weak = &[("ETag", "W/\"a\""), ("Last-Modified", early), ("Date", late)][..];
        assert!(same(tagged, &tagged[..1]) && same(dated, &dated[..1]));
        assert!(!same(just_written, just_written) && !same(weak, weak) && !same(&[], &[]));
        for other in [("Last-Modified", late), ("Content-Encoding", "br"), ("Content-Length", "1")] {
            assert!(!is_same_version(&head(200, tagged), &head(200, &[tagged[0], other])), "{other:?}");
        }
    }
}
