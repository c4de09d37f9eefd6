//! Lets a request pass if it has a valid JSON Web Token.
//!
//! ```toml
//! [[zones.shop.modules.jwt.rules]]
//! jwks_url = "https://login.example/.well-known/jwks.json"
//! issuers = ["https://login.example/"]
//! audiences = ["shop"]
//! claim_headers = { X-User = "sub" }
//! ```
//!
//! Two phases:
//!
//! 1. [`Strip`], at `normalize`, removes every rule's `claim_headers` from what the client sent.
//! 2. [`Check`], at `protect`, reads the token, has the host fetch the keys and verify the signature, judges the
//!    claims, and publishes them as [`Claims`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod check;
mod claims;
mod jwk;
mod keys;
mod pem;
mod refusal;
mod rule;
mod token;

pub use check::{Attempt, Check};
pub use claims::Claims;
use phasegate_module::prelude::*;
use phasegate_rules::RuleSet;

use crate::rule::{Rule, RuleConfig};

/// One zone's token rules.
pub struct Jwt {
    conditions: RuleSet,
    rules: Box<[Rule]>,
    claim_headers: Box<[HeaderName]>,
}

/// The `jwt` table.
#[derive(Deserialize)]
pub struct Config {
    /// At least one. The first whose `when` holds decides.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

impl Module for Jwt {
    const NAME: &str = "jwt";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Strip, Check);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if config.rules.is_empty() {
            return Err(ConfigError::new(r#"this table guards nothing; give it "rules", or remove it"#));
        }
        let conditions =
            RuleSet::compile::<stage::Protect, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let rules: Box<[Rule]> =
            config.rules.iter().map(|rule| Rule::compile(rule, setup)).collect::<Result<_, _>>()?;
        let mut names: Vec<_> =
            rules.iter().flat_map(|rule| &rule.claim_headers).map(|(name, _)| name.clone()).collect();
        names.sort();
        names.dedup();
        Ok(Self { conditions, rules, claim_headers: names.into() })
    }

    fn guarded_headers(&self) -> Vec<HeaderName> {
        [&self.claim_headers[..], &[HeaderName::from_static("Authorization")]].concat()
    }
}

/// Keeps a client from naming itself to the upstream, on every path of the zone.
pub struct Strip;

impl Phase for Strip {
    type Module = Jwt;
    type Stage = stage::Normalize;
    type Inputs = (RequestHeaders,);
    type Outputs = (RequestHeader,);
    const FILTERS: &[Filter<Self>] =
        &[Filter::Zone("passes claims on", |zone| !zone.claim_headers.is_empty())];

    fn run(zone: &Jwt, mut cx: Cx<Self>) {
        for name in cx.get(RequestHeaders).lookalikes(&zone.claim_headers) {
            cx.emit(RequestHeader::remove(name));
        }
    }
}
