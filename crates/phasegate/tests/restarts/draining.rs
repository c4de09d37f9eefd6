//! What a replaced process does with the connections that it still has.

use std::time::{Duration, Instant};

use phasegate_testbed::{Connection, Origin, Proxy};
use serde_json::json;

use crate::restarts::support::*;

/// Restarts, and returns the old pid once its workers know that they drain.
fn begin_draining(proxy: &Proxy) -> u32 {
    let old = proxy.pid();
    // Connections are dealt to the least busy worker, so a few in a row reach both.
    let mut witnesses: Vec<_> = (0..4).map(|_| Http2::open(proxy)).collect();
    proxy.restart();
    witnesses.iter_mut().for_each(|witness| _ = witness.next(GOAWAY));
    old
}

#[test]
fn websocket_stream_and_upload_run_to_their_ends() {
    let origin = Origin::new();
    let proxy = start(site(&origin, "drain_grace = '10ms'", ""));
    let mut websocket = WebSocket::open(proxy.connect(), &origin);

    let mut reader = proxy.connect();
    reader.send("GET /events HTTP/1.1\r\nHost: a\r\n\r\n");
    let mut events = origin.accept();
    events.request();
    events.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n");
    reader.head();
    assert_eq!(reader.chunk(), b"one");

    let mut uploader = proxy.connect();
    uploader.send("PUT /file HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\nhalf");
    let mut store = origin.accept();
    store.head();
    assert_eq!(store.bytes(4), b"half");

    let old = begin_draining(&proxy);
    until("the three are all that is left", || proxy.draining()[0]["holding"]["connections"] == 3);

    events.send("3\r\ntwo\r\n0\r\n\r\n");
    assert_eq!((reader.chunk(), reader.chunk()), (b"two".into(), vec![]));
    assert_eq!(reader.rest().unwrap(), b"\r\n");
    uploader.send("done");
    assert_eq!(store.bytes(4), b"done");
    store.send("HTTP/1.1 204 No Content\r\n\r\n");
    assert_eq!(uploader.response().status(), 204);
    websocket.assert_works();
    drop(websocket);
    wait_for_exit(old);
}

#[test]
fn post_on_an_idle_connection_is_answered_with_connection_close() {
    let origin = echo(Origin::new());
    let proxy = start(site(&origin, "drain_grace = '1m'\nstop_timeout = '2m'", ""));
    let mut client = proxy.connect();
    assert_eq!(client.send(post("one")).response().header("connection"), None);
    let old = begin_draining(&proxy);

    let response = client.send(post("two")).response();
    assert_eq!((&*response.text(), response.header("connection")), ("two", Some("close")));
    assert_eq!(client.rest().unwrap(), b"");
    wait_for_exit(old);
}

#[test]
fn idle_connection_closes_after_a_grace_that_ends_before_the_deadline() {
    let origin = echo(Origin::new());
    let proxy = start(site(&origin, "drain_grace = '1h'\ndrain_timeout = '4s'", ""));
    let (old, mut client) = (proxy.pid(), proxy.connect());
    client.get("a", "/");
    let began = Instant::now();
    proxy.restart();
    assert_eq!(client.rest().unwrap(), b"");
    assert!(began.elapsed() >= Duration::from_secs(2));
    wait_for_exit(old);
    assert!(!proxy.log().contains("drain_timeout has passed"));
}

#[test]
fn silent_connection_and_tls_handshake_may_still_send_a_first_request() {
    let origin = echo(Origin::new());
    let site = site(&origin, "drain_grace = '1ms'", HTTPS);
    let tls = site.issue_certificate();
    let proxy = start(site);
    let (mut silent, mut shaking) = (proxy.connect(), tls.connect(proxy.address("https")));
    let stream = shaking.stream();
    stream.conn.write_tls(&mut stream.sock).unwrap();
    proxy.wait_for_connections(2);
    let old = begin_draining(&proxy);
    until("the two are all that is left", || proxy.draining()[0]["holding"]["connections"] == 2);

    for response in [silent.send(post("late")).response(), shaking.send(post("late")).response()] {
        assert_eq!((&*response.text(), response.header("connection")), ("late", Some("close")));
    }
    wait_for_exit(old);
}

