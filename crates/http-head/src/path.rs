//! The normal form of a path: the one that rules see.
//!
//! Origins differ in what they undo before they route, so the normal form undoes all of it: escapes are
//! decoded until none is left, `\` counts as `/`, `;parameters` are dropped, repeated slashes merge, and `.`
//! and `..` are resolved. Control characters and bytes that are not UTF-8 stay escaped, in upper case.
//!
//! An origin that undoes less takes the path for another. [`readings`] lists all of those, and [`Spelled`] lets
//! a rule change one part of a path and keep the client's bytes for the rest.

mod readings;
mod spelled;

use alloc::{string::String, vec::Vec};

pub use readings::{TooManyReadings, readings};
pub use spelled::{Parameters, Spelled, without_dot_segments};

/// How far a path can be trusted to mean its normal form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Every origin takes the same segments for the path's start.
    Clear,
    /// Origins resolve the path to different places: it has a `..`, or a parameter that hides a slash.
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

/// Whether some origin finds a `..` segment in `raw`.
pub fn climbs(raw: &str) -> bool {
    let is_dots = |segment: &[u8]| segment == b".." || segment.starts_with(b"..;");
    !is_normal(raw.as_bytes()) && decode_fully(raw.as_bytes()).split(|&byte| is_slash(byte)).any(is_dots)
}

/// Appends `raw` in one spelling that names the same thing: slashes are merged, literal dots resolved, and only
/// what must be is escaped. A path that still [`climbs`] gets its normal form.
pub fn respell(raw: &str, out: &mut String) {
    let mut path = without_dot_segments(raw);
    if climbs(&path) {
        normalize(raw, &mut path);
        return encode(&path, out);
    }
    let mut after_slash = false;
    for (byte, spelling) in decode_once(path.as_bytes()) {
        let is_delimiter = spelling.len() == 1 && b"/!$&'()*+,;=:@".contains(&byte);
        if !is_delimiter && !byte.is_ascii_alphanumeric() && !b"-._~".contains(&byte) {
            push_escape(byte, out);
        } else if byte != b'/' || !after_slash {
            out.push(byte.into());
        }
        after_slash = spelling == b"/";
    }
}

/// The path as NGINX matches it: decoded once, with slashes merged and `.` and `..` resolved, and nothing more.
pub fn read_plainly(raw: &str) -> String {
    let decoded: Vec<u8> = decode_once(raw.as_bytes()).map(|(byte, _)| byte).collect();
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

/// Appends `bytes`, with `%XX` for each but those that `is_kept` accepts. It must accept only ASCII.
#[inline]
pub fn push_escaped(bytes: &[u8], is_kept: impl Fn(u8) -> bool, out: &mut String) {
    for &byte in bytes {
        if is_kept(byte) { out.push(byte.into()) } else { push_escape(byte, out) }
    }
}

/// Appends `%XX`.
pub fn push_escape(byte: u8, out: &mut String) {
    let digit = |value: u8| char::from(b"0123456789ABCDEF"[usize::from(value)]);
    out.extend(['%', digit(byte >> 4), digit(byte & 15)]);
}

/// Appends the path that `segments` lead to, and returns whether any was `..`.
fn resolve<'a>(segments: impl Iterator<Item = &'a [u8]>, out: &mut String) -> bool {
    let mut is_folder = true;
    let mut went_up = false;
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
        let needs_work = matches!(byte, b'%' | b'\\' | b';' | ..=0x1f | 0x7f)
            || (after_slash && matches!(byte, b'/' | b'.'));
        after_slash = byte == b'/';
        !needs_work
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

/// Each byte that `raw` stands for, with the bytes that spell it.
pub fn decode_once(mut raw: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    core::iter::from_fn(move || {
        let (byte, length) = match *raw {
            [] => return None,
            [b'%', high, low, ..] if let Some(byte) = unhex(high, low) => (byte, 3),
            [byte, ..] => (byte, 1),
        };
        Some((byte, raw.split_off(..length)?))
    })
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

/// The byte that two hexadecimal digits stand for.
#[inline]
pub fn unhex(high: u8, low: u8) -> Option<u8> {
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
