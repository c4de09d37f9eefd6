//! A serde deserializer over parsed TOML. It is ours for three things that the `toml` crate's lacks: unknown
//! keys are refused without an attribute that an author could forget, errors keep their kind and position, and
//! keys and enum values match in any letter case.

use std::ops::Range;

use phasegate_module::config::{ConfigError, Spanned};
use serde::{
    Deserialize, Deserializer,
    de::{
        DeserializeSeed, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer,
    },
};
use toml::de::DeValue;

/// A value in a [`Document`](crate::Document).
#[derive(Clone, Copy)]
pub struct Node<'a> {
    value: Value<'a>,
    start: usize,
    end: usize,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Toml(&'a DeValue<'a>),
    Key(&'a str),
}

impl<'a> Node<'a> {
    pub(crate) fn root(table: &'a DeValue<'a>) -> Self {
        Self::at(Value::Toml(table), 0..0)
    }

    /// Reads the value as a `T`.
    pub fn read<T: Deserialize<'a>>(self) -> Result<T, ConfigError> {
        self.place(T::deserialize(self))
    }

    /// The value under `key`, in any letter case, if this is a table that has it.
    pub fn child(self, key: &str) -> Option<Self> {
        self.entries().ok()?.find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, child)| child)
    }

    /// The keys and values of this table, in the file's order.
    pub fn entries(self) -> Result<impl Iterator<Item = (Spanned<&'a str>, Self)>, ConfigError> {
        let Value::Toml(DeValue::Table(table)) = self.value else { return Err(self.mismatch("a table")) };
        Ok(table.iter().map(|(key, value)| (Spanned::new(&**key.get_ref(), key.span()), Self::of(value))))
    }

    /// Whether this is a table.
    pub fn is_table(self) -> bool {
        matches!(self.value, Value::Toml(DeValue::Table(_)))
    }

    /// The items of this list, or none if it is no list.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let items = if let Value::Toml(DeValue::Array(items)) = self.value { &items[..] } else { &[] };
        items.iter().map(Self::of)
    }

    /// The node's position, to point errors at.
    pub fn spot(self) -> Spanned<()> {
        Spanned::new((), self.start..self.end)
    }

    fn of(item: &'a toml::Spanned<DeValue<'a>>) -> Self {
        Self::at(Value::Toml(item.get_ref()), item.span())
    }

    fn at(value: Value<'a>, span: Range<usize>) -> Self {
        Self { value, start: span.start, end: span.end }
    }

    fn place<T>(self, result: Result<T, ConfigError>) -> Result<T, ConfigError> {
        result.map_err(|error| error.at(&self.spot()))
    }

    fn text(self) -> Option<&'a str> {
        match self.value {
            Value::Toml(DeValue::String(text)) => Some(text),
            Value::Toml(_) => None,
            Value::Key(key) => Some(key),
        }
    }

    fn mismatch(self, expected: &str) -> ConfigError {
        let found = match self.value {
            Value::Key(_) | Value::Toml(DeValue::String(_)) => "a string",
            Value::Toml(DeValue::Integer(_)) => "a whole number",
            Value::Toml(DeValue::Float(_)) => "a fraction",
            Value::Toml(DeValue::Boolean(_)) => "true or false",
            Value::Toml(DeValue::Datetime(_)) => "a date",
            Value::Toml(DeValue::Array(_)) => "a list",
            Value::Toml(DeValue::Table(_)) => "a table",
        };
        self.spot().error(format!("expected {expected}, found {found}"))
    }

    fn integer(self, min: i64, max: i64) -> Result<i64, ConfigError> {
        let Value::Toml(DeValue::Integer(number)) = self.value else {
            return Err(self.mismatch("a whole number"));
        };
        let out_of_range = || self.spot().error(format!("expected a number from {min} to {max}"));
        let number = i64::from_str_radix(number.as_str(), number.radix()).ok();
        number.filter(|number| (min..=max).contains(number)).ok_or_else(out_of_range)
    }

    fn table(
        self,
        keys: Option<&'static [&'static str]>,
    ) -> Result<impl MapAccess<'a, Error = ConfigError>, ConfigError> {
        Ok(Table { entries: self.entries()?, keys, seen: Vec::new(), value: None })
    }
}

