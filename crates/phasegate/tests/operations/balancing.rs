use std::collections::BTreeSet;

use phasegate_testbed::{Origin, Proxy, one_zone};

use crate::operations::plumbing::*;

fn weighted(heavy: &Origin, light: &Origin, keys: &str) -> String {
    let list = format!("{{ url = '{}', weight = 3 }}, '{}'", heavy.url(), light.url());
    one_zone("LIST", keys).replace("'LIST'", &list)
}

/// Which server gets each of 300 paths.
fn owners(proxy: &Proxy) -> String {
    let mut client = proxy.connect();
    (0..300).map(|path| client.get("a", &format!("/{path}")).text()).collect()
}

const BY_PATH: &str = "balance = 'rendezvous'\nhash_by = 'path'";

#[test]
fn round_robin_takes_turns() {
    let origins = ["a", "b", "c"].map(Origin::saying);
    let proxy = start(&servers(&origins.each_ref().map(Origin::url), ""));
    assert_eq!(bodies(&mut proxy.connect(), 9), "abcabcabc");
}

#[test]
fn round_robin_follows_the_weights() {
    let [a, b] = ["a", "b"].map(Origin::saying);
    let proxy = start(&weighted(&a, &b, ""));
    assert_eq!(bodies(&mut proxy.connect(), 12), "aaba".repeat(3));
}

#[test]
fn the_share_of_an_ejected_server_is_split_evenly() {
    let (dead, [b, c]) = (ClosedPort::new(), ["b", "c"].map(Origin::saying));
    let keys = "passive_health = { failures = 1, eject_for = '1h' }";
    let proxy = start(&servers(&[dead.url(), b.url(), c.url()], keys));
    assert_eq!(bodies(&mut proxy.connect(), 8), "bcbcbcbc");
}

#[test]
fn least_loaded_avoids_the_busy_server_until_it_is_done() {
    let (holding, is_holding) = std::sync::mpsc::channel();
    let [a, b] = ["a", "b"].map(|name| {
        let holding = holding.clone();
        Origin::new().answering(move |request| match request.target() {
            "/hold" => holding.send(name).map(|()| String::new()).unwrap(),
            _ => response(200, name),
        })
    });
    let proxy = start(&with_workers(&servers(&[a.url(), b.url()], "balance = 'least_loaded'"), 2));
    let mut holder = proxy.connect();
    holder.send("GET /hold HTTP/1.1\r\nHost: a\r\n\r\n");
    let busy = is_holding.recv_timeout(phasegate_testbed::PATIENCE).unwrap();

    // This client is on the other worker.
    let mut client = proxy.connect();
    assert_eq!(bodies(&mut client, 30), if busy == "a" { "b" } else { "a" }.repeat(30));

    drop(holder);
    wait_for_metric(&proxy, r#"phasegate_requests_total{served_by="self",status="4xx"}"#, 1.0);
    let later = bodies(&mut client, 60);
    assert!(later.contains('a') && later.contains('b'), "{later}");
}

#[test]
fn rendezvous_moves_only_the_keys_of_a_server_that_leaves() {
    let [a, b, c] = ["a", "b", "c"].map(Origin::saying);
    let proxy = start(&servers(&[a.url(), b.url(), c.url()], BY_PATH));
    let before = owners(&proxy);
    for name in ["a", "b", "c"] {
        assert!((50..150).contains(&before.matches(name).count()), "{before}");
    }

    proxy.write("phasegate.toml", servers(&[c.url(), a.url()], BY_PATH));
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    let moves: BTreeSet<_> = before.chars().zip(owners(&proxy).chars()).collect();
    assert_eq!(moves, [('a', 'a'), ('b', 'a'), ('b', 'c'), ('c', 'c')].into());
}

#[test]
fn rendezvous_agrees_between_processes_and_treats_a_dead_server_as_gone() {
    let (dead, [a, b]) = (ClosedPort::new(), ["a", "b"].map(Origin::saying));
    let one = start(&servers(&[a.url(), b.url()], BY_PATH));
    let other = start(&servers(&[b.url(), dead.url(), a.url()], BY_PATH));
    assert_eq!(owners(&one), owners(&other));
}

#[test]
fn rendezvous_and_least_loaded_follow_the_weights() {
    let [a, b] = ["a", "b"].map(Origin::saying);
    for keys in [BY_PATH, "balance = 'least_loaded'"] {
        // 225 is expected, and the bounds are six standard deviations away.
        let share = owners(&start(&weighted(&a, &b, keys))).matches('a').count();
        assert!((180..270).contains(&share), "{keys}: {share}");
    }
}

#[test]
fn each_kind_of_key_decides_alone() {
    let origins = ["a", "b", "c"].map(Origin::saying);
    // KEY must decide, and NOISE must not.
    for (hash_by, request) in [
        ("'ip'", "GET /NOISE HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 10.0.0.KEY"),
        ("'host'", "GET /NOISE HTTP/1.1\r\nHost: hKEY"),
        ("'path'", "GET /KEY?NOISE HTTP/1.1\r\nHost: hNOISE"),
        ("'url'", "GET /?KEY HTTP/1.1\r\nHost: a\r\nX-User: NOISE"),
        ("{ header = 'X-User' }", "GET /NOISE HTTP/1.1\r\nHost: a\r\nx-user: KEY"),
        ("{ cookie = 'id' }", "GET / HTTP/1.1\r\nHost: a\r\nCookie: idx=NOISE; id=KEY; z=NOISE"),
        ("{ cookie = 'id' }", "GET /NOISE HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 10.0.0.KEY"),
    ] {
        let keys = format!("balance = 'rendezvous'\nhash_by = {hash_by}");
        let config = servers(&origins.each_ref().map(Origin::url), &keys);
        let proxy = start(&with_server_keys(&config, "trusted_proxies = ['127.0.0.1']"));
        let mut client = proxy.connect();
        let [first, second] = ["1", "2"].map(|noise| {
            let request = |key: u8| request.replace("KEY", &key.to_string()).replace("NOISE", noise);
            (0..20).map(|key| client.send(request(key) + "\r\n\r\n").response().text()).collect::<Vec<_>>()
        });
        assert_eq!(first, second, "{hash_by}");
        assert!(BTreeSet::from_iter(first).len() > 1, "{hash_by}");
    }
}
