//! Every path that an origin might take a request's path for.
//!
//! An origin, with the proxies before it, takes some of a few [steps](STEPS) in some order. Trying all of them
//! until nothing new comes out gives the readings without a list of servers.

use alloc::{string::String, vec, vec::Vec};

use super::{decode_once, is_normal, push_readable};

/// The path has so many readings that judging each would cost too much.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyReadings;

/// The readings of `raw`, each once. All are decoded at least once and have no repeated slash, as rules expect.
pub fn readings(raw: &str) -> Result<Vec<String>, TooManyReadings> {
    if is_normal(raw.as_bytes()) {
        return Ok(vec![raw.into()]);
    }
    let mut forms = vec![Form { bytes: raw.into(), is_decoded: !raw.contains('%') }];
    let mut done = 0;
    while done < forms.len() {
        for step in STEPS {
            let next = step(&forms[done]);
            if !forms.contains(&next) {
                forms.push(next);
            }
        }
        if forms.len() > MAX_FORMS {
            return Err(TooManyReadings);
        }
        done += 1;
    }

    let mut found = Vec::new();
    for form in forms.iter().filter(|form| form.is_decoded && merge_slashes(form) == **form) {
        let mut reading = String::new();
        push_readable(&form.bytes, &mut reading);
        if !found.contains(&reading) {
            found.push(reading);
        }
    }
    if found.len() > MAX_READINGS { Err(TooManyReadings) } else { Ok(found) }
}

/// A path after some steps.
#[derive(PartialEq, Eq)]
struct Form {
    bytes: Vec<u8>,
    is_decoded: bool,
}

impl Form {
    fn segments(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.split(|&byte| byte == b'/')
    }

    fn with(&self, bytes: Vec<u8>) -> Self {
        Self { is_decoded: self.is_decoded || !bytes.contains(&b'%'), bytes }
    }
}

const STEPS: [fn(&Form) -> Form; 6] =
    [decode, decode_within_segments, turn_backslashes, drop_parameters, merge_slashes, resolve_dots];

fn decode(form: &Form) -> Form {
    Form { bytes: decode_once(&form.bytes).map(|(byte, _)| byte).collect(), is_decoded: true }
}

/// As a router does that splits the path first: `%2F` stays a part of its segment.
fn decode_within_segments(form: &Form) -> Form {
    let mut bytes = Vec::with_capacity(form.bytes.len());
    for (byte, spelling) in decode_once(&form.bytes) {
        match (byte, spelling) {
            (b'/', [b'%', ..]) => bytes.extend_from_slice(b"%2F"),
            _ => bytes.push(byte),
        }
    }
    Form { bytes, is_decoded: true }
}

fn turn_backslashes(form: &Form) -> Form {
    form.with(form.bytes.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect())
}

fn drop_parameters(form: &Form) -> Form {
    let names = form.segments().map(|segment| segment.split(|&byte| byte == b';').next().unwrap_or_default());
    form.with(names.collect::<Vec<_>>().join(&b'/'))
}

fn merge_slashes(form: &Form) -> Form {
    let mut bytes = form.bytes.clone();
    bytes.dedup_by(|later, earlier| *later == b'/' && *earlier == b'/');
    form.with(bytes)
}

fn resolve_dots(form: &Form) -> Form {
    form.with(super::spelled::kept_segments(form.segments()).join(&b'/'))
}

/// No step lengthens a path, so these bound the work by a multiple of its length.
const MAX_FORMS: usize = 64;
const MAX_READINGS: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_read_a_path_is_found() {
        for (raw, expected) in [
            ("/a/b", &["/a/b"][..]),
            ("//caf%C3%A9/a%20b", &["/café/a b"]),
            ("/a;x.php", &["/a", "/a;x.php"]),
            ("/a%2fb", &["/a%2Fb", "/a/b"]),
            ("/my%2520file", &["/my file", "/my%20file"]),
            ("/admin/..;/cart", &["/admin/../cart", "/admin/..;/cart", "/cart"]),
            ("/a//../b", &["/a/../b", "/a/b", "/b"]),
            ("/x/../admin/%2e%2e/y", &["/admin/../y", "/x/../admin/../y", "/y"]),
            ("/a\\b", &["/a/b", "/a\\b"]),
        ] {
            let mut found = readings(raw).unwrap();
            found.sort();
            assert_eq!(found, expected, "{raw}");
        }
    }

    #[test]
    fn escapes_nested_without_end_are_refused() {
        assert_eq!(readings(&alloc::format!("/%{}61", "25".repeat(30_000))), Err(TooManyReadings));
    }
}