#[test]
fn connection_that_stays_silent_cannot_hold_a_process() {
    let site = site(&Origin::new(), "", &format!("{HTTPS}[limits]\nheader_timeout = '2s'"));
    site.issue_certificate();
    let proxy = start(site);
    let (old, mut silent, mut shaking) =
        (proxy.pid(), proxy.connect(), Connection::to(proxy.address("https")));
    shaking.send(b"\x16\x03\x01");
    until("both are accepted", || proxy.metric("phasegate_connections_total") == 2.0);
    proxy.restart();
    wait_for_exit(old);
    assert_eq!((silent.rest().unwrap(), shaking.rest().unwrap()), (vec![], vec![]));
}

#[test]
fn http2_gets_two_goaways_and_a_stream_sent_between_them_is_served() {
    let origin = Origin::new();
    let proxy = start(site(&origin, "", ""));
    let (old, mut client) = (proxy.pid(), Http2::open(&proxy));
    client.get(1);
    let mut first = origin.accept();
    first.request();
    proxy.restart();

    assert_eq!(client.next(GOAWAY).1, [0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0]);
    let (_, ping) = client.next(PING);
    client.get(3);
    client.send(PING, ACK, 0, &ping);
    assert_eq!(client.next(GOAWAY).1, [0, 0, 0, 3, 0, 0, 0, 0]);

    let mut second = origin.accept();
    second.request();
    for (stream, upstream) in [(3, &mut second), (1, &mut first)] {
        upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
        assert_eq!(client.next(DATA), (stream, b"ok".into()));
    }
    wait_for_exit(old);
}

#[test]
fn drain_timeout_ends_what_would_never_end() {
    let origin = Origin::new();
    let proxy = start(site(&origin, "drain_timeout = '500ms'", ""));
    let (old, mut websocket) = (proxy.pid(), WebSocket::open(proxy.connect(), &origin));
    proxy.restart();
    assert_eq!(websocket.client.rest().unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    wait_for_exit(old);
    proxy.wait_for_log("drain_timeout has passed; closing 1 connection");
}

#[test]
fn status_lists_each_generation_with_what_it_holds() {
    let origin = Origin::new();
    let proxy = start(site(&origin, "", ""));
    let (mut pids, mut held) = (Vec::new(), Vec::new());
    for count in 1..=3 {
        pids.push(proxy.pid());
        held.push((0..count).map(|_| WebSocket::open(proxy.connect(), &origin)).collect::<Vec<_>>());
        proxy.restart();
    }
    let listed = || {
        let row = |it: &serde_json::Value| {
            json!([it["generation"], it["pid"], it["holding"]["upgraded_connections"]])
        };
        json!(proxy.draining().iter().map(row).collect::<Vec<_>>())
    };
    assert_eq!(listed(), json!([[1, pids[0], 1], [2, pids[1], 2], [3, pids[2], 3]]));
    assert_eq!(proxy.metric("phasegate_open_connections"), 6.0);
    assert_eq!(proxy.metric("phasegate_draining_generations"), 3.0);
    assert!(succeeded(proxy.cli("status", &[])).contains("3 connections (3 upgraded)"));

    held.remove(1);
    held[1].pop();
    until("status follows", || listed() == json!([[1, pids[0], 1], [3, pids[2], 2]]));
    wait_for_exit(pids[1]);
    held.iter_mut().flatten().for_each(WebSocket::assert_works);
}

/// HTTP/2 frame by frame, since a client library hides GOAWAY and answers pings by itself.
struct Http2(Connection);

impl Http2 {
    fn open(proxy: &Proxy) -> Self {
        let mut client = Self(proxy.connect());
        client.0.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        client.send(SETTINGS, 0, 0, &[]);
        client.next(SETTINGS);
        client.send(SETTINGS, ACK, 0, &[]);
        client
    }

    /// `GET http://a/` from HPACK's static table, with END_STREAM and END_HEADERS.
    fn get(&mut self, stream: u32) {
        self.send(HEADERS, 5, stream, b"\x82\x86\x84\x01\x01a");
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.0.send([&[0, 0, payload.len() as u8, kind, flags], &stream.to_be_bytes()[..], payload].concat());
    }

    /// The stream and payload of the next frame of this kind that has a payload.
    fn next(&mut self, kind: u8) -> (u32, Vec<u8>) {
        loop {
            let head = self.0.bytes(9);
            let payload = self.0.bytes(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize);
            if head[3] == kind && !payload.is_empty() {
                return (u32::from_be_bytes(head[5..].try_into().unwrap()), payload);
            }
        }
    }
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const ACK: u8 = 1;
