//! One rewrite: what it matches, and how it builds the new target from the client's own bytes.

use alloc::collections::BTreeMap;
use core::ops::Range;

use phasegate_http_head::path::{Parameters, Reading, Spelled, encode, normalize, push_escaped};
use phasegate_module::prelude::*;
use phasegate_rules::Needs;
use regex_automata::{meta::Regex, util::syntax};

/// One rule, checked.
pub(crate) struct Rule {
    pattern: Pattern,
    /// How many bytes at the start of a path the pattern spells out. There it also takes `%2F` for a slash, as
    /// routes and a legacy proxy do, so that the firewall sees the rewritten path for either spelling.
    pub(crate) fixed: usize,
    path: Option<Box<str>>,
    query: Option<Box<str>>,
    preserve_query: bool,
    pub(crate) headers: BTreeMap<HeaderName, HeaderValue>,
}

enum Pattern {
    Any,
    Prefix(Box<str>),
    Regex(Arc<Regex>),
}

#[derive(Deserialize)]
pub(crate) struct RuleConfig {
    /// By default the rule applies to every request that its `prefix` or `regex` fits.
    pub(crate) when: Option<Spanned<String>>,
    /// The start of the path, which `path` replaces.
    prefix: Option<Spanned<String>>,
    /// Searched for in the path. Its groups are `$1` to `$9` in `path` and `query`.
    regex: Option<Spanned<String>>,
    /// By default the path stays.
    path: Option<Spanned<String>>,
    /// Arguments that go before the request's own.
    query: Option<Spanned<String>>,
    /// Whether the request's own arguments stay. They do by default.
    preserve_query: Option<bool>,
    /// Request headers that are set along with the rewrite, such as `X-Forwarded-Prefix`.
    #[serde(default)]
    headers: BTreeMap<HeaderName, HeaderValue>,
}

impl RuleConfig {
    pub(crate) fn needs(&self) -> Needs<'_> {
        match (&self.prefix, &self.regex) {
            (Some(prefix), _) => Needs::Literal(prefix),
            (_, Some(regex)) => Needs::Regex(regex),
            (None, None) => Needs::Nothing,
        }
    }
}

/// The request's path, to match in this order: whole, and without the `;parameters` that servlets add to it.
pub(crate) struct Paths<'a> {
    raw: &'a str,
    has_escaped_slash: bool,
    whole: Spelled,
    bare: Option<Spelled>,
}

impl<'a> Paths<'a> {
    pub(crate) fn of(raw: &'a str) -> Self {
        Self::with_fixed_start(raw, 0)
    }

    /// How it reads for a rule with that [`Rule::fixed`], unless it reads the same for all.
    pub(crate) fn for_fixed_start(&self, fixed: usize) -> Option<Self> {
        self.has_escaped_slash.then(|| Self::with_fixed_start(self.raw, fixed))
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.bare.iter().chain([&self.whole]).map(Spelled::text)
    }

    fn with_fixed_start(raw: &'a str, fixed: usize) -> Self {
        Self {
            raw,
            has_escaped_slash: raw.contains("%2F") || raw.contains("%2f"),
            whole: Spelled::new(raw, Parameters::Kept, fixed),
            bare: raw.contains(';').then(|| Spelled::new(raw, Parameters::Hidden, fixed)),
        }
    }
}

/// The parts of the target that change, as they stand in a URL.
pub(crate) struct NewTarget {
    pub(crate) path: Option<String>,
    pub(crate) query: Option<String>,
}

