//! Tries each documented limit at ten times its size, and at the limit itself, under a cap on memory.
//! `docs/reference/limits.md` says how to run the tests in `large`.

mod budget;
mod config;
mod frames;
mod http1;
mod http2;
mod import;
mod large;
mod logins;
mod peers;
pub(crate) mod rig;
mod stores;
mod tools;

use phasegate_testbed::limit::{MIB, padded};

#[test]
fn a_file_that_needs_more_than_the_cap_leaves_is_refused() {
    let site = rig::site(&padded("#~", 8 * MIB)).capped(16);
    let ran = site.cli("check", &[]);
    assert!(ran.code == 2 && ran.stderr.contains("of the budget's 14 MiB"), "{ran}");
    assert_eq!(site.capped(128).cli("check", &[]).code, 0);
}
