use std::{
    io::{ErrorKind, Write},
    net::Shutdown,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use phasegate_testbed::{Connection, Origin};

use crate::operations::{
    http2_client::{Http2Client, status, wait},
    plumbing::*,
};

const SHORT: Duration = Duration::from_millis(300);
const PAUSE: Duration = Duration::from_millis(200);

/// Answers with a body that never ends, until the proxy closes the connection.
fn flood(mut upstream: Connection) {
    upstream.request();
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 1000000000000\r\n\r\n");
    let error = std::iter::repeat_with(|| upstream.stream().write_all(&[0; 65536])).find_map(Result::err);
    assert!(matches!(error.unwrap().kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset));
}

#[test]
fn a_connection_that_says_nothing_is_closed_without_an_answer() {
    let proxy = start(&limited(&Origin::new(), "header_timeout = '300ms'"));
    let (address, opened) = (proxy.address("http"), Instant::now());
    assert_closed(&mut Connection::to(address));
    assert_waited(opened, SHORT);
}

#[test]
fn a_head_that_trickles_gets_408_however_steadily_it_comes() {
    let origin = Origin::saying("ok");
    let proxy = start(&limited(&origin, "header_timeout = '1s'"));
    for earlier_requests in [0, 1] {
        let (address, began) = (proxy.address("http"), Instant::now());
        let mut client = Connection::to(address);
        bodies(&mut client, earlier_requests);
        client.send("GET / HTTP/1.1\r\nHost: a\r\nX-Slow: ");
        let mut writer = client.stream().try_clone().unwrap();
        thread::spawn(move || {
            while writer.write_all(b"x").is_ok() {
                sleep(Duration::from_millis(50));
            }
        });
        assert_eq!(client.response().status(), 408);
        assert_waited(began, Duration::from_secs(1));
        client.stream().shutdown(Shutdown::Both).unwrap();
    }
}

#[test]
fn a_client_that_pauses_for_less_than_each_timeout_is_served() {
    let origin = Origin::saying("ok");
    let keys = "header_timeout = '2s'\nidle_timeout = '2s'\nkeepalive_timeout = '2s'\nmin_body_rate = 0";
    let proxy = start(&limited(&origin, keys));
    let mut client = proxy.connect();
    // The first body takes longer than any of them.
    for length in [11, 1] {
        for piece in ["POST / HTTP/1.1\r\nHost: a\r\n", &format!("Content-Length: {length}\r\n\r\n")]
            .into_iter()
            .chain(vec!["x"; length])
        {
            sleep(PAUSE);
            client.send(piece);
        }
        assert_eq!(client.response().text(), "ok");
    }
}

#[test]
fn a_body_that_stalls_gets_408_and_is_not_the_servers_fault() {
    let origin = Origin::new();
    let proxy = start(
        &limited(&origin, "idle_timeout = '300ms'")
            .replace("servers =", "buffer_requests = false\nservers ="),
    );
    let (mut client, stalled) = (proxy.connect(), Instant::now());
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\nhi");
    assert_eq!(client.response().status(), 408);
    assert_waited(stalled, SHORT);
    assert_closed(&mut client);
    assert!(origin.accept().try_request().is_err());

    let mut client = Http2Client::to(&proxy);
    let (response, _body) = client.open("POST", "a", &[]);
    assert_eq!(status(response), 408);
    assert_eq!(proxy.metric("phasegate_upstream_failures_total"), 0.0);
}

#[test]
fn a_client_that_stops_reading_is_dropped() {
    let origin = Origin::new();
    let proxy = start(&limited(&origin, "idle_timeout = '300ms'"));
    let (mut client, asked) = (proxy.connect(), Instant::now());
    client.send(GET);
    flood(origin.accept());
    assert_waited(asked, SHORT);
    wait_for_metric(&proxy, "phasegate_open_connections", 0.0);
    // No more was taken from the upstream than the sockets' buffers hold.
    assert!(proxy.metric("phasegate_sent_bytes_total") < 64e6);
}

#[test]
fn an_http2_stream_whose_window_stays_shut_is_reset() {
    let origin = Origin::new();
    let proxy = start(&limited(&origin, "idle_timeout = '300ms'"));
    let mut client = Http2Client::to(&proxy);
    let (response, _stream) = client.open("GET", "a", &[]);
    flood(origin.accept());
    let mut body = wait(response).unwrap().into_body();
    let error = std::iter::from_fn(|| wait(body.data())).find_map(Result::err);
    assert!(error.unwrap().is_reset());
}

#[test]
fn a_client_that_reads_with_pauses_is_served() {
    let origin = Origin::new();
    let proxy = start(&limited(&origin, "idle_timeout = '2s'"));
    let mut client = proxy.connect();
    client.send(GET);
    let upstream = origin.accept();
    thread::spawn(move || flood(upstream));
    assert_eq!(client.head().status(), 200);
    for _ in 0..12 {
        sleep(PAUSE);
        client.bytes(4 << 20);
    }
    assert_eq!(proxy.metric("phasegate_requests_total"), 0.0, "the request should still be under way");
}

#[test]
fn an_idle_connection_is_closed_after_keepalive_timeout() {
    let origin = Origin::saying("ok");
    let proxy = start(&limited(&origin, "keepalive_timeout = '300ms'"));
    let (mut client, asked) = (proxy.connect(), Instant::now());
    assert_eq!(client.get("a", "/").status(), 200);
    assert_closed(&mut client);
    assert_waited(asked, SHORT);

    let (mut client, asked) = (Http2Client::to(&proxy), Instant::now());
    assert_eq!(client.get(&[]), 200);
    client.ending().unwrap();
    assert_waited(asked, SHORT);
}

#[test]
fn a_half_closed_client_is_served_unless_the_answer_pauses() {
    let (prompt, silent) = (Origin::saying("ok"), Origin::new());
    let proxy = start(&servers(&[prompt.url(), silent.url()], ""));
    let half_closed = || {
        let mut client = proxy.connect();
        client.send(GET).stream().shutdown(Shutdown::Write).unwrap();
        client
    };
    assert_eq!(half_closed().response().text(), "ok");
    let asked = Instant::now();
    assert_closed(&mut half_closed());
    assert_waited(asked, Duration::from_secs(2));
}
