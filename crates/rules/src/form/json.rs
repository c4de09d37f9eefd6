//! The members of a JSON object, which Rails, Laravel and others take for a form's fields.

use alloc::{string::String, vec::Vec};
use core::fmt;

use phasegate_module::input::BodyPrefix;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{FieldTest, Unreadable};

/// A string gives its text, a list each of its items, and any other value its JSON.
pub(super) fn search(body: BodyPrefix<'_>, test: FieldTest<'_>) -> Result<bool, Unreadable> {
    let mut is_found = false;
    let mut reader = serde_json::Deserializer::from_slice(text(body));
    let read = reader.deserialize_map(Members { test, is_found: &mut is_found }).and_then(|()| reader.end());
    let is_json = || {
        read.is_ok()
            || serde_json::from_slice::<&RawValue>(text(body)).is_ok_and(|it| !it.get().starts_with('{'))
    };
    if is_found || !body.is_complete || is_json() { Ok(is_found) } else { Err(Unreadable) }
}

/// Like [`search`], for a body of another type, since many origins parse JSON without a look at the type. Such a
/// body need not be JSON at all.
pub(super) fn search_unlabelled(body: BodyPrefix<'_>, test: FieldTest<'_>) -> Result<bool, Unreadable> {
    if !text(body).trim_ascii_start().starts_with(b"{") {
        return Ok(false);
    }
    match search(body, test) {
        Err(Unreadable) if serde_json::from_slice::<&RawValue>(text(body)).is_err() => Ok(false),
        outcome => outcome,
    }
}

/// Many parsers skip a byte order mark (RFC 8259 §8.1).
fn text(body: BodyPrefix<'_>) -> &[u8] {
    body.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body.bytes)
}

/// Visits every member, since origins differ in which of two with one name they keep.
struct Members<'a, 'b> {
    test: FieldTest<'b>,
    is_found: &'a mut bool,
}

impl<'de> Visitor<'de> for Members<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
            let items: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or_else(|_| [value].into());
            for item in items {
                let text = serde_json::from_str::<String>(item.get());
                let text = text.as_deref().unwrap_or(item.get());
                *self.is_found = *self.is_found || (self.test)(name.as_bytes(), text.as_bytes());
            }
        }
        Ok(())
    }
}
