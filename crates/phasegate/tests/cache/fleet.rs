//! Purges that reach other machines through a real etcd.

use phasegate_testbed::eventually;

use crate::{cache::rig::*, fleet::servers::Etcd};

fn is_stored(rig: &Rig, target: &str) -> bool {
    rig.get(target, "Cache-Control: only-if-cached\r\n").status() == 200
}

#[test]
fn one_purge_reaches_every_machine_also_one_that_was_down() {
    let etcd = Etcd::start();
    let [here, in_memory, mut down] =
        ["", "", DISK].map(|disk| Rig::counting(&format!("{disk}{}", etcd.table()), FRESH));
    for rig in [&here, &in_memory, &down] {
        ["/a", "/b", "/c"].into_iter().for_each(|target| _ = rig.get(target, ""));
    }
    assert_eq!(succeed(&here.proxy, "purge", &["http://a/a"]), "purged 1 response\n");
    for rig in [&in_memory, &down] {
        eventually("the purge arrives", || (!is_stored(rig, "/a")).then_some(()));
        rig.proxy.wait_for_log("purged 1 from the cache");
        rig.get("/a", "");
    }

    // Neither a restart nor a new start applies that purge again.
    succeed(&in_memory.proxy, "restart", &[]);
    succeed(&down.proxy, "stop", &[]);
    succeed(&here.proxy, "purge", &["--prefix", "http://a/b"]);
    down.proxy.crash_and_start_again();
    eventually("the purge arrives", || (!is_stored(&in_memory, "/b")).then_some(()));
    for rig in [&down, &in_memory] {
        assert_eq!(["/b", "/a", "/c"].map(|target| is_stored(rig, target)), [false, true, true]);
    }
}

#[test]
fn a_purge_that_etcd_does_not_take_says_so_and_holds_here() {
    let mut etcd = Etcd::start();
    let rig = Rig::counting(&etcd.table(), FRESH);
    let alone = Rig::counting(&format!("{}purge_prefix = 'off'", etcd.table()), FRESH);
    [&rig, &alone].into_iter().for_each(|rig| _ = rig.get("/", ""));
    etcd.ctl("put /phasegate/zones-purges/x {");
    rig.proxy.wait_for_log(r#"etcd's purge "x" is ignored"#);

    etcd.server.kill();
    let ran = rig.proxy.cli("purge", &["http://a/"]);
    assert!(ran.code == 1 && ran.stderr.contains("holds on this machine only"), "{ran:?}");
    assert!(!is_stored(&rig, "/"));
    assert_eq!(succeed(&alone.proxy, "purge", &["http://a/"]), "purged 1 response\n");
}

#[test]
fn a_machine_that_starts_without_etcd_leaves_its_disk_until_it_has_caught_up() {
    let mut etcd = Etcd::start();
    etcd.put("tenant", "hosts = ['tenant']\nmodules.responses.rules = [{ body = 'a' }]");
    let [here, mut down] = ["", DISK].map(|disk| Rig::counting(&format!("{disk}{}", etcd.table()), FRESH));
    ["/a", "/b"].into_iter().for_each(|target| _ = down.get(target, ""));
    // It starts without etcd only with a copy of its zones, which a reload waits for.
    succeed(&down.proxy, "reload", &[]);
    succeed(&down.proxy, "stop", &[]);
    succeed(&here.proxy, "purge", &["http://a/a"]);
    etcd.server.kill();
    down.proxy.crash_and_start_again();
    assert!(!is_stored(&down, "/a"));
    succeed(&down.proxy, "restart", &[]);
    assert!(!is_stored(&down, "/a"));
    etcd.server.start();
    eventually("the disk serves", || is_stored(&down, "/b").then_some(()));
    assert!(!is_stored(&down, "/a"));
}

#[test]
fn a_folder_that_was_out_of_use_brings_no_purged_response_back() {
    let rig = Rig::counting(DISK, FRESH);
    rig.get("/a", "");
    let config = std::fs::read_to_string(rig.proxy.path("phasegate.toml")).unwrap();
    rig.proxy.write("phasegate.toml", config.replace(DISK, ""));
    succeed(&rig.proxy, "restart", &[]);
    succeed(&rig.proxy, "purge", &["http://a/a"]);
    rig.proxy.write("phasegate.toml", config);
    succeed(&rig.proxy, "restart", &[]);
    assert!(!is_stored(&rig, "/a"));
}
