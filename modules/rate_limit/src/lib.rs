//! Refuses clients that send too many requests.
//!
//! ```toml
//! [[zones.shop.modules.rate_limit.rules]]
//! when = 'http.request.uri.path eq "/login"'
//! requests = 6
//! per = "1m"
//! ```
//!
//! [`Limit`], at `protect`, asks the host to [`Count`] once for each rule that matches. Where a rule reads the user,
//! it runs after the logins, and leaves the other rules to [`LimitBeforeLogin`], so that wrong passwords count too.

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
    /// The positions of the rules that read the user.
    on_user: Box<[usize]>,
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
    type Phases = (LimitBeforeLogin, Limit);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if let Some(extra) = config.rules.get(MAX_RULES) {
            return Err(extra.error(format!("a zone may have {MAX_RULES} rate limits")));
        }
        let mut kept = Vec::new();
        let mut rules = Vec::<Rule>::new();
        for written in &config.rules {
            let rule = Rule::compile(written, setup)?;
            // A twin has the same counter, and would count each request a second time.
            if rules.iter().all(|earlier| earlier.identity != rule.identity) {
                kept.push(written);
                rules.push(rule);
            }
        }
        let conditions = RuleSet::compile::<stage::Protect, _>(kept, |rule| rule.when.as_ref(), setup)?;
        let reads_user =
            |&rule: &usize| conditions.reads_user(rule, setup) || rules[rule].counts_by_user(setup);
        let on_user = (0..rules.len()).filter(reads_user).collect();
        Ok(Self { conditions, rules: rules.into(), on_user })
    }
}

/// Counts the request against one rule after another.
#[doc(hidden)]
pub struct Limit;

/// The same for the rules that do not read the user, in a zone where some do.
#[doc(hidden)]
pub struct LimitBeforeLogin;

/// The two phases differ only in which rules are theirs. This is no function because each has a `Cx` of its own type.
macro_rules! limit {
    ($phase:ident, stays_before_logins: $is_early:literal, $filter:expr) => {
        impl Phase for $phase {
            type Module = RateLimit;
            type Stage = stage::Protect;
            type Inputs = (Fields, ClientIp);
            type Outputs = (Count, Respond, Metric);
            const FILTERS: &[Filter<Self>] = &[$filter];
            const STAYS_BEFORE_LOGINS: bool = $is_early;

            fn run(zone: &RateLimit, cx: Cx<Self>) {
                if let Some((count, position)) =
                    zone.next_count(0, $is_early, cx.get(Fields), cx.get(ClientIp))
                {
                    cx.ask(count, position);
                }
            }
        }

        impl Resume<Count> for $phase {
            /// The position of the rule that was counted.
            type Carry = usize;

            fn resume(zone: &RateLimit, mut cx: Cx<Self>, position: usize, counted: Counted) {
                if let Some(refusal) = refusal(&zone.rules[position], &counted) {
                    cx.emit(refusal);
                    cx.emit(Metric("limited"));
                } else if let Some((count, next)) =
                    zone.next_count(position + 1, $is_early, cx.get(Fields), cx.get(ClientIp))
                {
                    cx.ask(count, next);
                }
            }
        }
    };
}

limit!(Limit, stays_before_logins: false, Filter::Zone("has rules", |zone| !zone.rules.is_empty()));
limit!(LimitBeforeLogin, stays_before_logins: true, Filter::Zone("has rules on the user", |zone| !zone.on_user.is_empty()));

impl RateLimit {
    /// The count for the phase's first rule from `start` on that matches, and that rule's position.
    fn next_count(
        &self,
        start: usize,
        is_before_login: bool,
        facts: Facts,
        client: core::net::IpAddr,
    ) -> Option<(Count, usize)> {
        let is_its = |rule: &usize| self.on_user.is_empty() || self.on_user.contains(rule) != is_before_login;
        let position = self.conditions.matches_from(start, facts).find(is_its)?;
        Some((self.rules[position].count(facts, client), position))
    }
}

fn refusal(rule: &Rule, counted: &Counted) -> Option<Respond> {
    // Rounded up, so that a client that waits as told gets through.
    let seconds = counted.resets_in.as_secs() + u64::from(counted.resets_in.subsec_nanos() > 0);
    (counted.count > rule.requests).then(|| Respond::new(rule.status).header(RETRY_AFTER, seconds.into()))
}

/// Each rule may cost a request one effect, of the few hundred that it is allowed.
const MAX_RULES: usize = 64;
const RETRY_AFTER: HeaderName = HeaderName::from_static("Retry-After");
