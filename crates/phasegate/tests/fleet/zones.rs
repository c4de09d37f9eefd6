//! Zones from an etcd that works.

use std::fs;

use phasegate_testbed::{Authority, Origin, Proxy};

use crate::fleet::{rig::*, servers::Etcd};

/// The zones `a` and `b`, which were in etcd before the proxy started.
pub(crate) fn serving() -> (Proxy, Etcd, Origin) {
    let (etcd, origin) = (Etcd::start(), Origin::saying("ok"));
    etcd.put("a", zone("a", "a1"));
    etcd.put("b", zone("b", "b1"));
    let proxy = site(&origin, &etcd.table()).start();
    wait_for_metric(&proxy, "phasegate_etcd_up", 1);
    (proxy, etcd, origin)
}

#[test]
fn zones_come_change_and_go_one_by_one() {
    let (proxy, etcd, _origin) = serving();
    assert_eq!(marks(&proxy, ["a", "b", "c"]), ["a1", "b1", "404"]);
    etcd.put("c", format!("\u{feff}{}", zone("c", "c1").replace('\n', "\r\n")));
    proxy.wait_for_log("applied changes from etcd: 1 compiled, 3 in all");
    etcd.put("b", zone("b", "b2"));
    etcd.delete("a");
    wait_for_marks(&proxy, ["a", "b", "c"], ["404", "b2", "c1"]);
    wait_for_metric(&proxy, "phasegate_etcd_revision", etcd.revision());
    let kept = |name| fs::read_to_string(proxy.path(&format!("phasegate.state/etcd-zones/{name}.toml"))).ok();
    assert_eq!([kept("a"), kept("b")], [None, Some(zone("b", "b2"))]);
    let last_good = fs::read(proxy.path("phasegate.state/last-good/zones")).unwrap();
    assert!(String::from_utf8_lossy(&last_good).contains(&zone("b", "b2")));
    assert!(succeed(&proxy, "status").contains("etcd: connected to 127.0.0.1:"));
}

#[test]
fn a_new_machine_has_every_page_of_the_listing_before_it_accepts() {
    let (etcd, origin) = (Etcd::start(), Origin::saying("ok"));
    for hundred in 0..12 {
        let numbers = hundred * 100..(hundred + 1) * 100;
        etcd.put_all(numbers.map(|number| (format!("z{number}"), zone(&format!("z{number}"), "listed"))));
    }
    etcd.ctl("put /phasegate/zones0 outside");
    let proxy = site(&origin, &etcd.table()).start();
    assert_eq!(marks(&proxy, ["z0", "z1199", "z999"]), ["listed"; 3]);
    let holding = &proxy.status()["holding"];
    assert_eq!((&holding["zones"], &holding["broken_zones"]), (&1200.into(), &0.into()));
}

#[test]
fn a_bad_zone_keeps_its_last_good_plan_and_is_shown() {
    let (mut proxy, etcd, _origin) = serving();
    let changes = [("a", zone("a", "a2").replace("headers", "haeders")), ("b", zone("b", "b2"))];
    etcd.put_all(changes.into_iter().map(|(name, value)| (name.into(), value)));
    etcd.put("c", "hosts = ['c']\nupstream = 'later'");
    wait_for_metric(&proxy, "phasegate_etcd_revision", etcd.revision());
    assert_eq!(marks(&proxy, ["a", "b", "c"]), ["a1", "b2", "503"]);
    proxy.wait_for_log("etcd:/phasegate/zones/a:3");
    wait_for_metric(&proxy, "phasegate_zones{state=\"held_back\"}", 1);
    wait_for_metric(&proxy, "phasegate_zones{state=\"broken\"}", 1);
    assert!(proxy.metric("phasegate_etcd_updates_total{result=\"partial\"}") >= 1.0);
    assert!(succeed(&proxy, "status").contains("the zone \"a\" is wrong"));
    let checked = proxy.cli("check", &[]);
    assert!(checked.code == 1 && checked.stderr.contains("haeders"), "{checked:?}");

    succeed(&proxy, "restart");
    assert_eq!(marks(&proxy, ["a", "b", "c"]), ["a1", "b2", "503"]);
    proxy.crash_and_start_again();
    assert_eq!(marks(&proxy, ["a", "b", "c"]), ["a1", "b2", "503"]);

    etcd.put("a", zone("a", "a3"));
    wait_for_marks(&proxy, ["a"], ["a3"]);
    let config = fs::read_to_string(proxy.path("phasegate.toml")).unwrap();
    let app = config.lines().find(|line| line.starts_with("servers")).unwrap();
    proxy.write("phasegate.toml", format!("{config}[upstreams.later]\nzones = ['c']\n{app}"));
    succeed(&proxy, "reload");
    assert_eq!(marks(&proxy, ["c"]), ["200"]);
}

