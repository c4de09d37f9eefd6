//! Between the path of a URL and the name of a file. A path is decoded once, so each name has its own URL.

use phasegate_http_head::path::push_escape;

/// The name that `path` stands for, with a leading slash, and with no empty, `.` or `..` segment. It keeps a closing
/// slash. `None` if it holds a NUL.
pub fn decode(path: &str) -> Option<Vec<u8>> {
    if path.starts_with('/')
        && !path.contains(['%', '\0'])
        && !path.as_bytes().windows(2).any(|pair| matches!(pair, b"//" | b"/."))
    {
        return Some(path.into());
    }
    let decoded = unescape(path);
    let mut segments = Vec::new();
    let mut is_folder = true;
    for segment in decoded.split(|&byte| byte == b'/') {
        is_folder = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            segments.pop();
        } else if !is_folder {
            segments.push(segment);
        }
    }
    segments.extend(is_folder.then_some(&b""[..]));
    (!decoded.contains(&0)).then(|| [&b"/"[..], &segments.join(&b'/')].concat())
}

/// The path that [`decode`] reads as `name`. It has no `\`, so a browser cannot take it for another host.
pub fn encode(name: &[u8]) -> String {
    let mut path = String::new();
    for &byte in name {
        if byte.is_ascii_alphanumeric() || b"/-._~!$&'()*+,=:@".contains(&byte) {
            path.push(byte.into());
        } else {
            push_escape(byte, &mut path);
        }
    }
    path
}

/// A `%` that starts no escape stands for itself.
fn unescape(path: &str) -> Vec<u8> {
    let mut pieces = path.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let digits = piece.get(..2).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let escaped = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(escaped.unwrap_or(b'%'));
        bytes.extend_from_slice(&piece.as_bytes()[if escaped.is_some() { 2 } else { 0 }..]);
    }
    bytes
}
