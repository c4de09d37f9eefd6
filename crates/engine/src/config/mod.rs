//! From the text of a config file to zones: a [`Source`] parses into a [`Document`], whose [`Node`]s are read
//! as serde types or given to the [`ZoneCompiler`]. A [`Diagnostic`] shows a mistake in its place.

mod compiler;
mod fetched_urls;
mod grants;
mod reading;
mod rules;
mod setup;
mod shared;
mod tcp;

pub use compiler::{ReadFile, ZoneCompiler, no_files, zone_shape};
pub use fetched_urls::fetched_urls;
pub use grants::Grants;
pub use phasegate_config_reader::{Diagnostic, Document, FileBytes, Node, Source};
pub use rules::{RuleList, RulesAt};
pub use shared::CostlyParts;
