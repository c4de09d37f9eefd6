//! Zones from an etcd that fails.

use std::fs;

use phasegate_testbed::{Origin, eventually};

use crate::fleet::{
    relay::Relay,
    rig::*,
    servers::{Etcd, free_port},
    zones::serving,
};

#[test]
fn the_proxy_reloads_restarts_and_starts_while_etcd_is_down() {
    let (mut proxy, mut etcd, _origin) = serving();
    etcd.server.kill();
    wait_for_metric(&proxy, "phasegate_etcd_up", 0);
    assert!(succeed(&proxy, "status").contains("etcd: cannot use 127.0.0.1:"));
    assert_eq!(succeed(&proxy, "check"), "phasegate.toml: valid, 2 zones\n");
    for verb in ["reload", "restart"] {
        succeed(&proxy, verb);
        assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b1"]);
    }
    proxy.crash_and_start_again();
    assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b1"]);
    succeed(&proxy, "restart");

    etcd.server.start();
    etcd.put("a", zone("a", "a2"));
    wait_for_marks(&proxy, ["a", "b"], ["a2", "b1"]);
}

#[test]
fn a_silent_network_is_noticed_and_what_was_compacted_meanwhile_is_caught_up() {
    let (etcd, origin) = (Etcd::start(), Origin::saying("ok"));
    etcd.put("a", zone("a", "a1"));
    etcd.put("b", zone("b", "b1"));
    let relay = Relay::to(etcd.server.port);
    let proxy = site(&origin, &format!("[etcd]\nendpoints = ['{}']\ntimeout = '2s'", relay.url)).start();
    wait_for_metric(&proxy, "phasegate_etcd_up", 1);

    relay.cut();
    etcd.put("c", zone("c", "c1"));
    etcd.put("b", zone("b", "b2"));
    etcd.delete("a");
    etcd.ctl(&format!("compact --physical {}", etcd.revision()));
    proxy.wait_for_log("no answer within 2s");
    wait_for_metric(&proxy, "phasegate_etcd_up", 0);
    assert_eq!(marks(&proxy, ["a", "b", "c"]), ["a1", "b1", "404"]);

    relay.mend();
    wait_for_marks(&proxy, ["a", "b", "c"], ["404", "b2", "c1"]);
    etcd.put("a", zone("a", "a2"));
    wait_for_marks(&proxy, ["a"], ["a2"]);
}

#[test]
fn a_dead_watch_is_replaced_and_misses_no_delete_at_the_very_revision_of_a_compaction() {
    let (etcd, origin) = (Etcd::start(), Origin::saying("ok"));
    etcd.put("a", zone("a", "a1"));
    let relay = Relay::to(etcd.server.port);
    let proxy = site(&origin, &format!("[etcd]\nendpoints = ['{}']\ntimeout = '30s'", relay.url)).start();
    wait_for_metric(&proxy, "phasegate_etcd_up", 1);

    relay.cut_watches();
    etcd.delete("a");
    etcd.ctl(&format!("compact --physical {}", etcd.revision()));
    wait_for_marks(&proxy, ["a"], ["404"]);
    assert!(!proxy.log().contains("cannot follow"), "the session was kept");
}

#[test]
fn a_healthy_watch_outlasts_other_writes_and_a_compaction() {
    let (etcd, origin) = (Etcd::start(), Origin::saying("ok"));
    etcd.put("a", zone("a", "a1"));
    etcd.put("b", zone("b", "b1"));
    let relay = Relay::to(etcd.server.port);
    let proxy = site(&origin, &format!("[etcd]\nendpoints = ['{}']\ntimeout = '30s'", relay.url)).start();
    wait_for_metric(&proxy, "phasegate_etcd_up", 1);
    etcd.delete("b");
    etcd.put("a", zone("a", "a2"));
    etcd.put("c", zone("c", "c1"));
    wait_for_marks(&proxy, ["a", "b", "c"], ["a2", "404", "c1"]);
    let watches = relay.count("/v3/watch");

    etcd.ctl("put other 1");
    etcd.ctl("put other 2");
    etcd.ctl(&format!("compact --physical {}", etcd.revision()));
    eventually("the silent watch is checked", || (relay.count("min_mod_revision") > 0).then_some(()));
    let probes = relay.count("count_only");
    eventually("the check is over", || (relay.count("count_only") > probes).then_some(()));
    etcd.put("a", zone("a", "a3"));
    wait_for_marks(&proxy, ["a"], ["a3"]);
    assert_eq!(relay.count("/v3/watch"), watches);
}

