//! The language of `when = "..."`, and the `{{tokens}}` of pages, redirects and headers.
//!
//! Everything is parsed and type-checked while a zone compiles, so evaluating cannot fail. `docs/reference/rules.md`
//! is the reference for the language itself.
//!
//! ```
//! use phasegate_module::prelude::*;
//! use phasegate_rules::When;
//!
//! #[derive(Deserialize)]
//! pub struct Config {
//!     when: Option<Spanned<String>>,
//! }
//!
//! pub struct Maintenance(When);
//!
//! impl Module for Maintenance {
//!     const NAME: &str = "maintenance";
//!     const ON_FAILURE: Fail = Fail::Open;
//!     type Config = Config;
//!     type Phases = (Refuse,);
//!
//!     fn compile(config: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
//!         When::compile::<stage::Answer>(config.when.as_ref(), setup).map(Self)
//!     }
//! }
//!
//! pub struct Refuse;
//!
//! impl Phase for Refuse {
//!     type Module = Maintenance;
//!     type Stage = stage::Answer;
//!     type Inputs = (Fields,);
//!     type Outputs = (Respond,);
//!
//!     fn run(zone: &Maintenance, mut cx: Cx<Self>) {
//!         if zone.0.holds(cx.get(Fields)) {
//!             cx.emit(Respond::new(503));
//!         }
//!     }
//! }
//! ```
//!
//! The parts: [`When`] is one condition and [`RuleSet`] an ordered list of them. A [`Selector`] yields a
//! value, and a [`Template`] writes values into text. [`BodyRules`] may read the request body too. [`Page`] and
//! [`Addresses`] read keys that several modules have.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod array;
mod body_rules;
mod condition;
mod field;
mod form;
mod index;
#[doc(hidden)]
pub mod keys;
mod limits;
mod lists;
mod matcher;
mod operand;
mod page;
mod parse;
mod published;
mod rule_set;
mod selector;
mod shortlist;
mod template;
mod value;
mod when;

pub use body_rules::{BodyRules, Verdict};
pub use lists::{Addresses, Lists, ListsConfig};
pub use page::Page;
#[doc(hidden)]
pub use parse::is_built_in;
pub use rule_set::{Matches, RuleSet};
pub use selector::{Selected, Selector};
pub use shortlist::{Needs, Shortlist};
pub use template::{Escape, Template};
pub use when::When;
