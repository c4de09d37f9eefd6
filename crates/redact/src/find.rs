//! Finds the secrets in URLs, sentences and headers. An `offset` is where `text` starts in the whole.

use memchr::{memchr, memchr_iter, memmem};
use phasegate_http_head::path::decode_once;

use crate::{
    names::{is_among, is_credential, is_secret_argument, leads_to_a_token},
    secret::{Found, Kind},
};

pub(crate) fn in_url(text: &[u8], offset: usize, found: &mut Found) {
    in_escaped_url(text, offset, MAX_ESCAPES, found);
}

/// Any word may be a URL or a `name=value`.
pub(crate) fn in_words(text: &[u8], offset: usize, found: &mut Found) {
    for (start, word) in pieces(text, |byte| byte.is_ascii_whitespace() || b"\"<>".contains(&byte)) {
        let punctuation = word.iter().rev().take_while(|byte| b";,:'\\)".contains(byte)).count();
        in_url(&word[..word.len() - punctuation], offset + start, found);
    }
    // The label of a PEM block stands before its content and after it.
    let label = b"PRIVATE KEY-----";
    let mut labels = memmem::find_iter(text, label);
    while let Some(start) = labels.next() {
        let end = labels.next().unwrap_or(text.len());
        found.add(offset + start + label.len()..offset + end, b"a private key", Kind::Sure);
    }
}

pub(crate) fn in_header(line: &[u8], found: &mut Found) {
    let Some((name, start, value)) = split_header(line) else { return in_words(line, 0, found) };
    let whole = start..start + value.len();
    match &name.to_ascii_lowercase()[..] {
        b"cookie" => in_cookies(name, value, start, found),
        // The rest are its attributes.
        b"set-cookie" => in_cookies(name, &value[..memchr(b';', value).unwrap_or(value.len())], start, found),
        lower if lower.ends_with(b"authorization") => in_authorization(name, value, start, found),
        _ if is_credential(name) => found.add(whole, name, Kind::Sure),
        // A browser's WebSocket can set no other header, so tokens travel among its protocols.
        b"sec-websocket-protocol" => found.add(whole, name, Kind::Perhaps),
        b"location" | b"referer" => in_url(value, start, found),
        _ => in_words(value, start, found),
    }
}

/// The name, where the value starts, and the value.
pub(crate) fn split_header(line: &[u8]) -> Option<(&[u8], usize, &[u8])> {
    let colon = memchr(b':', line)?;
    let rest = line[colon + 1..].trim_ascii_start();
    Some((&line[..colon], line.len() - rest.len(), rest.trim_ascii_end()))
}

fn in_cookies(header: &[u8], value: &[u8], offset: usize, found: &mut Found) {
    for (start, cookie) in pieces(value, |byte| byte == b';') {
        let name = &cookie[..memchr(b'=', cookie).map_or(0, |at| at + 1)];
        let kind = if is_credential(name) { Kind::Sure } else { Kind::Perhaps };
        found.add(offset + start + name.len()..offset + start + cookie.len(), header, kind);
    }
}

/// A well-known scheme stays. Any other first word may be a part of the secret.
fn in_authorization(header: &[u8], value: &[u8], offset: usize, found: &mut Found) {
    let (scheme, rest) = value.split_at(memchr(b' ', value).unwrap_or(0));
    let end = offset + value.len();
    let kind = if scheme.eq_ignore_ascii_case(b"basic") { Kind::Basic } else { Kind::Sure };
    found.add(end - rest.trim_ascii_start().len()..end, header, kind);
    if !scheme.is_empty() && !is_among(scheme, SCHEMES) {
        found.add(offset..end, header, Kind::Sure);
    }
}

/// An argument may hold a URL of its own, which is decoded up to `escapes` times.
fn in_escaped_url(text: &[u8], offset: usize, escapes: u8, found: &mut Found) {
    by_shape(text, offset, found);
    for (start, argument) in pieces(text, |byte| byte == b'&' || byte == b'#') {
        by_name(argument, offset + start, found);
        if escapes > 0 && hides_a_separator(argument) {
            let (decoded, origins) = decode(argument);
            let before = found.0.len();
            in_escaped_url(&decoded, 0, escapes - 1, found);
            for secret in &mut found.0[before..] {
                let [from, to] =
                    [secret.range.start, secret.range.end].map(|at| offset + start + origins[at]);
                secret.range = from..to;
            }
        }
    }
}

