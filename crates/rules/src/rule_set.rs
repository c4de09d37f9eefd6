//! An ordered list of conditions, compiled once for all zones that have it.

use alloc::{boxed::Box, format, string::String, sync::Arc, vec::Vec};

use crate::published;
use phasegate_module::{
    config::{ConfigError, RuleMarks, Setup, Spanned},
    input::Facts,
    stage::{Stage, StageId},
};

use crate::{
    condition::Condition,
    index::{Candidates, Index},
    limits,
    lists::Lists,
    matcher::Pattern,
    operand::Number,
    parse,
    value::Scope,
};

/// The conditions of an ordered list of rules. A match is the rule's position in that list.
///
/// Zones with the same list share one copy, and different lists still share their regexes and sets. A long
/// list is indexed, so that a request is tried only against the rules whose literals it contains.
#[derive(Clone)]
pub struct RuleSet {
    /// The same as in `shared`, one pointer nearer: with many zones, each step is a cache miss.
    pub(crate) conditions: Arc<[Condition]>,
    is_indexed: bool,
    pub(crate) marks: RuleMarks,
    shared: Arc<Compiled>,
}

struct Compiled {
    conditions: Arc<[Condition]>,
    index: Option<Box<Index>>,
    /// For use before the body is there, if rules read it.
    head_index: Option<Box<Index>>,
    regex_bytes: usize,
}

