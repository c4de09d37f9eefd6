//! Finds the few patterns of a long list that a text could match, for a module that matches by itself.

use alloc::{boxed::Box, collections::BTreeMap, format, vec::Vec};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use phasegate_module::config::ConfigError;

use crate::matcher::{Regex, Required};

/// What a text needs for one entry of a [`Shortlist`] to match it.
#[non_exhaustive]
pub enum Needs<'a> {
    /// Any text may.
    Nothing,
    /// It holds this.
    Literal(&'a str),
    /// It matches this regex, whose syntax is that of rules.
    Regex(&'a str),
}

/// Searches a text once for the literals that each entry needs.
pub struct Shortlist {
    literals: AhoCorasick,
    /// For each literal, the entries that need it.
    entries: Box<[Vec<usize>]>,
    /// Those that need none, in order.
    always: Box<[usize]>,
}

impl Shortlist {
    /// `None` if the list is short, or if most of its entries need no literal.
    pub fn new<'a>(list: impl ExactSizeIterator<Item = Needs<'a>>) -> Result<Option<Self>, ConfigError> {
        let count = list.len();
        if count <= SHORT {
            return Ok(None);
        }
        let mut by_literal = BTreeMap::<_, Vec<usize>>::new();
        let mut always = Vec::new();
        for (entry, needs) in list.enumerate() {
            match needs.literals().filter(|literals| literals.iter().all(|it| !it.is_empty())) {
                Some(literals) => {
                    literals.into_iter().for_each(|it| by_literal.entry(it).or_default().push(entry))
                }
                None => always.push(entry),
            }
        }
        if always.len() > count / 2 {
            return Ok(None);
        }
        let mut builder = AhoCorasick::builder();
        builder.kind(Some(AhoCorasickKind::ContiguousNFA)).ascii_case_insensitive(true);
        let too_large = |error| ConfigError::new(format!("these rules hold too much text to index: {error}"));
        let literals = builder.build(by_literal.keys()).map_err(too_large)?;
        Ok(Some(Self { literals, entries: by_literal.into_values().collect(), always: always.into() }))
    }

    /// The positions of the entries that could match any of `texts`, in order.
    pub fn candidates<'a>(&self, texts: impl Iterator<Item = &'a [u8]>) -> Vec<usize> {
        let hits = texts.flat_map(|text| self.literals.find_overlapping_iter(text));
        let mut literals: Vec<_> = hits.map(|hit| hit.pattern().as_usize()).collect();
        literals.sort_unstable();
        literals.dedup();
        let mut found: Vec<_> =
            literals.iter().flat_map(|&it| &self.entries[it]).chain(&self.always).copied().collect();
        found.sort();
        found.dedup();
        found
    }
}

impl Needs<'_> {
    /// Every match holds one of these, letter case aside.
    fn literals(&self) -> Option<Box<[Box<[u8]>]>> {
        match self {
            Self::Nothing => None,
            Self::Literal(text) => Some([text.as_bytes().into()].into()),
            Self::Regex(source) => Some(Required::best(&Regex::parse(source, false).ok()?)?.literals),
        }
    }
}

const SHORT: usize = 32;
