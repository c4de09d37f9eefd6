//! An operand, an operator and a literal, with the types that go together.

use alloc::{format, sync::Arc, vec, vec::Vec};
use core::cmp::Ordering;

use phasegate_module::config::ConfigError;

use super::{Operand, Parser, Result, Shape, cursor::Token, literal};
use crate::{
    condition::Condition,
    limits,
    matcher::{AddressSet, NumberSet, Pattern, Place, StringSet},
    operand::{Number, Text},
    value::Case,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    Contains,
    Matches,
    Wildcard,
    StrictWildcard,
    In,
}

/// A symbol comes before those that start it.
const OPERATORS: [(&str, Operator); 18] = [
    ("eq", Operator::Eq),
    ("ne", Operator::Ne),
    ("lt", Operator::Lt),
    ("le", Operator::Le),
    ("gt", Operator::Gt),
    ("ge", Operator::Ge),
    ("contains", Operator::Contains),
    ("matches", Operator::Matches),
    ("wildcard", Operator::Wildcard),
    ("strict wildcard", Operator::StrictWildcard),
    ("in", Operator::In),
    ("==", Operator::Eq),
    ("!=", Operator::Ne),
    ("<=", Operator::Le),
    ("<", Operator::Lt),
    (">=", Operator::Ge),
    (">", Operator::Gt),
    ("~", Operator::Matches),
];

