use phasegate_testbed::{Connection, Origin};

use crate::http::{
    peer::Protocol::{Http1, Http2},
    rig::raw,
};

const POST: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi";

#[test]
fn a_closing_connection_repeats_a_get_but_never_a_post() {
    let (origin, proxy) = raw(Http1);
    let mut client = proxy.connect();
    let mut pooled: Option<Connection> = None;
    for _ in 0..2 {
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
        if let Some(mut closing) = pooled.take() {
            closing.request();
        }
        let upstream = pooled.insert(origin.accept());
        upstream.request();
        upstream.send("HTTP/1.1 204 No Content\r\n\r\n");
        assert_eq!(client.response().status(), 204);
    }
    client.send(POST);
    pooled.unwrap().request();
    assert_eq!(client.response().status(), 502);
    assert!(!origin.has_waiting_connection());
}

#[test]
fn a_post_that_http2_refused_is_sent_again() {
    for (kind, stream, payload) in [(RST_STREAM, 1, &[0, 0, 0, 7][..]), (GOAWAY, 0, &[0; 8])] {
        let (origin, proxy) = raw(Http2);
        let mut client = proxy.connect();
        client.send(POST);
        let mut refusing = accept_post(&origin);
        refusing.send(frame(kind, 0, stream, payload));
        let mut second = accept_post(&origin);
        second.send(frame(HEADERS, END_STREAM | END_HEADERS, 1, &[STATUS_204]));
        assert_eq!(client.response().status(), 204);
    }
}

#[test]
fn a_post_that_a_goaway_covers_is_not_sent_again() {
    let (origin, proxy) = raw(Http2);
    let mut client = proxy.connect();
    client.send(POST);
    accept_post(&origin).send(frame(GOAWAY, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0]));
    assert_eq!(client.response().status(), 502);
    assert!(!origin.has_waiting_connection());
}

/// Accepts an HTTP/2 connection, and reads the whole of [`POST`] from it.
fn accept_post(origin: &Origin) -> Connection {
    let (mut upstream, mut body) = (origin.accept(), Vec::new());
    assert_eq!(upstream.send(frame(SETTINGS, 0, 0, &[])).bytes(24), b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    loop {
        let head = upstream.bytes(9);
        let payload = upstream.bytes(u16::from_be_bytes([head[1], head[2]]).into());
        if head[3] == DATA {
            body.extend(payload);
            if head[4] & END_STREAM != 0 {
                assert_eq!(body, b"hi");
                return upstream;
            }
        }
    }
}

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// An entry of HPACK's static table.
const STATUS_204: u8 = 0x89;
