//! A deserializer that leads a type to one place within it, and stops with what the type asks for there.
//!
//! It never has to make up a value, which a type that checks itself would refuse.

use std::fmt;

use phasegate_module::config::Spanned;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Expected, IntoDeserializer, MapAccess,
    SeqAccess, Unexpected, VariantAccess, Visitor,
    value::{MapDeserializer, SeqDeserializer},
};

use super::Shape;

/// One step into a value.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    Item,
    /// Of a table, a map or a choice.
    Key(&'static str),
}

/// What a type asks for.
#[derive(Debug)]
pub(super) enum Found {
    Leaf(Shape),
    List,
    Map,
    Table(&'static [&'static str]),
    Choice(&'static [&'static str]),
    /// A choice that holds nothing.
    Word,
}

pub(super) fn probe<T: DeserializeOwned>(path: &[Turn]) -> Found {
    let ask = |sample| T::deserialize(Probe { path, sample }).err();
    match ask(None) {
        Some(Stop::Found(found)) => found,
        // It takes values of several types, so each is offered in turn.
        Some(Stop::Open(expected)) => {
            let is_taken = |sample: &&'static str| !matches!(ask(Some(sample)), Some(Stop::WrongType));
            Found::Leaf(Shape::Plain(SAMPLES.into_iter().filter(is_taken).collect(), expected))
        }
        _ => Found::Leaf(Shape::Any),
    }
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [Turn],
    /// The JSON type to offer at the end of the path.
    sample: Option<&'static str>,
}

#[derive(Debug)]
enum Stop {
    Found(Found),
    /// The type leaves the choice to the text, and says this of what it expects.
    Open(String),
    WrongType,
    Other,
}

impl<'a> Probe<'a> {
    /// The way into what is `found` here. At the end of the path there is none.
    fn enter(self, found: Found) -> Result<Inside<'a>, Stop> {
        let [turn, path @ ..] = self.path else { return Err(Stop::Found(found)) };
        Ok(Inside { turn: *turn, rest: Some(Probe { path, ..self }) })
    }
}

fn plain<T>(json_type: &'static str) -> Result<T, Stop> {
    Err(Stop::Found(Found::Leaf(Shape::Plain(vec![json_type], String::new()))))
}

macro_rules! leaves {
    ($($method:ident => $stop:expr,)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Stop> {
            $stop
        }
    )*};
}

fn integer<T>(least: impl Into<i64>, most: impl Into<i64>) -> Result<T, Stop> {
    Err(Stop::Found(Found::Leaf(Shape::Integer(least.into(), most.into()))))
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Stop;

    leaves! {
        deserialize_bool => plain("boolean"),
        deserialize_u8 => integer(0, u8::MAX),
        deserialize_u16 => integer(0, u16::MAX),
        deserialize_u32 => integer(0, u32::MAX),
        deserialize_u64 => integer(0, i64::MAX),
        deserialize_i8 => integer(i8::MIN, i8::MAX),
        deserialize_i16 => integer(i16::MIN, i16::MAX),
        deserialize_i32 => integer(i32::MIN, i32::MAX),
        deserialize_i64 => plain("integer"),
        deserialize_f32 => plain("number"),
        deserialize_f64 => plain("number"),
        deserialize_str => plain("string"),
        deserialize_string => plain("string"),
        deserialize_unit => Err(Stop::Found(Found::Table(&[]))),
        deserialize_ignored_any => Err(Stop::Other),
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        match self.sample {
            None => Err(Stop::Open(format!("{}", &visitor as &dyn Expected))),
            Some("string") => visitor.visit_str("a"),
            Some("integer") => visitor.visit_i64(1),
            Some("number") => visitor.visit_f64(0.5),
            Some("boolean") => visitor.visit_bool(true),
            Some("array") => visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<u8>())),
            Some(_) => visitor.visit_map(MapDeserializer::new(std::iter::empty::<(u8, u8)>())),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_seq(self.enter(Found::List)?)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_map(self.enter(Found::Map)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_map(self.enter(Found::Table(keys))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_enum(self.enter(Found::Choice(words))?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        if name == Spanned::<()>::MARKER {
            visitor.visit_seq(Positioned { value: Some(self), taken: 0 })
        } else {
            plain("array")
        }
    }

    serde::forward_to_deserialize_any!(char bytes byte_buf tuple identifier);
}

/// A list, a table or a choice with just the one entry that the path leads to.
struct Inside<'a> {
    turn: Turn,
    rest: Option<Probe<'a>>,
}

impl<'de> SeqAccess<'de> for Inside<'_> {
    type Error = Stop;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Stop> {
        self.rest.take().map(|rest| seed.deserialize(rest)).transpose()
    }
}

impl<'de> MapAccess<'de> for Inside<'_> {
    type Error = Stop;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Stop> {
        match self.turn {
            Turn::Key(key) if self.rest.is_some() => seed.deserialize(Key(key)).map(Some),
            _ => Ok(None),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Stop> {
        seed.deserialize(self.rest.take().ok_or(Stop::Other)?)
    }
}

impl<'de, 'a> EnumAccess<'de> for Inside<'a> {
    type Error = Stop;
    type Variant = Probe<'a>;

    fn variant_seed<V: DeserializeSeed<'de>>(mut self, seed: V) -> Result<(V::Value, Probe<'a>), Stop> {
        self.next_key_seed(seed)?.zip(self.rest).ok_or(Stop::Other)
    }
}

impl<'de> VariantAccess<'de> for Probe<'_> {
    type Error = Stop;

    fn unit_variant(self) -> Result<(), Stop> {
        Err(Stop::Found(Found::Word))
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Stop> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, _: V) -> Result<V::Value, Stop> {
        plain("array")
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_struct("", keys, visitor)
    }
}

/// A key, which may be read as a [`Spanned`].
struct Key(&'static str);

impl<'de> Deserializer<'de> for Key {
    type Error = Stop;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_seq(Positioned { value: Some(self), taken: 0 })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct seq tuple
        map struct enum identifier ignored_any
    }
}

/// What a [`Spanned`] reads: a start, an end and the value.
struct Positioned<D> {
    value: Option<D>,
    taken: u8,
}

impl<'de, D: Deserializer<'de, Error = Stop>> SeqAccess<'de> for Positioned<D> {
    type Error = Stop;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Stop> {
        self.taken += 1;
        match self.taken {
            1 | 2 => seed.deserialize(0usize.into_deserializer()).map(Some),
            _ => self.value.take().map(|value| seed.deserialize(value)).transpose(),
        }
    }
}

impl de::Error for Stop {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Other
    }

    fn invalid_type(_: Unexpected<'_>, _: &dyn Expected) -> Self {
        Self::WrongType
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Stop {}

const SAMPLES: [&str; 6] = ["string", "integer", "number", "boolean", "array", "object"];
