//! Expressions that yield a value, for keys such as a rate limit's `by`.

use alloc::{string::String, sync::Arc};
use core::net::IpAddr;

use crate::published;
use phasegate_module::host::ReadFacts;
use phasegate_module::{
    config::{ConfigError, Setup, Spanned},
    input::Facts,
    stage::Stage,
};

use crate::{
    lists::Lists,
    parse::{self, Operand},
    value::{Buffer, Scope},
};

/// An expression that yields a value, such as `lower(http.request.headers["x-api-key"][0])`.
#[derive(Clone)]
pub struct Selector(Arc<Operand>);

/// What a [`Selector`] yields for one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selected<'a> {
    /// A string, or the only element of an array. It need not be UTF-8.
    Text(&'a [u8]),
    /// An integer.
    Number(i64),
    /// An address.
    Address(IpAddr),
    /// The result of a condition.
    Bool(bool),
    /// The value is missing, or the request has several, and nothing says which one an upstream would use.
    Nothing,
}

impl Selector {
    /// Checks `source` for use in stage `S`. An error points at the place within it.
    pub fn compile<S: Stage>(source: &Spanned<String>, setup: &mut Setup) -> Result<Self, ConfigError> {
        parse::check_length(source)?;
        let mut key = [&[u8::from(S::ID.has_response())], source.as_bytes()].concat();
        Lists::extend_key(&mut key, source, setup);
        let selector = Self(setup.shared(key, |setup| parse::value(source, S::ID, setup))?);
        published::declare(|visitor| selector.0.each_read(visitor), S::ID, source, setup)?;
        Ok(selector)
    }

    /// Like [`RuleSet::reads_user`](crate::RuleSet::reads_user).
    pub fn reads_user(&self, setup: &mut Setup) -> bool {
        let mut found = false;
        self.0.each_read(&mut |read| found |= setup.waits_for_logins(read));
        found
    }

    /// Lends this request's value to `take`, so that a computed string needs no allocation.
    pub fn select<R>(&self, facts: Facts<'_>, take: impl FnOnce(Selected<'_>) -> R) -> R {
        let scope = &Scope::new(facts);
        let mut text = Buffer::new();
        let mut number = 0;
        let mut count = 0;
        let mut keep_text = |value: &[u8]| {
            text.extend_from_slice(value);
            count += 1;
            count > 1
        };
        match &*self.0 {
            Operand::Address => return take(Selected::Address(facts.client_ip())),
            Operand::Bool(condition) => return take(Selected::Bool(condition.holds(scope))),
            Operand::Text(operand, _) => operand.any(scope, &mut keep_text),
            Operand::Array(array) => array.any(facts, &mut keep_text),
            Operand::Number(operand) => operand.any(scope, |value| {
                number = value;
                count += 1;
                count > 1
            }),
        };
        take(match (count, &*self.0) {
            (1, Operand::Number(_)) => Selected::Number(number),
            (1, _) => Selected::Text(&text),
            _ => Selected::Nothing,
        })
    }
}
