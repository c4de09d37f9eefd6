//! Conditional and range requests (RFC 9110 §13 and §14), for a representation that we hold. No IO, no clock.

use std::{cmp::Ordering, ops::Range, time::SystemTime};

use phasegate_http_head::RequestHead;

/// What a `GET` or `HEAD` is judged against.
pub(crate) struct Representation<'a> {
    /// With its quotes, and its `W/` if it is weak.
    pub(crate) etag: Option<&'a [u8]>,
    /// In whole seconds.
    pub(crate) last_modified: Option<SystemTime>,
    pub(crate) length: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Whole,
    Part(Range<u64>),
    Parts(Vec<Range<u64>>),
    NotModified,
    PreconditionFailed,
    Unsatisfiable,
}

impl Representation<'_> {
    /// In the order of RFC 9110 §13.2.2. A malformed date or range is ignored.
    pub(crate) fn judge(&self, request: &RequestHead) -> Verdict {
        let headers = &request.headers;
        let lists = |name, is_same: fn(&[u8], &[u8]) -> bool| {
            let matches = |tag| self.etag.is_some_and(|own| is_same(own, tag));
            headers.get(name).map(|_| headers.all(name).any(|line| line == b"*" || tags(line).any(matches)))
        };
        let compared_to = |name| Some(self.last_modified?.cmp(&date(only(headers.all(name))?)?));

        let unchanged = || compared_to("if-unmodified-since").map(Ordering::is_le);
        if lists("if-match", strongly_same).or_else(unchanged) == Some(false) {
            return Verdict::PreconditionFailed;
        }
        // After a rollback, the client's copy is newer than ours and yet not the same.
        let unchanged = || compared_to("if-modified-since").map(Ordering::is_eq);
        if lists("if-none-match", weakly_same).or_else(unchanged) == Some(true) {
            return Verdict::NotModified;
        }
        let is_current = |held: &[u8]| {
            self.etag.is_some_and(|own| strongly_same(own, held))
                || date(held).is_some_and(|held| Some(held) == self.last_modified)
        };
        only(headers.all("range"))
            .filter(|_| request.method == "GET" && self.length > 0 && headers.all("if-range").all(is_current))
            .and_then(|range| self.ranges(range))
            .unwrap_or(Verdict::Whole)
    }

    /// Many or overlapping ranges cost more than the whole, which is then the answer (RFC 9110 §14.2).
    fn ranges(&self, written: &[u8]) -> Option<Verdict> {
        let (unit, set) = str::from_utf8(written).ok()?.split_once('=')?;
        let listed =
            set.split(',').map(str::trim_ascii).filter(|range| !range.is_empty()).take(MAX_RANGES + 1);
        let mut ranges = listed.map(|range| self.range(range)).collect::<Option<Vec<_>>>()?;
        if !unit.eq_ignore_ascii_case("bytes") || !(1..=MAX_RANGES).contains(&ranges.len()) {
            return None;
        }
        ranges.retain(|range| !range.is_empty());
        let size = ranges.iter().fold(0, |size: u64, range| size.saturating_add(range.end - range.start));
        match ranges.len() {
            0 => Some(Verdict::Unsatisfiable),
            1 => ranges.pop().map(Verdict::Part),
            _ => (size <= self.length).then_some(Verdict::Parts(ranges)),
        }
    }

    /// An empty one cannot be satisfied.
    fn range(&self, written: &str) -> Option<Range<u64>> {
        Some(match written.split_once('-')? {
            ("", suffix) => self.length.saturating_sub(position(suffix)?)..self.length,
            (first, "") => position(first)?..self.length,
            (first, last) => {
                let first = position(first)?;
                let last = position(last)?;
                (first <= last).then_some(first..last.saturating_add(1).min(self.length))?
            }
        })
    }
}

