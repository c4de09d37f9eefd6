//! One tenant's mistake stays that tenant's.

use std::fs;

use phasegate_testbed::{Origin, Proxy};

use crate::restarts::support::*;

/// A zone whose answers carry `mark`.
pub(crate) fn zone(hosts: &str, mark: &str) -> String {
    format!(
        "hosts = [{hosts}]\nupstream = 'app'\n[[modules.headers.response]]\nset = {{ x-mark = '{mark}' }}\n"
    )
}

/// The zone files `a` and `b`, beside a zone in the main file that takes every other host.
pub(crate) fn serving() -> (Proxy, Origin) {
    let origin = echo(Origin::new());
    let site = site(&origin, "zones_dir = 'zones'", "");
    site.write("zones/a.toml", zone("'a'", "a1")).write("zones/b.toml", zone("'b'", "b1"));
    (start(site), origin)
}

/// The mark of the zone that serves each host, or else the status.
pub(crate) fn marks<const N: usize>(proxy: &Proxy, hosts: [&str; N]) -> [String; N] {
    hosts.map(|host| {
        let response = proxy.get(host, "/");
        response.header("x-mark").map_or_else(|| response.status().to_string(), Into::into)
    })
}

#[test]
fn only_changed_files_are_compiled() {
    let (proxy, _origin) = serving();
    proxy.edit("[zones.shop]\nhosts = ['*']\nupstream = 'app'", "");
    assert_eq!(proxy.reload(), "reloaded: 2 zones, 0 compiled\n");
    proxy.write("zones/a.toml", zone("'a'", "a1")).write("zones/b.toml", zone("'b'", "b2"));
    assert_eq!(proxy.reload(), "reloaded: 2 zones, 1 compiled\n");
    assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b2"]);

    fs::remove_file(proxy.path("zones/a.toml")).unwrap();
    proxy.write("zones/c.toml", format!("\u{feff}{}", zone("'c'", "c1").replace('\n', "\r\n")));
    proxy.write("zones/.c.toml", "junk").write("zones/c.toml~", "junk");
    assert_eq!(proxy.reload(), "reloaded: 2 zones, 1 compiled\n");
    assert_eq!(marks(&proxy, ["a", "b", "c"]), ["404", "b2", "c1"]);
}

#[test]
fn one_zone_can_be_changed_added_or_removed_alone() {
    let (proxy, _origin) = serving();
    let reload = |name| proxy.cli("reload", &["--zone", name]);
    proxy.write("zones/a.toml", zone("'a'", "a2")).write("zones/b.toml", zone("'b'", "b2"));
    proxy.write("zones/c.toml", zone("'c'", "c1"));
    assert_failed(&reload("shp"), &["\"shp\"", "\"shop\""]);
    assert_failed(&reload("../phasegate"), &["\"../phasegate\""]);
    proxy.edit("workers", "wrokers");

    assert_eq!(succeeded(reload("a")), "reloaded: 3 zones, 1 compiled\n");
    assert_eq!(marks(&proxy, ["a", "b", "c"]), ["a2", "b1", "200"]);
    fs::remove_file(proxy.path("zones/a.toml")).unwrap();
    succeeded(reload("a"));
    succeeded(reload("c"));
    assert_eq!(marks(&proxy, ["a", "b", "c"]), ["200", "b1", "c1"]);
}

#[test]
fn broken_file_keeps_its_last_good_plan_while_others_are_applied() {
    let (proxy, _origin) = serving();
    proxy.write("zones/a.toml", zone("'a'", "a2").replace("headers", "haeders"));
    proxy.write("zones/b.toml", zone("'b'", "b2"));
    assert_failed(&proxy.cli("reload", &[]), &["a.toml:3", "haeders", "\"a\" keeps its last good config"]);
    assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b2"]);
    assert_eq!(proxy.status()["holding"]["broken_zone_names"][0], "a");
    assert_eq!(proxy.metric("phasegate_zones{state=\"held_back\"}"), 1.0);

    // The mistake blocks neither another zone's reload nor an upgrade.
    succeeded(proxy.cli("reload", &["--zone", "b"]));
    proxy.restart();
    assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b2"]);

    proxy.write("zones/a.toml", zone("'a'", "a2"));
    proxy.reload();
    assert_eq!(marks(&proxy, ["a"]), ["a2"]);
    assert_eq!(proxy.status()["holding"]["broken_zones"], 0);
}