macro_rules! integers {
    ($($method:ident $type:ty)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
            self.place(visitor.visit_i64(self.integer(<$type>::MIN as i64, <$type>::MAX.try_into().unwrap_or(i64::MAX))?))
        }
    )*};
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = ConfigError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        self.place(match self.value {
            Value::Key(key) => visitor.visit_borrowed_str(key),
            Value::Toml(DeValue::String(text)) => visitor.visit_borrowed_str(text),
            Value::Toml(DeValue::Integer(_)) => visitor.visit_i64(self.integer(i64::MIN, i64::MAX)?),
            Value::Toml(DeValue::Float(float)) => {
                float.as_str().parse().map_err(Error::custom).and_then(|float| visitor.visit_f64(float))
            }
            Value::Toml(DeValue::Boolean(boolean)) => visitor.visit_bool(*boolean),
            Value::Toml(DeValue::Datetime(date)) => visitor.visit_string(date.to_string()),
            Value::Toml(DeValue::Array(items)) => {
                let mut items = Items(items.iter().map(Self::of));
                let read = visitor.visit_seq(&mut items);
                read.and_then(|read| {
                    items.0.next().map_or(Ok(read), |extra| Err(extra.spot().error("one item too many")))
                })
            }
            Value::Toml(DeValue::Table(_)) => visitor.visit_map(self.table(None)?),
        })
    }

    integers!(deserialize_u8 u8 deserialize_u16 u16 deserialize_u32 u32 deserialize_u64 u64);
    integers!(deserialize_i8 i8 deserialize_i16 i16 deserialize_i32 i32 deserialize_i64 i64);

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        match self.value {
            Value::Toml(DeValue::Float(_) | DeValue::Integer(_)) => self.deserialize_any(visitor),
            _ => Err(self.mismatch("a number without quotes")),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        match self.value {
            Value::Toml(DeValue::Boolean(_)) => self.deserialize_any(visitor),
            _ => Err(self.mismatch("true or false")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        self.place(
            visitor.visit_borrowed_str(self.text().ok_or_else(|| self.mismatch("a string in quotes"))?),
        )
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        match self.value {
            Value::Toml(DeValue::Array(_)) => self.deserialize_any(visitor),
            Value::Toml(DeValue::Table(_)) => Err(self.mismatch("a list of tables, written [[like.this]]")),
            _ => Err(self.mismatch("a list in [brackets]")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        self.place(visitor.visit_map(self.table(None)?))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ConfigError> {
        self.place(visitor.visit_map(self.table(Some(keys))?))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ConfigError> {
        self.place(match (self.text(), self.entries().map(Iterator::count)) {
            (Some(text), _) => {
                visitor.visit_enum(spelled_as(variants, text).unwrap_or(text).into_deserializer())
            }
            (_, Ok(1)) => visitor.visit_enum(MapAccessDeserializer::new(self.table(Some(variants))?)),
            _ => Err(self.mismatch(&format!("one of: {}", variants.join(", ")))),
        })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        self.place(visitor.visit_some(self))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        match self.entries()?.next() {
            Some((key, _)) => Err(ConfigError::unknown("key", &key, []).at(&key)),
            None => visitor.visit_unit(),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ConfigError> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ConfigError> {
        self.place(visitor.visit_newtype_struct(self))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _length: usize,
        visitor: V,
    ) -> Result<V::Value, ConfigError> {
        if name == Spanned::<()>::MARKER {
            return self.place(visitor.visit_seq(Position { node: self, taken: 0 }));
        }
        self.deserialize_seq(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ConfigError> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any!(i128 u128 char str bytes byte_buf tuple identifier);
}

fn spelled_as(valid: &[&'static str], text: &str) -> Option<&'static str> {
    let exact = valid.iter().find(|name| **name == text);
    exact.or_else(|| valid.iter().find(|name| name.eq_ignore_ascii_case(text))).copied()
}

struct Table<'de, I> {
    entries: I,
    /// The keys allowed, if they are fixed.
    keys: Option<&'static [&'static str]>,
    seen: Vec<&'static str>,
    value: Option<Node<'de>>,
}

impl<'de, I: Iterator<Item = (Spanned<&'de str>, Node<'de>)>> MapAccess<'de> for Table<'de, I> {
    type Error = ConfigError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, ConfigError> {
        let Some((key, value)) = self.entries.next() else { return Ok(None) };
        self.value = Some(value);
        let mut name = *key;
        if let Some(keys) = self.keys {
            let known =
                spelled_as(keys, name).ok_or_else(|| ConfigError::unknown_field(name, keys).at(&key))?;
            if self.seen.contains(&known) {
                return Err(ConfigError::duplicate_field(known).at(&key));
            }
            self.seen.push(known);
            name = known;
        }
        let node = Node::at(Value::Key(name), key.span());
        node.place(seed.deserialize(node)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, ConfigError> {
        let node = self.value.take().ok_or_else(|| ConfigError::new("a value was read before its key"))?;
        node.place(seed.deserialize(node))
    }
}

struct Items<I>(I);

impl<'de, I: Iterator<Item = Node<'de>>> SeqAccess<'de> for Items<I> {
    type Error = ConfigError;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, ConfigError> {
        self.0.next().map(|node| node.place(seed.deserialize(node))).transpose()
    }
}

/// What [`Spanned`] reads: the start, the end and the value.
struct Position<'de> {
    node: Node<'de>,
    taken: u8,
}

impl<'de> SeqAccess<'de> for Position<'de> {
    type Error = ConfigError;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, ConfigError> {
        self.taken += 1;
        match self.taken {
            1 => seed.deserialize(self.node.start.into_deserializer()).map(Some),
            2 => seed.deserialize(self.node.end.into_deserializer()).map(Some),
            _ => seed.deserialize(self.node).map(Some),
        }
    }
}
