//! The few fields of a JSON log line that make a request. The others are passed over without being built.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

/// In the order of [`NAMES`].
#[derive(Default)]
pub(crate) struct Fields([Option<Value>; NAMES.len()]);

impl Fields {
    pub(crate) fn get(&self, name: &str) -> Option<&Value> {
        self.0[NAMES.iter().position(|known| *known == name)?].as_ref()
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
                Some(position) => self.0[position] = Some(object.next_value()?),
                None => _ = object.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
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

const NAMES: [&str; 9] =
    ["method", "target", "host", "scheme", "client_ip", "status", "time", "referer", "user_agent"];
