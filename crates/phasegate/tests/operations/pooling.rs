use std::{
    collections::BTreeSet,
    thread::sleep,
    time::{Duration, Instant},
};

use phasegate_testbed::{Origin, one_zone};

use crate::operations::plumbing::*;

#[test]
fn clients_share_one_upstream_connection() {
    let origin = naming_connections();
    let proxy = start(&one_zone(&origin.url(), "keepalive_timeout = '1h'"));
    let used: BTreeSet<_> = (0..10).map(|_| ask(&proxy, GET).text()).collect();
    assert_eq!(used.len(), 1, "{used:?}");
}

#[test]
fn a_pool_of_zero_reuses_nothing() {
    let origin = naming_connections();
    let proxy = start(&one_zone(&origin.url(), "keepalive_connections = 0"));
    let used: BTreeSet<_> = (0..5).map(|_| ask(&proxy, GET).text()).collect();
    assert_eq!(used.len(), 5, "{used:?}");
}

#[test]
fn connections_beyond_the_pool_are_closed() {
    let origin = Origin::new();
    let proxy = start(&one_zone(&origin.url(), "keepalive_connections = 2\nkeepalive_timeout = '1h'"));
    let mut pairs = [(); 3].map(|()| {
        let mut client = proxy.connect();
        client.send(GET);
        (client, origin.accept())
    });
    for (client, upstream) in &mut pairs {
        upstream.request();
        upstream.send(response(200, ""));
        assert_eq!(client.response().status(), 200);
    }
    assert_closed(&mut pairs[2].1);

    // The last one back is the first one out.
    for kept in [1, 0] {
        pairs[kept].0.send(GET);
        assert_eq!(pairs[kept].1.request().target(), "/");
    }
}

#[test]
fn an_idle_connection_is_closed_after_keepalive_timeout() {
    let origin = Origin::new();
    let proxy = start(&one_zone(&origin.url(), "keepalive_timeout = '300ms'"));
    let mut client = proxy.connect();
    client.send(GET);
    let mut upstream = origin.accept();
    upstream.request();
    let answered = Instant::now();
    upstream.send(response(200, ""));
    assert_closed(&mut upstream);
    assert_waited(answered, Duration::from_millis(300));
}

#[test]
fn an_expired_connection_is_not_used_while_it_waits_to_be_closed() {
    let origin = naming_connections();
    let proxy = start(&one_zone(&origin.url(), "keepalive_timeout = '10ms'"));
    let used = [(); 4].map(|()| {
        sleep(Duration::from_millis(100));
        ask(&proxy, GET).text()
    });
    assert!(BTreeSet::from(used.clone()).len() > 2, "{used:?}");
}

#[test]
fn the_pool_outlives_a_reload() {
    let origin = naming_connections();
    let proxy = start(&one_zone(&origin.url(), "keepalive_timeout = '1h'"));
    let before = ask(&proxy, GET).text();
    proxy.write("phasegate.toml", one_zone(&origin.url(), "keepalive_timeout = '2h'"));
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    assert_eq!(ask(&proxy, GET).text(), before);
}
