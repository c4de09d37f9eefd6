//! The head of a folder's response.

use phasegate_http_head::{Known, RequestHead, ResponseHead, reason_phrase};
use phasegate_module::HeaderValue;

use super::{
    Selected,
    body::FileBody,
    conditional::{Representation, Verdict},
    validators,
};

/// Answers with `selected`, as far as the request's conditions and range allow.
pub fn describe(selected: Selected, request: &RequestHead, response: &mut ResponseHead) -> FileBody {
    let Selected { file, metadata, digest, content_type, coding } = selected;
    let size = metadata.len();
    let etag = validators::etag(digest, size);
    let last_modified = validators::last_modified(&metadata);
    let stored = Representation { etag: Some(etag.as_bytes()), last_modified, length: size };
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
    if let Some(date) = last_modified {
        headers.append("Last-Modified", httpdate::fmt_http_date(date));
    }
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
    FileBody::of_file(file, &metadata, range)
}

/// Answers with a line that names `status`.
pub fn plain(status: u16, response: &mut ResponseHead) -> FileBody {
    let text = format!("{status} {}\n", reason_phrase(status));
    response.reset(status);
    response.headers.append("Content-Type", HeaderValue::TEXT.as_bytes());
    response.headers.set_known(Known::ContentLength, text.len().to_string());
    FileBody::of_text(text)
}
