//! `scripts/check-no-io`, on crates outside of the workspace.

use std::{fs, process::Command};

use tempfile::TempDir;

const PURE: &str = "#![no_std]\nextern crate alloc;\npub fn name() -> alloc::string::String { \"a\".into() }";
const READS_A_FILE: &str = "#![no_std]\nextern crate std;\npub fn read() { _ = std::fs::read(\"a\"); }";

/// Checks a crate with `source`, which depends on the crate `helper` if that has a source. An error is stderr.
fn check(source: &str, helper: Option<&str>, args: &[&str]) -> Result<(), String> {
    let dir = TempDir::with_prefix("no io").unwrap();
    let write = |name: &str, source: &str, more: &str| {
        let root = dir.path().join(name);
        fs::create_dir_all(root.join("src")).unwrap();
        fs::write(root.join("src/lib.rs"), source).unwrap();
        fs::write(root.join("Cargo.toml"), format!("[package]\nname = '{name}'\nedition = '2024'\n{more}"))
            .unwrap();
    };
    write("product", source, helper.map_or("", |_| "[dependencies]\nhelper.path = '../helper'"));
    helper.inspect(|source| write("helper", source, ""));
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/check-no-io"))
        .args(["--manifest-path", "product/Cargo.toml"])
        .args(args)
        .current_dir(dir.path())
        .env("CARGO_TARGET_DIR", "target")
        .output()
        .unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

#[track_caller]
fn assert_refused(checked: Result<(), String>, words: &[&str]) {
    let error = checked.expect_err("the check passed");
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

#[test]
fn a_pure_crate_passes() {
    assert_eq!(check(PURE, None, &[]), Ok(()));
    assert_eq!(check(PURE, Some(PURE), &["--allow", "helper", "product"]), Ok(()));
}

#[test]
fn std_is_refused_with_or_without_no_std() {
    assert_refused(check(READS_A_FILE, None, &[]), &["can't find crate for `std`", "`product`"]);
    assert_refused(check("pub fn nothing() {}", None, &[]), &["can't find crate for `std`"]);
}

#[test]
fn std_in_an_allowed_dependency_is_refused() {
    let checked = check(PURE, Some(READS_A_FILE), &["--allow", "helper"]);
    assert_refused(checked, &["can't find crate for `std`", "`helper`"]);
}

#[test]
fn an_unlisted_dependency_is_refused() {
    assert_refused(check(PURE, Some(PURE), &[]), &["not on the allow-list: helper", "--allow"]);
}

#[test]
fn calling_c_is_refused() {
    let source = "#![no_std]\nunsafe extern \"C\" { pub safe fn getpid() -> i32; }";
    assert_refused(check(source, None, &[]), &["unsafe-code"]);
}

#[test]
fn hidden_state_is_refused() {
    let atomic = "pub static SEEN: core::sync::atomic::AtomicU32 = core::sync::atomic::AtomicU32::new(0);";
    assert_refused(check(&format!("#![no_std]\n{atomic}"), None, &[]), &["disallowed type", "Count"]);
    let excused = format!("#![no_std]\n#[allow(clippy::disallowed_types)]\n{atomic}");
    assert_refused(check(&excused, None, &[]), &["incompatible with previous forbid"]);
    let cell = "#![no_std]\npub static SEEN: core::cell::Cell<u32> = core::cell::Cell::new(0);";
    assert_refused(check(cell, None, &[]), &["cannot be shared between threads"]);
}

#[test]
fn a_misspelt_package_or_option_is_no_pass() {
    assert_refused(check(PURE, None, &["prodcut"]), &["prodcut"]);
    assert_refused(check(PURE, None, &["--alow"]), &["usage:"]);
}
