//! What varies on legacy, pooled over a run. It is consulted only once the run is over, and at its limits it keeps
//! the entries that sort first, so no verdict depends on the order of requests.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use super::pattern::Pattern;
use crate::view::family;

#[derive(Default)]
pub(crate) struct Noise {
    fields: BTreeMap<String, Varying>,
}

/// How a difference looks beside the noise of the whole run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Likeness {
    Unlike,
    /// Like values that vary elsewhere, but these are short: a count there may be a price here.
    Short,
    /// Like ids or times that vary elsewhere.
    Long,
}

#[derive(Default)]
struct Varying {
    times: u64,
    /// By the length of their literals: the more general, the earlier.
    patterns: BTreeMap<(usize, Vec<String>), Pattern>,
    /// Digests of some of legacy's values.
    samples: BTreeSet<u64>,
    remark: Option<&'static str>,
    /// The digest of new's first value where legacy's was random, and whether it has given another.
    first_of_new: Option<u64>,
    new_varies: bool,
    times_of_new: u64,
}

impl Noise {
    /// Legacy gave two values for one request.
    pub(super) fn learn(&mut self, field: &str, before: &str, after: &str) -> Pattern {
        let pattern = Pattern::between(before, after);
        let length: usize = pattern.literals.iter().map(String::len).sum();
        self.update(field, |varying| {
            varying.samples.extend([digest(before), digest(after)]);
            while varying.samples.len() > MAX_SAMPLES {
                varying.samples.pop_last();
            }
            if length <= MAX_LITERALS {
                let known = varying.patterns.entry((length, pattern.literals.clone()));
                known.and_modify(|known| known.merge(&pattern)).or_insert_with(|| pattern.clone());
            }
            if varying.patterns.len() > MAX_PATTERNS {
                varying.patterns.pop_last();
            }
        });
        pattern
    }

    /// Notes new's value where legacy's was random, and returns whether it has given no other so far.
    pub(super) fn is_only_value(&mut self, field: &str, new: &str) -> bool {
        self.fields.get_mut(&family(field)).is_some_and(|varying| {
            varying.new_varies |= *varying.first_of_new.get_or_insert(digest(new)) != digest(new);
            varying.times_of_new += 1;
            !varying.new_varies
        })
    }

    /// Whether new always gave one value where legacy gave many, as with one session id for everybody.
    pub(crate) fn is_stuck(&self, field: &str) -> bool {
        self.fields
            .get(&family(field))
            .is_some_and(|it| !it.new_varies && it.samples.len().min(it.times_of_new as usize) >= MANY_VALUES)
    }

    /// Lists a field without learning anything that would hold for another request.
    pub(super) fn remark(&mut self, field: &str, remark: &'static str) {
        self.update(field, |varying| varying.remark = varying.remark.max(Some(remark)));
    }

    fn update(&mut self, field: &str, change: impl FnOnce(&mut Varying)) {
        let varying = self.fields.entry(family(field)).or_default();
        varying.times += 1;
        change(varying);
        if self.fields.len() > MAX_FIELDS {
            self.fields.pop_last();
        }
    }

    pub(crate) fn likeness(&self, field: &str, legacy: &str, new: &str) -> Likeness {
        let Some(varying) = self.fields.get(&family(field)) else { return Likeness::Unlike };
        let pair = Pattern::between(legacy, new);
        let fitting = varying.patterns.values().filter(|pattern| {
            pattern.explains(legacy, new) || pattern.explains_by_context(&pair, legacy, new)
        });
        let likeness = |pattern: &Pattern| if pattern.is_long() { Likeness::Long } else { Likeness::Short };
        fitting.map(likeness).max().unwrap_or(Likeness::Unlike)
    }

    /// Each field, how often it varied, and its most general forms.
    pub(crate) fn list(&self) -> impl Iterator<Item = (&str, u64, Vec<String>)> {
        self.fields.iter().map(|(field, varying)| {
            let forms = varying.patterns.values().take(2).map(Pattern::describe);
            let mut forms: Vec<_> = forms.chain(varying.remark.map(String::from)).collect();
            forms.dedup();
            (field.as_str(), varying.times, forms)
        })
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// More than a few servers' names would account for.
const MANY_VALUES: usize = 16;
const MAX_FIELDS: usize = 1000;
const MAX_PATTERNS: usize = 128;
const MAX_LITERALS: usize = 1024;
const MAX_SAMPLES: usize = 64;
