//! NGINX's ways of decoding and escaping a URI.

use phasegate_http_head::path::unhex;

/// Decodes `path` once, and resolves its dots. Returns whether it is one that NGINX accepts.
pub(crate) fn resolve(path: &[u8], merges_slashes: bool, out: &mut Vec<u8>) -> bool {
    if !path.starts_with(b"/") {
        return false;
    }
    if !path.contains(&b'%') && !path.windows(2).any(|pair| matches!(pair, b"/." | b"//")) {
        out.extend_from_slice(path);
        return true;
    }
    let Some(decoded) = decode(path) else { return false };
    let mut segments = decoded[1..].split(|&byte| byte == b'/').peekable();
    out.push(b'/');
    while let Some(segment) = segments.next() {
        match segment {
            b"." => {}
            b"" if merges_slashes => {}
            b".." => match out[..out.len() - 1].iter().rposition(|&byte| byte == b'/') {
                Some(slash) => out.truncate(slash + 1),
                None => {
                    out.clear();
                    return false;
                }
            },
            _ => {
                out.extend_from_slice(segment);
                out.extend(segments.peek().map(|_| b'/'));
            }
        }
    }
    true
}

/// `None` if it has a NUL, or a `%` without two digits.
pub(crate) fn decode(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut decoded = Vec::with_capacity(rest.len());
    while let Some(&byte) = rest.split_off_first() {
        let byte = if byte == b'%' {
            rest.split_off(..2).and_then(|digits| unhex(digits[0], digits[1]))?
        } else {
            byte
        };
        decoded.push(Some(byte).filter(|&byte| byte != 0)?);
    }
    Some(decoded)
}

/// Before its `?`, the URL of a `rewrite` that redirects loses the escapes of most printable characters.
pub(crate) fn unescape_redirect(mut rest: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(rest.len());
    while !rest.is_empty() && out.last() != Some(&b'?') {
        let (kept, length): (&[u8], _) = match *rest {
            [b'%', high, low, ..] => match unhex(high, low) {
                Some(byte @ b'&'..=b'~') => (&[byte], 3),
                Some(_) => (&rest[..3], 3),
                None if high.is_ascii_hexdigit() => (&[], 3),
                None => (&rest[1..2], 2),
            },
            [b'%', last] if !last.is_ascii_hexdigit() => (&rest[1..], 2),
            [b'%', ..] => (&[], rest.len()),
            _ => (&rest[..1], 1),
        };
        out.extend_from_slice(kept);
        rest = &rest[length..];
    }
    out.extend_from_slice(rest);
    out
}

pub(crate) fn escape_path(text: &[u8], out: &mut Vec<u8>) {
    escape(text, is_plain_in_path, out);
}

pub(crate) fn escape_argument(text: &[u8], out: &mut Vec<u8>) {
    escape(text, |byte| is_plain_in_path(byte) && !b"&+;".contains(&byte), out);
}

pub(crate) fn escape_component(text: &[u8], out: &mut Vec<u8>) {
    escape(text, |byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte), out);
}

/// The decoded path and the arguments of a target that a response names. `None` if it could lead out of its root.
pub(crate) fn read_target(target: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut path = target.to_vec();
    let args = split_args(&mut path);
    let path = decode(&path).or_else(|| Some(path).filter(|path| !path.windows(3).any(|it| it == b"%00")))?;
    let is_safe = !path.is_empty() && !path.split(|&byte| byte == b'/').any(|segment| segment == b"..");
    is_safe.then_some((path, args))
}

fn is_plain_in_path(byte: u8) -> bool {
    byte.is_ascii_graphic()
        && !matches!(byte, b'"' | b'#' | b'%' | b'<' | b'>' | b'?' | b'\\' | b'^' | b'`' | b'{' | b'|' | b'}')
}

pub(crate) fn escape(text: &[u8], is_kept: impl Fn(u8) -> bool, out: &mut Vec<u8>) {
    let digit = |value: u8| b"0123456789ABCDEF"[usize::from(value)];
    for &byte in text {
        if is_kept(byte) {
            out.push(byte)
        } else {
            out.extend_from_slice(&[b'%', digit(byte >> 4), digit(byte & 15)])
        }
    }
}

pub(crate) fn push_args(args: &[u8], out: &mut Vec<u8>) {
    if !args.is_empty() {
        out.push(b'?');
        out.extend_from_slice(args);
    }
}

/// Takes the part after the first `?` off `uri`.
pub(crate) fn split_args(uri: &mut Vec<u8>) -> Vec<u8> {
    let Some(mark) = uri.iter().position(|&byte| byte == b'?') else { return Vec::new() };
    let args = uri.split_off(mark + 1);
    uri.pop();
    args
}

/// Appends a header. A variable may hold a decoded line break, which must not start another.
pub(crate) fn append_header(headers: &mut phasegate_http_head::Headers, name: &str, value: &[u8]) {
    let is_safe = |byte: u8| !byte.is_ascii_control() || byte == b'\t';
    if value.iter().all(|&byte| is_safe(byte)) {
        return headers.append(name, value.trim_ascii());
    }
    let mut escaped = Vec::new();
    escape(value, is_safe, &mut escaped);
    headers.append(name, escaped.trim_ascii());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(path: &str, merges_slashes: bool) -> Option<String> {
        let mut out = Vec::new();
        resolve(path.as_bytes(), merges_slashes, &mut out).then(|| String::from_utf8(out).unwrap())
    }

    #[test]
    fn a_path_is_decoded_once_and_cannot_climb_out() {
        assert_eq!(resolved("/a//b/%2e%2E/c%2520/.", true).unwrap(), "/a/c%20/");
        assert_eq!(resolved("/a//b/../../c", false).unwrap(), "/a/c");
        assert_eq!(
            ["/..", "/a/%2e%2e%2f..", "/%00", "/%zz", "/%2", "*"].map(|path| resolved(path, true)),
            [const { None }; 6]
        );
    }
}