impl<'a> Parser<'a, '_> {
    pub(super) fn comparison(&mut self) -> Result<Condition> {
        let start = self.cursor.position();
        let left = self.operand()?;
        self.compare(start, left)
    }

    fn compare(&mut self, start: usize, left: Operand) -> Result<Condition> {
        use Operator::*;

        if let Operand::Array(_) = left {
            return Err(self.mistyped(start, &left, "a single value"));
        }
        let operator_start = self.cursor.position();
        let Some(operator) = self.operator()? else {
            return if let Operand::Bool(condition) = left { Ok(condition) } else { Err(self.no_operator()) };
        };
        let condition = match (left, operator) {
            (Operand::Text(text, shape), _) => self.compare_text(text, shape, operator)?,
            (Operand::Number(number), Eq | Ne | Lt | Le | Gt | Ge | In) => {
                self.compare_number(number, operator)?
            }
            (Operand::Address, Eq | Ne) => Condition::Address(self.single_address()?),
            (Operand::Address, In) => Condition::Address(self.address_set()?),
            (Operand::Bool(condition), Eq | Ne) => self.compare_bool(condition)?,
            (left, _) => {
                let written = self.cursor.since(operator_start);
                return Err(written.error(format!(
                    "{:?} does not apply to {}",
                    written.excerpt(),
                    kind(&left)
                )));
            }
        };
        // `ne` is exactly `not eq`, so it holds for a missing value: leaving a header out must not escape it.
        Ok(if operator == Ne { condition.negated() } else { condition })
    }

    fn operator(&mut self) -> Result<Option<Operator>> {
        if self.cursor.eat("strict") {
            return self.cursor.expect("wildcard").map(|()| Some(Operator::StrictWildcard));
        }
        Ok(OPERATORS.iter().find(|(name, _)| self.cursor.eat(name)).map(|&(_, operator)| operator))
    }

    fn no_operator(&mut self) -> ConfigError {
        let Some(word) = self.cursor.word() else { return self.cursor.expected("an operator, such as eq") };
        match word.text {
            "not" => word.error("\"not\" goes before the whole comparison, as in: not ip.src in {...}"),
            "and" | "or" | "xor" => word.error(format!("expected a comparison before {:?}", word.text)),
            "starts_with" | "ends_with" => {
                word.error(format!("this is a function: {}(FIELD, \"...\")", word.text))
            }
            _ => word.unknown("operator", OPERATORS.iter().map(|(name, _)| *name)),
        }
    }

    fn compare_text(&mut self, text: Text, shape: Shape, operator: Operator) -> Result<Condition> {
        let text = shape.compared(text);
        let pattern = match operator {
            Operator::Eq | Operator::Ne => self.literal(Place::Whole, shape)?,
            Operator::Contains => self.literal(Place::Anywhere, shape)?,
            Operator::Matches => self.regex(shape)?,
            Operator::StrictWildcard => self.wildcard(shape)?,
            Operator::Wildcard => {
                return Ok(Condition::Text(text.folded(Case::Lower), self.wildcard(shape.caseless())?));
            }
            Operator::In => self.string_set(shape)?,
            Operator::Lt | Operator::Le | Operator::Gt | Operator::Ge => {
                let mut bound = self.cursor.string()?.bytes()?;
                shape.fold(&mut bound);
                let orders = match operator {
                    Operator::Lt => Ordering::Less..=Ordering::Less,
                    Operator::Le => Ordering::Less..=Ordering::Equal,
                    Operator::Ge => Ordering::Equal..=Ordering::Greater,
                    _ => Ordering::Greater..=Ordering::Greater,
                };
                Pattern::Order(orders, bound.into())
            }
        };
        Ok(Condition::Text(text, pattern))
    }

    fn compare_number(&mut self, number: Number, operator: Operator) -> Result<Condition> {
        if operator == Operator::In {
            let (ranges, _) = self.set(|parser| literal::integers(parser.cursor.bare("an integer")?))?;
            return Ok(Condition::Number(number, NumberSet::new(ranges)));
        }
        let bound = literal::integer(self.cursor.bare("an integer")?)?;
        let range = match operator {
            // It would always hold. In Cloudflare's language this is how to ask whether a map has a key.
            Operator::Ge if bound == 0 && matches!(number, Number::Count(_)) => Some((1, i64::MAX)),
            Operator::Lt => bound.checked_sub(1).map(|last| (i64::MIN, last)),
            Operator::Le => Some((i64::MIN, bound)),
            Operator::Gt => bound.checked_add(1).map(|first| (first, i64::MAX)),
            Operator::Ge => Some((bound, i64::MAX)),
            _ => Some((bound, bound)),
        };
        Ok(Condition::Number(number, NumberSet::new(range.into_iter().collect())))
    }

    fn compare_bool(&mut self, condition: Condition) -> Result<Condition> {
        if self.cursor.eat("true") {
            Ok(condition)
        } else if self.cursor.eat("false") {
            Ok(condition.negated())
        } else {
            Err(self.cursor.expected("true or false"))
        }
    }

    fn single_address(&mut self) -> Result<Arc<AddressSet>> {
        let written = self.cursor.bare(ADDRESS)?;
        let range = literal::addresses(written)?;
        if written.text.contains('/') || written.text.contains("..") {
            return Err(written.error(format!("a range needs \"in\": ip.src in {{{}}}", written.excerpt())));
        }
        self.setup.shared(written.text, |_| Ok(AddressSet::new(&[range])))
    }

    fn address_set(&mut self) -> Result<Arc<AddressSet>> {
        if let Some(list) = self.address_list()? {
            return Ok(list);
        }
        let (ranges, written) = self.set(|parser| literal::addresses(parser.cursor.bare(ADDRESS)?))?;
        self.setup.shared(written.text, |_| Ok(AddressSet::new(&ranges)))
    }

    fn string_set(&mut self, shape: Shape) -> Result<Pattern> {
        if let Some(list) = self.string_list(shape)? {
            return Ok(Pattern::Set(list));
        }
        let (members, written) = self.set(|parser| parser.fitted_string(Place::Whole, shape))?;
        let key = [&shape.key(), written.text.as_bytes()].concat();
        self.setup.shared(key, |_| Ok(StringSet::new(members))).map(Pattern::Set)
    }

    /// Reads `{...}`, and gives its text too.
    fn set<T>(&mut self, member: impl Fn(&mut Self) -> Result<T>) -> Result<(Vec<T>, Token<'a>)> {
        let start = self.cursor.position();
        if let Some((_, written)) = self.list()? {
            return Err(written.error("a list holds addresses or strings; write integers in {...}"));
        }
        self.cursor.expect("{")?;
        if self.cursor.eat("}") {
            return Err(self.cursor.since(start).error("this set is empty, so nothing is in it"));
        }
        let mut members = vec![member(self)?];
        while !self.cursor.eat("}") {
            let next = self.cursor.position();
            if self.cursor.eat(",") {
                return Err(self.cursor.since(next).error("separate the members of a set with spaces"));
            } else if self.cursor.is_at_end() {
                return Err(self.cursor.expected("\"}\""));
            } else if members.len() == limits::SET_MEMBERS {
                return Err(self
                    .cursor
                    .error_here(format!("a set may have {} members", limits::SET_MEMBERS)));
            }
            members.push(member(self)?);
        }
        Ok((members, self.cursor.since(start)))
    }

    /// The error for `found`, which was read from `start` on and is not what is `needed` there.
    pub(super) fn mistyped(&self, start: usize, found: &Operand, needed: &str) -> ConfigError {
        let written = self.cursor.since(start);
        let advice = if let Operand::Array(_) = found { "; add [0], or [*] within any(...)" } else { "" };
        written.error(format!(
            "{} is {}, but {needed} is needed here{advice}",
            written.excerpt(),
            kind(found)
        ))
    }
}

fn kind(operand: &Operand) -> &'static str {
    match operand {
        Operand::Text(..) => "a string",
        Operand::Number(_) => "an integer",
        Operand::Address => "an address",
        Operand::Bool(_) => "a condition",
        Operand::Array(_) => "an array",
    }
}

const ADDRESS: &str = "an address without quotes";
