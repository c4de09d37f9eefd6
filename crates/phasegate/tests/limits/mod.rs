//! Tries each documented limit at ten times its size, and at the limit itself, under a cap on memory.
//! `docs/reference/limits.md` says how to run the tests in `large`.

mod config;
mod http1;
mod http2;
mod import;
mod large;
mod logins;
mod peers;
mod rig;
mod stores;
mod tools;

use phasegate_testbed::limit::{MIB, padded};

#[test]
fn the_cap_ends_a_process_that_needs_more() {
    let site = rig::site(&padded("#~", 8 * MIB)).capped(16);
    let ran = site.cli("check", &[]);
    assert!(
        ran.code != 0 && (ran.stderr.contains("memory allocation") || ran.stderr.contains("out of memory")),
        "{ran}"
    );
    assert_eq!(site.capped(128).cli("check", &[]).code, 0);
}
