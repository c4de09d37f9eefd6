//! Parsed TOML, with the position of every key and value.

use std::{borrow::Cow, ops::Range};

use phasegate_module::config::{self, ConfigError};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

#[derive(Debug, PartialEq)]
pub(super) enum Toml<'a> {
    String(Cow<'a, str>),
    /// `None` if it is beyond 64 bits.
    Integer(Option<i64>),
    Float(Box<str>),
    Boolean(bool),
    Datetime(Box<str>),
    Array(Vec<Item<'a>>),
    /// In the file's order.
    Table(Vec<Entry<'a>>),
}

#[derive(Debug, PartialEq)]
pub(super) struct Item<'a> {
    pub(super) value: Toml<'a>,
    pub(super) span: Range<usize>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Entry<'a> {
    pub(super) key: Cow<'a, str>,
    pub(super) key_span: Range<usize>,
    pub(super) item: Item<'a>,
}

impl<'a> Toml<'a> {
    /// What the `toml` crate makes of `text`.
    pub(super) fn parse(text: &'a str) -> Result<Self, ConfigError> {
        let table = DeTable::parse(text)
            .map_err(|error| error_at(error.span().unwrap_or_default(), error.message()))?;
        let mut error = None;
        let table = Self::table(table.into_inner(), 0, &mut error);
        error.map_or(Ok(table), Err)
    }

    /// The same as far as `text` is valid.
    pub(super) fn parse_what_can_be(text: &'a str) -> Self {
        Self::table(DeTable::parse_recoverable(text).0.into_inner(), 0, &mut None)
    }

    fn table(table: DeTable<'a>, depth: usize, error: &mut Option<ConfigError>) -> Self {
        let entry = |(key, value): (Spanned<Cow<'a, str>>, Spanned<DeValue<'a>>)| Entry {
            key_span: key.span(),
            key: key.into_inner(),
            item: Item::new(value, depth + 1, error),
        };
        Self::Table(table.into_iter().map(entry).collect())
    }
}

impl<'a> Item<'a> {
    fn new(value: Spanned<DeValue<'a>>, depth: usize, error: &mut Option<ConfigError>) -> Self {
        let span = value.span();
        let value = match value.into_inner() {
            value if depth > MAX_DEPTH => {
                error.get_or_insert_with(|| {
                    error_at(span.clone(), &format!("this is nested over {MAX_DEPTH} deep"))
                });
                take_apart(value);
                Toml::Table(Vec::new())
            }
            DeValue::String(text) => Toml::String(text),
            DeValue::Integer(number) => {
                Toml::Integer(i64::from_str_radix(number.as_str(), number.radix()).ok())
            }
            DeValue::Float(number) => Toml::Float(number.as_str().into()),
            DeValue::Boolean(boolean) => Toml::Boolean(boolean),
            DeValue::Datetime(date) => Toml::Datetime(date.to_string().into()),
            DeValue::Array(items) => {
                Toml::Array(items.into_iter().map(|item| Self::new(item, depth + 1, error)).collect())
            }
            DeValue::Table(table) => Toml::table(table, depth, error),
        };
        Self { value, span }
    }
}

/// Drops `value` without recursion.
fn take_apart(value: DeValue<'_>) {
    let mut parts = vec![value];
    while let Some(part) = parts.pop() {
        match part {
            DeValue::Array(items) => parts.extend(items.into_iter().map(Spanned::into_inner)),
            DeValue::Table(table) => parts.extend(table.into_iter().map(|(_, value)| value.into_inner())),
            _ => {}
        }
    }
}

fn error_at(span: Range<usize>, message: &str) -> ConfigError {
    config::Spanned::new((), span).error(message)
}

/// The `toml` crate bounds brackets and dotted keys apart. Together they could go deep enough to overflow a stack.
const MAX_DEPTH: usize = 128;
