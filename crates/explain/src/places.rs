//! Where a config's rules are written.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;
use phasegate_config::Loaded;
use phasegate_engine::config::{RuleList, RulesAt, Source};
use phasegate_module::Text;

/// Turns the matches that a run reports into files and lines.
pub struct Places {
    lists: Vec<RuleList>,
    zones: HashMap<Text, ZoneText>,
    nginx: Option<Arc<phasegate_nginx_conf::Conf>>,
}

struct ZoneText {
    source: Arc<Source>,
    /// Shared by the zones of one file.
    line_ends: Arc<[usize]>,
    /// A TCP zone may have none.
    first_host: Option<usize>,
    /// Otherwise it holds something unknown, and its rules never run.
    is_compiled: bool,
}

/// One rule.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Rule<'a> {
    /// Its zone. Empty for a top-level module.
    pub zone: &'a str,
    /// Its module, unless it is a key of the zone itself.
    pub module: Option<&'static str>,
    /// Its file.
    pub file: &'a str,
    /// Its line, from 1.
    pub line: usize,
    /// Whether it is a row of a data file. Such a row may be a secret, and has no text here.
    pub is_row: bool,
    /// Its condition as written, or the rule's start if it has none.
    pub text: &'a str,
    /// The text from there to the next rule or table.
    pub rest: &'a str,
}

impl Places {
    pub(crate) fn new(loaded: &Loaded, lists: &[RuleList]) -> Self {
        let mut line_ends = HashMap::<*const Source, Arc<[usize]>>::default();
        let mut ends_of = |source: &Arc<Source>| {
            let find_ends = || source.text().match_indices('\n').map(|(at, _)| at).collect();
            line_ends.entry(Arc::as_ptr(source)).or_insert_with(find_ends).clone()
        };
        let main = loaded.config.settings.source();
        let top_level =
            ZoneText { source: main.clone(), line_ends: ends_of(main), first_host: None, is_compiled: true };
        let zones = loaded.compiled().map(|(zone, source)| {
            let text = ZoneText {
                source: source.clone(),
                line_ends: ends_of(source),
                first_host: zone.hosts.first().map(|host| host.span().start),
                is_compiled: zone.migration.as_ref().is_none_or(|migration| migration.unknown.is_none()),
            };
            (zone.name.clone(), text)
        });
        Self {
            zones: zones.chain([(Text::default(), top_level)]).collect(),
            lists: lists.into(),
            nginx: loaded.config.settings.nginx.as_ref().map(|it| it.conf().clone()),
        }
    }

    /// The rule at a position of a list, as an exchange's `matched` has them.
    pub fn rule(&self, (list, position): (usize, usize)) -> Option<Rule<'_>> {
        if list == phasegate_nginx_server::Nginx::RULE_LIST {
            let (place, text) = self.nginx.as_ref()?.lines.get(position)?;
            return Some(Rule {
                zone: "",
                module: Some("nginx"),
                file: &place.file,
                line: place.line,
                is_row: false,
                text,
                rest: "",
            });
        }
        let RuleList { zone, module, at, .. } = self.lists.get(list)?;
        let written = self.zones.get(zone).filter(|written| written.is_compiled)?;
        let row = Rule { zone, module: *module, file: "", line: position, is_row: true, text: "", rest: "" };
        let spans = match at {
            RulesAt::File(file) => return Some(Rule { file, ..row }),
            RulesAt::Config(spans) => spans,
        };
        let Range { start, end } = spans.get(position)?.clone();
        let text = written.source.text();
        let next = spans.get(position + 1).map(|next| next.start).filter(|&next| next >= end);
        let rest = text.get(start..text.floor_char_boundary(next.unwrap_or(usize::MAX).min(end + 2048)))?;
        Some(Rule {
            file: written.source.name(),
            line: written.line_of(start),
            is_row: false,
            text: text.get(start..end)?,
            rest: rest.split("\n[[").next().unwrap_or(rest),
            ..row
        })
    }

    /// How many rules each list has. A data file counts as one, at line 0.
    pub fn list_lengths(&self) -> impl Iterator<Item = usize> {
        self.lists.iter().map(|list| match &list.at {
            RulesAt::Config(spans) => spans.len(),
            RulesAt::File(_) => 1,
        })
    }

    /// Whether a list's positions are the lines of a data file.
    pub fn is_file(&self, list: usize) -> bool {
        self.lists.get(list).is_some_and(|list| matches!(list.at, RulesAt::File(_)))
    }

    /// `FILE:LINE` of a zone's hosts.
    pub(crate) fn zone(&self, name: &str) -> Option<String> {
        let written = self.zones.get(name)?;
        Some(format!("{}:{}", written.source.name(), written.line_of(written.first_host?)))
    }
}

impl ZoneText {
    fn line_of(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }
}

impl Rule<'_> {
    /// `FILE:LINE`.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    /// Its condition on one line and without quotes. Empty for a row, and for a rule that has none.
    pub fn condition(&self) -> String {
        if self.module == Some("nginx") {
            return self.text.into();
        }
        let unquoted = ["'''", "\"\"\"", "'", "\""]
            .into_iter()
            .find_map(|quote| self.text.strip_prefix(quote)?.strip_suffix(quote));
        let condition = unquoted.unwrap_or("").split_whitespace().collect::<Vec<_>>().join(" ");
        match condition.char_indices().nth(MAX_SHOWN) {
            Some((end, _)) => format!("{}…", &condition[..end]),
            None => condition,
        }
    }
}

const MAX_SHOWN: usize = 200;
