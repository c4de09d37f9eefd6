//! One error page: its keys, and where its text comes from.

use phasegate_module::prelude::*;
use phasegate_rules::{Escape, Template, keys};

/// One rule, checked and ready to serve.
pub(crate) struct Rule {
    pub(crate) fetch: Option<Box<Fetch>>,
    pub(crate) local: Option<LocalPage>,
    pub(crate) body: Option<Template>,
    pub(crate) content_type: HeaderValue,
    pub(crate) status: Option<u16>,
    escape: Escape,
}

/// A page that the zone itself has.
pub(crate) struct LocalPage {
    /// Without it, the page comes from whichever route takes the path.
    pub(crate) folder: Option<UpstreamName>,
    path: Template,
}

impl LocalPage {
    pub(crate) fn path(&self, facts: Facts, status: u16) -> String {
        self.path.render_with_status(facts, status)
    }
}

/// One rule as written. [`Spanned`] keeps a value's position, for the errors that serde cannot find itself.
#[derive(Deserialize)]
pub(crate) struct RuleConfig {
    /// By default the rule applies to every status from 400 on.
    pub(crate) when: Option<Spanned<String>>,
    /// Where the page is.
    url: Option<Url>,
    /// Where the page is in this zone, in place of `url`.
    path: Option<Spanned<String>>,
    /// The upstream whose folder has `path`. By default, `path` is asked of the zone's routes.
    upstream: Option<Spanned<String>>,
    /// How long a fetched page is used again: 60 s by default, so that an outage is not a fetch per request.
    cache_for: Option<Spanned<TimeSpan>>,
    /// How long a client may wait for the fetch: 2 s by default, at most 30 s.
    timeout: Option<Spanned<TimeSpan>>,
    /// The page itself or, beside `url` or `path`, what is served when that fails.
    body: Option<Spanned<String>>,
    /// The type of both, which also decides how tokens are escaped. HTML by default.
    content_type: Option<HeaderValue>,
    /// By default the response keeps its status.
    status: Option<StatusCode>,
}

impl Rule {
    pub(crate) fn compile(config: &Spanned<RuleConfig>, setup: &mut Setup) -> Result<Self, ConfigError> {
        if config.url.is_none() && config.path.is_none() && config.body.is_none() {
            return Err(config.error(r#"this rule has no page; give it "body", "path" or "url""#));
        }
        let content_type = config.content_type.clone().unwrap_or(HeaderValue::HTML);
        let escape = Escape::for_content_type(content_type.as_bytes());
        let body = config.body.as_ref().map(|body| Template::compile::<stage::Error>(body, escape, setup));
        let status = config.status.map(u16::from);
        Ok(Self {
            fetch: config.fetch()?.map(Box::new),
            local: config.local_page(setup)?,
            body: body.transpose()?,
            content_type,
            status,
            escape,
        })
    }

    /// The answer with `page`, or else with the rule's own body, for a response that has `status`.
    pub(crate) fn answer(&self, page: Option<&Template>, facts: Facts, status: u16) -> Option<Respond> {
        let status = self.status.unwrap_or(status);
        let body = page.or(self.body.as_ref())?.render_with_status(facts, status);
        Some(Respond::new(status).body(self.content_type.clone(), body))
    }

    /// The page that has these `bytes`, unless they are not text.
    pub(crate) fn page_from(&self, bytes: &[u8]) -> Option<Template> {
        let text = str::from_utf8(bytes).ok()?;
        Some(Template::lenient(text.trim_start_matches('\u{feff}'), self.escape))
    }
}

impl RuleConfig {
    fn local_page(&self, setup: &mut Setup) -> Result<Option<LocalPage>, ConfigError> {
        let path = match (&self.path, &self.upstream) {
            (None, None) => return Ok(None),
            (None, Some(unused)) => return Err(unused.error(r#"name the page in this folder with "path""#)),
            (Some(path), _) if self.url.is_some() => {
                return Err(path.error(r#"give "path" or "url", not both"#));
            }
            (Some(path), _) => path,
        };
        // With any other token, a client that was refused could choose what it gets instead.
        if !path.starts_with('/') || path.replace("{{status}}", "").contains("{{") {
            return Err(
                path.error(r#"write a path with no token but {{status}}, such as "/errors/{{status}}.html""#)
            );
        }
        Ok(Some(LocalPage {
            folder: self.upstream.as_ref().map(|name| setup.folder(name)).transpose()?,
            path: Template::compile::<stage::Error>(path, Escape::Url, setup)?,
        }))
    }

    fn fetch(&self) -> Result<Option<Fetch>, ConfigError> {
        let Some(url) = &self.url else {
            return match self.cache_for.as_ref().or(self.timeout.as_ref()) {
                Some(unused) => Err(unused.error(r#"this has no effect without "url""#)),
                None => Ok(None),
            };
        };
        let cache_for = self.cache_for.as_ref().map_or(Duration::from_secs(60), |span| span.0);
        let fetch = Fetch::get(url.clone()).cache_for(cache_for);
        keys::with_timeout(fetch, self.timeout.as_ref()).map(Some)
    }
}
