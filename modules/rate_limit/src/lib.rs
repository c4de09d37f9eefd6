//! Refuses clients that send too many requests.
//!
//! ```toml
//! [[zones.shop.modules.rate_limit.rules]]
//! when = 'http.request.uri.path eq "/login"'
//! requests = 6
//! per = "1m"
//! ```
//!
//! One phase: [`Limit`], at `protect`. It asks the host to [`Count`] once for each rule that matches.

#![no_std]
#![forbid(unsafe_code)]

mod rule;

use phasegate_module::prelude::*;
use phasegate_rules::RuleSet;

use crate::rule::{Rule, RuleConfig};

/// One zone's limits.
pub struct RateLimit {
    conditions: RuleSet,
    rules: Box<[Rule]>,
}

/// The `rate_limit` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// A request counts against each that matches, up to the first that refuses it.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

impl Module for RateLimit {
    const NAME: &str = "rate_limit";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Limit,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if let Some(extra) = config.rules.get(MAX_RULES) {
            return Err(extra.error(format!("a zone may have {MAX_RULES} rate limits")));
        }
        let (mut kept, mut rules) = (Vec::new(), Vec::<Rule>::new());
        for written in &config.rules {
            let rule = Rule::compile(written, setup)?;
            // A twin has the same counter, and would count each request a second time.
            if rules.iter().all(|earlier| earlier.identity != rule.identity) {
                kept.push(written);
                rules.push(rule);
            }
        }
        let conditions = RuleSet::compile::<stage::Protect, _>(kept, |rule| rule.when.as_ref(), setup)?;
        Ok(Self { conditions, rules: rules.into() })
    }
}

/// Counts the request against one rule after another.
#[doc(hidden)]
pub struct Limit;

impl Phase for Limit {
    type Module = RateLimit;
    type Stage = stage::Protect;
    type Inputs = (Fields,);
    type Outputs = (Count, Respond, Metric);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &RateLimit, cx: Cx<Self>) {
        count_next(zone, cx, 0);
    }
}

impl Resume<Count> for Limit {
    /// The position of the rule that was counted.
    type Carry = usize;

    fn resume(zone: &RateLimit, mut cx: Cx<Self>, position: usize, counted: Result<Counted, Failed>) {
        let Ok(counted) = counted else { return cx.emit(Respond::new(503)) };
        let rule = &zone.rules[position];
        if counted.count <= rule.requests {
            return count_next(zone, cx, position + 1);
        }
        // Rounded up, so that a client that waits as told finds the window over.
        let seconds = counted.resets_in.as_secs() + u64::from(counted.resets_in.subsec_nanos() > 0);
        cx.emit(Respond::new(rule.status).header(RETRY_AFTER, seconds.into()));
        cx.emit(Metric("limited"));
    }
}

fn count_next(zone: &RateLimit, cx: Cx<Limit>, start: usize) {
    let facts = cx.get(Fields);
    if let Some(position) = zone.conditions.matches_from(start, facts).next() {
        cx.ask(zone.rules[position].count(facts), position);
    }
}

/// Each rule may cost a request one effect, of the few hundred that it is allowed.
const MAX_RULES: usize = 64;
const RETRY_AFTER: HeaderName = HeaderName::from_static("Retry-After");
