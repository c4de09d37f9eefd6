//! Regexes within limits of size, built only once a request needs them where that is safe.

use alloc::{boxed::Box, format, vec::Vec};

use phasegate_module::config::ConfigError;
use regex_automata::{
    Input,
    dfa::{Automaton, StartKind, dense},
    meta,
    nfa::thompson::{self, WhichCaptures},
};
use regex_syntax::hir::{Class, Hir, HirKind, Look, literal::Extractor};

use super::later::{Budget, Later};
use crate::limits;

/// A regex over bytes.
///
/// Its automaton takes kilobytes and up to a millisecond, and most regexes of most zones never come near a match.
/// So one that is sure to compile is only checked at load, and built when a value first gets past its literals.
pub(crate) struct Regex {
    source: Box<str>,
    ignores_case: bool,
    shortest_match: u32,
    memory_usage: u32,
    pub(super) opening: Opening,
    engine: Later<Engine>,
    prefilter: Later<Prefilter>,
}

/// Stands in for an automaton that is not built yet.
struct Prefilter {
    required: Option<Required>,
    /// The positions that it has tried. It is slower than the automaton, so a busy regex gets that after all.
    work: Budget<PREFILTER_WORK>,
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
    pub(crate) fn parse(source: &str, ignores_case: bool) -> Result<Hir, Box<regex_syntax::Error>> {
        let mut parser = regex_syntax::ParserBuilder::new()
            .unicode(false)
            .utf8(false)
            // A decoded %0A must not hide the rest of a value from `.*`.
            .dot_matches_new_line(true)
            .case_insensitive(ignores_case)
            .nest_limit(limits::REGEX_DEPTH)
            .build();
        Ok(parser.parse(source)?)
    }

    /// `hir` is what [`Self::parse`] made of the other two.
    pub(crate) fn new(source: &str, ignores_case: bool, hir: &Hir) -> Result<Self, ConfigError> {
        let properties = hir.properties();
        let is_sure_to_compile = weight(hir) <= SURE_WEIGHT && !properties.look_set().contains_word_unicode();
        let built = if is_sure_to_compile { None } else { Some(Engine::new(hir)?) };
        let memory_usage = match &built {
            Some(Engine::Table(table)) => table.memory_usage(),
            Some(Engine::General(regex)) => regex.memory_usage(),
            None => weight(hir) * BYTES_FOR_WEIGHT,
        };
        let starts = is_anchored(hir).then(|| prefixes(hir, OPENING_BYTES)).flatten();
        Ok(Self {
            source: source.into(),
            ignores_case,
            shortest_match: properties.minimum_len().unwrap_or(0).try_into().unwrap_or(u32::MAX),
            memory_usage: memory_usage.try_into().unwrap_or(u32::MAX),
            opening: starts.as_deref().map_or(Opening::ANY, Opening::new),
            engine: built.map_or_else(|| Later::put_off(|| Engine::sure(hir)), Later::built),
            prefilter: Later::put_off(|| Prefilter::new(hir)),
        })
    }

    /// Builds the automaton now, so that no request has to.
    pub(crate) fn prepare(&self) {
        self.engine();
    }

    /// What the index can look for in place of running the regex.
    pub(crate) fn required(&self) -> Option<&Required> {
        self.prefilter().required.as_ref()
    }

    /// Of its automaton; an estimate if that was put off. It does not change when the automaton is built.
    pub(crate) fn memory_usage(&self) -> usize {
        self.memory_usage as usize
    }

    pub(super) fn matches(&self, value: &[u8]) -> bool {
        if value.len() < self.shortest_match as usize {
            return false;
        }
        match self.engine.get() {
            Some(engine) => engine.matches(value),
            None => self.matches_unprepared(value),
        }
    }

    #[cold]
    fn matches_unprepared(&self, value: &[u8]) -> bool {
        !self.prefilter().rules_out(value) && self.engine().matches(value)
    }

    fn engine(&self) -> &Engine {
        self.engine.get_or_build(|| Engine::sure(&self.hir()))
    }

    fn prefilter(&self) -> &Prefilter {
        self.prefilter.get_or_build(|| Prefilter::new(&self.hir()))
    }

    fn hir(&self) -> Hir {
        Self::parse(&self.source, self.ignores_case).expect("it was parsed at load")
    }
}

impl Prefilter {
    fn new(hir: &Hir) -> Self {
        Self { required: Required::best(hir), work: Budget::new() }
    }

    fn rules_out(&self, value: &[u8]) -> bool {
        let Some(Required { at_start, literals }) = &self.required else { return false };
        let positions = if *at_start { 1 } else { value.len() };
        let work = positions.saturating_mul(literals.len());
        let has = |literal: &[u8]| {
            value.windows(literal.len()).take(positions).any(|part| part.eq_ignore_ascii_case(literal))
        };
        self.work.spend(work) && !literals.iter().any(|literal| has(literal))
    }
}

impl Engine {
    fn new(hir: &Hir) -> Result<Self, ConfigError> {
        table(hir).map_or_else(|| general(hir).map(Self::General), |table| Ok(Self::Table(Box::new(table))))
    }

    fn sure(hir: &Hir) -> Self {
        Self::new(hir).expect("a regex that could fail was built at load")
    }

