//! Lets pages from other origins call a zone, by the CORS protocol of the Fetch standard.
//!
//! ```toml
//! [[zones.shop.modules.cors.rules]]
//! origins = ["https://app.example", "https://*.shop.example"]
//! methods = ["GET", "POST", "DELETE"]
//! credentials = true
//! ```
//!
//! Two phases:
//!
//! 1. [`Preflight`], at `protect`, answers preflights. They carry no credentials, so it runs before any login.
//! 2. [`Allow`], at `response`, puts the headers on every other response, whoever made it.

#![no_std]
#![forbid(unsafe_code)]

mod origins;
mod rule;

use phasegate_module::{HeadersRef, prelude::*};
use phasegate_rules::RuleSet;

use crate::rule::{Rule, RuleConfig};

/// One zone's CORS policy.
pub struct Cors {
    conditions: RuleSet,
    rules: Box<[Rule]>,
    /// A `when` may read `Origin`, and then any response depends on it, even one that no rule covers.
    always_varies: bool,
}

/// The `cors` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// The first whose `when` holds decides.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

impl Module for Cors {
    const NAME: &str = "cors";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Preflight, Allow);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let conditions =
            RuleSet::compile::<stage::Protect, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let mut written = config.rules.iter().filter_map(|rule| rule.when.as_ref());
        let always_varies = written.any(|when| when.to_ascii_lowercase().contains("origin"));
        let rules = config.rules.iter().map(|rule| Rule::compile(rule)).collect::<Result<_, _>>()?;
        Ok(Self { conditions, rules, always_varies })
    }
}

/// What [`Preflight`] found, so that later edits of the request do not change the rule.
#[doc(hidden)]
pub struct Decision {
    rule: Option<usize>,
    is_answered: bool,
}

impl ModuleValue for Decision {
    type Producer = Preflight;
}

/// Chooses the request's rule, and answers if the request is a preflight.
#[doc(hidden)]
pub struct Preflight;

impl Phase for Preflight {
    type Module = Cors;
    type Stage = stage::Protect;
    type Inputs = (Fields, Method, RequestHeaders);
    type Outputs = (Publish<Decision>, Respond, Metric, LogField);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &Cors, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let rule = zone.conditions.first_match(facts);
        let headers = cx.get(RequestHeaders);
        let is_preflight = cx.get(Method) == "OPTIONS"
            && headers.get("origin").is_some()
            && headers.get("access-control-request-method").is_some();
        cx.emit(Publish(Decision { rule, is_answered: is_preflight && rule.is_some() }));
        let Some(rule) = rule.filter(|_| is_preflight) else { return };
        let answer = match zone.rules[rule].preflight(headers) {
            Ok(answer) => {
                cx.emit(Metric("preflights_allowed"));
                answer
            }
            Err(part) => {
                cx.emit(Metric("preflights_refused"));
                cx.emit(LogField("refused", Text::from_static(part)));
                Respond::new(403).text(format!("CORS does not allow this {part}\n"))
            }
        };
        cx.emit(answer.header(VARY, PREFLIGHT_VARY));
    }
}

/// Replaces the upstream's CORS headers with the rule's, and adds `Origin` to `Vary`.
#[doc(hidden)]
pub struct Allow;

impl Phase for Allow {
    type Module = Cors;
    type Stage = stage::Response;
    type Inputs = (Value<Decision>, Fields, RequestHeaders, ResponseHeaders);
    type Outputs = (ResponseHeader,);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &Cors, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let rule = match cx.get(Value::<Decision>) {
            Some(decision) if decision.is_answered => return,
            Some(decision) => decision.rule,
            // Something answered first. A page should be able to read that 403 or 429 too.
            None => zone.conditions.first_match(facts),
        };
        let rule = rule.map(|rule| &zone.rules[rule]);
        let response = cx.get(ResponseHeaders);
        if (zone.always_varies || rule.is_some_and(Rule::depends_on_origin))
            && let Some(vary) = vary_with_origin(response)
        {
            cx.emit(ResponseHeader::set(VARY, vary));
        }
        let Some(rule) = rule else { return };
        for name in response.iter().filter_map(|(name, _)| cors_header(name)) {
            cx.emit(ResponseHeader::remove(name));
        }
        for (name, value) in rule.response_headers(cx.get(RequestHeaders)) {
            cx.emit(ResponseHeader::set(name, value));
        }
    }
}

/// The response's `Vary` as one line with `Origin` in it, unless it covers that already.
fn vary_with_origin(response: HeadersRef) -> Option<HeaderValue> {
    let mut names: Vec<&[u8]> = items(response, "vary").collect();
    if names.is_empty() {
        return Some(const { HeaderValue::from_static("Origin") });
    }
    if names.iter().any(|name| *name == b"*" || name.eq_ignore_ascii_case(b"origin")) {
        return None;
    }
    names.push(b"Origin");
    Some(HeaderValue::escape(names.join(&b", "[..])))
}

fn cors_header(name: &[u8]) -> Option<HeaderName> {
    const PREFIX: &[u8] = b"access-control-";
    name.get(..PREFIX.len()).filter(|start| start.eq_ignore_ascii_case(PREFIX))?;
    str::from_utf8(name).ok()?.parse().ok()
}

/// The comma-separated items of a header, over all its lines.
fn items<'r>(headers: HeadersRef<'r>, name: &str) -> impl Iterator<Item = &'r [u8]> {
    let parts = headers.all(name).flat_map(|line| line.split(|&byte| byte == b','));
    parts.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

const VARY: HeaderName = HeaderName::from_static("Vary");
const PREFLIGHT_VARY: HeaderValue =
    HeaderValue::from_static("Origin, Access-Control-Request-Method, Access-Control-Request-Headers");
