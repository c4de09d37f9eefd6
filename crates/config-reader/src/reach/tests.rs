//! Tests that a tenant reads its own and the shared files, and no others.

use std::{fs, os::unix::fs::symlink};

use rustix::fs::{CWD, FileType, mknodat};
use tempfile::TempDir;

use super::*;

/// A secret beside `zones`, in which each file holds its own path.
fn site() -> TempDir {
    let site = TempDir::new().unwrap();
    for name in ["secret", "zones/a.toml", "zones/a/x", "zones/a/deep/x", "zones/ab/x", "zones/shared/x"] {
        fs::create_dir_all(site.path().join(name).parent().unwrap()).unwrap();
        fs::write(site.path().join(name), name).unwrap();
    }
    site
}

fn read_as_a(site: &TempDir, written: &str) -> Result<String, String> {
    let read = Reach::Tenant { name: "a", zones_dir: Some(&site.path().join("zones")) }
        .read(written)
        .and_then(|file| file.decode());
    read.map(|source| source.text().into()).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(site: &TempDir, written: &str, why: &str) {
    let error = read_as_a(site, written).unwrap_err();
    assert!(error.contains(why), "{written}: {error}");
}

#[test]
fn a_tenant_reads_its_own_folder_and_the_shared_one() {
    let site = site();
    for (written, file) in [("a/x", "a/x"), ("./a//deep/./x", "a/deep/x"), ("shared/x", "shared/x")] {
        assert_eq!(read_as_a(&site, written), Ok(format!("zones/{file}")));
    }
}

#[test]
fn no_path_leaves_those_folders() {
    let site = site();
    let absolute = ["secret", "zones/a/x"].map(|name| site.path().join(name).display().to_string());
    let relative = ["../secret", "a/../../secret", "shared/../ab/x", "a/../a/x", "ab/x", "a.toml", "", "."];
    for written in absolute.iter().map(String::as_str).chain(relative) {
        assert_refused(&site, written, "out of this zone's reach");
    }
}

#[test]
fn a_link_is_followed_only_within_its_folder() {
    let site = site();
    let link = |to: &Path, name: &str| symlink(to, site.path().join("zones").join(name)).unwrap();
    link("deep/x".as_ref(), "a/near");
    link("../ab/x".as_ref(), "a/neighbour");
    link("../..".as_ref(), "a/up");
    link(&site.path().join("secret"), "shared/absolute");
    assert_eq!(read_as_a(&site, "a/near").unwrap(), "zones/a/deep/x");
    for written in ["a/neighbour", "a/up/secret", "shared/absolute"] {
        assert_refused(&site, written, "a link leads out of");
    }
    // As if they had been made after the check.
    for inside in ["neighbour", "up/secret"] {
        assert!(open_without_links(&site.path().join("zones/a"), inside.as_ref()).is_err(), "{inside}");
    }
}

#[test]
fn pipes_folders_and_large_files_are_refused_at_once() {
    let site = site();
    mknodat(CWD, site.path().join("zones/a/pipe"), FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
    File::create(site.path().join("zones/a/large")).unwrap().set_len((64 << 20) + 1).unwrap();
    for (written, why) in [
        ("a/pipe", "not a regular file"),
        ("a/deep", "not a regular file"),
        ("a", "not a regular file"),
        ("a/large", "limit of 64 MiB"),
        ("a/absent", "No such file"),
    ] {
        assert_refused(&site, written, why);
        let error = Reach::Operator(&site.path().join("zones")).read(written).unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[test]
fn the_operator_reads_anything_and_a_tenant_without_a_folder_nothing() {
    let site = site();
    assert_eq!(Reach::Operator(&site.path().join("zones")).read("../secret").unwrap().bytes, "secret");
    let error = Reach::Tenant { name: "a", zones_dir: None }.read("a/x").unwrap_err();
    assert!(error.to_string().contains("server.zones_dir"));
}

#[test]
fn only_shared_files_are_common_to_tenants() {
    let common = |written| Reach::Tenant { name: "a", zones_dir: None }.common_path(written);
    assert_eq!(["./shared//x", "a/x", "shared/../a/x"].map(common), [Some("shared/x".into()), None, None]);
}

#[test]
fn folders_of_data_are_not_taken_for_stray_files() {
    let site = site();
    let mut warnings = Vec::new();
    fs::create_dir(site.path().join("zones/shop.example")).unwrap();
    fs::write(site.path().join("zones/b.yaml"), "").unwrap();
    let zones = crate::zone_files(&site.path().join("zones"), &mut warnings).unwrap();
    assert_eq!(zones, [("a".to_owned(), site.path().join("zones/a.toml"))]);
    assert!(matches!(&warnings[..], [only] if only.contains("b.yaml")), "{warnings:?}");
}
