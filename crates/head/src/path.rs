//! The normal form of a path: the one that rules see.
//!
//! Origins differ in what they undo before they route, so the normal form undoes all of it: escapes are
//! decoded until none is left, `\` counts as `/`, `;parameters` are dropped, repeated slashes merge, and `.`
//! and `..` are resolved. Control characters and bytes that are not UTF-8 stay escaped, in upper case.

use alloc::{string::String, vec::Vec};

/// How far a path can be trusted to mean its normal form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// An origin reads the path as its normal form, or as something that it does not serve.
    Clear,
    /// Origins resolve the path to different places: it has a `..`, or a parameter that hides a slash.
    /// Rules hold only if the origin is sent the normal form.
    Ambiguous,
    /// The path holds a NUL, at which some origins cut it short.
    Invalid,
}

/// Writes the normal form of `raw` over `out`, in time linear in its length.
pub fn normalize(raw: &str, out: &mut String) -> Reading {
    out.clear();
    if is_normal(raw.as_bytes()) {
        out.push_str(raw);
        return Reading::Clear;
    }
    let decoded = decode_fully(raw.as_bytes());
    let segments = decoded.split(|&byte| is_slash(byte));
    let went_up =
        resolve(segments.map(|segment| segment.split(|&byte| byte == b';').next().unwrap_or_default()), out);
    match () {
        () if decoded.contains(&0) => Reading::Invalid,
        () if went_up || parameter_hides_slash(raw) => Reading::Ambiguous,
        () => Reading::Clear,
    }
}

/// The path as NGINX matches it: decoded once, with slashes merged and `.` and `..` resolved, and nothing more.
pub fn read_plainly(raw: &str) -> String {
    let (mut decoded, mut rest) = (Vec::new(), raw.as_bytes());
    while let [byte, after @ ..] = rest {
        let escaped = if let [b'%', high, low, ..] = *rest { unhex(high, low) } else { None };
        decoded.push(escaped.unwrap_or(*byte));
        rest = if escaped.is_some() { &after[2..] } else { after };
    }
    let mut out = String::new();
    resolve(decoded.split(|&byte| byte == b'/'), &mut out);
    out
}

/// Appends a path in normal form, escaped so that it can stand in a URL and has that same normal form.
pub fn encode(normal: &str, out: &mut String) {
    let bytes = normal.as_bytes();
    for (at, &byte) in bytes.iter().enumerate() {
        let is_escape =
            byte == b'%' && matches!(bytes[at + 1..], [high, low, ..] if unhex(high, low).is_some());
        if is_escape || byte.is_ascii_alphanumeric() || b"/-._~!$&'()*+,=:@".contains(&byte) {
            out.push(byte.into());
        } else {
            push_escape(byte, out);
        }
    }
}

/// Appends `%XX`.
pub fn push_escape(byte: u8, out: &mut String) {
    let digit = |value: u8| char::from(b"0123456789ABCDEF"[usize::from(value)]);
    out.extend(['%', digit(byte >> 4), digit(byte & 15)]);
}

/// Appends the path that `segments` lead to, and returns whether any was `..`.
fn resolve<'a>(segments: impl Iterator<Item = &'a [u8]>, out: &mut String) -> bool {
    let (mut is_folder, mut went_up) = (true, false);
    for segment in segments {
        is_folder = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            out.truncate(out.rfind('/').unwrap_or(0));
            went_up = true;
        } else if !is_folder {
            out.push('/');
            push_readable(segment, out);
        }
    }
    if is_folder {
        out.push('/');
    }
    went_up
}

fn is_normal(raw: &[u8]) -> bool {
    let mut after_slash = false;
    raw.iter().all(|&byte| {
        let odd = matches!(byte, b'%' | b'\\' | b';' | ..=0x1f | 0x7f)
            || (after_slash && matches!(byte, b'/' | b'.'));
        after_slash = byte == b'/';
        !odd
    })
}

/// A servlet container drops all of `;a%2Fb`; an origin that decodes first sees a new segment in it.
fn parameter_hides_slash(raw: &str) -> bool {
    raw.split('/').any(|segment| {
        let decoded = decode_fully(segment.as_bytes());
        decoded.iter().skip_while(|&&byte| byte != b';').any(|&byte| is_slash(byte))
    })
}

fn is_slash(byte: u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

/// Decodes again whatever decoding produces. Each step shortens the output, so the work stays linear.
fn decode_fully(raw: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(raw.len());
    for &byte in raw {
        out.push(byte);
        while let [.., b'%', high, low] = out[..]
            && let Some(decoded) = unhex(high, low)
        {
            out.truncate(out.len() - 3);
            out.push(decoded);
        }
    }
    out
}

fn unhex(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}

fn push_readable(segment: &[u8], out: &mut String) {
    for chunk in segment.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_ascii_control() { push_escape(character as u8, out) } else { out.push(character) }
        }
        chunk.invalid().iter().for_each(|&byte| push_escape(byte, out));
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{Reading::*, *};

    fn normal(raw: &str) -> (String, Reading) {
        let mut out = String::new();
        let reading = normalize(raw, &mut out);
        (out, reading)
    }

    #[test]
    fn each_spelling_has_its_documented_form() {
        for (raw, form, reading) in [
            ("/", "/", Clear),
            ("*", "*", Clear),
            ("/.well-known/a/", "/.well-known/a/", Clear),
            ("//admin", "/admin", Clear),
            ("/./admin/.", "/admin/", Clear),
            ("/%2561dmin", "/admin", Clear),
            ("/%25%36%31dmin", "/admin", Clear),
            ("/admin;v=1/users", "/admin/users", Clear),
            ("/a%2Fb/c%20d;v=1", "/a/b/c d", Clear),
            ("/caf%C3%A9/%ff%0d%0a/100%", "/café/%FF%0D%0A/100%", Clear),
            ("/x/../%61dmin", "/admin", Ambiguous),
            ("/a%2F..%2Fadmin", "/admin", Ambiguous),
            ("/x/..;/admin", "/admin", Ambiguous),
            ("/x\\..\\admin", "/admin", Ambiguous),
            ("/../../admin", "/admin", Ambiguous),
            ("/admin/%2e%2e/x", "/x", Ambiguous),
            ("/;x%2Fy/admin", "/y/admin", Ambiguous),
            ("/admin%00.png", "/admin%00.png", Invalid),
        ] {
            assert_eq!(normal(raw), (form.into(), reading), "{raw}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

        #[test]
        fn an_encoded_normal_form_is_clear_and_means_the_same(
            raw in r"/(/|\.|\.\.|\\|;|%|%25|%2e|%2F|%3F|%23|%0a|%ff|%C3|%A9|2|5|a|F|é){0,12}"
        ) {
            let (form, reading) = normal(&raw);
            prop_assume!(reading != Invalid);
            let mut encoded = String::new();
            encode(&form, &mut encoded);
            prop_assert_eq!(normal(&encoded), (form, Clear));
        }
    }
}
