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
//! One phase: [`Check`], at `protect`, reads the token, has the host fetch the keys and verify the signature,
//! judges the claims, and publishes them as [`Claims`].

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
}

/// The `jwt` table.
#[derive(Deserialize)]
#[doc(hidden)]
pub struct Config {
    /// At least one. The first whose `when` holds decides.
    #[serde(default)]
    rules: Vec<Spanned<RuleConfig>>,
}

impl Module for Jwt {
    const NAME: &str = "jwt";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Config;
    type Phases = (Check,);

    fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        if config.rules.is_empty() {
            return Err(ConfigError::new(r#"this table guards nothing; give it "rules", or remove it"#));
        }
        let conditions =
            RuleSet::compile::<stage::Protect, _>(&config.rules, |rule| rule.when.as_ref(), setup)?;
        let rules = config.rules.iter().map(|rule| Rule::compile(rule, setup)).collect::<Result<_, _>>()?;
        Ok(Self { conditions, rules })
    }

    fn identity_headers(&self) -> Vec<HeaderName> {
        self.rules.iter().flat_map(|rule| &rule.claim_headers).map(|(name, _)| name.clone()).collect()
    }

    fn guarded_headers(&self) -> Vec<HeaderName> {
        [HeaderName::from_static("Authorization")].into()
    }
}
