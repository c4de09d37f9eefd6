//! The rule language and its templates, without an engine.

mod common;
mod errors;
mod language;
mod properties;
mod templates;
