use std::{net::SocketAddr, os::unix::net::UnixListener};

use phasegate_testbed::{Connection, Origin, PATIENCE, eventually};
use socket2::{Domain, Socket, Type};

use crate::listeners::{
    is_closed, logged, site,
    tcp::{config, connect, connect_as},
};

/// A port that is ours, and refuses connections until it is told to listen.
fn dead_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

#[test]
fn connections_are_balanced_and_get_past_a_dead_server() {
    let (one, two, (_held, dead)) = (Origin::saying("one"), Origin::saying("two"), dead_port());
    let proxy = site(&config(&[dead, one.address(), two.address()], "")).start();
    let answers: Vec<_> = (0..12).map(|_| connect(&proxy).get("a", "/").text()).collect();
    assert!(["one", "two"].iter().all(|name| answers.iter().any(|answer| answer == name)), "{answers:?}");
    assert!(proxy.metric("phasegate_upstream_retries_total") >= 1.0);
}

#[test]
fn least_loaded_counts_open_connections() {
    let origins = [Origin::new(), Origin::new()];
    let proxy = site(&config(&origins.each_ref().map(Origin::address), "balance = 'least_loaded'")).start();
    let _first = connect(&proxy);
    let busy = eventually("a server is chosen", || origins.iter().position(Origin::has_waiting_connection));
    let _held = origins[busy].accept();
    for _ in 0..8 {
        drop((connect(&proxy), origins[1 - busy].accept()));
        eventually("it has ended", || (proxy.metric("phasegate_open_connections") == 1.0).then_some(()));
    }
}

#[test]
fn a_health_check_is_a_connection() {
    let (socket, address) = dead_port();
    let proxy = site(&config(&[address], "health_check = { interval = '50ms' }")).start();
    proxy.wait_for_log("fails its health check");
    assert!(is_closed(&mut connect(&proxy)));
    assert_eq!(logged(&proxy, "result", "upstream_failed")["status"], 502);
    socket.listen(128).unwrap();
    proxy.wait_for_log("passes its health check again");
}

#[test]
fn the_upstream_can_be_told_the_clients_address() {
    let v2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\xc0\0\x02\xc8\x0f\xa0\x15\x38hello";
    for (version, expected) in
        [("v1", &b"PROXY TCP4 192.0.2.7 192.0.2.200 4000 5432\r\nhello"[..]), ("v2", v2)]
    {
        let origin = Origin::new();
        let proxy = site(&config(&[origin.address()], &format!("proxy_protocol = '{version}'"))).start();
        let _client = connect_as(&proxy, "192.0.2.7", "hello");
        assert_eq!(origin.accept().bytes(expected.len()), expected);
        if version == "v1" {
            let from = connect(&proxy).stream().local_addr().unwrap().port();
            let header = format!("PROXY TCP4 127.0.0.1 127.0.0.1 {from} {}\r\n", proxy.address("tcp").port());
            assert_eq!(origin.accept().rest().unwrap(), header.as_bytes());
        }
    }
}

#[test]
fn a_server_may_be_a_unix_socket() {
    let site = site(&config(&[], "protocol = 'tcp'").replace("servers = []", "servers = ['unix:db.sock']"));
    let listener = UnixListener::bind(site.path("db.sock")).unwrap();
    socket2::SockRef::from(&listener).set_read_timeout(Some(PATIENCE)).unwrap();
    let proxy = site.start();
    let mut client = connect(&proxy);
    Connection::over(listener.accept().unwrap().0).send("hello");
    assert_eq!(client.rest().unwrap(), b"hello");
}
