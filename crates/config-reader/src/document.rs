//! A parsed TOML file, and the limit on how deeply it may nest.

use std::{mem, ops::Range};

use phasegate_module::config::{self, ConfigError};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{
    Node,
    cost::{SURELY_AFFORDABLE, claim_for_parsing},
};

/// A parsed TOML file, with the position of every key and value.
pub struct Document<'a>(DeValue<'a>);

impl<'a> Document<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, ConfigError> {
        let _memory = claim_for_parsing(text).map_err(ConfigError::new)?;
        let table = DeTable::parse(text)
            .map_err(|error| error_at(error.span().unwrap_or_default(), error.message()))?;
        let mut root = DeValue::Table(table.into_inner());
        match prune(&mut root, 0) {
            Some(span) => Err(error_at(span, &format!("this is nested over {MAX_DEPTH} deep"))),
            None => Ok(Self(root)),
        }
    }

    pub(crate) fn parse_what_can_be(text: &'a str) -> Self {
        let memory = claim_for_parsing(text);
        let text = if memory.is_ok() { text } else { &text[..text.floor_char_boundary(SURELY_AFFORDABLE)] };
        let mut root = DeValue::Table(DeTable::parse_recoverable(text).0.into_inner());
        prune(&mut root, 0);
        Self(root)
    }

    /// A document whose one key, `name`, holds this one.
    #[must_use]
    pub fn nest_under(self, name: &'a str) -> Self {
        let mut table = DeTable::new();
        table.insert(Spanned::new(0..0, name.into()), Spanned::new(0..0, self.0));
        Self(DeValue::Table(table))
    }

    /// The top-level table.
    pub fn root(&self) -> Node<'_> {
        Node::root(&self.0)
    }
}

/// Empties every value under `parent` that is nested too deeply, and gives the position of the first.
fn prune(parent: &mut DeValue<'_>, depth: usize) -> Option<Range<usize>> {
    let mut first = None;
    let mut visit = |child: &mut Spanned<DeValue<'_>>| {
        let found = if depth < MAX_DEPTH {
            prune(child.get_mut(), depth + 1)
        } else {
            take_apart(mem::replace(child.get_mut(), DeValue::Table(DeTable::new())));
            Some(child.span())
        };
        first = first.take().or(found);
    };
    match parent {
        DeValue::Array(items) => items.iter_mut().for_each(visit),
        DeValue::Table(table) => table.iter_mut().for_each(|(_, child)| visit(child)),
        _ => {}
    }
    first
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

#[cfg(test)]
mod tests {
    use super::*;

    /// A number that is `depth` keys below the top, by a header and a dotted key.
    fn nested(depth: usize) -> String {
        format!("hosts = 1\n[{}]\n{} = 1", ["a"; 64].join("."), vec!["b"; depth - 64].join("."))
    }

    #[test]
    fn nesting_is_refused_from_the_limit_on() {
        assert!(Document::parse(&nested(MAX_DEPTH)).is_ok());

        let text = nested(MAX_DEPTH + 1);
        let error = Document::parse(&text).err().unwrap();
        assert_eq!(error.to_string(), "this is nested over 128 deep");
        assert_eq!(error.span(), Some(text.len() - 1..text.len()));
        assert!(Document::parse_what_can_be(&text).root().child("hosts").is_some());
    }
}
