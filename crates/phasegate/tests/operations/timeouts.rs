use std::{
    io::Write,
    net::TcpStream,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use phasegate_testbed::{Connection, Origin, one_zone};

use crate::operations::plumbing::*;

const SHORT: Duration = Duration::from_millis(300);

#[test]
fn a_server_that_never_accepts_gives_504() {
    // With its queue full, the kernel ignores further attempts.
    let port = ClosedPort::new();
    port.0.listen(0).unwrap();
    let _queued = TcpStream::connect(port.address()).unwrap();
    let proxy = start(&one_zone(&port.url(), "connect_timeout = '300ms'"));
    let (mut client, asked) = (proxy.connect(), Instant::now());
    assert_eq!(client.get("a", "/").status(), 504);
    assert_waited(asked, SHORT);
    proxy.wait_for_log("connecting timed out");
}

#[test]
fn connect_timeout_covers_the_handshake() {
    let silent = Origin::new();
    let url = format!("https://{}", silent.address());
    let proxy = start(&one_zone(&url, "connect_timeout = '300ms'\ntls = { verify = false }"));
    assert_eq!(ask(&proxy, GET).status(), 504);
    proxy.wait_for_log("connecting timed out");
}

#[test]
fn an_unfinished_head_gives_504_and_no_retry() {
    let (slow, other) = (Origin::new(), Origin::new());
    let proxy = start(&servers(&[slow.url(), other.url()], "header_timeout = '300ms'"));
    let (mut client, asked) = (proxy.connect(), Instant::now());
    client.send(GET);
    let mut upstream = slow.accept();
    upstream.request();
    upstream.send("HTTP/1.1 200 OK\r\n");
    assert_eq!(client.response().status(), 504);
    assert_waited(asked, SHORT);
    assert_closed(&mut upstream);
    assert!(!other.has_waiting_connection());
    assert_eq!(proxy.metric("phasegate_upstream_failures_total"), 1.0);
}

#[test]
fn bodies_that_keep_moving_outlast_both_timeouts() {
    let origin = Origin::new();
    let proxy = start(&one_zone(&origin.url(), "header_timeout = '1500ms'\nidle_timeout = '1500ms'"));
    let trickle = |connection: &mut Connection| {
        for _ in 0..8 {
            sleep(Duration::from_millis(200));
            connection.send("x");
        }
    };
    let mut client = proxy.connect();
    trickle(client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\n"));
    let mut upstream = origin.accept();
    assert_eq!(upstream.request().text(), "xxxxxxxx");
    trickle(upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\n"));
    assert_eq!(client.response().text(), "xxxxxxxx");
}

#[test]
fn a_body_that_stalls_is_cut_short() {
    let origin = Origin::new();
    let proxy = start(&one_zone(&origin.url(), "idle_timeout = '300ms'"));
    let mut client = proxy.connect();
    client.send(GET);
    let mut upstream = origin.accept();
    upstream.request();
    let stalled = Instant::now();
    upstream.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n");
    assert_eq!((client.head().status(), client.chunk()), (200, b"hi".into()));
    assert_closed(&mut client);
    assert_waited(stalled, SHORT);
    assert_closed(&mut upstream);
}

#[test]
fn a_server_that_stops_reading_gives_504() {
    let deaf = Origin::new();
    let proxy = start(&one_zone(&deaf.url(), "idle_timeout = '300ms'"));
    let mut client = proxy.connect();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000000\r\n\r\n");
    let mut writer = client.stream().try_clone().unwrap();
    thread::spawn(move || while writer.write_all(&[0; 65536]).is_ok() {});
    assert_eq!(client.response().status(), 504);
}

#[test]
fn up_to_32_interim_responses_are_accepted() {
    for (count, status) in [(32, 200), (33, 502)] {
        let answer = "HTTP/1.1 100 Continue\r\n\r\n".repeat(count) + &response(200, "");
        let origin = Origin::new().answering(move |_| answer.clone());
        assert_eq!(ask(&start(&one_zone(&origin.url(), "")), GET).status(), status);
    }
}
