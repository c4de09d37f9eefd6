//! From the text of a config file to zones: a [`Source`] parses into a [`Document`], whose [`Node`]s are read
//! as serde types or given to the [`ZoneCompiler`]. A [`Diagnostic`] shows a mistake in its place.

mod compiler;
mod fetched_urls;
mod grants;
mod logins;
mod node;
mod plain_toml;
mod rules;
mod shared;
mod source;
mod tcp;
mod tree;

pub use compiler::{ReadFile, ZoneCompiler, no_files};
pub use fetched_urls::fetched_urls;
pub use grants::Grants;
pub use node::{Document, Node};
pub use rules::{RuleList, RulesAt};
pub use shared::CostlyParts;
pub use source::{Diagnostic, Source};
