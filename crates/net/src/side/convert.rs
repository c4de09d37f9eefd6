//! Between our heads and the `http` crate's, which HTTP/2 and tower layers use.

use bytes::BytesMut;
use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Response, Uri, header, request, response, uri::Scheme,
};
use phasegate_http_head::{Header, Headers, Known, Length, RequestHead, ResponseHead, Version, syntax};

use super::Broken;

/// Fills `head` as if the request had come over HTTP/1: `:authority` as `Host`, and cookies on one line
/// (RFC 9113 §8.2.3).
pub fn request_from_parts(parts: &request::Parts, head: &mut RequestHead) {
    head.method.clear();
    head.method.push_str(parts.method.as_str());
    head.target.clear();
    head.target.push_str(parts.uri.path_and_query().map_or("", |target| target.as_str()));
    head.version = version_from(parts.version);
    head.headers.clear();

    let authority = parts.uri.authority().map(|authority| authority.as_str().as_bytes());
    if let Some(authority) = authority {
        head.headers.set_known(Known::Host, authority);
    }
    for (name, value) in &parts.headers {
        // A `Host` that differs stays, and the request is refused for having two (RFC 9113 §8.3.1).
        if name != header::HOST
            || !authority.is_some_and(|authority| authority.eq_ignore_ascii_case(value.as_bytes()))
        {
            head.headers.append(name, value.as_bytes().trim_ascii());
        }
    }
    if head.headers.known(Known::Cookie).nth(1).is_some() {
        head.headers.join_known(Known::Cookie, "; ", None);
    }
}

/// The request for an HTTP/2 upstream: `Host` becomes `:authority`, and of the hop-by-hop headers only
/// `TE: trailers` stays.
pub fn request_to_http2(head: &RequestHead, scheme: Scheme) -> Option<Request<()>> {
    let authority = head.headers.first(Known::Host)?;
    let mut request = Request::new(());
    *request.method_mut() = head.method.parse().ok()?;
    *request.uri_mut() =
        Uri::builder().scheme(scheme).authority(authority).path_and_query(&head.target).build().ok()?;
    *request.version_mut() = http::Version::HTTP_2;
    *request.headers_mut() =
        to_map(end_to_end(&head.headers).filter(|header| header.known != Some(Known::Host)));
    if head.headers.lists(Known::Te, "trailers") {
        request.headers_mut().insert(header::TE, HeaderValue::from_static("trailers"));
    }
    Some(request)
}

/// The request for tower layers, with every header as it came.
pub fn request_to_layers(head: &RequestHead) -> Option<Request<()>> {
    let mut request = Request::new(());
    *request.method_mut() = head.method.parse().ok()?;
    *request.uri_mut() = head.target.parse().ok()?;
    *request.version_mut() = match head.version {
        Version::Http10 => http::Version::HTTP_10,
        Version::Http2 => http::Version::HTTP_2,
        Version::Http3 => http::Version::HTTP_3,
        _ => http::Version::HTTP_11,
    };
    *request.headers_mut() = to_map(head.headers.iter());
    Some(request)
}

pub fn response_from_parts(parts: &response::Parts, head: &mut ResponseHead) {
    head.reset(parts.status.as_u16());
    head.version = version_from(parts.version);
    parts.headers.iter().for_each(|(name, value)| head.headers.append(name, value.as_bytes().trim_ascii()));
}

pub fn response_to_http(head: &ResponseHead) -> Response<()> {
    let keeps = |known: Known| !known.is_hop_by_hop() || (head.status == 101 && known == Known::Upgrade);
    let mut response = Response::new(());
    *response.status_mut() = head.status.try_into().unwrap_or(http::StatusCode::BAD_GATEWAY);
    *response.headers_mut() = to_map(head.headers.iter().filter(|header| header.known.is_none_or(keeps)));
    response
}

pub fn trailers_from_map(map: &HeaderMap) -> Headers {
    let mut trailers = Headers::default();
    map.iter().for_each(|(name, value)| trailers.append(name, value.as_bytes().trim_ascii()));
    trailers
}

pub fn trailers_to_map(trailers: &Headers) -> HeaderMap {
    to_map(trailers.as_trailers())
}

/// The length of a body that has not ended with its head, by `Content-Length`. That header goes on to an HTTP/1
/// peer as framing, so it must be single and plain.
pub fn declared_length(headers: &Headers) -> Result<Length, Broken> {
    let mut lengths = headers.known(Known::ContentLength).map(syntax::decimal);
    match (lengths.next(), lengths.next()) {
        (None, _) => Ok(Length::Unknown),
        (Some(Some(length)), None) => Ok(Length::Exact(length)),
        _ => Err(phasegate_http1::Error::ContentLength.into()),
    }
}

/// Like [`declared_length`], for a message that may have ended with its head.
pub fn body_length(headers: &Headers, has_ended: bool) -> Result<Length, Broken> {
    match declared_length(headers)? {
        Length::Exact(1..) if has_ended => Err(phasegate_http1::Error::WrongLength.into()),
        _ if has_ended => Ok(Length::Empty),
        length => Ok(length),
    }
}

fn end_to_end(headers: &Headers) -> impl Iterator<Item = Header<'_>> {
    headers.iter().filter(|header| !header.known.is_some_and(Known::is_hop_by_hop))
}

fn to_map<'a>(headers: impl Iterator<Item = Header<'a>>) -> HeaderMap {
    let mut map = HeaderMap::with_capacity(headers.size_hint().1.unwrap_or(0).min(64));
    let mut values = BytesMut::new();
    for header in headers {
        if values.capacity() < header.value.len() {
            values = BytesMut::with_capacity(header.value.len().max(SHARED_BY_VALUES));
        }
        values.extend_from_slice(header.value);
        // Both were checked when they were parsed or made, by rules as strict as these.
        let value = HeaderValue::from_maybe_shared(values.split().freeze());
        if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(header.name), value) {
            _ = map.try_append(name, value);
        }
    }
    map
}

fn version_from(version: http::Version) -> Version {
    match version {
        http::Version::HTTP_10 => Version::Http10,
        http::Version::HTTP_2 => Version::Http2,
        http::Version::HTTP_3 => Version::Http3,
        _ => Version::Http11,
    }
}

/// Short values share an allocation of this size. It is small, because one value in an HPACK table keeps all of it.
const SHARED_BY_VALUES: usize = 256;
