//! The few fields of a JSON log line that make a request. The others are passed over without being built.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

/// In the order of [`NAMES`].
#[derive(Default)]
pub(crate) struct Fields([Vec<u8>; NAMES.len()]);

impl Fields {
    /// The first of `names` that has a value. NGINX writes an empty text or `-` for none.
    pub(crate) fn first(&self, names: &[&str]) -> Option<&[u8]> {
        let value = |name: &&str| Some(&*self.0[NAMES.iter().position(|known| known == name)?]);
        names.iter().filter_map(value).find(|value| !matches!(*value, b"" | b"-"))
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(Key(position)) = object.next_key()? {
            match position {
                Some(position) if position < MAY_BE_NUMBERS => {
                    self.0[position] = match object.next_value()? {
                        Value::String(text) => text.into(),
                        other => other.to_string().into(),
                    }
                }
                Some(position) => {
                    self.0[position] = object.next_value::<Option<Bytes>>()?.unwrap_or_default().0
                }
                None => _ = object.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}

/// A string that need not be UTF-8: NGINX logs the bytes that the client sent.
#[derive(Default)]
struct Bytes(Vec<u8>);

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_bytes(Self::default())
    }
}

impl Visitor<'_> for Bytes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(bytes.into()))
    }
}

/// A key's position in [`NAMES`], in any letter case.
struct Key(Option<usize>);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_str(Self(None))
    }
}

impl Visitor<'_> for Key {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self, E> {
        Ok(Self(NAMES.iter().position(|name| name.eq_ignore_ascii_case(key))))
    }
}

/// Phasegate's keys, and the names of NGINX's variables.
#[rustfmt::skip]
const NAMES: [&str; 24] = [
    "status", "time", "timestamp", "@timestamp", "msec", "time_iso8601", "time_local",
    "request", "method", "request_method", "target", "request_uri", "uri", "args", "query_string",
    "host", "http_host", "scheme", "client_ip", "remote_addr", "referer", "http_referer", "user_agent", "http_user_agent",
];
/// So many of them, from the start.
const MAY_BE_NUMBERS: usize = 5;
