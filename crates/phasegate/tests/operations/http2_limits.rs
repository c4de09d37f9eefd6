use phasegate_testbed::{Connection, Origin, Proxy};

use crate::operations::plumbing::*;

/// A client that writes its own frames, since a library would keep to the limits.
struct Frames(Connection);

const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const REFUSED_STREAM: [u8; 4] = [0, 0, 0, 7];
const CANCEL: [u8; 4] = [0, 0, 0, 8];
const ENHANCE_YOUR_CALM: [u8; 4] = [0, 0, 0, 11];
/// In HPACK's static table.
const STATUS_200: u8 = 0x88;

impl Frames {
    /// Returns the proxy's settings too.
    fn open(proxy: &Proxy) -> (Self, Vec<u8>) {
        let mut client = Self(proxy.connect());
        client.0.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        client.send(SETTINGS, 0, 0, &[]);
        let (_, settings) = client.next(SETTINGS);
        client.send(SETTINGS, 1, 0, &[]);
        (client, settings)
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u8, payload: &[u8]) {
        self.0.send([&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat());
    }

    /// `GET http://a/`, ending the head and the stream.
    fn get(&mut self, stream: u8) {
        self.send(HEADERS, 5, stream, &[0x82, 0x86, 0x84, 0x01, 1, b'a']);
    }

    /// The stream and payload of the next frame of this kind. No refusal may come before it.
    #[track_caller]
    fn next(&mut self, kind: u8) -> (u8, Vec<u8>) {
        loop {
            let head = self.0.bytes(9);
            let payload = self.0.bytes(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize);
            if head[3] == kind {
                return (head[8], payload);
            }
            assert!(!matches!(head[3], RST_STREAM | GOAWAY), "{head:?} {payload:?}");
        }
    }

    #[track_caller]
    fn expect_200(&mut self, stream: u8) {
        let (answered, head) = self.next(HEADERS);
        assert_eq!((answered, head[0]), (stream, STATUS_200));
    }
}

#[test]
fn a_stream_over_the_limit_is_refused_and_the_others_go_on() {
    let origin = Origin::new();
    let proxy = start(&limited(&origin, "http2_max_streams = 2"));
    let (mut client, settings) = Frames::open(&proxy);
    assert!(settings.chunks(6).any(|setting| setting == [0, 3, 0, 0, 0, 2]), "{settings:?}");
    let upstreams = [1, 3].map(|stream| {
        client.get(stream);
        (stream, origin.accept())
    });
    client.get(5);
    assert_eq!(client.next(RST_STREAM), (5, REFUSED_STREAM.into()));
    for (stream, mut upstream) in upstreams {
        upstream.request();
        upstream.send(response(200, ""));
        client.expect_200(stream);
    }
    let _origin = origin.answering(|_| response(200, ""));
    client.get(7);
    client.expect_200(7);
}

#[test]
fn one_reset_over_the_limit_ends_the_connection() {
    let origin = Origin::new();
    let proxy = start(&limited(&origin, "http2_max_resets = 3"));
    let (mut client, _) = Frames::open(&proxy);
    let cancel = |client: &mut Frames, stream| {
        client.get(stream);
        let mut upstream = origin.accept();
        upstream.request();
        client.send(RST_STREAM, 0, stream, &CANCEL);
        assert_closed(&mut upstream);
    };
    [1, 3, 5].into_iter().for_each(|stream| cancel(&mut client, stream));

    client.get(7);
    let mut upstream = origin.accept();
    upstream.request();
    upstream.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    client.expect_200(7);

    cancel(&mut client, 9);
    assert_eq!(client.next(GOAWAY).1[4..8], ENHANCE_YOUR_CALM);
    wait_for_metric(&proxy, "phasegate_open_connections", 0.0);
}

#[test]
fn resets_that_come_with_their_requests_count_too() {
    let origin = Origin::new();
    let proxy = start(&limited(&origin, "http2_max_resets = 3"));
    let (mut client, _) = Frames::open(&proxy);
    for stream in [1, 3, 5, 7] {
        client.get(stream);
        client.send(RST_STREAM, 0, stream, &CANCEL);
    }
    assert_eq!(client.next(GOAWAY).1[4..8], ENHANCE_YOUR_CALM);
}

#[test]
fn a_first_head_that_never_ends_closes_the_connection() {
    let proxy = start(&limited(&Origin::new(), "header_timeout = '1s'"));
    let (mut client, _) = Frames::open(&proxy);
    client.send(HEADERS, 0, 1, &[0x82]);
    client.next(GOAWAY);
    wait_for_metric(&proxy, "phasegate_open_connections", 0.0);
}
