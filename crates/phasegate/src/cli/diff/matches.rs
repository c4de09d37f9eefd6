//! Which rules of one config the requests have matched.

use std::{
    collections::{BTreeMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    ops::RangeInclusive,
};

use phasegate_explain::{Action, Fate, Offline, Places, Rule};

/// By list and position.
pub(super) struct Matches(Vec<Vec<Met>>);

/// The requests that have matched one rule.
#[derive(Clone, Copy, Default)]
pub(super) struct Met {
    pub(super) furthest: Matched,
    /// The sum of a hash of each one's number. Two rules that have the same sum matched the same requests.
    pub(super) requests: u64,
    /// The number of the last, which may match once for each reading of its path.
    last: Option<u64>,
}

/// The furthest that a request got which matched a rule.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Matched {
    #[default]
    Never,
    HandedToLegacy,
    Answered,
    Forwarded,
}

/// By zone and module, then by line, each with its position in its list.
pub(super) struct MatchesByLine(BTreeMap<(String, Option<&'static str>), Lines>);

type Lines = BTreeMap<usize, Vec<(usize, Met)>>;

impl Matches {
    pub(super) fn new(rules: &Places) -> Self {
        Self(rules.list_lengths().map(|length| vec![Met::default(); length]).collect())
    }

    /// `number` is the request's place in the replay.
    pub(super) fn add(&mut self, rules: &Places, number: u64, fate: Fate<'_>) {
        let mut hasher = DefaultHasher::new();
        number.hash(&mut hasher);
        let hash = hasher.finish();
        let reached = match fate.action() {
            Action::Legacy => Matched::HandedToLegacy,
            Action::Answer | Action::Refuse => Matched::Answered,
            Action::Forward => Matched::Forwarded,
        };
        for &(list, position) in fate.run.exchange.matched.borrow().iter() {
            let position = if rules.is_file(list) { 0 } else { position };
            let Some(met) = self.0.get_mut(list).and_then(|list| list.get_mut(position)) else { continue };
            met.furthest = met.furthest.max(reached);
            if met.last.replace(number) != Some(number) {
                met.requests = met.requests.wrapping_add(hash);
            }
        }
    }

    /// No request can reach a TCP zone's rules, so those are left out.
    pub(super) fn never<'a>(&self, config: &'a Offline) -> Vec<Rule<'a>> {
        let tcp_zones: HashSet<_> = config.tcp_zones().collect();
        let idle = self.all(&config.places).filter(|(.., met)| met.furthest == Matched::Never);
        let mut idle: Vec<_> =
            idle.map(|(rule, ..)| rule).filter(|rule| !tcp_zones.contains(rule.zone)).collect();
        idle.sort_by_key(|rule| (rule.file, rule.line));
        idle
    }

    pub(super) fn by_line(&self, rules: &Places) -> MatchesByLine {
        let mut modules = BTreeMap::<_, Lines>::new();
        for (rule, position, met) in self.all(rules).filter(|(rule, ..)| !rule.is_row) {
            let lines = modules.entry((rule.zone.into(), rule.module)).or_default();
            lines.entry(rule.line).or_default().push((position, met));
        }
        MatchesByLine(modules)
    }

    fn all<'a>(&self, rules: &'a Places) -> impl Iterator<Item = (Rule<'a>, usize, Met)> {
        self.0.iter().enumerate().flat_map(move |(list, positions)| {
            let positions = positions.iter().enumerate();
            positions.filter_map(move |(at, &met)| Some((rules.rule((list, at))?, at, met)))
        })
    }
}

impl MatchesByLine {
    /// Of the first rule within `lines`. `position` tells it from others on the same line.
    pub(super) fn of_rule(
        &self,
        zone: &str,
        module: Option<&'static str>,
        lines: RangeInclusive<usize>,
        position: usize,
    ) -> Met {
        let first = self.0.get(&(zone.into(), module)).and_then(|all| all.range(lines).next());
        let rules = first.map_or(&[][..], |(_, rules)| rules);
        let its_own = rules.iter().filter(|(at, _)| rules.len() == 1 || *at == position);
        its_own.map(|(_, met)| *met).min_by_key(|met| met.furthest).unwrap_or_default()
    }
}
