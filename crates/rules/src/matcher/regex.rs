use alloc::{boxed::Box, format, vec::Vec};

use phasegate_module::config::ConfigError;
use regex_automata::{
    Input,
    dfa::{Automaton, StartKind, dense},
    meta,
    nfa::thompson::{self, WhichCaptures},
};
use regex_syntax::hir::{Hir, HirKind, Look, literal::Extractor};

use crate::limits;

/// A regex over bytes.
pub(crate) struct Regex {
    shortest_match: usize,
    engine: Engine,
    pub(super) opening: Opening,
    /// What the index can look for in place of running the regex.
    pub(crate) required: Option<Required>,
}

enum Engine {
    /// A complete transition table. Searching writes nothing, so workers do not contend for it.
    Table(Box<dense::DFA<Vec<u32>>>),
    /// For a regex whose table would be large. Each search borrows scratch space from a pool that workers
    /// share; see the `std` feature.
    General(meta::Regex),
}

/// Every match holds one of these literals, letter case aside.
pub(crate) struct Required {
    pub(crate) at_start: bool,
    pub(crate) literals: Box<[Box<[u8]>]>,
}

impl Regex {
    pub(crate) fn new(hir: &Hir) -> Result<Self, ConfigError> {
        let is_anchored = hir.properties().look_set_prefix().contains(Look::Start);
        let engine = match table(hir) {
            Some(table) => Engine::Table(Box::new(table)),
            None => Engine::General(general(hir)?),
        };
        let prefixes = prefixes(hir);
        let opening = prefixes.as_deref().filter(|_| is_anchored).map_or(Opening::ANY, Opening::new);
        let required = Required::best(hir, prefixes, is_anchored);
        Ok(Self { shortest_match: hir.properties().minimum_len().unwrap_or(0), engine, opening, required })
    }

    pub(super) fn matches(&self, value: &[u8]) -> bool {
        if value.len() < self.shortest_match {
            return false;
        }
        match &self.engine {
            // The table has no byte at which it gives up, so the search cannot fail.
            Engine::Table(table) => {
                matches!(table.try_search_fwd(&Input::new(value).earliest(true)), Ok(Some(_)))
            }
            Engine::General(regex) => regex.is_match(value),
        }
    }
}

fn table(hir: &Hir) -> Option<dense::DFA<Vec<u32>>> {
    const BYTES: usize = 32 << 10;
    let config =
        thompson::Config::new().utf8(false).which_captures(WhichCaptures::None).nfa_size_limit(Some(BYTES));
    let nfa = thompson::Compiler::new().configure(config).build_from_hir(hir).ok()?;
    let config = dense::Config::new()
        .start_kind(StartKind::Unanchored)
        .dfa_size_limit(Some(BYTES))
        .determinize_size_limit(Some(4 * BYTES));
    dense::Builder::new().configure(config).build_from_nfa(&nfa).ok()
}

fn general(hir: &Hir) -> Result<meta::Regex, ConfigError> {
    let config = meta::Config::new()
        .utf8_empty(false)
        .which_captures(WhichCaptures::Implicit)
        .nfa_size_limit(Some(limits::REGEX_BYTES))
        .hybrid_cache_capacity(limits::REGEX_BYTES)
        .dfa(false)
        // Workers that meet on one shard of the pool build their scratch space anew, so have plenty.
        .pool_capacity(64);
    meta::Builder::new().configure(config).build_from_hir(hir).map_err(|error| {
        ConfigError::new(match error.size_limit() {
            Some(limit) => format!("this regex compiles to over {limit} bytes; use smaller repeat counts"),
            None => format!("this regex is not supported: {error}"),
        })
    })
}

/// Literals of which every match starts with one, if they are few.
fn prefixes(hir: &Hir) -> Option<Vec<Vec<u8>>> {
    let found = Extractor::new().limit_class(4).limit_total(128).extract(hir);
    Some(found.literals()?.iter().map(|literal| literal.as_bytes().to_vec()).collect())
}

impl Required {
    /// Chooses between the start of the whole regex and those of its parts: longer literals are rarer.
    fn best(hir: &Hir, whole: Option<Vec<Vec<u8>>>, is_anchored: bool) -> Option<Self> {
        let parts = if let HirKind::Concat(parts) = hir.kind() { &parts[..] } else { &[] };
        let choices = parts.iter().take(16).map(|part| (prefixes(part), false)).chain([(whole, is_anchored)]);
        let shortest = |literals: &[Vec<u8>]| literals.iter().map(Vec::len).min().unwrap_or(0);
        let (mut literals, at_start) = choices
            .filter_map(|(literals, at_start)| Some((literals?, at_start)))
            .filter(|(literals, _)| shortest(literals) > 0)
            .max_by_key(|(literals, _)| shortest(literals))?;
        literals.iter_mut().for_each(|literal| literal.make_ascii_lowercase());
        literals.sort_unstable();
        literals.dedup();
        Some(Self { at_start, literals: literals.into_iter().map(Vec::into_boxed_slice).collect() })
    }
}

/// For each of a value's first three positions, the bytes that a regex with `^` allows there, modulo 64.
///
/// A rule keeps a copy, and so turns most requests away without fetching its own regex into the cache.
#[derive(Clone, Copy)]
pub(crate) struct Opening([u64; 3]);

impl Opening {
    const ANY: Self = Self([u64::MAX; 3]);

    fn new(prefixes: &[Vec<u8>]) -> Self {
        let allowed = |at: usize, prefix: &[u8]| prefix.get(at).map_or(u64::MAX, |byte| 1 << (byte % 64));
        Self(core::array::from_fn(|at| prefixes.iter().fold(0, |bits, prefix| bits | allowed(at, prefix))))
    }

    #[inline]
    pub(super) fn admits(&self, value: &[u8]) -> bool {
        self.0.iter().enumerate().all(|(at, &bits)| match value.get(at) {
            Some(byte) => bits >> (byte % 64) & 1 == 1,
            None => bits == u64::MAX,
        })
    }
}
