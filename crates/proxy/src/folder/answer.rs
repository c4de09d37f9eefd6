//! The head of a folder's response.

use std::time::{Duration, SystemTime};

use phasegate_head::{Known, RequestHead, ResponseHead, reason_phrase};
use phasegate_module::{HeaderValue, output::Coding};

use super::{Body, Selected};
use crate::conditional::{Representation, Verdict};

/// Answers with `selected`, as far as the request's conditions and range allow.
pub(crate) fn describe(selected: Selected, request: &RequestHead, response: &mut ResponseHead) -> Body {
    let Selected { file, size, modified, content_type, coding } = selected;
    // As NGINX writes it. It has no `.br` or `.zst`, which must differ from a `.gz` of the same time and size.
    let etag = match coding {
        None | Some(Coding::Gzip) => format!("\"{modified:x}-{size:x}\""),
        Some(coding) => format!("\"{modified:x}-{size:x}-{}\"", coding.token()),
    };
    let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(modified.clamp(0, LAST_DATE) as u64);
    let stored = Representation { etag: Some(etag.as_bytes()), last_modified: Some(modified), length: size };
    let (status, range) = match stored.judge(request) {
        Verdict::Whole => (200, 0..size),
        Verdict::Part(range) => (206, range),
        Verdict::NotModified => (304, 0..0),
        Verdict::PreconditionFailed => return plain(412, response),
        Verdict::Unsatisfiable => {
            let body = plain(416, response);
            response.headers.append("Content-Range", format!("bytes */{size}"));
            return body;
        }
    };
    response.reset(status);
    let headers = &mut response.headers;
    headers.append("Last-Modified", httpdate::fmt_http_date(modified));
    headers.append("ETag", etag);
    if status != 304 {
        headers.append("Content-Type", content_type.as_bytes());
        headers.set_known(Known::ContentLength, (range.end - range.start).to_string());
        headers.append("Accept-Ranges", "bytes");
        coding.into_iter().for_each(|coding| headers.append("Content-Encoding", coding.token()));
    }
    if status == 206 {
        headers.append("Content-Range", format!("bytes {}-{}/{size}", range.start, range.end - 1));
    }
    Body::of_file(file, range)
}

/// Answers with a line that names `status`.
pub(crate) fn plain(status: u16, response: &mut ResponseHead) -> Body {
    let text = format!("{status} {}\n", reason_phrase(status));
    response.reset(status);
    response.headers.append("Content-Type", HeaderValue::TEXT.as_bytes());
    response.headers.set_known(Known::ContentLength, text.len().to_string());
    Body::of_text(text)
}

/// The end of the year 9999, after which HTTP has no date.
const LAST_DATE: i64 = 253_402_300_799;
