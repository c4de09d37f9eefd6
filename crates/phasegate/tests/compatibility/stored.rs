//! What version 1 stored opens, and means what it meant.

use std::fs;

use phasegate_testbed::{Authority, Origin, eventually};
use serde_json::{Value, json};

use crate::compatibility::{Running, sample, site};

#[test]
fn a_config_loads_and_decides_as_it_did() {
    let (site, identity) = (site("config", &[]), Authority::new("test").issue(&["shop.example"]));
    site.write("shop.pem", identity.cert).write("shop.key", identity.key);
    let ran = site.cli("check", &[]);
    assert_eq!((ran.code, &*ran.stdout), (0, "phasegate.toml: valid, 9 zones\n"), "{ran:?}");

    let decisions = fs::read_to_string(sample("decisions.txt")).unwrap();
    for line in decisions.lines() {
        let (request, expected) = line.split_once(" => ").unwrap();
        let ran = site.cli("explain", &Vec::from_iter(request.split(' ').chain(["--json"])));
        let told: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{line}: {ran:?}"));
        let outcome = told["outcome"].to_string();
        assert!(expected.split(" & ").all(|part| outcome.contains(part)), "{line}\n{outcome}");
    }
}

#[test]
fn captures_replay_as_they_ran() {
    let ran = site("capture", &[]).cli("explain", &["--capture", "captures.json"]);
    assert_eq!((ran.code, ran.stdout.matches("same outcome as live").count()), (0, 4), "{ran:?}");
}

#[test]
fn the_state_folder_gives_shares_last_good_zones_etcd_s_zones_and_certificates() {
    let running = Running::with_etcd(Origin::new());
    let proxy = &running.proxy;
    // The zone's own file is broken, and the page that it names is gone.
    assert_eq!(proxy.connect().get("blog.example", "/").text(), "the last good page\n");
    assert_eq!(proxy.connect().get("fleet.example", "/").text(), "from etcd");

    let cohorts: Value = serde_json::from_str(&proxy.cli("cohort", &["--json"]).stdout).unwrap();
    assert_eq!([&cohorts["free"]["share"], &cohorts["free"]["configured"]], [&json!(12.5), &json!(5.0)]);
    eventually("the certificate is in use", || {
        (proxy.status()["holding"]["acme"]["valid"] == 1).then_some(())
    });
}