/// `name=value`, where the name may follow a path or another name.
fn by_name(argument: &[u8], offset: usize, found: &mut Found) {
    let mut used = 0;
    for equals in memchr_iter(b'=', argument) {
        if equals < used {
            continue;
        }
        let before = &argument[..equals];
        let value = &argument[equals + 1..];
        let name = last_name(before);
        if is_secret_argument(name) {
            // A parameter of the path, such as `;jsessionid`, ends at the query.
            let is_of_the_path = before[..equals - name.len()].ends_with(b";");
            let query = memchr(b'?', value).filter(|_| is_of_the_path);
            used = equals + 1 + query.unwrap_or(value.len());
            found.add(offset + equals + 1..offset + used, name, Kind::Sure);
        }
    }
}

/// What shows under any name: a JSON Web Token, the user and password of a URL, and the token in a link's path.
fn by_shape(text: &[u8], offset: usize, found: &mut Found) {
    let mut used = 0;
    for at in memchr_iter(b'J', text).filter_map(|at| at.checked_sub(2)) {
        if at >= used && text[at..].starts_with(b"eyJ") {
            let word = leading(&text[at..], |byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            used = at + word.len();
            if word.split(|&byte| byte == b'.').filter(|part| !part.is_empty()).count() > 2 {
                found.add(offset + at..offset + used, b"a JSON Web Token", Kind::Sure);
            }
        }
    }
    for slash in memchr_iter(b'/', text) {
        let before = &text[..slash];
        let start = offset + slash + 1;
        let segment = leading(&text[slash + 1..], |byte| !matches!(byte, b'/' | b'?' | b'#'));
        if before.ends_with(b"/") {
            let user = &segment[..segment.iter().rposition(|&byte| byte == b'@').unwrap_or(0)];
            if before.ends_with(b":/") || user.contains(&b':') {
                found.add(start..start + user.len(), b"the user of a URL", Kind::Perhaps);
                let password = memchr(b':', user).map_or(user.len(), |colon| colon + 1);
                found.add(start + password..start + user.len(), b"the user of a URL", Kind::Sure);
            }
        } else if segment.len() >= SHORTEST_TOKEN && leads_to_a_token(last_name(before)) {
            let token = leading(segment, |byte| byte.is_ascii_alphanumeric() || b"-_.%".contains(&byte));
            if token.len() >= SHORTEST_TOKEN && token.iter().any(|it| matches!(it, b'0'..=b'9' | b'A'..=b'Z'))
            {
                found.add(start..start + token.len(), b"a token in a path", Kind::Sure);
            }
        }
    }
}

/// Whether there is an escaped `=`, `@`, `/`, `]` or `%`.
fn hides_a_separator(text: &[u8]) -> bool {
    let mut escapes = memchr_iter(b'%', text).filter_map(|at| text.get(at + 1..at + 3));
    escapes.any(|digits| is_among(digits, &["3d", "40", "2f", "5d", "25"]))
}

/// Undoes `%XX`. Also gives where in `text` each byte came from, and then its end.
pub(crate) fn decode(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let mut decoded = Vec::with_capacity(text.len());
    let mut origins = Vec::with_capacity(text.len() + 1);
    let mut at = 0;
    for (byte, spelling) in decode_once(text) {
        decoded.push(byte);
        origins.push(at);
        at += spelling.len();
    }
    origins.push(at);
    (decoded, origins)
}

/// The name with which `text` ends.
pub(crate) fn last_name(text: &[u8]) -> &[u8] {
    let is_outside = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"-_.[]%".contains(byte);
    &text[text.iter().rposition(is_outside).map_or(0, |at| at + 1)..]
}

pub(crate) fn leading(text: &[u8], belongs: impl Fn(u8) -> bool) -> &[u8] {
    &text[..text.iter().position(|&byte| !belongs(byte)).unwrap_or(text.len())]
}

/// What lies between the separators, each with its start.
fn pieces(text: &[u8], is_separator: impl Fn(u8) -> bool) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    let with_start = move |piece| {
        let start = next;
        next += <[u8]>::len(piece) + 1;
        (start, piece)
    };
    text.split(move |&byte| is_separator(byte)).map(with_start).filter(|(_, piece)| !piece.is_empty())
}

const SCHEMES: &[&str] =
    &["basic", "bearer", "digest", "negotiate", "ntlm", "dpop", "token", "aws4-hmac-sha256"];
const MAX_ESCAPES: u8 = 2;
const SHORTEST_TOKEN: usize = 16;
