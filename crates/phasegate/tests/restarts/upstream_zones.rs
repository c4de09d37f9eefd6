//! An upstream's `zones` say which tenants may name it.

use phasegate_testbed::Proxy;

use crate::restarts::{
    support::*,
    zone_files::{marks, serving, zone},
};

fn allow(proxy: &Proxy, zones: &str) {
    proxy.edit("zones = ['*']", &format!("zones = [{zones}]"));
}

const REFUSAL: &str = r#"the zone "b" may not use the upstream "app""#;

#[test]
fn a_zone_that_is_not_listed_cannot_name_the_upstream_anywhere() {
    let (proxy, origin) = serving();
    let (url, folder) = (origin.url(), "[upstreams.files]\nfolder = 'public'\nzones = ['a']");
    let tcp = "[upstreams.raw]\nservers = ['tcp://127.0.0.1:1']\nzones = []";
    let own = format!("[upstreams.own]\nservers = ['{url}']\nZones = ['a']");
    proxy.write("public/.keep", "");
    proxy.edit("[upstreams.app]", &format!("{own}\n{folder}\n{tcp}\n[upstreams.app]"));
    proxy.write("zones/a.toml", zone("'a'", "a2").replace("'app'", "'own'"));
    proxy.reload();
    let route = |to: &str| format!("{}[[modules.routes.rules]]\n{to}", zone("'b'", "b2"));
    for (text, place, upstream) in [
        (zone("'b'", "b2").replace("'app'", "'own'"), "b.toml:2", "own"),
        (route("upstream = 'own'"), "b.toml:6", "own"),
        (route("upstream = 'files'"), "b.toml:6", "files"),
        (
            route("split = [{ upstream = 'app', weight = 9 }, { upstream = 'own', weight = 1 }]"),
            "b.toml:6",
            "own",
        ),
        ("protocol = 'tcp'\nupstream = 'raw'".into(), "b.toml:2", "raw"),
    ] {
        proxy.write("zones/b.toml", text);
        let causes = [place, &REFUSAL.replace("app", upstream), &format!("upstreams.{upstream}.zones")];
        assert_failed(&proxy.cli("reload", &["--zone", "b"]), &causes);
        assert_eq!(marks(&proxy, ["a", "b"]), ["a2", "b1"]);
    }
}

#[test]
fn a_zone_that_is_taken_off_the_list_gets_503_until_it_is_back() {
    let (mut proxy, _origin) = serving();
    allow(&proxy, "'a'");
    assert_failed(&proxy.cli("reload", &[]), &["b.toml:2", REFUSAL, "its hosts get 503"]);
    assert_eq!(marks(&proxy, ["a", "b", "other"]), ["a1", "503", "200"]);
    proxy.crash_and_start_again();
    assert_eq!(marks(&proxy, ["a", "b", "other"]), ["a1", "503", "200"]);

    proxy.edit("zones = ['a']", "zones = ['a', 'b']");
    proxy.reload();
    assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b1"]);
}

#[test]
fn a_tenant_cannot_keep_the_upstream_by_staying_on_its_last_good_config() {
    let conflicting = zone("'a', 'b'", "b2").replace("'app'", "'open'");
    for text in ["hosts = ['b']\nupstream = ".into(), conflicting] {
        let (mut proxy, origin) = serving();
        proxy.edit(
            "[upstreams.app]",
            &format!("[upstreams.open]\nservers = ['{}']\nzones = ['b']\n[upstreams.app]", origin.url()),
        );
        let routed =
            zone("'b'", "b1").replace("'app'", "'open'") + "[[modules.routes.rules]]\nupstream = 'app'";
        proxy.write("zones/b.toml", routed);
        proxy.reload();
        proxy.write("zones/b.toml", text);
        allow(&proxy, "'a'");
        assert_failed(&proxy.cli("reload", &[]), &["b.toml", "its hosts get 503", "may no longer use"]);
        assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "503"]);
        proxy.crash_and_start_again();
        assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "503"]);
    }
}

#[test]
fn an_upstream_without_a_list_is_only_for_the_main_file() {
    let (proxy, _origin) = serving();
    proxy.edit("zones = ['*']", "");
    assert_failed(&proxy.cli("reload", &[]), &[REFUSAL, r#"write zones = ["b"]"#, "under [upstreams.app]"]);
    assert_eq!(marks(&proxy, ["a", "b", "other"]), ["503", "503", "200"]);
}

#[test]
fn a_wrong_list_changes_nothing() {
    for (zones, cause) in [("'shop-*'", "no wildcard"), ("1", "a string")] {
        let (proxy, _origin) = serving();
        allow(&proxy, zones);
        assert_failed(&proxy.cli("reload", &[]), &["phasegate.toml:", cause, "the reload changed nothing"]);
        assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b1"]);
    }
}
