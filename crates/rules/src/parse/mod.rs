//! From text to a checked expression, in one pass.
//!
//! This file reads the logic. Below it come [`comparison`]s, their left side ([`operand`]) and their right
//! side ([`literal`]), which must fit the [`shape`] of the left.

mod comparison;
mod cursor;
mod fields;
mod list;
mod literal;
mod operand;
mod shape;

use alloc::{boxed::Box, format, string::String, vec};

pub use fields::is_built_in;
pub(crate) use operand::Operand;
use phasegate_module::{
    config::{ConfigError, Setup, Spanned},
    stage::StageId,
};
use shape::Shape;

use self::cursor::Cursor;
use crate::{
    array::Array,
    condition::{Condition, Logic},
    limits,
    matcher::AddressRange,
};

type Result<T> = core::result::Result<T, ConfigError>;

pub(crate) fn check_length(source: &Spanned<String>) -> Result<()> {
    let length = source.len();
    let limit = limits::EXPRESSION_BYTES;
    if length > limit {
        return Err(source.error(format!("this expression has {length} bytes, over the limit of {limit}")));
    }
    Ok(())
}

pub(crate) fn condition(
    source: &Spanned<String>,
    stage: StageId,
    has_body: bool,
    setup: &mut Setup,
) -> Result<Condition> {
    if source.trim().is_empty() {
        return Err(source.error("the expression is empty; write one, or leave the key out"));
    }
    Parser { has_body, ..Parser::new(source, stage, setup) }
        .whole_condition()
        .map_err(|error| error.at(source))
}

/// An address, a network or a range that stands outside of any expression.
pub(crate) fn addresses(text: &str) -> Result<AddressRange> {
    literal::addresses(cursor::Token { text, start: 0 })
}

/// A field or a call alone, or else a condition.
pub(crate) fn value(source: &Spanned<String>, stage: StageId, setup: &mut Setup) -> Result<Operand> {
    let mut parser = Parser::new(source, stage, setup);
    match parser.operand() {
        Ok(operand) if parser.cursor.is_at_end() => Ok(operand),
        _ => condition(source, stage, false, setup).map(Operand::Bool),
    }
}

struct Parser<'a, 's> {
    cursor: Cursor<'a>,
    setup: &'a mut Setup<'s>,
    stage: StageId,
    /// Whether the module waits for the body, and how many of its fields have been read.
    has_body: bool,
    body_fields: usize,
    depth: usize,
    comparisons: usize,
    /// Present within `any(...)` and `all(...)`.
    quantifier: Option<Quantifier>,
}

#[derive(Default)]
struct Quantifier {
    /// What `[*]` has been applied to.
    array: Option<Array>,
    stars: usize,
}

impl<'a, 's> Parser<'a, 's> {
    fn new(source: &'a str, stage: StageId, setup: &'a mut Setup<'s>) -> Self {
        Self {
            cursor: Cursor::new(source),
            setup,
            stage,
            has_body: false,
            body_fields: 0,
            depth: 0,
            comparisons: 0,
            quantifier: None,
        }
    }

    fn whole_condition(&mut self) -> Result<Condition> {
        let condition = self.condition()?;
        if self.cursor.is_at_end() { Ok(condition) } else { Err(self.not_logic("the end")) }
    }

    /// Reads a condition and the `)` after it.
    fn enclosed_condition(&mut self) -> Result<Condition> {
        let condition = self.condition()?;
        if self.cursor.eat(")") { Ok(condition) } else { Err(self.not_logic("\")\"")) }
    }

    fn condition(&mut self) -> Result<Condition> {
        self.joined(&[(Logic::Or, "or", "||"), (Logic::Xor, "xor", "^^"), (Logic::And, "and", "&&")])
    }

    /// `levels` has the operator that binds least first. A chain becomes one list, so its length adds no depth.
    fn joined(&mut self, levels: &[(Logic, &str, &str)]) -> Result<Condition> {
        let [(logic, word, symbol), tighter @ ..] = levels else { return self.term() };
        let goes_on = |parser: &mut Self| parser.cursor.eat(word) || parser.cursor.eat(symbol);
        let first = self.joined(tighter)?;
        if !goes_on(self) {
            return Ok(first);
        }
        let mut parts = vec![first, self.joined(tighter)?];
        while goes_on(self) {
            parts.push(self.joined(tighter)?);
        }
        Ok(Condition::Join(*logic, parts.into()))
    }

    fn term(&mut self) -> Result<Condition> {
        if self.cursor.eat("not") || self.cursor.eat("!") {
            self.nested(Self::term).map(Condition::negated)
        } else if self.cursor.eat("(") {
            self.nested(Self::enclosed_condition)
        } else if self.comparisons == limits::COMPARISONS {
            let limit = limits::COMPARISONS;
            Err(self
                .cursor
                .error_here(format!("an expression may have {limit} comparisons; use \"in {{...}}\"")))
        } else {
            self.comparisons += 1;
            let before = self.body_fields;
            let comparison = self.comparison()?;
            Ok(if self.body_fields > before { Condition::OfBody(Box::new(comparison)) } else { comparison })
        }
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == limits::DEPTH {
            return Err(self.cursor.error_here(format!("this is nested more than {} deep", limits::DEPTH)));
        }
        self.depth += 1;
        let inner = read(self);
        self.depth -= 1;
        inner
    }

    /// The error for what follows a condition, if it neither joins it to another nor is its `end`.
    fn not_logic(&mut self, end: &str) -> ConfigError {
        match self.cursor.word() {
            Some(word) => word.unknown("operator", ["and", "or", "xor"]),
            None => self.cursor.expected(&format!("\"and\", \"or\", \"xor\" or {end}")),
        }
    }
}