    #[inline]
    fn matches(&self, value: &[u8]) -> bool {
        match self {
            // The table has no byte at which it gives up, so the search cannot fail.
            Self::Table(table) => {
                matches!(table.try_search_fwd(&Input::new(value).earliest(true)), Ok(Some(_)))
            }
            Self::General(regex) => regex.is_match(value),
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

/// At least the number of states and transitions that `hir` compiles to.
fn weight(hir: &Hir) -> usize {
    let inner = hir.kind().subs().iter().map(weight).fold(2, usize::saturating_add);
    match hir.kind() {
        HirKind::Literal(literal) => inner + literal.0.len(),
        HirKind::Class(Class::Bytes(class)) => inner + class.ranges().len(),
        // In UTF-8, one range is up to a few dozen ranges of bytes.
        HirKind::Class(Class::Unicode(class)) => inner + 64 * class.ranges().len(),
        HirKind::Repetition(repeat) => inner.saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize),
        _ => inner,
    }
}

fn is_anchored(hir: &Hir) -> bool {
    hir.properties().look_set_prefix().contains(Look::Start)
}

/// Literals of up to `length` bytes, of which every match starts with one, if they are few.
fn prefixes(hir: &Hir, length: usize) -> Option<Vec<Vec<u8>>> {
    let found = Extractor::new().limit_class(4).limit_total(128).limit_literal_len(length).extract(hir);
    Some(found.literals()?.iter().map(|literal| literal.as_bytes().to_vec()).collect())
}

impl Required {
    /// Chooses between the start of the whole regex and those of its parts: longer literals are rarer.
    pub(crate) fn best(hir: &Hir) -> Option<Self> {
        let parts = if let HirKind::Concat(parts) = hir.kind() { &parts[..] } else { &[] };
        let choices = parts.iter().take(16).map(|part| (part, false)).chain([(hir, is_anchored(hir))]);
        let shortest = |literals: &[Vec<u8>]| literals.iter().map(Vec::len).min().unwrap_or(0);
        let (mut literals, at_start) = choices
            .filter_map(|(part, at_start)| Some((prefixes(part, LITERAL_BYTES)?, at_start)))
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
pub(crate) struct Opening([u64; OPENING_BYTES]);

impl Opening {
    const ANY: Self = Self([u64::MAX; OPENING_BYTES]);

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

const OPENING_BYTES: usize = 3;
const LITERAL_BYTES: usize = 100;
/// A regex up to this [`weight`] stays far below [`limits::REGEX_BYTES`].
const SURE_WEIGHT: usize = 2000;
const BYTES_FOR_WEIGHT: usize = 128;
/// It takes about as long as building an automaton.
const PREFILTER_WORK: usize = 1 << 18;

#[cfg(test)]
mod tests {
    use alloc::string::String;

    use super::*;

    fn regex(source: &str) -> Result<Regex, ConfigError> {
        Regex::new(source, false, &Regex::parse(source, false).unwrap())
    }

    #[test]
    fn the_automaton_waits_for_a_value_with_the_literal() {
        let regex = regex("(?i)[a-z]+/export-[0-9]+").unwrap();
        assert!(!regex.matches(b"/products/shoes/running") && regex.engine.get().is_none());
        assert!(!regex.matches(b"/old/EXPORT-latest") && regex.engine.get().is_some());
        assert!(regex.matches(b"/old/EXPORT-7"));
    }

    #[test]
    fn a_busy_regex_gets_its_automaton_without_the_literal() {
        let regex = regex("export-[0-9]+").unwrap();
        (0..PREFILTER_WORK / 1024).for_each(|_| assert!(!regex.matches(&[b'a'; 1024])));
        assert!(regex.engine.get().is_some());
    }

    #[test]
    fn the_first_answer_is_the_automatons() {
        let mut random = fastrand::Rng::with_seed(7);
        let parts =
            ["a", "Ab", "^", "$", "(a|bB)", "[ab]", "b?", "a*", ".", "(?i)", "|", r"\b", "(?m)", "(ab){2}"];
        for _ in 0..400 {
            let source: String = (0..random.usize(1..6)).map(|_| random.choice(parts).unwrap()).collect();
            let built = regex(&source).unwrap();
            for _ in 0..10 {
                let value: Vec<u8> =
                    (0..random.usize(..7)).map(|_| random.choice(*b"aAbB\n").unwrap()).collect();
                let is_ruled_out = !built.opening.admits(&value) || built.prefilter().rules_out(&value);
                assert!(!(is_ruled_out && built.engine().matches(&value)), "{source:?} on {value:?}");
            }
        }
    }

    #[test]
    fn what_is_put_off_compiles_and_what_does_not_is_refused_at_once() {
        for unit in
            ["a", ".", "(?u:.)", "(?u:[^a-zé-ü])", "[acegikmoq]", "(a|bc|)", "(a*)+", r"\b.", "(a{0,9}b)"]
        {
            let repeated = |count: usize| format!("(?:{unit}){{1,{count}}}");
            let is_put_off =
                |count: &usize| weight(&Regex::parse(&repeated(*count), false).unwrap()) <= SURE_WEIGHT;
            let largest = regex(&repeated((1..).take_while(is_put_off).last().unwrap())).unwrap();
            assert!(largest.engine.get().is_none());
            assert!(general(&largest.hir()).unwrap().memory_usage() < limits::REGEX_BYTES / 2, "{unit}");
        }
        assert!(regex("((a{100}){100}){100}").is_err());
    }
}