impl Rule {
    pub(crate) fn compile(config: &Spanned<RuleConfig>, setup: &mut Setup) -> Result<Self, ConfigError> {
        let preserve_query = config.preserve_query.unwrap_or(true);
        if config.path.is_none() && config.query.is_none() && preserve_query {
            return Err(config.error(r#"this rule changes nothing; give it "path" or "query""#));
        }
        let pattern = match (&config.prefix, &config.regex) {
            (Some(_), Some(regex)) => return Err(regex.error(r#"give "prefix" or "regex", not both"#)),
            (Some(prefix), None) => Pattern::Prefix(check_prefix(prefix)?.into()),
            (None, Some(regex)) => {
                let compiled = setup.shared(regex.as_bytes(), |_| compile_regex(regex))?;
                setup.count_regex_bytes(compiled.memory_usage()).map_err(|error| regex.error(error))?;
                Pattern::Regex(compiled)
            }
            (None, None) => Pattern::Any,
        };
        let groups = if let Pattern::Regex(regex) = &pattern { regex.captures_len() - 1 } else { 0 };
        config.path.iter().chain(&config.query).try_for_each(|text| check_groups(text, groups))?;
        if let Some(path) = &config.path {
            if !path.starts_with(['/', '$']) {
                return Err(path.error("a path starts with / or with a group such as $1"));
            } else if path.contains('?') {
                return Err(path.error(r#"the path ends before the ?; put the rest in "query""#));
            } else if normalize(path, &mut String::new()) != Reading::Clear {
                return Err(path.error("every request would get 400; write the path without .. and %00"));
            }
        }
        if let Some(text) = config.path.iter().chain(&config.query).find(|text| text.contains("{{")) {
            return Err(text.error("a rewrite takes no tokens, only the groups of its regex, such as $1"));
        }
        let has_token = |value: &HeaderValue| value.as_bytes().windows(2).any(|pair| pair == b"{{");
        if config.headers.values().any(has_token) {
            return Err(
                config.error(r#"a rewrite's "headers" take no tokens; those of the headers module do"#)
            );
        }
        let text = |text: &Option<Spanned<String>>| text.as_ref().map(|text| text.as_str().into());
        let path = text(&config.path);
        let query = text(&config.query);
        let fixed = match (&config.prefix, &config.regex) {
            (Some(prefix), _) => prefix.len(),
            (_, Some(regex)) => literal_start(regex),
            (None, None) => 0,
        };
        Ok(Self { pattern, fixed, path, query, preserve_query, headers: config.headers.clone() })
    }

    /// Nothing, if the rule's prefix or regex does not fit the path.
    pub(crate) fn apply(&self, paths: &Paths<'_>, query: &str) -> Option<NewTarget> {
        let own = paths.for_fixed_start(self.fixed);
        let Paths { whole, bare, .. } = own.as_ref().unwrap_or(paths);
        self.apply_to(whole, query).or_else(|| self.apply_to(bare.as_ref()?, query))
    }

    fn apply_to(&self, path: &Spelled, query: &str) -> Option<NewTarget> {
        let (groups, rest) = self.pattern.find(path.text())?;
        let own = if self.preserve_query { query } else { "" };
        let query = match self.query.as_ref().map(|added| new_arguments(added, &groups, path)) {
            Some(added) if added.is_empty() || own.is_empty() => Some(added + own),
            Some(added) => Some(added + "&" + own),
            None => (!self.preserve_query).then(String::new),
        };
        let path = match &self.path {
            Some(new) => Some(new_path(pieces(new, &groups).chain(rest.map(Piece::Clients)), path)?),
            None => None,
        };
        Some(NewTarget { path, query })
    }
}

/// Where in the path each group of a regex is.
type Groups = [Option<Range<usize>>; 10];

impl Pattern {
    /// The groups, and what follows a prefix.
    fn find(&self, path: &[u8]) -> Option<(Groups, Option<Range<usize>>)> {
        let mut groups = Groups::default();
        match self {
            Self::Any => Some((groups, None)),
            Self::Prefix(prefix) => {
                path.starts_with(prefix.as_bytes()).then_some((groups, Some(prefix.len()..path.len())))
            }
            Self::Regex(regex) => {
                let mut captures = regex.create_captures();
                regex.captures(path, &mut captures);
                captures.get_match()?;
                for (group, span) in groups.iter_mut().zip(captures.iter()) {
                    *group = span.map(|span| span.range());
                }
                Some((groups, None))
            }
        }
    }
}

enum Piece<'a> {
    /// The rule's own text.
    Own(&'a str),
    /// That part of the request's path.
    Clients(Range<usize>),
}

/// Splits `text` at `$1` to `$9`; `$$` is a dollar sign. [`check_groups`] has seen to it that there is no other `$`.
fn pieces<'a>(mut text: &'a str, groups: &'a Groups) -> impl Iterator<Item = Piece<'a>> {
    core::iter::from_fn(move || {
        let (piece, length) = match text.as_bytes() {
            [] => return None,
            [b'$', digit @ b'1'..=b'9', ..] => {
                (groups[usize::from(digit - b'0')].clone().map_or(Piece::Own(""), Piece::Clients), 2)
            }
            [b'$', ..] => (Piece::Own("$"), 2),
            _ => {
                let end = text.find('$').unwrap_or(text.len());
                (Piece::Own(&text[..end]), end)
            }
        };
        text = text.get(length..)?;
        Some(piece)
    })
}

/// Two slashes that meet where pieces join become one. The parameters of replaced segments go last, where a servlet
/// looks for its session. `None` if a group cuts a character in two, or if such a parameter hides a slash.
fn new_path<'a>(pieces: impl Iterator<Item = Piece<'a>>, old: &Spelled) -> Option<String> {
    let mut out = String::new();
    let mut carried = Vec::new();
    for piece in pieces {
        let starts_with_slash = match &piece {
            Piece::Own(text) => text.starts_with('/'),
            Piece::Clients(part) => old.text()[part.clone()].starts_with(b"/"),
        };
        if starts_with_slash && out.ends_with('/') {
            out.pop();
        }
        match piece {
            Piece::Own(text) => encode(text, &mut out),
            Piece::Clients(part) => {
                out.push_str(old.written(part.clone())?);
                carried.push(part);
            }
        }
    }
    let parameters = old.parameters_outside(&carried);
    (normalize(&parameters, &mut String::new()) == Reading::Clear).then(|| out + &parameters)
}

/// What a client wrote stays within one argument.
fn new_arguments(text: &str, groups: &Groups, old: &Spelled) -> String {
    let is_kept = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte);
    let mut out = String::new();
    for piece in pieces(text, groups) {
        match piece {
            Piece::Own(text) => out.push_str(text),
            Piece::Clients(part) => {
                for &byte in &old.text()[part] {
                    match byte {
                        Spelled::ESCAPED_SLASH => out.push_str("%2F"),
                        _ => push_escaped(&[byte], is_kept, &mut out),
                    }
                }
            }
        }
    }
    out
}

/// The length of the plain text after a regex's `^`, such as `/api/` in `^/api/(.*)`.
fn literal_start(regex: &str) -> usize {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/-_".contains(byte);
    regex.strip_prefix('^').map_or(0, |rest| rest.bytes().take_while(is_plain).count())
}

fn check_groups(text: &Spanned<String>, groups: usize) -> Result<(), ConfigError> {
    let mut characters = text.chars();
    while characters.any(|character| character == '$') {
        match characters.next() {
            Some('$') => {}
            Some(digit @ '1'..='9') if usize::from(digit as u8 - b'0') <= groups => {}
            Some(digit @ '1'..='9') => {
                return Err(text.error(format!("the rule's regex has no group {digit}")));
            }
            _ => return Err(text.error("write $1 to $9 for a group of the regex, or $$ for a dollar sign")),
        }
    }
    Ok(())
}

fn check_prefix(prefix: &Spanned<String>) -> Result<&str, ConfigError> {
    if !prefix.starts_with('/') {
        Err(prefix.error("a prefix starts with /"))
    } else if prefix.contains(['%', ';', '\\', '?']) || prefix.contains("//") {
        Err(prefix.error("this can never match: the path is decoded and normalised first"))
    } else {
        Ok(prefix)
    }
}

/// With the syntax and limits of a regex in a rule.
fn compile_regex(source: &Spanned<String>) -> Result<Regex, ConfigError> {
    if source.len() > 4096 {
        return Err(source.error("a regex may have 4096 bytes"));
    }
    let syntax = syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true).nest_limit(64);
    let config = Regex::config().utf8_empty(false).nfa_size_limit(Some(1 << 20));
    Regex::builder().syntax(syntax).configure(config).build(source).map_err(|error| {
        source.error(match error.syntax_error() {
            Some(syntax) => {
                format!("invalid regex: {}", syntax.to_string().lines().last().unwrap_or_default())
            }
            None => "this regex compiles to over 1 MiB; use smaller repeat counts".into(),
        })
    })
}
