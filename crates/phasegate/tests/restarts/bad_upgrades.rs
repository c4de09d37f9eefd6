//! A bad upgrade exits with 1, names its cause, and costs no request.

use std::{fs, thread};

use phasegate_testbed::{Origin, Proxy};

use crate::restarts::{load::under_load, support::*};

fn serving() -> (Proxy, Origin) {
    let origin = echo(Origin::new());
    let site = site(&origin, "zones_dir = 'zones'", "");
    site.write("zones/blog.toml", "hosts = ['blog.example']\nupstream = 'app'\n");
    (start(site), origin)
}

#[track_caller]
fn assert_refused(proxy: &Proxy, args: &[&str], causes: &[&str]) {
    let before = proxy.status();
    under_load(proxy.address("http"), || assert_failed(&proxy.cli("restart", args), causes));
    let after = proxy.status();
    for key in ["pid", "generation", "binary", "restarting", "draining"] {
        assert_eq!(after[key], before[key], "{key}");
    }
    assert_eq!(proxy.metric("phasegate_generation"), 1.0);
}

#[test]
fn binary_is_missing_or_not_a_program() {
    let (proxy, _origin) = serving();
    assert_refused(&proxy, &["--binary", "absent"], &["absent could not be run", "No such file"]);
    assert_refused(&proxy, &["--binary", "phasegate.toml"], &["could not be run", "Permission denied"]);
    proxy.restart();
}

#[test]
fn binary_exits_or_crashes() {
    let (proxy, _origin) = serving();
    let at_once = proxy.script("at-once", "echo 'libfoo.so is missing' >&2; exit 127");
    assert_refused(&proxy, &["--binary", &at_once], &["exit code 127", "libfoo.so is missing"]);
    let later = proxy.script("later", r#"[ "$1" = check ] && real "$@"; echo 'no memory' >&2; exit 3"#);
    assert_refused(&proxy, &["--binary", &later], &["ended before it took over (exit code 3)", "no memory"]);
    let killed = proxy.script("killed", r#"[ "$1" = check ] && real "$@"; kill -9 $$"#);
    assert_refused(&proxy, &["--binary", &killed], &["signal 9"]);
    assert_refused(&proxy, &["--binary", "/bin/true"], &["ended before it took over (exit code 0)"]);
    proxy.restart();
}

#[test]
fn binary_hangs_and_is_killed() {
    let (proxy, _origin) = serving();
    for (before, task) in [("", "check the config"), (r#"[ "$1" = check ] && exit"#, "ask for the sockets")] {
        let hangs = proxy.script("hangs", &format!("{before}\necho $$ >hung.pid; exec sleep 600"));
        let cause = format!("did not {task} within 2s");
        assert_refused(&proxy, &["--binary", &hangs, "--timeout", "2s"], &[&cause]);
        wait_for_exit(fs::read_to_string(proxy.path("hung.pid")).unwrap().trim().parse().unwrap());
    }
    proxy.restart();
}

#[test]
fn binary_hangs_while_it_holds_the_sockets() {
    let (origin, silent) = (echo(Origin::new()), Origin::new());
    let proxy = start(site(&origin, "restart_timeout = '3s'", ""));
    proxy.edit("workers = 2", "workers = 2\nprobe = 'http://shop.example/'");
    proxy.edit(&origin.url(), &silent.url());
    assert_refused(&proxy, &[], &["did not become healthy within 3s"]);
}

#[test]
fn config_is_rejected() {
    let (proxy, _origin) = serving();
    proxy.edit("workers = 2", "wrokers = 2");
    assert_refused(&proxy, &[], &["failed the config check", "phasegate.toml:2", "wrokers"]);
    proxy.edit("wrokers = 2", "workers = = 2");
    assert_refused(&proxy, &[], &["failed the config check", "phasegate.toml:2"]);
}

#[test]
fn zone_is_rejected() {
    let (proxy, _origin) = serving();
    proxy.write("zones/blog.toml", "hosts = ['blog.example']\nupstream = 'ap'\n");
    assert_refused(&proxy, &[], &["\"blog\" would no longer load", "blog.toml:2"]);
    assert_eq!(proxy.get("blog.example", "/").status(), 200);
}

#[test]
fn new_listener_cannot_bind() {
    let (proxy, origin) = serving();
    let taken = format!("[[listeners]]\nname = 'extra'\naddress = '{}'\n[upstreams.app]", origin.address());
    proxy.edit("[upstreams.app]", &taken);
    assert_refused(&proxy, &[], &["\"extra\" cannot listen", "in use"]);
}

#[test]
fn probe_fails() {
    let (proxy, origin) = serving();
    let sick = Origin::new().answering(|_| "HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\n\r\n");
    proxy.edit("workers = 2", "workers = 2\nprobe = 'http://shop.example/ready'");
    proxy.edit(&origin.url(), &sick.url());
    assert_refused(&proxy, &[], &["the probe failed", "http://shop.example/ready got the status 503"]);
    proxy.edit(&sick.url(), &origin.url());
    proxy.restart();
}

#[test]
fn outage_of_the_origin_does_not_block_an_upgrade() {
    let (proxy, origin) = serving();
    drop(origin);
    assert_eq!(proxy.get("shop.example", "/").status(), 502);
    proxy.restart();
}

#[test]
fn of_two_restarts_one_wins_and_the_other_is_told() {
    let (proxy, _origin) = serving();
    let gated = proxy.script("gated", r#"until [ -e go ]; do sleep 0.02; done; real "$@""#);
    under_load(proxy.address("http"), || {
        thread::scope(|scope| {
            let first = scope.spawn(|| proxy.cli("restart", &["--binary", &gated]));
            until("the first has begun", || proxy.status()["restarting"] == true);
            let (second, reload) = (proxy.cli("restart", &[]), proxy.cli("reload", &[]));
            proxy.write("go", "");
            assert_failed(&second, &["a restart is in progress"]);
            assert_failed(&reload, &["a restart is in progress"]);
            succeeded(first.join().unwrap());
        })
    });
    assert_eq!(proxy.status()["generation"], 2);
}
