//! The tests of the real binary, one module a subject. `cargo test --test phasegate -- http::` runs one subject.

mod auth;
mod cache;
mod cli;
mod compatibility;
mod content;
mod explain;
mod fallback;
mod fleet;
mod habits;
mod http;
mod import;
mod interop;
mod limits;
mod listeners;
mod migration;
mod operations;
mod restarts;
mod status_page;
mod tuning;
