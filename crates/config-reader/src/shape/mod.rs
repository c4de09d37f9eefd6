//! The shape of a config type, for `phasegate schema`. It is found by asking the type's `Deserialize`, so a module derives nothing else.

mod probe;

use probe::{Found, Turn};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// What a config value may be.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    /// Nothing is known.
    Any,
    /// Any of these JSON types, with a few words on what is expected, which may be none.
    Plain(Vec<&'static str>, String),
    /// A whole number in this range.
    Integer(i64, i64),
    /// A list of these.
    List(Box<Shape>),
    /// A table with any keys.
    Map(Box<Shape>),
    /// A table with some of these keys.
    Table(Vec<(&'static str, Shape)>),
    /// One of these words, or, for those with a shape, a table with that one key.
    Choice(Vec<(&'static str, Option<Shape>)>),
}

impl Shape {
    /// The shape of `T`.
    pub fn of<T: DeserializeOwned>() -> Self {
        Self::at::<T>(&mut Vec::new(), &mut Vec::new())
    }

    /// The same with `shape` at `path`: keys with dots between them, among which `*` is any key of a map.
    #[must_use]
    pub fn with(mut self, path: &str, shape: Self) -> Self {
        let place = path.split('.').try_fold(&mut self, |parent, key| match parent {
            Self::Map(values) => Some(&mut **values),
            Self::Table(keys) => keys.iter_mut().find(|(name, _)| *name == key).map(|(_, child)| child),
            _ => None,
        });
        *place.expect("the path is written beside the type that has it") = shape;
        self
    }

    /// The shape of this table's `key`.
    pub fn at_key(&self, key: &str) -> Self {
        let Self::Table(keys) = self else { return Self::Any };
        keys.iter().find(|(name, _)| *name == key).map_or(Self::Any, |(_, shape)| shape.clone())
    }

    /// The same table with only the keys that are kept.
    #[must_use]
    pub fn keeping(mut self, is_kept: impl Fn(&str) -> bool) -> Self {
        if let Self::Table(keys) = &mut self {
            keys.retain(|(key, _)| is_kept(key));
        }
        self
    }

    /// A JSON Schema, without the line that names its draft.
    pub fn to_schema(&self) -> Value {
        match self {
            Self::Any => json!({}),
            Self::Plain(types, expected) => {
                let mut schema =
                    json!({ "type": if let [only] = types[..] { json!(only) } else { json!(types) } });
                if !expected.is_empty() {
                    schema["description"] = json!(expected);
                }
                schema
            }
            Self::Integer(least, most) => json!({ "type": "integer", "minimum": least, "maximum": most }),
            Self::List(item) => json!({ "type": "array", "items": item.to_schema() }),
            Self::Map(value) => json!({ "type": "object", "additionalProperties": value.to_schema() }),
            Self::Table(keys) => table(keys.iter().map(|(key, shape)| (*key, shape))),
            Self::Choice(choices) => {
                let words: Vec<_> =
                    choices.iter().filter(|(_, shape)| shape.is_none()).map(|(word, _)| word).collect();
                let tables = table(choices.iter().filter_map(|(key, shape)| Some((*key, shape.as_ref()?))));
                if words.len() == choices.len() {
                    json!({ "enum": words })
                } else {
                    json!({ "anyOf": [{ "enum": words }, tables] })
                }
            }
        }
    }

    /// `within` are the tables and choices that `path` has led through. A type that holds itself is not followed.
    fn at<T: DeserializeOwned>(path: &mut Vec<Turn>, within: &mut Vec<&'static [&'static str]>) -> Self {
        let found = probe::probe::<T>(path);
        let names = if let Found::Table(names) | Found::Choice(names) = found { names } else { &[] };
        if path.len() > MAX_DEPTH || (!names.is_empty() && within.contains(&names)) {
            return Self::Any;
        }
        within.push(names);
        let mut below = |turn| {
            path.push(turn);
            let is_word = matches!(probe::probe::<T>(path), Found::Word);
            let shape = (!is_word).then(|| Self::at::<T>(path, within));
            path.pop();
            shape
        };
        let shape = match found {
            Found::Leaf(shape) => shape,
            Found::Word => Self::Any,
            Found::List => Self::List(below(Turn::Item).unwrap_or(Self::Any).into()),
            Found::Map => Self::Map(below(Turn::Key("a")).unwrap_or(Self::Any).into()),
            Found::Table(keys) => Self::Table(
                keys.iter().map(|&key| (key, below(Turn::Key(key)).unwrap_or(Self::Any))).collect(),
            ),
            Found::Choice(words) => {
                Self::Choice(words.iter().map(|&word| (word, below(Turn::Key(word)))).collect())
            }
        };
        within.pop();
        shape
    }
}

fn table<'a>(keys: impl Iterator<Item = (&'a str, &'a Shape)>) -> Value {
    let properties: Map<_, _> = keys.map(|(key, shape)| (key.into(), shape.to_schema())).collect();
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

const MAX_DEPTH: usize = 32;

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use phasegate_module::prelude::*;

    use super::*;

    #[derive(Deserialize)]
    #[expect(dead_code, reason = "only its shape is read")]
    struct Rule {
        url: Spanned<Url>,
        per: Option<TimeSpan>,
        weights: BTreeMap<HeaderName, Vec<u8>>,
        by: Key,
        inner: Vec<Rule>,
    }

    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    #[expect(dead_code, reason = "only its shape is read")]
    enum Key {
        Ip,
        Cookie(String),
    }

    #[test]
    fn a_shape_is_found_past_values_that_check_themselves() {
        let text = || Shape::Plain(vec!["string"], String::new());
        let expected = Shape::Table(vec![
            ("url", text()),
            ("per", Shape::Plain(vec!["string", "integer"], r#"a duration such as "10s""#.into())),
            ("weights", Shape::Map(Shape::List(Shape::Integer(0, 255).into()).into())),
            ("by", Shape::Choice(vec![("ip", None), ("cookie", Some(text()))])),
            ("inner", Shape::List(Shape::Any.into())),
        ]);
        assert_eq!(Shape::of::<Rule>(), expected);
    }
}
