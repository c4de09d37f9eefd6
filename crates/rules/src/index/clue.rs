//! Finds what a request must have for a rule to match, so that the index can pass over the rule.

use alloc::{collections::BTreeMap, vec, vec::Vec};
use core::net::IpAddr;

use phasegate_module::host::ReadFacts;
use phasegate_module::input::Facts;

use crate::{
    array::Array,
    condition::{Condition, Logic},
    matcher::{AddressRange, Pattern},
    operand::Text,
    value::{Case, Scope},
};

/// A literal to look for in some part of the request.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Clue {
    pub(super) subject: Subject,
    pub(super) at_start: bool,
    pub(super) literal: Vec<u8>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    /// The value in lower case, and the array that `[*]` stands for in it.
    Text(Text, Option<Array>),
    /// The client's address, as [`spelled`].
    Address,
}

impl Subject {
    pub(super) fn each_value(&self, facts: Facts<'_>, take: &mut dyn FnMut(&[u8])) {
        let mut take_lower = |value: &[u8]| {
            Case::Lower.lend(value, &mut |value| {
                take(value);
                false
            })
        };
        match self {
            Self::Text(text, None) => _ = text.any(&Scope::new(facts), &mut take_lower),
            Self::Text(text, Some(array)) => {
                array.any_scope(facts, &mut |scope| text.any(scope, &mut take_lower));
            }
            Self::Address => match facts.client_ip().to_canonical() {
                IpAddr::V4(address) => take(&spelled(4, &address.octets())),
                IpAddr::V6(address) => take(&spelled(6, &address.octets())),
            },
        }
    }
}

/// How many comparisons in a list have each clue.
pub(super) struct Popularity {
    counts: BTreeMap<Clue, usize>,
    /// Whether the body is there to be searched.
    has_body: bool,
}

impl Popularity {
    pub(super) fn of(conditions: &[Condition], has_body: bool) -> Self {
        let mut counts = BTreeMap::new();
        for condition in conditions {
            condition.visit(None, &mut |comparison, array| {
                for clue in clues(comparison, array).into_iter().flatten() {
                    *counts.entry(clue).or_default() += 1;
                }
            });
        }
        Self { counts, has_body }
    }

    /// Clues of which one turns up whenever `condition` holds, if there are such.
    pub(super) fn best_clues(&self, condition: &Condition, array: Option<&Array>) -> Option<Vec<Clue>> {
        match condition {
            Condition::Join(logic, parts) => {
                let each = parts.iter().map(|part| self.best_clues(part, array));
                match logic {
                    Logic::And => each.flatten().min_by_key(|clues| self.cost(clues)),
                    Logic::Or | Logic::Xor => Some(each.collect::<Option<Vec<_>>>()?.concat()),
                }
            }
            Condition::Any(any) => self.best_clues(&any.1, Some(&any.0)),
            Condition::OfBody(inner) if self.has_body => self.best_clues(inner, array),
            comparison => clues(comparison, array),
        }
    }

    /// A clue that many rules share, such as a host, narrows little. Neither does a short one.
    fn cost(&self, clues: &[Clue]) -> usize {
        clues
            .iter()
            .map(|clue| self.counts.get(clue).unwrap_or(&1) * 16 + 64 / (clue.literal.len() + 1))
            .sum()
    }
}

fn clues(comparison: &Condition, array: Option<&Array>) -> Option<Vec<Clue>> {
    match comparison {
        Condition::Constant(false) => Some(Vec::new()),
        Condition::Text(text, pattern) => {
            text_clues(&Subject::Text(text.unfolded(), array.cloned()), pattern)
        }
        Condition::Address(set) if set.iter().nth(SET_MEMBERS).is_none() => {
            Some(set.iter().map(address_clue).collect())
        }
        _ => None,
    }
}

fn text_clues(subject: &Subject, pattern: &Pattern) -> Option<Vec<Clue>> {
    let clue = |at_start: bool, literal: &[u8]| Clue {
        subject: subject.clone(),
        at_start: at_start || literal.is_empty(),
        literal: literal[..literal.len().min(LITERAL_BYTES)].to_ascii_lowercase(),
    };
    match pattern {
        Pattern::Literal { place, bytes, .. } => Some(vec![clue(place.is_at_start(), bytes)]),
        Pattern::Wildcard(pieces) => {
            let (at, longest) = pieces.iter().enumerate().max_by_key(|(_, piece)| piece.len())?;
            Some(vec![clue(at == 0, longest)])
        }
        Pattern::Set(set) if set.iter().len() <= SET_MEMBERS => {
            Some(set.iter().map(|member| clue(true, member)).collect())
        }
        Pattern::Regex(_, regex) => {
            let required = regex.required()?;
            Some(required.literals.iter().map(|literal| clue(required.at_start, literal)).collect())
        }
        Pattern::Set(_) | Pattern::Order(..) => None,
    }
}

/// The whole bytes with which every address of `range` starts.
fn address_clue(range: AddressRange) -> Clue {
    let (first, last) = match range {
        AddressRange::V4(first, last) => (spelled(4, &first.to_be_bytes()), spelled(4, &last.to_be_bytes())),
        AddressRange::V6(first, last) => (spelled(6, &first.to_be_bytes()), spelled(6, &last.to_be_bytes())),
    };
    let shared = first.iter().zip(last).take_while(|&(&first, last)| first == last).count();
    Clue { subject: Subject::Address, at_start: true, literal: first[..shared].to_vec() }
}

/// The family, then the octets, then zeros.
fn spelled(family: u8, octets: &[u8]) -> [u8; 17] {
    let mut bytes = [0; 17];
    bytes[0] = family;
    bytes[1..=octets.len()].copy_from_slice(octets);
    bytes
}

/// A larger set is an index of its own, and is not copied into this one.
const SET_MEMBERS: usize = 256;
/// The start of a longer literal is clue enough.
const LITERAL_BYTES: usize = 128;
