//! HTTP/1 connections, byte by byte.

use std::net::Shutdown;

use phasegate_testbed::Origin;

use crate::http::{
    peer::Protocol::Http1,
    rig::{config, echo, echoed, raw, site},
};

#[test]
fn old_clients_get_no_chunks_and_closing_leaves_the_upstream_pooled() {
    let (origin, proxy) = raw(Http1);
    let mut pooled = None;
    for (head, body) in
        [("1.0", "hi"), ("1.1\r\nHost: a\r\nConnection: close", "2\r\nhi\r\n0\r\n\r\n"), ("1.0", "hi")]
    {
        let mut client = proxy.connect();
        client.send(format!("GET / HTTP/{head}\r\n\r\n"));
        let upstream = pooled.get_or_insert_with(|| origin.accept());
        let request = upstream.request();
        assert_eq!((request.first_line(), request.header("connection")), ("GET / HTTP/1.1", None));
        assert!(request.header("host").is_some());
        upstream.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n");
        assert_eq!(client.head().header("connection"), Some("close"));
        assert_eq!(client.rest().unwrap(), body.as_bytes());
    }
}

#[test]
fn nothing_is_appended_to_a_body_that_stops_and_an_old_client_is_reset() {
    let (origin, proxy) = raw(Http1);
    for (version, rest) in [("1.1", Some("2\r\nhi\r\n".into())), ("1.0", None)] {
        let mut client = proxy.connect();
        client.send(format!("GET / HTTP/{version}\r\nHost: a\r\n\r\n"));
        let mut upstream = origin.accept();
        upstream.request();
        upstream.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n");
        client.head();
        drop(upstream);
        assert_eq!(client.rest().ok(), rest);
    }
}

#[test]
fn a_pipeline_is_answered_in_order_after_a_half_close() {
    let origin = echo();
    let proxy = site(&config(&origin.url(), Http1, "")).start();
    let mut client = proxy.connect();
    client.send("GET /old HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n");
    assert_eq!(client.response().header("connection"), Some("keep-alive"));
    client.send(
        "POST /1 HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi\r\n\
         POST /2 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n\
         OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\nGET HTTP://b:81?q HTTP/1.1\r\nHost: a\r\n\r\n",
    );
    client.stream().shutdown(Shutdown::Write).unwrap();
    for (target, host) in [("/1", "a"), ("/2", "a"), ("*", "a"), ("/?q", "b:81")] {
        let request = echoed(client.response());
        assert_eq!((request.target(), request.headers("host")), (target, vec![host]));
    }
    assert_eq!(client.rest().unwrap(), b"");
}

#[test]
fn doubtful_framing_is_refused_and_ends_the_connection() {
    let (origin, proxy) = raw(Http1);
    for (method, rest, status) in [
        ("POST", "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        ("POST", "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        ("POST", "Content-Length : 1\r\n\r\na", 400),
        ("POST", "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501),
        ("POST", "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\nzz\r\n0\r\n\r\n", 400),
        ("POST", "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nbad\r\n\r\n", 400),
        ("CONNECT", "\r\n", 400),
    ] {
        let mut client = proxy.connect();
        client
            .send(format!("{method} / HTTP/1.1\r\nHost: a\r\n{rest}GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n"));
        let response = client.response();
        assert_eq!((response.status(), response.header("connection")), (status, Some("close")), "{rest}");
        assert_eq!(client.rest().unwrap(), b"");
        while origin.has_waiting_connection() {
            assert!(origin.accept().try_request().is_err(), "{rest}");
        }
    }
}

#[test]
fn a_websocket_gets_its_first_frame_and_outlives_every_timeout() {
    let origin = Origin::new();
    let timeouts = "idle_timeout = '2s'\n";
    let proxy = site(&(config(&origin.url(), Http1, timeouts) + "[limits]\n" + timeouts)).start();
    let mut client = proxy.connect();
    client.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n");
    let mut upstream = origin.accept();
    let request = upstream.request();
    assert_eq!(
        (request.header("connection"), request.header("upgrade")),
        (Some("Upgrade"), Some("websocket"))
    );
    upstream.send(
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x02hi",
    );
    assert_eq!(client.head().header("upgrade"), Some("websocket"));
    assert_eq!(client.bytes(4), b"\x81\x02hi");

    // The timeouts have passed once they end a request that began later.
    assert_eq!(
        proxy.connect().send("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n").response().status(),
        408
    );
    client.send("last").stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(upstream.rest().unwrap(), b"last");
    upstream.send("bye");
    drop(upstream);
    assert_eq!(client.rest().unwrap(), b"bye");
}

#[test]
fn a_doubtful_host_or_target_is_refused() {
    let origin = echo();
    let proxy = site(&config(&origin.url(), Http1, "")).start();
    let mut client = proxy.connect();
    for head in [
        "/ HTTP/1.1",
        "/ HTTP/1.1\r\nHost: a\r\nHost: b",
        "/ HTTP/1.1\r\nHost: a/b",
        "/#a HTTP/1.1\r\nHost: a",
        "a HTTP/1.1\r\nHost: a",
        "http://user@a/ HTTP/1.1\r\nHost: a",
    ] {
        assert_eq!(client.send(format!("GET {head}\r\n\r\n")).response().status(), 400, "{head}");
        assert_eq!(echoed(client.get("a", "/next")).target(), "/next");
    }
}

#[test]
fn doubtful_framing_from_an_upstream_is_a_502() {
    for headers in
        ["Content-Length: 1\r\nContent-Length: 2", "Content-Length: 5\r\nTransfer-Encoding: chunked", "A : 1"]
    {
        let origin =
            Origin::new().answering(move |_| format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n0\r\n\r\n"));
        assert_eq!(site(&config(&origin.url(), Http1, "")).start().connect().get("a", "/").status(), 502);
    }
}
