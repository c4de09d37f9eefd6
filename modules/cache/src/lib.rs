//! Decides what is cached, under which key and for how long. The host stores, by RFC 9111.
//!
//! ```toml
//! [zones.shop.modules.cache]
//! stale_if_error = "1h"
//!
//! [[zones.shop.modules.cache.rules]]
//! when = 'starts_with(http.request.uri.path, "/assets/")'
//! default_lifetime = { 200 = "1d", 404 = "1m" }
//! key = { query = "ignored" }
//! ```
//!
//! One phase: [`Decide`], at `forward`, so that every protection has run before anything is looked up.

#![no_std]
#![forbid(unsafe_code)]

mod key;
mod lifetimes;

use key::KeyConfig;
use lifetimes::Lifetimes;
use phasegate_module::{cache::CachePolicy, prelude::*};
use phasegate_rules::RuleSet;

/// One zone's cache policies.
pub struct Cache {
    conditions: RuleSet,
    rules: Box<[UseCache]>,
    otherwise: UseCache,
}

/// Declares a table with its own keys and those of a policy. `#[serde(flatten)]` would hide misspelt keys.
macro_rules! with_policy_keys {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident { $($own:tt)* }) => {
        $(#[$doc])*
        #[derive(Deserialize)]
        $visibility struct $name {
            $($own)*
            key: Option<KeyConfig>,
            default_lifetime: Option<Spanned<Lifetimes>>,
            force_lifetime: Option<Spanned<Lifetimes>>,
            max_heuristic_lifetime: Option<TimeSpan>,
            stale_while_revalidate: Option<TimeSpan>,
            stale_if_error: Option<TimeSpan>,
            max_wait: Option<TimeSpan>,
            obey_clients: Option<bool>,
        }

        impl $name {
            /// `policy` with the keys that this table sets.
            fn applied_to(&self, mut policy: CachePolicy) -> Result<CachePolicy, ConfigError> {
                if let Some(key) = &self.key {
                    key.apply(&mut policy)?;
                }
                for (written, lifetimes) in [
                    (&self.default_lifetime, &mut policy.default_lifetimes),
                    (&self.force_lifetime, &mut policy.forced_lifetimes),
                ] {
                    if let Some(written) = written {
                        *lifetimes = written.compile().map_err(|error| error.at(written))?;
                    }
                }
                for (written, time) in [
                    (self.max_heuristic_lifetime, &mut policy.max_heuristic_lifetime),
                    (self.stale_while_revalidate, &mut policy.stale_while_revalidate),
                    (self.stale_if_error, &mut policy.stale_if_error),
                    (self.max_wait, &mut policy.max_wait),
                ] {
                    *time = written.map_or(*time, |written| written.0);
                }
                policy.obey_clients = self.obey_clients.unwrap_or(policy.obey_clients);
                Ok(policy)
            }
        }
    };
}

with_policy_keys! {
    /// The `cache` table.
    #[doc(hidden)]
    pub struct Config {
        /// The first that matches decides. What it does not set is as in this table.
        #[serde(default)]
        rules: Vec<Spanned<RuleConfig>>,
    }
}

with_policy_keys! {
    struct RuleConfig {
        /// By default the rule applies to every request.
        when: Option<Spanned<String>>,
        #[serde(default)]
        bypass: bool,
    }
}

impl Module for Cache {
    const NAME: &str = "cache";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = Config;
    type Phases = (Decide,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let conditions =
            RuleSet::compile::<stage::Forward, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let base = config.applied_to(CachePolicy::default())?;
        let rules = config.rules.iter().map(|rule| {
            let mut policy = rule.applied_to(base.clone())?;
            if rule.bypass && policy != base {
                return Err(
                    rule.error("a rule with bypass stores nothing, so its other keys would do nothing")
                );
            }
            policy.bypass = rule.bypass;
            Ok(UseCache::new(policy))
        });
        Ok(Self { conditions, rules: rules.collect::<Result<_, _>>()?, otherwise: UseCache::new(base) })
    }
}

/// Gives the host the policy of the first rule that matches, or else the zone's.
#[doc(hidden)]
pub struct Decide;

impl Phase for Decide {
    type Module = Cache;
    type Stage = stage::Forward;
    type Inputs = (Fields,);
    type Outputs = (UseCache,);

    fn run(zone: &Cache, mut cx: Cx<Self>) {
        let rule = zone.conditions.first_match(cx.get(Fields));
        cx.emit(rule.map_or(&zone.otherwise, |rule| &zone.rules[rule]).clone());
    }
}
