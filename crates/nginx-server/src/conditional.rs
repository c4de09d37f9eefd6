//! Conditional and range requests, as NGINX judges them for a response of its own or of its cache.

use std::{ops::Range, time::UNIX_EPOCH};

use phasegate_http_head::{Known, syntax};
use phasegate_module::host::Body;
use phasegate_nginx_conf::IfModifiedSince;

use crate::walk::{Flow, Walk};

impl Walk<'_> {
    /// May make the drafted response a 304, or fail with 412.
    pub(crate) fn check_conditions(&mut self, modified: Option<u64>) -> Flow<()> {
        let is_condition = |name: &[u8]| matches!(name, [b'i' | b'I', b'f' | b'F', b'-', ..]);
        if !self.exchange.request.headers.iter().any(|header| is_condition(header.name)) {
            return Ok(());
        }
        let tag = self.draft.response.headers.get("etag");
        let has_changed =
            |date| modified.zip(parse_date(date)).is_none_or(|(modified, date)| modified > date);
        if self.header("if-unmodified-since").is_some_and(has_changed)
            || self.header("if-match").is_some_and(|list| !lists(list, tag, false))
        {
            return self.abandon_response(412, false);
        }
        let is_current = |date| match (self.scope().files.if_modified_since, modified.zip(parse_date(date))) {
            (IfModifiedSince::Exact, Some((modified, date))) => modified == date,
            (IfModifiedSince::Before, Some((modified, date))) => modified <= date,
            _ => false,
        };
        let verdicts = [
            self.header("if-modified-since").map(is_current),
            self.header("if-none-match").map(|list| lists(list, tag, true)),
        ];
        if verdicts.contains(&Some(true)) && !verdicts.contains(&Some(false)) {
            let response = &mut self.draft.response;
            response.status = 304;
            response.reason.clear();
            ["content-type", "content-length", "content-range", "accept-ranges", "content-encoding"]
                .into_iter()
                .for_each(|name| response.headers.remove(name));
        }
        Ok(())
    }

    /// The part of `body`, which has `length` bytes, that the request asks for.
    pub(crate) fn select_ranges(&mut self, body: Body, length: u64) -> Flow<Body> {
        let possible = if matches!(body, Body::Upstream) { 1 } else { MAX_RANGES };
        let most = self.scope().files.max_ranges.unwrap_or(possible).min(possible);
        if most == 0 {
            return Ok(body);
        }
        let asked = self.header("range").filter(|_| self.is_range_current()).and_then(|header| {
            let (unit, list) = header.split_at_checked("bytes=".len())?;
            Some(list).filter(|list| unit.eq_ignore_ascii_case(b"bytes=") && !list.is_empty())
        });
        let ranges = asked.map_or(Some(Vec::new()), |list| parse_ranges(list, length, most));
        let response = &mut self.draft.response;
        let describe = |range: &Range<u64>| format!("bytes {}-{}/{length}", range.start, range.end - 1);
        let parts = match ranges.as_deref() {
            None => {
                response.headers.set("Content-Range", format!("bytes */{length}"));
                return self.abandon_response(416, true);
            }
            Some([]) => {
                response.headers.set("Accept-Ranges", "bytes");
                return Ok(body);
            }
            Some([only]) => {
                response.headers.set("Content-Range", describe(only));
                vec![(String::new(), only.clone())]
            }
            Some(ranges) => {
                let boundary = format!("{:020}", self.exchange.now.as_nanos() as u64);
                let media_type = response.headers.get("content-type").map(String::from_utf8_lossy);
                let type_line = media_type.map_or(String::new(), |it| format!("Content-Type: {it}\r\n"));
                let part = |range: &Range<u64>| {
                    (
                        format!("\r\n--{boundary}\r\n{type_line}Content-Range: {}\r\n\r\n", describe(range)),
                        range.clone(),
                    )
                };
                response.headers.remove("content-range");
                response.headers.set("Content-Type", format!("multipart/byteranges; boundary={boundary}"));
                ranges.iter().map(part).chain([(format!("\r\n--{boundary}--\r\n"), 0..0)]).collect()
            }
        };
        let size: u64 = parts.iter().map(|(text, range)| text.len() as u64 + range.end - range.start).sum();
        response.status = 206;
        response.reason.clear();
        response.headers.set_known(Known::ContentLength, size.to_string());
        let bytes = match body {
            Body::Text(bytes) => bytes,
            Body::File(_) => return Ok(Body::File(parts)),
            Body::Upstream => {
                self.draft.part = parts.into_iter().next().map(|(_, range)| range);
                return Ok(Body::Upstream);
            }
        };
        let pieces = parts
            .iter()
            .flat_map(|(text, range)| [text.as_bytes(), &bytes[range.start as usize..range.end as usize]]);
        Ok(Body::Text(pieces.collect::<Vec<_>>().concat().into()))
    }

    fn is_range_current(&self) -> bool {
        self.header("if-range").is_none_or(|held| match held {
            [_, .., b'"'] => self.draft.response.headers.get("etag") == Some(held),
            _ => {
                let modified = self.draft.response.headers.get("last-modified").and_then(parse_date);
                modified.is_some() && parse_date(held) == modified
            }
        })
    }
}

/// In seconds since the Unix epoch.
pub(crate) fn parse_date(text: &[u8]) -> Option<u64> {
    let time = httpdate::parse_http_date(str::from_utf8(text).ok()?).ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

fn lists(list: &[u8], tag: Option<&[u8]>, is_weak: bool) -> bool {
    fn bare(tag: &[u8], is_weak: bool) -> &[u8] {
        tag.strip_prefix(b"W/").filter(|_| is_weak).unwrap_or(tag)
    }
    let is_own = |item: &[u8]| tag.is_some_and(|tag| bare(item.trim_ascii(), is_weak) == bare(tag, is_weak));
    list == b"*" || list.split(|&byte| byte == b',').any(is_own)
}

/// `None` cannot be satisfied. No ranges stand for the whole.
fn parse_ranges(list: &[u8], length: u64, most: usize) -> Option<Vec<Range<u64>>> {
    let mut ranges = Vec::new();
    let mut size = 0u64;
    for item in list.split(|&byte| byte == b',') {
        let dash = item.iter().position(|&byte| byte == b'-')?;
        let (first, last) = (item[..dash].trim_ascii(), item[dash + 1..].trim_ascii());
        let range = match (first, last) {
            (b"", _) => length.saturating_sub(syntax::decimal(last)?)..length,
            (_, b"") => syntax::decimal(first)?..length,
            _ => syntax::decimal(first)?..syntax::decimal(last)?.saturating_add(1).min(length),
        };
        if !range.is_empty() {
            size += range.end - range.start;
            ranges.push(range);
        } else if range.start == 0 {
            return Some(Vec::new());
        }
        if ranges.len() > most || size > length {
            return Some(Vec::new());
        }
    }
    Some(ranges).filter(|ranges| !ranges.is_empty())
}

/// More than fit in one header line of NGINX's default size.
const MAX_RANGES: usize = 2048;