impl RuleSet {
    /// Checks each rule's `when` for use in stage `S`. A rule without one always matches.
    pub fn compile<'a, S: Stage, R: 'a>(
        rules: impl IntoIterator<Item = &'a Spanned<R>>,
        when: impl Fn(&'a R) -> Option<&'a Spanned<String>>,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        Self::compile_for(S::ID, false, rules, when, setup)
    }

    pub(crate) fn compile_for<'a, R: 'a>(
        stage: StageId,
        has_body: bool,
        rules: impl IntoIterator<Item = &'a Spanned<R>>,
        when: impl Fn(&'a R) -> Option<&'a Spanned<String>>,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        let placed =
            |rule: &'a Spanned<R>| (when(rule), when(rule).map_or_else(|| rule.span(), Spanned::span));
        let (sources, spans): (Vec<_>, Vec<_>) = rules.into_iter().map(placed).unzip();
        if sources.len() > limits::RULES {
            let count = sources.len();
            let limit = limits::RULES;
            return Err(ConfigError::new(format!("{count} rules are over the limit of {limit}")));
        }
        let key = key(&sources, stage, has_body, setup)?;
        let before = setup.count_regex_bytes(0)?;
        let shared = setup.shared(key, |setup| Compiled::new(&sources, stage, has_body, setup))?;
        // A list that was found compiled counts too, or a reload would accept what a start refuses.
        let counted = setup.count_regex_bytes(0)? - before;
        setup.count_regex_bytes(shared.regex_bytes - counted)?;
        let conditions = shared.conditions.clone();
        let marks = setup.marks(spans);
        let rules = Self { conditions, is_indexed: shared.index.is_some(), marks, shared };
        for (condition, source) in rules.conditions.iter().zip(sources) {
            let Some(source) = source else { continue };
            if published::declare(|visitor| condition.each_read(visitor), stage, source, setup)?
                && stage < StageId::Protect
            {
                let stage = stage.name();
                return Err(source.error(format!(
                    "this reads a header that a login sets, but stage {stage} comes before the logins; \
                     decide by the user in the firewall or in routes"
                )));
            }
        }
        Ok(rules)
    }

    /// Whether the condition of `rule` reads what a login gives: a field that is published in `protect`, or a header that names the user.
    pub fn reads_user(&self, rule: usize, setup: &mut Setup) -> bool {
        let mut found = false;
        if let Some(condition) = self.conditions.get(rule) {
            condition.each_read(&mut |read| found |= setup.waits_for_logins(read));
        }
        found
    }

    /// The first rule that matches.
    #[inline]
    pub fn first_match(&self, facts: Facts<'_>) -> Option<usize> {
        self.matches(facts).next()
    }

    /// What `fit` gives for the first rule that matches and that it accepts. Only that rule counts as matched
    /// in `explain` and `diff`.
    #[inline]
    pub fn first_fit<T>(&self, facts: Facts<'_>, mut fit: impl FnMut(usize) -> Option<T>) -> Option<T> {
        let mut unmarked = Matches { marks: RuleMarks::default(), ..self.matches(facts) };
        unmarked.find_map(|rule| fit(rule).inspect(|_| self.marks.matched(rule, facts)))
    }

    /// Like [`Self::first_fit`], among the rules that a [`Shortlist`](crate::Shortlist) has given.
    pub fn first_fit_among<T>(
        &self,
        candidates: &[usize],
        facts: Facts<'_>,
        mut fit: impl FnMut(usize) -> Option<T>,
    ) -> Option<T> {
        let holds =
            |rule: &&usize| self.conditions.get(**rule).is_some_and(|it| it.holds(&Scope::new(facts)));
        candidates
            .iter()
            .filter(holds)
            .find_map(|&rule| fit(rule).inspect(|_| self.marks.matched(rule, facts)))
    }

    /// Every rule that matches, in order. Rules are evaluated only as far as the iterator is advanced.
    #[inline]
    pub fn matches<'a>(&'a self, facts: Facts<'a>) -> Matches<'a> {
        self.matches_from(0, facts)
    }

    /// Like [`Self::matches`], without the rules before `start`. This is how a phase goes on after an effect.
    #[inline]
    pub fn matches_from<'a>(&'a self, start: usize, facts: Facts<'a>) -> Matches<'a> {
        let index = if self.is_indexed { self.shared.index.as_ref() } else { None };
        let candidates = index.map(|index| index.candidates(start, facts));
        Matches { conditions: &self.conditions, marks: self.marks, facts, next: start, candidates }
    }

    #[inline]
    pub(crate) fn head_index(&self) -> Option<&Index> {
        if self.is_indexed {
            self.shared.head_index.as_deref().or(self.shared.index.as_deref())
        } else {
            None
        }
    }

    /// Whether the condition of `rule` names `http.response.code`.
    pub fn names_status(&self, rule: usize) -> bool {
        let mut found = false;
        if let Some(condition) = self.conditions.get(rule) {
            condition
                .visit(None, &mut |leaf, _| found |= matches!(leaf, Condition::Number(Number::Status, _)));
        }
        found
    }
}

impl Compiled {
    fn new(
        sources: &[Option<&Spanned<String>>],
        stage: StageId,
        has_body: bool,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        let before = setup.count_regex_bytes(0)?;
        let compile = |source: &Option<&Spanned<String>>| match source {
            Some(source) => parse::condition(source, stage, has_body, setup),
            None => Ok(Condition::Constant(true)),
        };
        let conditions: Arc<[Condition]> = sources.iter().map(compile).collect::<Result<_, _>>()?;
        prepare_regexes(&conditions);
        let index = |has_body| Index::if_worthwhile(&conditions, has_body).map(|index| index.map(Box::new));
        let head_index = if conditions.iter().any(Condition::reads_body) { index(false)? } else { None };
        let regex_bytes = setup.count_regex_bytes(0)? - before;
        Ok(Self { index: index(true)?, head_index, conditions, regex_bytes })
    }
}

/// Leaves only the first few automata of a list to be built by a request, which bounds how long one can take.
fn prepare_regexes(conditions: &[Condition]) {
    let mut count = 0;
    for condition in conditions {
        condition.visit(None, &mut |leaf, _| {
            let Condition::Text(_, Pattern::Regex(_, regex)) = leaf else { return };
            count += 1;
            if count > limits::UNPREPARED_REGEXES {
                regex.prepare();
            }
        });
    }
}

/// Bytes that determine the compiled list. The separators cannot occur in UTF-8.
fn key(
    sources: &[Option<&Spanned<String>>],
    stage: StageId,
    has_body: bool,
    setup: &Setup,
) -> Result<Vec<u8>, ConfigError> {
    let mut key = Vec::with_capacity(2 + 64 * sources.len());
    key.extend([u8::from(stage.has_response()), u8::from(has_body)]);
    for source in sources {
        if let Some(source) = source {
            parse::check_length(source)?;
            key.extend_from_slice(source.as_bytes());
            Lists::extend_key(&mut key, source, setup);
        }
        key.push(if source.is_some() { 0xff } else { 0xfe });
    }
    Ok(key)
}

/// The positions of the rules that match a request, from [`RuleSet::matches`].
pub struct Matches<'a> {
    conditions: &'a [Condition],
    marks: RuleMarks,
    facts: Facts<'a>,
    next: usize,
    /// Without an index, every rule from `next` on is a candidate.
    candidates: Option<Candidates<'a>>,
}

impl Iterator for Matches<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        loop {
            let rule = match &mut self.candidates {
                Some(candidates) => candidates.next()?,
                None => self.next,
            };
            let condition = self.conditions.get(rule)?;
            self.next = rule + 1;
            if condition.holds(&Scope::new(self.facts)) {
                self.marks.matched(rule, self.facts);
                return Some(rule);
            }
        }
    }
}
