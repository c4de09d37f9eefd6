//! Finds the few rules of a long list that a request could match.
//!
//! Most rules cannot match unless some field holds some literal: a [`Clue`]. The clues of all rules are
//! searched together, once for each field, and only the rules whose clues turn up are evaluated. A clue may
//! turn up in vain, which lets the search ignore letter case and treat `eq` as a prefix.

mod clue;
mod prefixes;

use alloc::{boxed::Box, collections::BTreeMap, format, vec::Vec};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use phasegate_module::{config::ConfigError, input::Facts};
use smallvec::SmallVec;

use self::{
    clue::{Clue, Popularity, Subject},
    prefixes::Prefixes,
};
use crate::condition::Condition;

pub(crate) struct Index {
    searches: Box<[Search]>,
    /// For each clue, the rules that it points to.
    rules: Box<[Box<[u32]>]>,
    /// The rules without a clue, in order.
    always: Box<[u32]>,
}

/// The clues of one subject. They are numbered in one run: first those that may be anywhere, then prefixes.
struct Search {
    subject: Subject,
    first_anywhere: u32,
    anywhere: Option<AhoCorasick>,
    first_prefix: u32,
    prefixes: Prefixes,
}

type Numbers = SmallVec<[u32; 16]>;

impl Index {
    /// An index, unless trying each rule is as quick. Without `has_body`, it takes no clue from the body.
    pub(crate) fn if_worthwhile(
        conditions: &[Condition],
        has_body: bool,
    ) -> Result<Option<Self>, ConfigError> {
        let mut comparisons = 0;
        conditions.iter().for_each(|condition| condition.visit(None, &mut |_, _| comparisons += 1));
        if comparisons > PLAIN_COMPARISONS { Self::new(conditions, has_body).map(Some) } else { Ok(None) }
    }

    fn new(conditions: &[Condition], has_body: bool) -> Result<Self, ConfigError> {
        let popularity = Popularity::of(conditions, has_body);
        let mut by_clue = BTreeMap::<Clue, Vec<u32>>::new();
        let mut always = Vec::new();
        for (rule, condition) in (0..).zip(conditions) {
            match popularity.best_clues(condition, None) {
                Some(clues) => clues.into_iter().for_each(|clue| by_clue.entry(clue).or_default().push(rule)),
                None => always.push(rule),
            }
        }
        let (clues, rules): (Vec<Clue>, Vec<Box<[u32]>>) =
            by_clue.into_iter().map(|(clue, rules)| (clue, rules.into())).unzip();
        let mut searches = Vec::new();
        let mut first = 0;
        for clues in clues.chunk_by(|a, b| a.subject == b.subject) {
            searches.push(Search::new(clues, first)?);
            first += clues.len() as u32;
        }
        Ok(Self { searches: searches.into(), rules: rules.into(), always: always.into() })
    }

    /// The rules from `start` on that could match.
    pub(crate) fn candidates(&self, start: usize, facts: Facts<'_>) -> Candidates<'_> {
        let mut clues = Numbers::new();
        for search in &self.searches {
            search.run(facts, &mut |clue| {
                if let Err(at) = clues.binary_search(&clue) {
                    clues.insert(at, clue);
                }
            });
        }
        let rules = clues.iter().flat_map(|&clue| &self.rules[clue as usize]);
        let mut found: Numbers = rules.copied().filter(|&rule| rule as usize >= start).collect();
        found.sort_unstable_by(|a, b| b.cmp(a));
        found.dedup();
        let skipped = self.always.partition_point(|&rule| (rule as usize) < start);
        Candidates { found, always: &self.always[skipped..] }
    }
}

impl Search {
    /// `clues` are in order, have one subject, and are numbered from `first`.
    fn new(clues: &[Clue], first: u32) -> Result<Self, ConfigError> {
        let (anywhere, prefixes) = clues.split_at(clues.partition_point(|clue| !clue.at_start));
        let automaton = (!anywhere.is_empty()).then(|| {
            let literals = anywhere.iter().map(|clue| &clue.literal);
            AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(literals)
        });
        let too_large = |error| ConfigError::new(format!("these rules hold too much text to index: {error}"));
        Ok(Self {
            subject: clues[0].subject.clone(),
            first_anywhere: first,
            anywhere: automaton.transpose().map_err(too_large)?,
            first_prefix: first + anywhere.len() as u32,
            prefixes: Prefixes::new(prefixes.iter().map(|clue| &clue.literal[..])),
        })
    }

    fn run(&self, facts: Facts<'_>, found: &mut impl FnMut(u32)) {
        self.subject.each_value(facts, &mut |value| {
            if let Some(automaton) = &self.anywhere {
                for hit in automaton.find_overlapping_iter(value) {
                    found(self.first_anywhere + hit.pattern().as_u32());
                }
            }
            self.prefixes.of(value).for_each(|prefix| found(self.first_prefix + prefix));
        });
    }
}

/// Positions of rules, in order.
pub(crate) struct Candidates<'a> {
    /// Last first. No rule is both here and in `always`.
    found: Numbers,
    always: &'a [u32],
}

impl Iterator for Candidates<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let rule = match (self.found.last(), self.always.first()) {
            (Some(found), Some(always)) if found < always => self.found.pop(),
            (_, Some(_)) => self.always.split_off_first().copied(),
            (_, None) => self.found.pop(),
        };
        rule.map(|rule| rule as usize)
    }
}

/// Up to this many comparisons, a list goes without an index, which would also take several times its memory.
const PLAIN_COMPARISONS: usize = 32;
