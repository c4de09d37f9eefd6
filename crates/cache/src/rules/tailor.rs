//! Turns a whole response into the one that a conditional or range request asks for.

use std::ops::Range;

use phasegate_http_head::{Known, RequestHead, ResponseHead, syntax};

use super::{date, is_named, items, same_tag};

/// Applies the conditions and the range of `request` to `response`, and returns the part of the body to send.
/// `None` is all of it, which is also the answer to several ranges, and to any of a body of unknown length.
pub fn tailor(request: &RequestHead, response: &mut ResponseHead, length: Option<u64>) -> Option<Range<u64>> {
    if is_not_modified(request, response) {
        make_not_modified(response);
        return Some(0..0);
    }
    let applies = request.method == "GET" && response.status == 200 && is_same_body(request, response);
    let range = request.headers.get("range").filter(|_| applies)?;
    let length = length?;
    let part = single_range(range, length)?;
    response.reason.clear();
    let headers = &mut response.headers;
    if part.is_empty() {
        // With the lifetime of the whole, another cache might keep this refusal.
        headers.retain(|header| header.known == Some(Known::Date) || is_named(header.name, "cache-status"));
        response.status = 416;
        headers.append("Content-Range", format!("bytes */{length}"));
    } else {
        response.status = 206;
        ["content-md5", "content-digest"].into_iter().for_each(|name| headers.remove(name));
        headers.set("Content-Range", format!("bytes {}-{}/{length}", part.start, part.end - 1));
    }
    headers.set_known(Known::ContentLength, (part.end - part.start).to_string());
    Some(part)
}

/// Whether the client's own copy is that of `response` (RFC 9111 §4.3.2).
pub fn is_not_modified(request: &RequestHead, response: &ResponseHead) -> bool {
    let asked = &request.headers;
    let has = &response.headers;
    if !(200..300).contains(&response.status) {
        return false;
    }
    if asked.get("if-none-match").is_some() {
        let mut tags = asked.all("if-none-match").flat_map(items);
        return tags.any(|tag| tag == b"*" || has.get("etag").is_some_and(|own| same_tag(own, tag)));
    }
    let Some(since) = asked.get("if-modified-since").and_then(date) else { return false };
    has.get("last-modified").or(has.first(Known::Date)).and_then(date).is_some_and(|changed| changed <= since)
}

/// Makes `response` a 304 (RFC 9110 §15.4.5).
pub fn make_not_modified(response: &mut ResponseHead) {
    const OF_THE_BODY: [&str; 6] = [
        "content-length",
        "content-type",
        "content-encoding",
        "content-language",
        "content-md5",
        "content-digest",
    ];
    response.status = 304;
    response.reason.clear();
    response.headers.retain(|header| !OF_THE_BODY.iter().any(|name| is_named(header.name, name)));
}

/// `If-Range` needs a strong validator (RFC 9110 §13.1.5). A date is one if the response was made later.
fn is_same_body(request: &RequestHead, response: &ResponseHead) -> bool {
    let (Some(known), has) = (request.headers.get("if-range"), &response.headers) else { return true };
    match date(known) {
        None => !known.starts_with(b"W/") && has.get("etag") == Some(known),
        known => {
            has.get("last-modified").and_then(date) == known && has.first(Known::Date).and_then(date) > known
        }
    }
}

/// `None` for a header that is to be ignored, and an empty range for one that cannot be satisfied.
pub(super) fn single_range(header: &[u8], length: u64) -> Option<Range<u64>> {
    let (unit, range) = header.split_at_checked(6)?;
    let (first, last) = range.split_at(range.iter().position(|&byte| byte == b'-')?);
    if !unit.eq_ignore_ascii_case(b"bytes=") || length == 0 {
        return None;
    }
    let (start, end) = match (first.trim_ascii(), &last[1..]) {
        ([], suffix) => (length.saturating_sub(syntax::decimal(suffix)?), length),
        (first, []) => (syntax::decimal(first)?, length),
        (first, last) => {
            let first = syntax::decimal(first)?;
            let last = syntax::decimal(last)?;
            (first <= last).then_some((first, last.saturating_add(1).min(length)))?
        }
    };
    Some(if start < end { start..end } else { 0..0 })
}
