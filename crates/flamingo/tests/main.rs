//! Runs the real binary against servers on loopback. `FLAMINGO_BINARY` and `PHASEGATE_BINARY` choose other builds.

mod flamingo;
mod limits;
mod rollout;

use std::path::{Path, PathBuf};

fn flamingo() -> PathBuf {
    let binary = std::env::var_os("FLAMINGO_BINARY").unwrap_or(env!("CARGO_BIN_EXE_flamingo").into());
    std::path::absolute(binary).unwrap()
}

fn phasegate() -> PathBuf {
    let beside = Path::new(env!("CARGO_BIN_EXE_flamingo")).with_file_name("phasegate");
    let binary = std::env::var_os("PHASEGATE_BINARY").map_or(beside, PathBuf::from);
    assert!(binary.is_file(), "{} is missing; build it with: cargo build -p phasegate", binary.display());
    std::path::absolute(binary).unwrap()
}

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}
