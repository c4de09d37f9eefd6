//! Sends clients elsewhere by rule.
//!
//! ```toml
//! [[zones.shop.modules.redirects.rules]]
//! when = 'http.request.uri.path eq "/old"'
//! to = "/new"
//! status = 301
//! ```
//!
//! One phase: [`Redirect`], at `answer`.

#![no_std]
#![forbid(unsafe_code)]

mod destination;

use phasegate_module::prelude::*;
use phasegate_rules::{RuleSet, keys};

use crate::destination::Destination;

/// One zone's redirects.
pub struct Redirects {
    conditions: RuleSet,
    rules: Box<[Rule]>,
    /// See [`Destination::Constant`].
    constants: Box<str>,
}

/// The `redirects` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// The first that matches answers.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

#[derive(Deserialize)]
struct RuleConfig {
    /// By default the rule applies to every request.
    when: Option<Spanned<String>>,
    /// A path or a whole URL, with tokens.
    to: Spanned<String>,
    /// 302 by default, since browsers remember a permanent redirect even when it was a mistake.
    status: Option<Spanned<StatusCode>>,
    /// Whether the request's query is added to `to`. Off by default.
    #[serde(default)]
    preserve_query: bool,
}

struct Rule {
    to: Destination,
    status: u16,
}

impl Module for Redirects {
    const NAME: &str = "redirects";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Redirect,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let conditions =
            RuleSet::compile::<stage::Answer, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let mut rules = Vec::with_capacity(config.rules.len());
        let mut constants = String::new();
        for rule in &config.rules {
            rules.push(Rule::compile(rule, &mut constants, setup)?);
        }
        Ok(Self { conditions, rules: rules.into(), constants: constants.as_str().into() })
    }
}

impl Rule {
    fn compile(config: &RuleConfig, constants: &mut String, setup: &mut Setup) -> Result<Self, ConfigError> {
        let status = config.status.as_ref().map_or(Ok(302), keys::redirect_status)?;
        Ok(Self { to: Destination::compile(&config.to, config.preserve_query, constants, setup)?, status })
    }
}

/// Answers with the first rule that matches.
#[doc(hidden)]
pub struct Redirect;

impl Phase for Redirect {
    type Module = Redirects;
    type Stage = stage::Answer;
    type Inputs = (Fields, Query);
    type Outputs = (Respond, Metric);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &Redirects, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let Some(position) = zone.conditions.first_match(facts) else { return };
        let rule = &zone.rules[position];
        let Some(location) = rule.to.location(&zone.constants, cx.get(Query), facts) else {
            return cx.emit(Respond::new(400));
        };
        cx.emit(Respond::new(rule.status).header(LOCATION, location));
        cx.emit(Metric("redirected"));
    }
}

const LOCATION: HeaderName = HeaderName::from_static("Location");
