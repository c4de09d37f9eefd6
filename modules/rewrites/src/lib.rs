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

mod index;
mod rule;

use phasegate_module::prelude::*;
use phasegate_rules::RuleSet;

use crate::{
    index::Index,
    rule::{Paths, Rule, RuleConfig},
};

/// One zone's rewrites.
pub struct Rewrites {
    conditions: RuleSet,
    rules: Box<[Rule]>,
    index: Option<Box<Index>>,
}

/// The `rewrites` table.
#[derive(Deserialize)]
#[doc(hidden)]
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
        let rules: Box<[Rule]> =
            config.rules.iter().map(|rule| Rule::compile(rule, setup)).collect::<Result<_, _>>()?;
        Ok(Self { conditions, index: Index::new(&config.rules, &rules)?, rules })
    }

    fn guarded_headers(&self) -> Vec<HeaderName> {
        self.rules.iter().flat_map(|rule| rule.headers.keys()).cloned().collect()
    }
}

/// Applies the first rule that matches.
#[doc(hidden)]
pub struct Rewrite;

impl Phase for Rewrite {
    type Module = Rewrites;
    type Stage = stage::Rewrite;
    type Inputs = (Fields, RawPath, Query);
    type Outputs = (SetRawPath, SetQuery, RequestHeader, Metric);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("has rules", |zone| !zone.rules.is_empty())];

    fn run(zone: &Rewrites, mut cx: Cx<Self>) {
        let facts = cx.get(Fields);
        let paths = Paths::of(cx.get(RawPath));
        let fit = |position: usize| {
            let rule = &zone.rules[position];
            Some((rule, rule.apply(&paths, cx.get(Query))?))
        };
        let matched = match &zone.index {
            Some(index) => zone.conditions.first_fit_among(&index.candidates(&paths), facts, fit),
            None => zone.conditions.first_fit(facts, fit),
        };
        let Some((rule, target)) = matched else { return };

        if let Some(path) = target.path {
            cx.emit(SetRawPath(path));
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