#[test]
fn a_new_machine_serves_no_catch_all_before_it_knows_the_zones() {
    let (mut etcd, origin) = (Etcd::start(), Origin::saying("ok"));
    etcd.put("a", zone("a", "a1"));
    etcd.server.kill();
    let proxy =
        site(&origin, &format!("{}[zones.rest]\nhosts = ['*']\nupstream = 'app'", etcd.table())).start();
    proxy.wait_for_log("waiting for etcd");
    assert!(!proxy.log().contains("listening on"));
    etcd.server.start();
    assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "200"]);
}

#[test]
fn a_cluster_restored_to_a_lower_revision_is_followed() {
    let (proxy, mut etcd, _origin) = serving();
    etcd.ctl("snapshot save backup");
    (2..6).for_each(|version| etcd.put("a", zone("a", &format!("a{version}"))));
    etcd.put("c", zone("c", "c1"));
    wait_for_marks(&proxy, ["a", "c"], ["a5", "c1"]);

    etcd.server.kill();
    fs::remove_dir_all(etcd.server.dir.path().join("data")).unwrap();
    etcd.ctl("snapshot restore backup --data-dir data");
    etcd.server.start();
    wait_for_marks(&proxy, ["a", "b", "c"], ["a1", "b1", "404"]);
    etcd.put("b", zone("b", "b2"));
    wait_for_marks(&proxy, ["b"], ["b2"]);
    wait_for_metric(&proxy, "phasegate_etcd_revision", 4);
}

#[test]
fn a_cluster_that_lost_its_data_removes_nothing_until_it_is_written_to() {
    let (proxy, mut etcd, _origin) = serving();
    etcd.server.kill();
    fs::remove_dir_all(etcd.server.dir.path().join("data")).unwrap();
    etcd.server.start();
    wait_for_metric(&proxy, "phasegate_etcd_revision", 1);
    assert_eq!(marks(&proxy, ["a", "b"]), ["a1", "b1"]);
    etcd.put("b", zone("b", "b2"));
    wait_for_marks(&proxy, ["a", "b"], ["404", "b2"]);
}

#[test]
fn endpoints_fail_over_and_a_member_without_a_leader_is_not_trusted() {
    let (mut members, origin) = (Etcd::cluster::<3>(None), Origin::saying("ok"));
    members[0].put("a", zone("a", "a1"));
    let (nobody, not_etcd) = (format!("http://127.0.0.1:{}", free_port()), Origin::saying("{}"));
    let endpoints = [&nobody, &not_etcd.url(), &members[0].url, &members[1].url, &members[2].url];
    let proxy = site(&origin, &format!("[etcd]\nendpoints = {endpoints:?}")).start();
    wait_for_marks(&proxy, ["a"], ["a1"]);
    proxy.wait_for_log("its answer is not etcd's");

    let followed = |members: &[Etcd]| {
        eventually("a live member is followed", || {
            let etcd = &proxy.status()["holding"]["etcd"];
            let is_it = |member: &Etcd| member.url.ends_with(etcd["endpoint"].as_str().unwrap());
            members.iter().position(is_it).filter(|_| etcd["connected"] == true)
        })
    };
    let position = followed(&members);
    members.swap(0, position);
    members[0].server.kill();
    members[1].put("a", zone("a", "a2"));
    wait_for_marks(&proxy, ["a"], ["a2"]);

    // The member that is followed lives on, alone.
    let position = 1 + followed(&members[1..]);
    members.swap(2, position);
    members[1].server.kill();
    wait_for_metric(&proxy, "phasegate_etcd_up", 0);
    assert_eq!(marks(&proxy, ["a"]), ["a2"]);
    members[0].server.start();
    members[2].put("a", zone("a", "a3"));
    wait_for_marks(&proxy, ["a"], ["a3"]);
}
