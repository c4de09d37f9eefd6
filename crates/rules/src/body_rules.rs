//! Rules that may wait for the request's body.

use alloc::{boxed::Box, string::String, vec::Vec};

use phasegate_module::{
    config::{ConfigError, Setup, Spanned},
    input::{Body, BodyPrefix, Facts, ReadableIn},
    stage::Stage,
};

use crate::{Matches, RuleSet, condition::Condition, form, value::Scope};

/// A [`RuleSet`] whose rules may read the request body.
///
/// A module uses it from two phases. One without the `Body` input goes through [`Self::before_body`]. Only if it
/// meets [`Verdict::NeedsBody`] does a second, which has that input, go on from that rule with [`Self::with_body`].
#[derive(Clone)]
pub struct BodyRules {
    rules: RuleSet,
    reads_body: bool,
    /// The rules that name a field of the form.
    of_form: Box<[usize]>,
}

/// What the head of a request tells about a rule that it does not rule out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The rule matches, whatever the body.
    Matches,
    /// That depends on the body.
    NeedsBody,
}

impl BodyRules {
    /// Like [`RuleSet::compile`].
    pub fn compile<'a, S: Stage, R: 'a>(
        rules: impl IntoIterator<Item = &'a Spanned<R>>,
        when: impl Fn(&'a R) -> Option<&'a Spanned<String>>,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError>
    where
        Body: ReadableIn<S>,
    {
        let written: Vec<_> = rules.into_iter().collect();
        let names_form =
            |rule: &usize| when(written[*rule]).is_some_and(|it| it.contains("http.request.body.form"));
        let of_form = (0..written.len()).filter(names_form).collect();
        let rules = RuleSet::compile_for(S::ID, true, written, when, setup)?;
        Ok(Self { reads_body: rules.conditions.iter().any(Condition::reads_body), of_form, rules })
    }

    /// Like [`RuleSet::reads_user`].
    pub fn reads_user(&self, rule: usize, setup: &mut Setup) -> bool {
        self.rules.reads_user(rule, setup)
    }

    /// Whether the condition of `rule` names a field of the form.
    pub fn reads_form(&self, rule: usize) -> bool {
        self.of_form.binary_search(&rule).is_ok()
    }

    /// Whether some rule reads the form, and an origin could find fields in this one that rules do not see.
    pub fn misses_fields(&self, facts: Facts<'_>, _body: BodyPrefix<'_>) -> bool {
        !self.of_form.is_empty() && !form::is_readable(facts)
    }

    /// Whether any rule names a field of the body.
    pub fn reads_body(&self) -> bool {
        self.reads_body
    }

    /// Whether the condition of `rule` names `http.request.body.truncated`.
    pub fn names_truncated(&self, rule: usize) -> bool {
        let mut found = false;
        if let Some(condition) = self.rules.conditions.get(rule) {
            condition.visit(None, &mut |leaf, _| found |= matches!(leaf, Condition::Truncated));
        }
        found
    }

    /// The rules from `start` on that match or may match, in order.
    #[inline]
    pub fn before_body<'a>(
        &'a self,
        start: usize,
        facts: Facts<'a>,
    ) -> impl Iterator<Item = (usize, Verdict)> {
        let mut candidates = self.rules.head_index().map(|index| index.candidates(start, facts));
        let mut all = start..;
        let scope = Scope::new(facts);
        core::iter::from_fn(move || {
            loop {
                let rule = candidates.as_mut().map_or_else(|| all.next(), Iterator::next)?;
                let condition = self.rules.conditions.get(rule)?;
                match if self.reads_body {
                    condition.before_body(&scope)
                } else {
                    Some(condition.holds(&scope))
                } {
                    Some(false) => {}
                    Some(true) => {
                        self.rules.marks.matched(rule, facts);
                        return Some((rule, Verdict::Matches));
                    }
                    None => return Some((rule, Verdict::NeedsBody)),
                }
            }
        })
    }

    /// The rules from `start` on that match, in order. `_body` shows that the phase has waited for it.
    pub fn with_body<'a>(&'a self, start: usize, facts: Facts<'a>, _body: BodyPrefix<'a>) -> Matches<'a> {
        self.rules.matches_from(start, facts)
    }

    /// Whether this one rule matches.
    pub fn holds(&self, rule: usize, facts: Facts<'_>, _body: BodyPrefix<'_>) -> bool {
        let holds = self.rules.conditions.get(rule).is_some_and(|it| it.holds(&Scope::new(facts)));
        if holds {
            self.rules.marks.matched(rule, facts);
        }
        holds
    }
}
