//! The head of a folder's response.

use std::ops::Range;

use phasegate_http_head::{Known, RequestHead, ResponseHead, reason_phrase};
use phasegate_module::HeaderValue;

use super::{
    Selected,
    body::{FileBody, Part},
    conditional::{Representation, Verdict},
    selected::About,
};

/// Answers with `selected`, as far as the request's conditions and range allow.
pub fn describe(selected: Selected, request: &RequestHead, response: &mut ResponseHead) -> FileBody {
    let Selected { bytes, about, .. } = selected;
    let About { size, coding, .. } = *about;
    let last_modified = about.last_modified.as_ref().map(|(date, _)| *date);
    let stored = Representation { etag: Some(about.etag.as_bytes()), last_modified, length: size };
    let mut envelope_type = None;
    let mut content_range = None;
    let mut later = Vec::new();
    let whole = |range| Part { text: String::new(), range };
    let (status, first) = match stored.judge(request) {
        Verdict::Part(range) => {
            content_range = Some(describe_range(&range, size));
            (206, whole(range))
        }
        // A client would take the coding for that of the parts' envelope.
        Verdict::Parts(ranges) if coding.is_none() => {
            let boundary = format!("{:032x}", fastrand::u128(..));
            later = multipart(ranges, &boundary, &about.content_type, size);
            envelope_type = Some(format!("multipart/byteranges; boundary={boundary}"));
            (206, later.remove(0))
        }
        Verdict::Whole | Verdict::Parts(_) => (200, whole(0..size)),
        Verdict::NotModified => (304, whole(0..0)),
        Verdict::PreconditionFailed => return plain(412, response),
        Verdict::Unsatisfiable => {
            let body = plain(416, response);
            response.headers.append("Content-Range", format!("bytes */{size}"));
            return body;
        }
    };
    let body = FileBody::of_file(bytes, about.written, first, later);
    response.reset(status);
    let headers = &mut response.headers;
    if let Some((_, date)) = &about.last_modified {
        headers.append("Last-Modified", date);
    }
    headers.append("ETag", &about.etag);
    if status != 304 {
        headers.append(
            "Content-Type",
            envelope_type.as_ref().map_or(about.content_type.as_bytes(), String::as_bytes),
        );
        headers.set_known(Known::ContentLength, itoa::Buffer::new().format(body.size()));
        headers.append("Accept-Ranges", "bytes");
        coding.into_iter().for_each(|coding| headers.append("Content-Encoding", coding.token()));
    }
    if let Some(range) = content_range {
        headers.append("Content-Range", range);
    }
    body
}

fn describe_range(range: &Range<u64>, size: u64) -> String {
    format!("bytes {}-{}/{size}", range.start, range.end - 1)
}

/// RFC 9110 §14.6.
fn multipart(ranges: Vec<Range<u64>>, boundary: &str, content_type: &HeaderValue, size: u64) -> Vec<Part> {
    let content_type = String::from_utf8_lossy(content_type.as_bytes());
    let part = |range| {
        let place = describe_range(&range, size);
        Part {
            text: format!(
                "\r\n--{boundary}\r\nContent-Type: {content_type}\r\nContent-Range: {place}\r\n\r\n"
            ),
            range,
        }
    };
    let end = Part { text: format!("\r\n--{boundary}--\r\n"), range: 0..0 };
    ranges.into_iter().map(part).chain([end]).collect()
}

/// Answers with a line that names `status`.
pub fn plain(status: u16, response: &mut ResponseHead) -> FileBody {
    let text = format!("{status} {}\n", reason_phrase(status));
    response.reset(status);
    response.headers.append("Content-Type", HeaderValue::TEXT.as_bytes());
    response.headers.set_known(Known::ContentLength, text.len().to_string());
    FileBody::of_text(text)
}
