//! Builds a redirect's `Location`, without letting the client choose the site.

use core::ops::Range;

use phasegate_module::prelude::*;
use phasegate_rules::{Escape, Template};

/// A rule's `to`. Whatever a client sends, it leads to a host that the config or the request's `Host` names.
pub(crate) enum Destination {
    /// These bytes of the zone's constant URLs, which are kept in one string.
    Constant(Range<u32>),
    Rendered(Box<Templates>),
}

pub(crate) struct Templates {
    plain: Template,
    /// For a request with a query, under `preserve_query`.
    with_query: Option<Template>,
}

impl Destination {
    pub(crate) fn compile(
        to: &Spanned<String>,
        preserve_query: bool,
        constants: &mut String,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        let mut compile = |to| Template::compile::<stage::Answer>(to, Escape::Url, setup);
        let plain = compile(to)?;
        check_site(to).map_err(|why| to.error(why))?;
        if let Some(url) = plain.as_constant().filter(|_| !preserve_query)
            && let Ok(end) = u32::try_from(constants.len() + url.len())
        {
            constants.push_str(url);
            return Ok(Self::Constant(end - url.len() as u32..end));
        }
        let with_query = preserve_query.then(|| Spanned::new(add_query(to), to.span()));
        let with_query = with_query.as_ref().map(compile).transpose()?;
        Ok(Self::Rendered(Box::new(Templates { plain, with_query })))
    }

    /// The value of `Location`, or nothing if it needs the host of a request that has none.
    pub(crate) fn location(&self, constants: &str, query: &str, facts: Facts) -> Option<HeaderValue> {
        let rendered;
        let url = match self {
            Self::Constant(bytes) => &constants[bytes.start as usize..bytes.end as usize],
            Self::Rendered(templates) => {
                let with_query = templates.with_query.as_ref().filter(|_| !query.is_empty());
                rendered = with_query.unwrap_or(&templates.plain).render(facts);
                &rendered
            }
        };
        let url = url.strip_suffix('?').unwrap_or(url);
        // Browsers read both `//other.example` and `https:///other.example` as another site.
        if url.starts_with('/') {
            let slashes = url.len() - url.trim_start_matches('/').len();
            return Some(HeaderValue::escape(&url[slashes - 1..]));
        }
        let (_, rest) = url.split_once("://")?;
        (!rest.is_empty() && !rest.starts_with(['/', '?', '#', ':'])).then(|| HeaderValue::escape(url))
    }
}

/// Checks that the part of `to` before its path leaves a client no say.
fn check_site(to: &str) -> Result<(), &'static str> {
    let filled = to.contains('{').then(|| with_sample_tokens(to));
    let to = filled.as_deref().unwrap_or(to.trim_matches(' '));
    if to.starts_with("//") {
        return Err("this would start with //; write a path with one slash, or a URL with its scheme");
    } else if to.starts_with('/') {
        return Ok(());
    }
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    let Some((_, rest)) = to.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
        return Err("a redirect starts with /, with {{path}}, or with a scheme such as https://");
    };
    match rest.split(['/', '?', '#']).next().unwrap_or_default() {
        "" => Err("the URL has no host"),
        host if host.contains("{{") => {
            Err("a client could choose the site; only {{host}} or {{hostname}} may stand before the path")
        }
        _ => Ok(()),
    }
}

/// `to` with a sample in place of each token that may stand before the path, or begin it.
fn with_sample_tokens(to: &str) -> String {
    let to = to.to_ascii_lowercase();
    let to = to.split("{{").map(|part| part.trim_start_matches(' ')).collect::<Vec<_>>().join("{{");
    let to = to.split("}}").map(|part| part.trim_end_matches(' ')).collect::<Vec<_>>().join("}}");
    let to = to.replace("{{path}}", "/path").replace("{{raw_path}}", "/path");
    to.replace("{{scheme}}", "http").replace("{{host}}", "host").replace("{{hostname}}", "host")
}

/// Puts the query after any that `to` has, and before its fragment.
fn add_query(to: &str) -> String {
    let (url, fragment) = to.split_at(to.find('#').unwrap_or(to.len()));
    let separator = match url.contains('?') {
        false => "?",
        true if url.ends_with(['?', '&']) => "",
        true => "&",
    };
    [url, separator, "{{query}}", fragment].concat()
}
