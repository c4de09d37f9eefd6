//! Checks the lines of a head or of trailers (RFC 9114 §4.2 and §4.3), which may go on to an HTTP/1 server.

use phasegate_http_head::{Headers, Known, RequestHead, Version, syntax};

use crate::{Error, Limits, qpack};

/// Fills `head` as if the request had come over HTTP/1: `:authority` as `Host`, and cookies on one line.
pub(crate) fn read_head(block: &[u8], limits: Limits, head: &mut RequestHead) -> Result<(), Error> {
    let RequestHead { method, target, version, headers, .. } = head;
    method.clear();
    target.clear();
    headers.clear();
    *version = Version::Http3;
    let mut seen = [false; PSEUDO.len()];
    let mut ordinary = 0;
    qpack::read(block, limits.head_size, |name, value| {
        let Some(at) = PSEUDO.iter().position(|pseudo| pseudo.as_bytes() == name) else {
            ordinary += 1;
            // A `Host` that differs stays, and the request is refused for having two.
            let is_repeated = name == b"host"
                && seen[AUTHORITY]
                && headers.first(Known::Host).is_some_and(|it| it.eq_ignore_ascii_case(value));
            return if is_repeated { Ok(()) } else { append(headers, name, value, ordinary, limits) };
        };
        let is_plain = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte > b' ' && byte != 0x7f);
        let text = str::from_utf8(value).ok().filter(is_plain).ok_or(BAD_PSEUDO)?;
        match at {
            _ if ordinary > 0 || std::mem::replace(&mut seen[at], true) => return Err(BAD_PSEUDO),
            METHOD if syntax::is_token(value) => method.push_str(text),
            PATH if text.starts_with('/') || text == "*" => target.push_str(text),
            SCHEME if matches!(text, "https" | "http") => {}
            AUTHORITY => headers.set_known(Known::Host, value),
            PROTOCOL => headers.set_known(Known::Upgrade, value),
            _ => return Err(BAD_PSEUDO),
        }
        Ok(())
    })?;
    let is_complete = match (&**method, seen[PROTOCOL]) {
        ("CONNECT", false) => seen[AUTHORITY] && !seen[SCHEME] && !seen[PATH],
        ("CONNECT", true) | (_, false) => seen[METHOD] && seen[SCHEME] && seen[PATH],
        (_, true) => false,
    };
    if headers.known(Known::Cookie).nth(1).is_some() {
        headers.join_known(Known::Cookie, "; ", None);
    }
    if is_complete { Ok(()) } else { Err(BAD_PSEUDO) }
}

pub(crate) fn read_trailers(block: &[u8], limits: Limits) -> Result<Headers, Error> {
    let mut trailers = Headers::default();
    qpack::read(block, limits.head_size, |name, value| {
        let count = trailers.len() + 1;
        append(&mut trailers, name, value, count, limits)
    })?;
    Ok(trailers)
}

/// `count` includes this line.
fn append(
    headers: &mut Headers,
    name: &[u8],
    value: &[u8],
    count: usize,
    limits: Limits,
) -> Result<(), Error> {
    if count > limits.headers {
        return Err(Error::TooLarge);
    }
    let has_controls = value.iter().any(|&byte| byte.is_ascii_control() && byte != b'\t');
    if !syntax::is_token(name) || name.iter().any(u8::is_ascii_uppercase) || has_controls {
        return Err(Error::Malformed("a header has a character that it may not have"));
    }
    let is_for_one_hop = matches!(
        name,
        b"connection" | b"keep-alive" | b"proxy-connection" | b"transfer-encoding" | b"upgrade"
    );
    if is_for_one_hop || name == b"te" && !value.eq_ignore_ascii_case(b"trailers") {
        return Err(Error::Malformed("a header is only for HTTP/1"));
    }
    headers.append(name, value.trim_ascii());
    Ok(())
}

const PSEUDO: [&str; 5] = [":method", ":scheme", ":authority", ":path", ":protocol"];
const METHOD: usize = 0;
const SCHEME: usize = 1;
const AUTHORITY: usize = 2;
const PATH: usize = 3;
const PROTOCOL: usize = 4;
const BAD_PSEUDO: Error = Error::Malformed("a pseudo-header is missing, misplaced or wrong");
