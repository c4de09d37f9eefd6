//! A parsed condition, and its evaluation for a request.

use alloc::{boxed::Box, sync::Arc};

use crate::published::{Published, ReadVisitor};
use crate::{
    array::Array,
    matcher::{AddressSet, NumberSet, Pattern},
    operand::{Number, Text},
    value::Scope,
};
use phasegate_module::host::ReadFacts;

/// A checked expression that is true or false.
///
/// The common comparisons hold their field and literal inline, so a short list of rules is one run of memory.
pub(crate) enum Condition {
    Constant(bool),
    Secure,
    HasCertificate,
    Truncated,
    Published(Published),
    Text(Text, Pattern),
    Number(Number, NumberSet),
    Address(Arc<AddressSet>),
    Not(Box<Condition>),
    Join(Logic, Box<[Condition]>),
    /// `any(...)`, whose `[*]` stands for each element of the array. `all(x)` is `not any(not x)`.
    Any(Box<(Array, Condition)>),
    /// A comparison that reads the request body.
    OfBody(Box<Condition>),
}

#[derive(Clone, Copy)]
pub(crate) enum Logic {
    And,
    Xor,
    Or,
}

impl Condition {
    #[inline]
    pub(crate) fn holds(&self, scope: &Scope<'_>) -> bool {
        match self {
            Self::Text(text, pattern) => text.any(scope, &mut |value| pattern.matches(value)),
            _ => self.other_holds(scope),
        }
    }

    /// Apart from [`Self::holds`] because a recursive function is not inlined into the loop over rules.
    fn other_holds(&self, scope: &Scope<'_>) -> bool {
        let facts = scope.facts;
        match self {
            Self::Constant(value) => *value,
            Self::Secure => facts.secure(),
            Self::HasCertificate => facts.client_certificate().is_some(),
            Self::Truncated => !facts.body().is_complete,
            Self::Published(published) => published.holds(facts),
            Self::OfBody(inner) => inner.holds(scope),
            Self::Text(..) => self.holds(scope),
            Self::Number(number, set) => number.any(scope, |value| set.contains(value)),
            Self::Address(set) => set.contains(facts.client_ip()),
            Self::Not(inner) => !inner.holds(scope),
            Self::Join(Logic::And, parts) => parts.iter().all(|part| part.holds(scope)),
            Self::Join(Logic::Xor, parts) => parts.iter().fold(false, |odd, part| odd ^ part.holds(scope)),
            Self::Join(Logic::Or, parts) => parts.iter().any(|part| part.holds(scope)),
            Self::Any(any) => any.0.any_scope(facts, &mut |scope| any.1.holds(scope)),
        }
    }

    /// Whether it holds, unless that depends on the body.
    pub(crate) fn before_body(&self, scope: &Scope<'_>) -> Option<bool> {
        match self {
            Self::OfBody(_) => None,
            Self::Not(inner) => inner.before_body(scope).map(|holds| !holds),
            Self::Join(Logic::Xor, parts) => {
                parts.iter().try_fold(false, |odd, part| Some(odd ^ part.before_body(scope)?))
            }
            Self::Join(logic, parts) => {
                let decisive = matches!(logic, Logic::Or);
                let mut verdict = Some(!decisive);
                for part in parts {
                    match part.before_body(scope) {
                        Some(holds) if holds == decisive => return Some(decisive),
                        Some(_) => {}
                        None => verdict = None,
                    }
                }
                verdict
            }
            _ => Some(self.holds(scope)),
        }
    }

    pub(crate) fn reads_body(&self) -> bool {
        match self {
            Self::OfBody(_) => true,
            Self::Not(inner) => inner.reads_body(),
            Self::Join(_, parts) => parts.iter().any(Self::reads_body),
            _ => false,
        }
    }

    pub(crate) fn each_read(&self, visitor: ReadVisitor<'_>) {
        self.visit(None, &mut |comparison, array| {
            array.inspect(|array| array.each_read(visitor));
            match comparison {
                Self::Text(text, _) => text.each_read(visitor),
                Self::Number(number, _) => number.each_read(visitor),
                Self::Published(published) => visitor(published.read()),
                _ => {}
            }
        });
    }

    pub(crate) fn negated(self) -> Self {
        match self {
            Self::Not(inner) => *inner,
            other => Self::Not(Box::new(other)),
        }
    }

    /// Calls `visitor` with each comparison, and the array that `[*]` stands for there.
    pub(crate) fn visit(&self, array: Option<&Array>, visitor: &mut dyn FnMut(&Self, Option<&Array>)) {
        match self {
            Self::Not(inner) | Self::OfBody(inner) => inner.visit(array, visitor),
            Self::Join(_, parts) => parts.iter().for_each(|part| part.visit(array, visitor)),
            Self::Any(any) => any.1.visit(Some(&any.0), visitor),
            leaf => visitor(leaf, array),
        }
    }
}

const _: () = assert!(size_of::<Condition>() <= 64, "a condition should fit a cache line");
