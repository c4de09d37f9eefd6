use alloc::collections::BTreeMap;

use phasegate_head::path::{Reading, normalize};
use phasegate_module::{path::push_escape, prelude::*};
use regex_automata::{meta::Regex, util::syntax};

/// One rule, checked.
pub(crate) struct Rule {
    pattern: Pattern,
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

/// The parts of the target that change.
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
        let (path, query) = (text(&config.path), text(&config.query));
        Ok(Self { pattern, path, query, preserve_query, headers: config.headers.clone() })
    }

    /// Nothing, if the rule's prefix or regex does not fit `path`.
    pub(crate) fn apply(&self, path: &str, query: &str) -> Option<NewTarget> {
        let (mut groups, mut rest) = ([""; 10], "");
        match &self.pattern {
            Pattern::Any => {}
            Pattern::Prefix(prefix) => rest = path.strip_prefix(&**prefix)?,
            Pattern::Regex(regex) => {
                let mut captures = regex.create_captures();
                regex.captures(path, &mut captures);
                captures.get_match()?;
                for (group, span) in groups.iter_mut().zip(captures.iter()) {
                    // A group may cut a character in two, and then the rule does not fit.
                    *group = span.map_or(Some(""), |span| path.get(span.range()))?;
                }
            }
        }
        let own = if self.preserve_query { query } else { "" };
        let query = match self.query.as_ref().map(|added| expand(added, &groups, push_argument)) {
            Some(added) if added.is_empty() || own.is_empty() => Some(added + own),
            Some(added) => Some(added + "&" + own),
            None => (!self.preserve_query).then(String::new),
        };
        let path =
            self.path.as_ref().map(|path| expand(path, &groups, |text, out| out.push_str(text)) + rest);
        Some(NewTarget { path, query })
    }
}

/// Replaces `$1` to `$9`; `$$` is a dollar sign.
fn expand(text: &str, groups: &[&str; 10], push: fn(&str, &mut String)) -> String {
    let (mut out, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match (character == '$').then(|| characters.next()?.to_digit(10)).flatten() {
            Some(group) => push(groups[group as usize], &mut out),
            None => out.push(character),
        }
    }
    out
}

/// What a client wrote stays within one argument.
fn push_argument(text: &str, out: &mut String) {
    for byte in text.bytes() {
        let is_kept = byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte);
        if is_kept { out.push(byte.into()) } else { push_escape(byte, out) }
    }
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
