//! Maps the URLs and cookies in which an upstream speaks of itself to those that a client knows.

use phasegate_module::prelude::*;
use phasegate_rules::{Escape, Template};

use crate::{Choose, Routes, RuleConfig, SET_COOKIE};

#[derive(Deserialize)]
pub(crate) struct MappingConfig {
    /// What the upstream writes.
    from: Spanned<String>,
    /// What replaces it, with tokens.
    to: Spanned<String>,
}

/// The `redirects`, `cookie_paths` and `cookie_domains` of the route that was chosen.
#[derive(Clone)]
#[doc(hidden)]
pub struct Mappings(Arc<Lists>);

struct Lists {
    redirects: List,
    cookie_paths: List,
    cookie_domains: List,
}

type List = Box<[(Box<str>, Template)]>;

impl ModuleValue for Mappings {
    type Producer = Choose;

    fn show(&self) -> Option<String> {
        let Lists { redirects, cookie_paths, cookie_domains } = &*self.0;
        let all = redirects.iter().chain(cookie_paths).chain(cookie_domains);
        Some(all.map(|(from, _)| &**from).collect::<Vec<_>>().join(", "))
    }
}

impl Mappings {
    /// `None` if the route maps nothing.
    pub(crate) fn compile(config: &RuleConfig, setup: &mut Setup) -> Result<Option<Self>, ConfigError> {
        let RuleConfig { redirects, cookie_paths, cookie_domains, .. } = config;
        if redirects.is_empty() && cookie_paths.is_empty() && cookie_domains.is_empty() {
            return Ok(None);
        }
        let mut paths = cookie_paths.iter().flat_map(|mapping| [&mapping.from, &mapping.to]);
        if let Some(path) = paths.find(|path| !path.starts_with('/')) {
            return Err(path.error(r#"a cookie's path starts with a slash, as in "/app/""#));
        }
        let mut replacements = cookie_paths.iter().chain(cookie_domains).map(|mapping| &mapping.to);
        if let Some(to) = replacements.find(|to| to.contains(';')) {
            return Err(to.error("this replaces one attribute's value, and cannot add others; leave out the semicolon and what follows"));
        }
        if let Some(mapping) = cookie_domains.iter().find(|mapping| mapping.to.contains("{{host}}")) {
            return Err(mapping
                .to
                .error("{{host}} may have a port, which a cookie's domain may not; write {{hostname}}"));
        }
        let mut compile = |mappings: &[MappingConfig], advice: &str| {
            let mapping = |MappingConfig { from, to }: &MappingConfig| match from.is_empty() {
                true => Err(from.error(advice)),
                false => {
                    Ok((from.as_str().into(), Template::compile::<stage::Response>(to, Escape::Url, setup)?))
                }
            };
            mappings.iter().map(mapping).collect::<Result<List, _>>()
        };
        Ok(Some(Self(Arc::new(Lists {
            redirects: compile(redirects, r#"write how the upstream's URLs start, such as "http://app/""#)?,
            cookie_paths: compile(cookie_paths, r#"write how the upstream's paths start, such as "/""#)?,
            cookie_domains: compile(
                cookie_domains,
                r#"write the upstream's domain, such as "app.internal""#,
            )?,
        }))))
    }

    /// `value` with the URL that begins at `start` mapped, if any mapping fits.
    fn url(&self, value: &[u8], start: usize, facts: Facts) -> Option<HeaderValue> {
        let (before, url) = value.split_at(start);
        self.0.redirects.iter().find_map(|(from, to)| {
            let rest = url.strip_prefix(from.as_bytes())?;
            Some(HeaderValue::escape([before, to.render(facts).as_bytes(), rest].concat()))
        })
    }

    /// A `Set-Cookie` line with its attributes mapped.
    fn cookie(&self, line: &[u8], facts: Facts) -> Vec<u8> {
        let mut parts = line.split(|&byte| byte == b';');
        let mut mapped = Vec::from(parts.next().unwrap_or_default());
        // A browser refuses such a cookie with any other path than `/`, or with a domain.
        if mapped.trim_ascii_start().get(..7).is_some_and(|start| start.eq_ignore_ascii_case(b"__Host-")) {
            return line.into();
        }
        for attribute in parts {
            match self.attribute(attribute, facts) {
                Some(new) => mapped.extend(new),
                None => mapped.extend([b";", attribute].concat()),
            }
        }
        mapped
    }

    /// What replaces `attribute` and the semicolon before it, if any mapping fits.
    fn attribute(&self, attribute: &[u8], facts: Facts) -> Option<Vec<u8>> {
        let (name, value) = attribute.split_at(attribute.iter().position(|&byte| byte == b'=')?);
        let value = value[1..].trim_ascii();
        let render = |to: &Template| to.render(facts).replace(';', "%3B");
        if name.trim_ascii().eq_ignore_ascii_case(b"path") {
            self.0.cookie_paths.iter().find_map(|(from, to)| {
                let rest = rest_of_path(value, from.trim_end_matches('/').as_bytes())?;
                let mut path = render(to).into_bytes();
                if value != from.as_bytes() {
                    path.pop_if(|last| *last == b'/' && !rest.is_empty());
                    path.extend(rest);
                }
                Some([b"; Path=", &path[..]].concat())
            })
        } else if name.trim_ascii().eq_ignore_ascii_case(b"domain") {
            let domain = value.strip_prefix(b".").unwrap_or(value);
            let fits = |(from, _): &&(Box<str>, _)| {
                from.trim_start_matches('.').as_bytes().eq_ignore_ascii_case(domain)
            };
            let to = render(&self.0.cookie_domains.iter().find(fits)?.1);
            Some(if to.is_empty() { Vec::new() } else { format!("; Domain={to}").into() })
        } else {
            None
        }
    }
}

/// What follows `start`, if that is some whole segments of `path`.
fn rest_of_path<'a>(path: &'a [u8], start: &[u8]) -> Option<&'a [u8]> {
    path.strip_prefix(start).filter(|rest| rest.is_empty() || rest.starts_with(b"/"))
}

/// Applies the [`Mappings`] to the upstream's response.
#[doc(hidden)]
pub struct MapResponse;

impl Phase for MapResponse {
    type Module = Routes;
    type Stage = stage::Response;
    type Inputs = (Value<Mappings>, Fields, ResponseHeaders);
    type Outputs = (ResponseHeader,);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("maps redirects or cookies", |zone| {
        zone.rules.iter().any(|rule| rule.mappings.is_some())
    })];

    fn run(_: &Routes, mut cx: Cx<Self>) {
        let Some(mappings) = cx.get(Value::<Mappings>) else { return };
        let facts = cx.get(Fields);
        let headers = cx.get(ResponseHeaders);
        if let Some(mapped) = headers.get("location").and_then(|value| mappings.url(value, 0, facts)) {
            cx.emit(ResponseHeader::set(LOCATION, mapped));
        }
        let refresh = headers.get("refresh").and_then(|value| {
            let key = value.windows(4).position(|key| key.eq_ignore_ascii_case(b"url="))?;
            mappings.url(value, key + 4, facts)
        });
        if let Some(mapped) = refresh {
            cx.emit(ResponseHeader::set(REFRESH, mapped));
        }
        let cookies: Vec<_> = headers.all("set-cookie").map(|line| mappings.cookie(line, facts)).collect();
        if !headers.all("set-cookie").eq(&cookies) {
            cx.emit(ResponseHeader::remove(SET_COOKIE));
            cookies
                .iter()
                .for_each(|line| cx.emit(ResponseHeader::add(SET_COOKIE, HeaderValue::escape(line))));
        }
    }
}

const LOCATION: HeaderName = HeaderName::from_static("Location");
const REFRESH: HeaderName = HeaderName::from_static("Refresh");
