//! Parsed TOML, with the position of every key and value.

use std::{borrow::Cow, ops::Range};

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

impl<'a> From<DeTable<'a>> for Toml<'a> {
    fn from(table: DeTable<'a>) -> Self {
        let entry = |(key, value): (Spanned<Cow<'a, str>>, Spanned<DeValue<'a>>)| Entry {
            key_span: key.span(),
            key: key.into_inner(),
            item: value.into(),
        };
        Self::Table(table.into_iter().map(entry).collect())
    }
}

impl<'a> From<Spanned<DeValue<'a>>> for Item<'a> {
    fn from(value: Spanned<DeValue<'a>>) -> Self {
        let span = value.span();
        let value = match value.into_inner() {
            DeValue::String(text) => Toml::String(text),
            DeValue::Integer(number) => {
                Toml::Integer(i64::from_str_radix(number.as_str(), number.radix()).ok())
            }
            DeValue::Float(number) => Toml::Float(number.as_str().into()),
            DeValue::Boolean(boolean) => Toml::Boolean(boolean),
            DeValue::Datetime(date) => Toml::Datetime(date.to_string().into()),
            DeValue::Array(items) => Toml::Array(items.into_iter().map(Self::from).collect()),
            DeValue::Table(table) => table.into(),
        };
        Self { value, span }
    }
}
