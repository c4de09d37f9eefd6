//! JSON values of a bounded size.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

/// A part of an entry that is held in memory. One with too many values is null, since a tree of small values takes
/// a hundred times the room of its text.
#[derive(Default)]
pub(super) struct Part(pub(super) Value);

impl<'de> Deserialize<'de> for Part {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let mut count = 0;
        let value = Counted(&mut count).deserialize(json)?;
        Ok(Self(if count > MAX_VALUES { Value::Null } else { value }))
    }
}

/// Builds a value and counts all that is in it. Past the limit it only reads on.
struct Counted<'a>(&'a mut usize);

impl<'de> DeserializeSeed<'de> for Counted<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        *self.0 += 1;
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Counted<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while *self.0 <= MAX_VALUES {
            let Some(item) = list.next_element_seed(Counted(self.0))? else { return Ok(items.into()) };
            items.push(item);
        }
        IgnoredAny.visit_seq(list).map(|_| Value::Null)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while *self.0 <= MAX_VALUES {
            let Some(key) = object.next_key()? else { return Ok(members.into()) };
            members.insert(key, object.next_value_seed(Counted(self.0))?);
        }
        IgnoredAny.visit_map(object).map(|_| Value::Null)
    }
}

/// Room for 10,000 headers, at three values each, beside cookies and arguments.
const MAX_VALUES: usize = 50_000;
