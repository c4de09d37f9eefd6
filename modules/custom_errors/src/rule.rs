//! One error page: its keys, and where its text comes from.

use phasegate_module::prelude::*;
use phasegate_rules::{Escape, Template, keys};

/// One rule, checked and ready to serve.
pub(crate) struct Rule {
    pub(crate) fetch: Option<Box<Fetch>>,
    pub(crate) body: Option<Template>,
    pub(crate) content_type: HeaderValue,
    pub(crate) status: Option<u16>,
    escape: Escape,
}

/// One rule as written. [`Spanned`] keeps a value's position, for the errors that serde cannot find itself.
#[derive(Deserialize)]
pub(crate) struct RuleConfig {
    /// By default the rule applies to every status from 400 on.
    pub(crate) when: Option<Spanned<String>>,
    /// Where the page is.
    url: Option<Url>,
    /// How long a fetched page is used again: 60 s by default, so that an outage is not a fetch per request.
    cache_for: Option<Spanned<TimeSpan>>,
    /// How long a client may wait for the fetch: 2 s by default, at most 30 s.
    timeout: Option<Spanned<TimeSpan>>,
    /// The page itself or, beside `url`, what is served when the fetch fails.
    body: Option<Spanned<String>>,
    /// The type of both, which also decides how tokens are escaped. HTML by default.
    content_type: Option<HeaderValue>,
    /// By default the response keeps its status.
    status: Option<StatusCode>,
}

impl Rule {
    pub(crate) fn compile(config: &Spanned<RuleConfig>, setup: &mut Setup) -> Result<Self, ConfigError> {
        if config.url.is_none() && config.body.is_none() {
            return Err(config.error(r#"this rule has no page; give it "url", "body" or both"#));
        }
        let content_type = config.content_type.clone().unwrap_or(HeaderValue::HTML);
        let escape = Escape::for_content_type(content_type.as_bytes());
        let body = config.body.as_ref().map(|body| Template::compile::<stage::Error>(body, escape, setup));
        let status = config.status.map(u16::from);
        Ok(Self {
            fetch: config.fetch()?.map(Box::new),
            body: body.transpose()?,
            content_type,
            status,
            escape,
        })
    }

    /// The page in `fetched`, unless that is an error itself, or is not text.
    pub(crate) fn page_from(&self, fetched: &Fetched) -> Option<Template> {
        let text = str::from_utf8(&fetched.body).ok().filter(|_| matches!(fetched.status, 200..300))?;
        Some(Template::lenient(text.trim_start_matches('\u{feff}'), self.escape))
    }
}

impl RuleConfig {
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
