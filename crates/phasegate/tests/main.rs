//! The tests of the real binary, one module a subject. `cargo test --test phasegate -- http::` runs one subject.

mod applications;
mod auth;
mod cache;
mod cli;
mod compatibility;
mod content;
mod explain;
mod fallback;
mod fields;
mod fleet;
mod habits;
mod http;
mod http3;
mod interop;
mod limits;
mod listeners;
mod migration;
mod nginx;
mod operations;
mod restarts;
mod status_page;
mod tenants;
mod tuning;

use std::path::{Path, PathBuf};

/// The binary under test. `PHASEGATE_BINARY` names another build of it, by a path from the workspace's root.
fn binary() -> PathBuf {
    workspace().join(std::env::var_os("PHASEGATE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_phasegate").into()))
}

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}
