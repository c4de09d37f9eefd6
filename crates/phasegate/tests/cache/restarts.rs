//! What a restart does to the cache, with a disk and without.

use phasegate_testbed::{Connection, Proxy, eventually};

use crate::cache::rig::*;

/// Restarts, and returns a connection that is still served by the older generation.
fn restart_and_keep_a_connection(proxy: &Proxy) -> Connection {
    let mut held = proxy.connect();
    held.send("GET /nothing HTTP/1.1\r\nHost: a\r\nCache-Control: only-if-cached\r\n\r\n").response();
    // A request that has begun keeps its connection open for as long as the test takes.
    held.send("GET");
    succeed(proxy, "restart", &[]);
    held
}

#[test]
fn a_restart_keeps_every_variant_with_its_age_and_its_tags() {
    for disk in ["", DISK] {
        let headers = "Cache-Control: max-age=600\r\nAge: 100\r\nVary: X-Lang\r\nCache-Tag: all\r\n";
        let rig = Rig::counting(disk, headers);
        let sweep = || ["de", "en"].map(|lang| rig.get("/", &format!("X-Lang: {lang}\r\n")));
        sweep();
        for _ in 0..2 {
            succeed(&rig.proxy, "restart", &[]);
            let answers = sweep();
            assert_eq!(answers.each_ref().map(|answer| answer.text()), ["1", "2"]);
            assert!(answers[0].header("age").unwrap().parse::<u32>().unwrap() >= 100);
        }
        assert_eq!(succeed(&rig.proxy, "purge", &["--zone", "shop", "--tag", "all"]), "purged 2 responses\n");
        assert_eq!(sweep().map(|answer| answer.text()), ["3", "4"]);
    }
}

#[test]
fn a_restart_that_fails_leaves_the_cache_in_use() {
    let rig = Rig::counting(DISK, FRESH);
    rig.get("/", "");
    assert_ne!(rig.proxy.cli("restart", &["--binary", "/bin/false"]).code, 0);
    assert_eq!(status(&rig.get("/", "")), "phasegate; hit");
    rig.get("/other", "");
    wait_for_files(&rig.proxy, 2);
}

#[test]
fn a_draining_generation_serves_nothing_that_was_purged() {
    for disk in ["", DISK] {
        let rig = Rig::counting(disk, FRESH);
        assert_eq!(rig.get("/", "").text(), "1");
        let mut held = restart_and_keep_a_connection(&rig.proxy);
        assert_eq!(succeed(&rig.proxy, "purge", &["http://a/"]), "purged 1 response\n");
        assert_eq!(held.send(" / HTTP/1.1\r\nHost: a\r\n\r\n").response().text(), "2");
    }
}

#[test]
fn an_unsafe_request_that_ends_in_a_draining_generation_clears_the_successors_copy() {
    let (origin, proxy) = by_hand("");
    let mut client = ask(&proxy, "/", "");
    let mut upstream = fetched(&origin);
    upstream.send(reply(200, FRESH, "old"));
    client.response();
    client.send("DELETE / HTTP/1.1\r\nHost: a\r\n\r\n");
    upstream.request();

    succeed(&proxy, "restart", &[]);
    let stored = || ask(&proxy, "/", "Cache-Control: only-if-cached\r\n").response().status();
    assert_eq!(stored(), 200);
    upstream.send(reply(200, "", "deleted"));
    assert_eq!(client.response().text(), "deleted");
    eventually("the copy is gone", || (stored() == 504).then_some(()));
}

#[test]
fn a_zone_that_a_restart_removes_loses_its_responses() {
    for disk in ["", DISK] {
        let rig = Rig::counting(disk, FRESH);
        rig.get("/", "");
        let with_zone = config(&rig.origin, disk);
        rig.proxy.write("phasegate.toml", with_zone.replace("zones.shop", "zones.other"));
        succeed(&rig.proxy, "restart", &[]);
        rig.proxy.wait_for_log("took over 1 cached");
        eventually("it is gone", || (rig.proxy.metric("phasegate_cache_entries") == 0.0).then_some(()));
        rig.proxy.write("phasegate.toml", with_zone);
        succeed(&rig.proxy, "reload", &[]);
        assert_eq!(rig.get("/", "").text(), "2");
    }
}
