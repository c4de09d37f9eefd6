//! Closes a zone for maintenance, with a 503 that no cache keeps.
//!
//! ```toml
//! [zones.shop.modules.maintenance]
//! until = 2031-03-02T04:00:00Z
//! allow = ["10.0.0.0/8"]
//! file = "sorry.html"
//! ```
//!
//! One phase: [`Close`], at `protect`, so that nobody is asked to log in to a site that is closed.

#![no_std]
#![forbid(unsafe_code)]

mod moment;

use phasegate_module::prelude::*;
use phasegate_rules::{Addresses, Page, When};

use crate::moment::Moment;

/// One zone's maintenance.
pub struct Maintenance {
    enabled: bool,
    from: Option<Moment>,
    until: Option<Moment>,
    when: When,
    allow: Addresses,
    retry_after: Option<Duration>,
    page: Option<Page>,
}

/// The `maintenance` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// On by default. The other keys are checked even while it is off.
    enabled: Option<bool>,
    /// When it starts: at once by default.
    from: Option<Moment>,
    /// When it ends: never by default.
    until: Option<Spanned<Moment>>,
    /// Which requests get the page: all by default.
    when: Option<Spanned<String>>,
    /// Addresses and networks that pass.
    #[serde(default)]
    allow: Vec<Spanned<String>>,
    /// By default the time up to `until`, or else five minutes.
    retry_after: Option<TimeSpan>,
    /// HTML with tokens. By default, a line of text.
    body: Option<Spanned<String>>,
    /// A text file, in place of `body`.
    file: Option<Spanned<String>>,
    content_type: Option<Spanned<HeaderValue>>,
}

impl Module for Maintenance {
    const NAME: &str = "maintenance";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Close,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if let Some(until) = config.until.as_ref().filter(|until| Some(***until) <= config.from) {
            return Err(until.error(r#""until" must be later than "from""#));
        }
        let body = config.body.as_ref();
        let file = config.file.as_ref();
        let content_type = config.content_type.as_ref();
        if setup.is_tcp() && (body.or(file).is_some() || config.retry_after.is_some()) {
            let advice = "leave out body, file and retry_after";
            return Err(ConfigError::new(format!("a TCP connection is closed without an answer; {advice}")));
        }
        Ok(Self {
            enabled: config.enabled.unwrap_or(true),
            from: config.from,
            until: config.until.map(Spanned::into_inner),
            when: When::compile::<stage::Protect>(config.when.as_ref(), setup)?,
            allow: Addresses::compile(&config.allow)?,
            retry_after: config.retry_after.map(|time| time.0),
            page: Page::compile::<stage::Protect>(body, file, content_type, HeaderValue::HTML, setup)?,
        })
    }
}

impl Maintenance {
    fn is_under_way(&self, now: Duration) -> bool {
        self.from.is_none_or(|from| from.0 <= now) && self.until.is_none_or(|until| now < until.0)
    }

    /// In seconds, rounded up.
    fn retry_after(&self, now: Duration) -> u64 {
        let left = self.until.map(|until| until.0.saturating_sub(now));
        let wait = self.retry_after.into_iter().chain(left).min().unwrap_or(Duration::from_secs(300));
        wait.as_secs() + u64::from(wait.subsec_nanos() > 0)
    }
}

/// Answers with the page.
#[doc(hidden)]
pub struct Close;

impl Phase for Close {
    type Module = Maintenance;
    type Stage = stage::Protect;
    type Inputs = (Fields, ClientIp, Now);
    type Outputs = (Respond, Metric);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("is enabled", |zone| zone.enabled)];

    fn run(zone: &Maintenance, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        if !zone.is_under_way(cx.get(Now)) || zone.allow.contains(cx.get(ClientIp)) || !zone.when.holds(facts)
        {
            return;
        }
        let response = match &zone.page {
            Some(page) => page.respond(503, facts),
            None => Respond::new(503).text("Down for maintenance. Please try again later.\n"),
        };
        cx.emit(
            response
                .header(RETRY_AFTER, zone.retry_after(cx.get(Now)).into())
                .header(CACHE_CONTROL, NO_STORE),
        );
        cx.emit(Metric("answered"));
    }
}

const RETRY_AFTER: HeaderName = HeaderName::from_static("Retry-After");
const CACHE_CONTROL: HeaderName = HeaderName::from_static("Cache-Control");
const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");