/// The entity tags of a list, as far as it is well formed. A tag may hold commas.
fn tags(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        rest = &rest[rest.iter().position(|byte| !b", \t".contains(byte))?..];
        let inside = opaque(rest).strip_prefix(b"\"")?;
        let length = rest.len() - inside.len() + inside.iter().position(|&byte| byte == b'"')? + 1;
        rest.split_off(..length)
    })
}

fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

fn strongly_same(a: &[u8], b: &[u8]) -> bool {
    a == b && !a.starts_with(b"W/")
}

fn weakly_same(a: &[u8], b: &[u8]) -> bool {
    opaque(a) == opaque(b)
}

fn date(text: &[u8]) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(text).ok()?).ok()
}

/// A number too large to hold is past the end of anything.
fn position(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

const MAX_RANGES: usize = 64;

#[cfg(test)]
mod tests {
    use Verdict::*;

    use super::*;

    const BEFORE: &str = "Tue, 14 Nov 2023 22:13:19 GMT";
    const THEN: &str = "Tue, 14 Nov 2023 22:13:20 GMT";
    const AFTER: &str = "Tue, 14 Nov 2023 22:13:21 GMT";

    fn judge(headers: &[(&str, &str)]) -> Verdict {
        let mut request = RequestHead::default();
        request.method = "GET".into();
        headers.iter().for_each(|(name, value)| request.headers.append(name, value));
        Representation { etag: Some(br#""a,b""#), last_modified: date(THEN.as_bytes()), length: 10 }
            .judge(&request)
    }

    #[test]
    fn ranges_are_cut_to_the_length_or_ignored() {
        for (range, verdict) in [
            ("bytes=0-0", Part(0..1)),
            ("BYTES=2-", Part(2..10)),
            ("bytes=-3", Part(7..10)),
            ("bytes=-30", Part(0..10)),
            ("bytes=9-99999999999999999999999", Part(9..10)),
            ("bytes=10-", Unsatisfiable),
            ("bytes=99999999999999999999999-", Unsatisfiable),
            ("bytes=-0", Unsatisfiable),
            ("bytes=3-2", Whole),
            ("bytes=4-5, 0-1", Parts(vec![4..6, 0..2])),
            ("bytes=0-1,20-", Part(0..2)),
            ("bytes=0-,0-", Whole),
            ("bytes=0-1,x", Whole),
            ("bytes=", Whole),
            ("bytes=+1-2", Whole),
            ("bytes=-", Whole),
            ("lines=0-1", Whole),
        ] {
            assert_eq!(judge(&[("range", range)]), verdict, "{range}");
        }
    }

    #[test]
    fn tags_outrank_dates_and_only_strong_ones_allow_a_range() {
        let range = ("range", "bytes=1-");
        for (headers, verdict) in [
            (&[("if-none-match", r#""x", W/"a,b""#)][..], NotModified),
            (&[("if-none-match", r#""x""#), ("if-none-match", r#""a,b""#), range], NotModified),
            (&[("if-none-match", "*")], NotModified),
            (&[("if-none-match", r#""a"#), ("if-modified-since", THEN)], Whole),
            (&[("if-modified-since", THEN)], NotModified),
            (&[("if-modified-since", AFTER)], Whole),
            (&[("if-modified-since", BEFORE)], Whole),
            (&[("if-modified-since", "soon")], Whole),
            (&[("if-match", r#"W/"a,b""#)], PreconditionFailed),
            (&[("if-match", r#""a,b""#), ("if-unmodified-since", BEFORE)], Whole),
            (&[("if-unmodified-since", BEFORE), ("if-none-match", "*")], PreconditionFailed),
            (&[("if-unmodified-since", THEN)], Whole),
            (&[("if-range", r#""a,b""#), range], Part(1..10)),
            (&[("if-range", THEN), range], Part(1..10)),
            (&[("if-range", r#"W/"a,b""#), range], Whole),
            (&[("if-range", AFTER), range], Whole),
        ] {
            assert_eq!(judge(headers), verdict, "{headers:?}");
        }
    }
}
