//! A listener with a socket for each worker.

use std::collections::BTreeSet;

use phasegate_testbed::{Origin, Proxy};

use crate::restarts::{load::under_load, support::*};

/// The inodes of the sockets that listen on its port.
fn sockets(proxy: &Proxy) -> BTreeSet<String> {
    let listed = succeeded(shell(&format!("ss -Hltne src {}", proxy.address("http"))));
    listed.split_whitespace().filter(|word| word.starts_with("ino:")).map(String::from).collect()
}

#[test]
fn restarts_that_turn_it_on_or_off_or_change_the_workers_keep_every_socket_and_lose_nothing() {
    let origin = echo(Origin::new());
    let proxy = start(site(&origin, "drain_grace = '200ms'", ""));
    under_load(proxy.address("http"), || {
        for (from, to, count) in [
            ("name = 'http'", "name = 'http'\nreuse_port = true", 2),
            ("workers = 2", "workers = 5", 5),
            ("workers = 5", "workers = 3", 5),
            ("reuse_port = true", "reuse_port = false", 5),
            ("workers = 3", "workers = 1", 5),
        ] {
            let before = sockets(&proxy);
            proxy.edit(from, to);
            assert_failed(&proxy.cli("reload", &[]), &["needs `phasegate restart`"]);
            proxy.restart();
            until("the sockets listen", || sockets(&proxy).len() == count);
            assert!(sockets(&proxy).is_superset(&before), "{to}");
            (0..40).for_each(|_| assert_eq!(proxy.get("a", "/").status(), 200));
        }
    });
    assert!(!proxy.log().contains(" error: listener"));
}

#[test]
fn failed_restart_with_more_workers_adds_no_socket() {
    let origin = echo(Origin::new());
    let site = site(&origin, "", "");
    site.edit("name = 'http'", "name = 'http'\nreuse_port = true");
    let proxy = start(site);
    let before = sockets(&proxy);
    assert_eq!(before.len(), 2);
    under_load(proxy.address("http"), || {
        proxy.edit("workers = 2", "workers = 16\naccess_log = '/dev/full/log'");
        assert_failed(&proxy.cli("restart", &[]), &["cannot open the access log"]);
    });
    assert_eq!(sockets(&proxy), before);
}
