//! Changes the path and query that later phases and the upstream see.
//!
//! ```toml
//! [[zones.shop.modules.rewrites.rules]]
//! prefix = "/api/"
//! path = "/"
//!
//! [[zones.shop.modules.rewrites.rules]]
//! regex = '^/item/(\d+)$'
//! path = "/item"
//! query = "id=$1"
//! ```
//!
//! One phase: [`Rewrite`], at `rewrite`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod rule;

use phasegate_head::path::{Reading, normalize};
use phasegate_module::prelude::*;
use phasegate_rules::RuleSet;

use crate::rule::{Rule, RuleConfig};

/// One zone's rewrites.
pub struct Rewrites {
    conditions: RuleSet,
    rules: Box<[Rule]>,
}

/// The `rewrites` table.
#[derive(Deserialize)]
pub struct Config {
    /// The first that matches applies, once.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

impl Module for Rewrites {
    const NAME: &str = "rewrites";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Rewrite,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        let conditions =
            RuleSet::compile::<stage::Rewrite, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let rules = config.rules.iter().map(|rule| Rule::compile(rule, setup)).collect::<Result<_, _>>()?;
        Ok(Self { conditions, rules })
    }
}

/// Applies the first rule that matches.
pub struct Rewrite;

impl Phase for Rewrite {
    type Module = Rewrites;
    type Stage = stage::Rewrite;
    type Inputs = (Fields,);
    type Outputs = (SetPath, SetQuery, RequestHeader, Respond, Metric);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &Rewrites, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let matched = zone.conditions.first_fit(facts, |position| {
            let rule = &zone.rules[position];
            Some((rule, rule.apply(facts.path(), facts.query())?))
        });
        let Some((rule, target)) = matched else { return };

        if let Some(path) = target.path {
            if climbs(facts.path(), &path) {
                return cx.emit(Respond::new(400));
            }
            cx.emit(SetPath(path));
        }
        if let Some(query) = target.query {
            cx.emit(SetQuery(query));
        }
        for (name, value) in &rule.headers {
            cx.emit(RequestHeader::set(name.clone(), value.clone()));
        }
        cx.emit(Metric("rewritten"));
    }
}

/// With the prefix `/files`, `/files..` would climb out of wherever the rule leads. The host decodes the new path, so
/// two groups that join to `.%2e` would too.
fn climbs(old: &str, new: &str) -> bool {
    let mut normal = String::new();
    if normalize(new, &mut normal) == Reading::Clear {
        return false;
    }
    // A path that is not in normal form is bound for the legacy proxy, which takes `..;` for a name.
    normalize(old, &mut normal);
    normal == old || new.split('/').any(|segment| segment == "..")
}