#[test]
fn last_good_text_serves_after_a_crash() {
    let (mut proxy, _origin) = serving();
    proxy.write("zones/a.toml", zone("'a'", "a2"));
    proxy.reload();
    // The crash came in the middle of the next write.
    let kept = fs::read(proxy.path("phasegate.state/last-good/zones")).unwrap();
    proxy.write("phasegate.state/last-good/zones", [&kept, &kept[28..80]].concat());
    proxy.write("zones/a.toml", b"\xff\0 not TOML");
    for _ in 0..2 {
        proxy.crash_and_start_again();
        assert_eq!(marks(&proxy, ["a", "b"]), ["a2", "b1"]);
        proxy.wait_for_log("\"a\" keeps its last good config");
    }
}

#[test]
fn zone_with_no_good_past_gets_503_and_not_another_zone() {
    let (mut proxy, _origin) = serving();
    // A removed zone leaves no past to a later one of the same name.
    fs::remove_file(proxy.path("zones/a.toml")).unwrap();
    proxy.reload();
    proxy.write("zones/a.toml", "hosts = ['a', '*.a']\nupstream = \n");
    assert_failed(&proxy.cli("reload", &[]), &["a.toml:2", "its hosts get 503"]);
    assert_eq!(marks(&proxy, ["a", "www.a", "b", "other"]), ["503", "503", "b1", "200"]);
    proxy.restart();
    assert_eq!(marks(&proxy, ["a", "www.a", "b", "other"]), ["503", "503", "b1", "200"]);
    proxy.crash_and_start_again();
    assert_eq!(marks(&proxy, ["a", "www.a", "b", "other"]), ["503", "503", "b1", "200"]);
}

#[test]
fn hosts_of_a_file_that_is_not_utf8_get_503_too() {
    let (proxy, _origin) = serving();
    proxy.write("zones/c.toml", b"# caf\xe9\nhosts = ['c']\nupstream = 'app'\n");
    assert_failed(&proxy.cli("reload", &[]), &["c.toml", "its hosts get 503"]);
    assert_eq!(marks(&proxy, ["c", "other"]), ["503", "200"]);
}

#[test]
fn host_stays_with_the_zone_that_has_it() {
    let (mut proxy, _origin) = serving();
    proxy.write("zones/a.toml", zone("'a', 'b'", "a2"));
    assert_failed(&proxy.cli("reload", &[]), &["a.toml:1", "already belongs to the zone \"b\""]);
    assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b1"]);
    proxy.crash_and_start_again();
    assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b1"]);
}

#[test]
fn two_zones_can_swap_hosts_in_one_reload() {
    let (proxy, _origin) = serving();
    proxy.write("zones/a.toml", zone("'b'", "a2")).write("zones/b.toml", zone("'a'", "b2"));
    proxy.reload();
    assert_eq!(marks(&proxy, ["a", "b"]), ["b2", "a2"]);
}

#[test]
fn upstream_cannot_go_while_a_zone_that_would_serve_needs_it() {
    let (proxy, _origin) = serving();
    proxy.edit("[upstreams.app]", "[upstreams.web]");
    proxy.edit("upstream = 'app'", "upstream = 'web'");
    proxy.write("zones/b.toml", zone("'b'", "b2").replace("'app'", "'web'"));
    let (unchanged, broken) = (zone("'a'", "a1"), "hosts = [".to_owned());
    let conflicting = zone("'a', 'b'", "a2").replace("'app'", "'web'");
    for text in [unchanged, broken, conflicting] {
        proxy.write("zones/a.toml", text);
        assert_failed(&proxy.cli("reload", &[]), &["a.toml", "the reload changed nothing"]);
        assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b1"]);
    }
}

#[test]
fn restart_is_refused_if_a_held_back_zone_would_lose_its_past() {
    let (proxy, _origin) = serving();
    proxy.write("zones/a.toml", "hosts = ['a']\nupstream = 'ap'\n");
    assert_eq!(proxy.cli("reload", &[]).code, 1);
    fs::remove_dir_all(proxy.path("phasegate.state")).unwrap();
    assert_failed(&proxy.cli("restart", &[]), &["\"a\" would no longer load"]);
    assert_eq!(marks(&proxy, ["a"]), ["a1"]);
}
