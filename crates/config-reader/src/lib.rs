//! Reads config files, and the files that zones name, the same way in every host.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! ```
//! use phasegate_config_reader::Source;
//!
//! let source = Source::new("shop.toml", "Workers = 'two'");
//! let document = source.parse().unwrap();
//! let error = document.root().child("workers").unwrap().read::<u8>().unwrap_err();
//! assert!(source.diagnose(&error).to_string().contains("shop.toml:1:11"));
//! ```
//!
//! [`read_source`] gives a file's text as a [`Source`]. That parses into a [`Document`], whose [`Node`]s are read
//! as serde types, and a [`Diagnostic`] shows a mistake in its place. These four types do no IO, and are all that
//! the engine uses. What the keys mean is left to it and to the hosts.
//!
//! [`zone_files`] lists a `zones_dir`, a [`Reach`] says which files one zone may read, and [`replace`] writes a
//! file in one step.

#![forbid(unsafe_code)]

mod cost;
mod document;
mod files;
mod named;
mod node;
mod reach;
mod replace;
mod shape;
mod source;
mod values;

pub use document::Document;
pub use files::{read, read_source, read_zone_file, unreadable, zone_files};
pub use named::{FileBytes, locate, read_named};
pub use node::Node;
pub use reach::Reach;
pub use replace::{Outlasts, replace};
pub use shape::Shape;
pub use source::{Diagnostic, Source};
pub use values::{Bounded, Timeout, seconds};
