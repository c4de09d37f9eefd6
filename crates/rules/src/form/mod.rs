//! The fields of a request's body, in each encoding that frameworks read as a form.
//!
//! Every name and value is given as it would stand in a query, so one rule holds for all encodings.

mod json;
mod multipart;

use phasegate_module::host::ReadFacts;
use phasegate_module::input::Facts;

use crate::value::Buffer;

/// Takes a field's name and value, and says whether it is the one looked for.
type FieldTest<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> bool;

/// The body may hold fields that [`any`] does not find.
pub(crate) struct Unreadable;

/// Whether `test` accepts a field.
pub(crate) fn any(facts: Facts<'_>, test: FieldTest<'_>) -> bool {
    search(facts, test).unwrap_or(false)
}

/// Whether [`any`] sees every field that an origin could.
pub(crate) fn is_readable(facts: Facts<'_>) -> bool {
    search(facts, &mut |_, _| false).is_ok()
}

/// A name without `=` has the empty value.
pub(crate) fn pairs(list: &[u8], separator: u8) -> impl Iterator<Item = (&[u8], &[u8])> {
    let items = list.split(move |&byte| byte == separator).map(<[u8]>::trim_ascii);
    items.filter(|item| !item.is_empty()).map(|item| {
        let mut halves = item.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
        (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
    })
}

fn search(facts: Facts<'_>, test: FieldTest<'_>) -> Result<bool, Unreadable> {
    let body = facts.body();
    if body.bytes.is_empty() {
        return Ok(false);
    }
    let mut types = facts.request_headers().all("content-type");
    // Some origins read a body without a type as a form.
    let content_type = types.next().filter(|it| !it.is_empty()).unwrap_or(URLENCODED);
    let essence =
        content_type.split(|byte| b";, \t".contains(byte)).next().unwrap_or_default().to_ascii_lowercase();

    let mut test_decoded = |name: &[u8], value: &[u8]| test(&escaped(name), &escaped(value));
    let is_labelled_json = essence.ends_with(b"/json") || essence.ends_with(b"+json");
    if !is_labelled_json && json::search_unlabelled(body, &mut test_decoded)? {
        return Ok(true);
    }
    let found = if essence.starts_with(b"multipart/") {
        multipart::search(content_type, body, &mut test_decoded)?
    } else if is_labelled_json {
        json::search(body, &mut test_decoded)?
    } else if essence == b"text/plain" {
        pairs(body.bytes, b'\n').any(|(name, value)| test_decoded(name, value))
    } else if essence.starts_with(URLENCODED) {
        pairs(body.bytes, b'&').any(|(name, value)| test(name, value))
    } else if types.clone().next().is_none() && !content_type.contains(&b',') {
        return Ok(false);
    } else {
        false
    };
    // Origins differ in which of two types they believe.
    let is_in_doubt =
        types.next().is_some() || content_type.contains(&b',') || has_unreadable_charset(content_type);
    if !found && is_in_doubt { Err(Unreadable) } else { Ok(found) }
}

/// Whether it names a character set in which ASCII is not itself, as in UTF-16 and EBCDIC.
fn has_unreadable_charset(content_type: &[u8]) -> bool {
    pairs(content_type, b';')
        .any(|(name, value)| name.eq_ignore_ascii_case(b"charset") && !keeps_ascii(value))
}

fn keeps_ascii(charset: &[u8]) -> bool {
    const FAMILIES: [&str; 12] = [
        "utf-8",
        "utf8",
        "us-ascii",
        "iso-8859-",
        "latin",
        "windows-125",
        "koi8-",
        "gb",
        "big5",
        "euc-",
        "shift_jis",
        "windows-31j",
    ];
    let name = charset.strip_prefix(b"\"").unwrap_or(charset).to_ascii_lowercase();
    FAMILIES.iter().any(|family| name.starts_with(family.as_bytes()))
}

/// Escapes only what decoding would change.
fn escaped(decoded: &[u8]) -> Buffer {
    let mut out = Buffer::new();
    for &byte in decoded {
        match byte {
            b'%' => out.extend_from_slice(b"%25"),
            b'+' => out.extend_from_slice(b"%2B"),
            _ => out.push(byte),
        }
    }
    out
}

const URLENCODED: &[u8] = b"application/x-www-form-urlencoded";