#[test]
fn a_host_stays_with_its_zone_until_that_gives_it_up() {
    let (proxy, etcd, origin) = serving();
    etcd.put("a", zone("b", "a2"));
    proxy.wait_for_log("already belongs to the zone \"b\"");
    assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b1"]);
    assert_eq!(marks(&site(&origin, &etcd.table()).start(), ["b"]), ["b1"], "on a new machine");
    etcd.delete("b");
    wait_for_marks(&proxy, ["a", "b"], ["404", "a2"]);
}

#[test]
fn odd_keys_and_values_touch_nothing_else() {
    let (proxy, etcd, origin) = serving();
    let local = "[zones.own]\nhosts = ['own']\nupstream = 'app'";
    proxy.write("phasegate.toml", config(&origin, &format!("{}{local}", etcd.table())));
    succeed(&proxy, "reload");
    let keys = ["../../phasegate", "x/y", "", ".hidden", "line\nbreak", "é", &"k".repeat(300), "own"];
    keys.iter().for_each(|key| etcd.put(key, zone("odd", "odd")));
    etcd.put("a", format!("{}#{}", zone("a", "a2"), "x".repeat(1 << 20)));
    etcd.put("binary", b"hosts = ['binary']\n\xff\0");
    etcd.put("deep", format!("a = {}", "[".repeat(100_000)));
    etcd.put("b", zone("b", "b2"));

    wait_for_metric(&proxy, "phasegate_etcd_revision", etcd.revision());
    assert_eq!(marks(&proxy, ["a", "b", "own", "odd", "binary"]), ["a1", "b2", "200", "503", "503"]);
    wait_for_metric(&proxy, "phasegate_etcd_ignored_keys", keys.len() as u64);
    proxy.wait_for_log("etcd:/phasegate/zones/a: the value is over the limit of 1 MiB");
    proxy.wait_for_log(r#"etcd's key "line\nbreak" is ignored"#);
    assert!(
        succeed(&proxy, "status").contains("\"own\" is ignored: a zone in the config's files has that name")
    );
    assert!(fs::read_to_string(proxy.path("phasegate.toml")).unwrap().contains(local));
    assert_eq!(fs::read_dir(proxy.path("phasegate.state/etcd-zones")).unwrap().count(), 5);

    keys.iter().for_each(|key| etcd.delete(key));
    wait_for_metric(&proxy, "phasegate_etcd_ignored_keys", 0);
    assert_eq!(marks(&proxy, ["own"]), ["200"]);
}

#[test]
fn a_listing_of_huge_values_comes_in_smaller_pages() {
    let (etcd, origin) = (Etcd::start(), Origin::saying("ok"));
    (0..18).for_each(|number| etcd.put(&format!("huge{number}"), "#".repeat(1_450_000)));
    etcd.put("small", zone("small", "s1"));
    let proxy = site(&origin, &format!("{}timeout = '30s'", etcd.table())).start();
    wait_for_marks(&proxy, ["small"], ["s1"]);
    assert_eq!(proxy.status()["holding"]["broken_zones"], 18);
}

#[test]
fn a_reload_keeps_etcds_zones_and_can_change_or_drop_the_table() {
    let (mut proxy, etcd, origin) = serving();
    assert_eq!(succeed(&proxy, "reload"), "reloaded: 2 zones, 0 compiled\n");
    assert_eq!(proxy.cli("reload", &["--zone", "a"]).stdout, "reloaded: 2 zones, 0 compiled\n");

    etcd.put("new/c", zone("c", "c1"));
    proxy.write(
        "phasegate.toml",
        config(&origin, &format!("{}prefix = '/phasegate/zones/new/'", etcd.table())),
    );
    succeed(&proxy, "reload");
    wait_for_marks(&proxy, ["a", "c"], ["404", "c1"]);

    proxy.write("phasegate.toml", config(&origin, ""));
    succeed(&proxy, "reload");
    assert_eq!(marks(&proxy, ["c"]), ["404"]);
    assert!(!proxy.path("phasegate.state/etcd-zones").exists());
    // A later zone of that name inherits no past.
    proxy.write(
        "phasegate.toml",
        config(&origin, "").replacen("[server]", "[server]\nzones_dir = 'zones'", 1),
    );
    proxy.write("zones/c.toml", "hosts = ['c']\nupstream = ");
    proxy.crash_and_start_again();
    assert_eq!(marks(&proxy, ["c"]), ["503"]);
}

#[test]
fn tls_with_a_client_certificate() {
    let (authority, origin) = (Authority::new("fleet"), Origin::saying("ok"));
    let ([etcd], own) = (Etcd::cluster(Some(&authority)), authority.issue(&["proxy"]));
    etcd.put("a", zone("a", "a1"));
    let with_tls = |keys: &str| format!("{}tls = {{ {keys} }}", etcd.table());
    let site = site(&origin, &with_tls("ca = 'other.pem', cert = 'own.pem', key = 'own.key'"));
    site.write("ca.pem", authority.pem()).write("other.pem", Authority::new("other").pem());
    site.write("own.pem", own.cert).write("own.key", own.key);
    let proxy = site.start();
    proxy.wait_for_log("UnknownIssuer");
    assert_eq!(marks(&proxy, ["a"]), ["404"]);

    proxy.write(
        "phasegate.toml",
        config(&origin, &with_tls("ca = 'ca.pem', cert = 'own.pem', key = 'own.key'")),
    );
    succeed(&proxy, "reload");
    wait_for_marks(&proxy, ["a"], ["a1"]);
    etcd.put("a", zone("a", "a2"));
    wait_for_marks(&proxy, ["a"], ["a2"]);
}

#[test]
fn a_user_who_may_only_read_the_prefix() {
    let (mut etcd, origin) = (Etcd::start(), Origin::saying("ok"));
    let setup = "user add root:top;user grant-role root root;user add edge:s3cret;role add reader;\
                 role grant-permission reader --prefix read /phasegate/zones/;user grant-role edge reader;auth enable";
    setup.split(';').for_each(|line| _ = etcd.ctl(line));
    etcd.flags = "--user root:top";
    etcd.put("a", zone("a", "a1"));
    let site = site(&origin, &format!("{}user = 'edge'\npassword_file = 'password'", etcd.table()));
    site.write("password", "wrong");
    let proxy = site.start();
    proxy.wait_for_log("invalid user ID or password");

    proxy.write("password", "\u{feff}s3cret\r\n");
    succeed(&proxy, "reload");
    wait_for_marks(&proxy, ["a"], ["a1"]);
    // A restart of etcd ends every token.
    etcd.server.kill();
    etcd.server.start();
    etcd.put("a", zone("a", "a2"));
    wait_for_marks(&proxy, ["a"], ["a2"]);
    assert!(!proxy.log().contains("s3cret"));
}

#[test]
fn a_user_can_be_set_before_etcd_demands_one() {
    let (mut etcd, origin) = (Etcd::start(), Origin::saying("ok"));
    etcd.put("a", zone("a", "a1"));
    let site = site(&origin, &format!("{}user = 'root'\npassword_file = 'password'", etcd.table()));
    site.write("password", "top");
    let proxy = site.start();
    wait_for_marks(&proxy, ["a"], ["a1"]);

    "user add root:top;user grant-role root root;auth enable".split(';').for_each(|line| _ = etcd.ctl(line));
    etcd.flags = "--user root:top";
    etcd.put("a", zone("a", "a2"));
    wait_for_marks(&proxy, ["a"], ["a2"]);
    etcd.server.kill();
    etcd.server.start();
    etcd.put("a", zone("a", "a3"));
    wait_for_marks(&proxy, ["a"], ["a3"]);
}
