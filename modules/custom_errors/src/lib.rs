//! Replaces error responses with a zone's own pages.
//!
//! ```toml
//! [[zones.shop.modules.custom_errors.rules]]
//! when = "http.response.code ge 500"
//! url = "http://127.0.0.1:9000/sorry.html"
//! body = "<h1>Sorry</h1><p>Request {{request_id}} for {{path}}</p>"
//! ```
//!
//! Three phases, all at `error`:
//!
//! 1. [`MatchRule`] finds the first rule for the response, and publishes it as a [`MatchedRule`].
//! 2. [`ServePage`] has the host fetch that rule's page, and answers with it, or else with the rule's body.
//! 3. [`ServeLocalPage`] does that for a page in a folder, or has another route give it.
//!
//! It is the module to read before writing one: it has settings, filters, a module value and an effect.

#![no_std]
#![forbid(unsafe_code)]

mod local;
mod rule;

pub use local::ServeLocalPage;
use phasegate_module::{HeadersRef, prelude::*};
use phasegate_rules::{RuleSet, Template};

use crate::rule::{Rule, RuleConfig};

/// One zone's error pages.
pub struct CustomErrors {
    conditions: RuleSet,
    rules: Box<[Arc<Rule>]>,
}

/// The `custom_errors` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// The first that matches gives the page.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

impl Module for CustomErrors {
    const NAME: &str = "custom_errors";
    /// A page that cannot be fetched is no reason to turn one error into another.
    const ON_FAILURE: Fail = Fail::Open;
    type Config = Config;
    type Phases = (MatchRule, ServePage, ServeLocalPage);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let conditions =
            RuleSet::compile::<stage::Error, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let rules = config.rules.iter().map(|rule| Rule::compile(rule, setup).map(Arc::new));
        Ok(Self { conditions, rules: rules.collect::<Result<_, _>>()? })
    }
}

/// The rule whose page this response should get.
#[derive(Clone)]
#[doc(hidden)]
pub struct MatchedRule(Arc<Rule>);

impl ModuleValue for MatchedRule {
    type Producer = MatchRule;

    fn show(&self) -> Option<String> {
        Some(match (&self.0.fetch, &self.0.local) {
            (Some(fetch), _) => format!("the page at {}", fetch.url),
            (None, Some(_)) => "the page at the rule's path".into(),
            (None, None) => "the rule's own page".into(),
        })
    }
}

/// Decides whether a response is replaced, and by which rule.
#[doc(hidden)]
pub struct MatchRule;

impl Phase for MatchRule {
    type Module = CustomErrors;
    type Stage = stage::Error;
    type Inputs = (Fields, Status, RequestHeaders, ResponseHeaders);
    type Outputs = (Publish<MatchedRule>,);
    const FILTERS: &[Filter<Self>] = &[
        Filter::Zone("has rules", |zone| !zone.rules.is_empty()),
        Filter::Request("can have a body", |_, cx| !matches!(cx.get(Status), ..200 | 204 | 205 | 304)),
    ];

    fn run(zone: &CustomErrors, mut cx: Cx<Self>) {
        // Only a rule that names the status can replace a success, so none does so by accident.
        let is_error = cx.get(Status) >= 400;
        let applies = |position| (is_error || zone.conditions.names_status(position)).then_some(position);
        let Some(position) = zone.conditions.first_fit(cx.get(Fields), applies) else { return };

        // A gRPC client reads its outcome from headers and trailers, and has no use for a page.
        if is_grpc(cx.get(RequestHeaders)) || is_grpc(cx.get(ResponseHeaders)) {
            return;
        }
        cx.emit(Publish(MatchedRule(zone.rules[position].clone())));
    }
}

fn is_grpc(headers: HeadersRef) -> bool {
    const GRPC: &str = "application/grpc";
    let start = headers.text("content-type").and_then(|content_type| content_type.get(..GRPC.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(GRPC))
}

/// Answers with the page of the [`MatchedRule`].
#[doc(hidden)]
pub struct ServePage;

impl Phase for ServePage {
    type Module = CustomErrors;
    type Stage = stage::Error;
    type Inputs = (Value<MatchedRule>, Fields, Status);
    type Outputs = (Fetch, Respond, Metric);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(_: &CustomErrors, cx: Cx<Self>) {
        let Some(matched @ MatchedRule(rule)) = cx.get(Value::<MatchedRule>) else { return };
        match &rule.fetch {
            Some(fetch) => cx.ask(Fetch::clone(fetch), matched.clone()),
            None if rule.local.is_some() => {}
            None => serve(cx, rule, None),
        }
    }
}

impl Resume<Fetch> for ServePage {
    type Carry = MatchedRule;

    fn resume(_: &CustomErrors, mut cx: Cx<Self>, MatchedRule(rule): MatchedRule, fetched: Fetched) {
        let page = matches!(fetched.status, 200..300).then(|| rule.page_from(&fetched.body)).flatten();
        if page.is_none() {
            cx.emit(Metric("fetches_failed"));
        }
        serve(cx, &rule, page.as_ref());
    }

    fn failed(_: &CustomErrors, mut cx: Cx<Self>, MatchedRule(rule): MatchedRule, _: Failed) {
        cx.emit(Metric("fetches_failed"));
        serve(cx, &rule, None);
    }
}

/// Answers with the fetched page, or else the rule's own body. With neither, the response stays as it is.
fn serve(mut cx: Cx<ServePage>, rule: &Rule, fetched: Option<&Template>) {
    if let Some(answer) = rule.answer(fetched, cx.get(Fields), cx.get(Status)) {
        cx.emit(answer);
        cx.emit(Metric("pages_served"));
    }
}
