//! A proxy between a client and an origin that the test plays.

use phasegate_testbed::{Message, Origin, Proxy, Site, one_zone};
use tokio::net::TcpListener;

use crate::{
    binary,
    http::{
        io::{Io, wait},
        peer::{
            Peer,
            Protocol::{self, Http1, Http2},
        },
    },
};

/// One connection on each side, both already used once. A request that left the pooled one would never arrive.
pub(crate) struct Rig {
    pub(crate) client: Peer,
    pub(crate) upstream: Peer,
    pub(crate) from: Protocol,
    pub(crate) to: Protocol,
    pub(crate) proxy: Proxy,
}

/// Runs `test` for each protocol of the client with each of the upstream. `zone` is added to the zone.
pub(crate) fn each_pair(zone: &str, test: impl Fn(Rig)) {
    each_pair_with("", zone, test);
}

/// The same with an upstream that buffers nothing.
pub(crate) fn each_streaming_pair(zone: &str, test: impl Fn(Rig)) {
    each_pair_with("buffer_requests = false\nbuffer_responses = false", zone, test);
}

fn each_pair_with(upstream_keys: &str, zone: &str, test: impl Fn(Rig)) {
    for (from, to) in [(Http1, Http1), (Http1, Http2), (Http2, Http1), (Http2, Http2)] {
        test(Rig::with(from, to, upstream_keys, zone));
    }
}

impl Rig {
    pub(crate) fn new(from: Protocol, to: Protocol, zone: &str) -> Self {
        Self::with(from, to, "", zone)
    }

    fn with(from: Protocol, to: Protocol, upstream_keys: &str, zone: &str) -> Self {
        println!("{from:?} to {to:?}");
        let origin = wait(TcpListener::bind("127.0.0.1:0")).unwrap();
        let proxy =
            site(&(config(&format!("http://{}", origin.local_addr().unwrap()), to, upstream_keys) + zone))
                .start();
        let mut client = Peer::client(Io::to(proxy.address("http")), from);
        client.send("GET /first");
        let mut upstream = Peer::server(Io::tcp(wait(origin.accept()).unwrap().0), to);
        complete(&mut client, &mut upstream);
        Self { client, upstream, from, to, proxy }
    }

    /// Sends a request without a body, and returns what the upstream got.
    pub(crate) fn forward(&mut self, head: &str) -> Message {
        complete(self.client.send(head), &mut self.upstream)
    }

    /// Stray bytes on either connection show up here.
    pub(crate) fn assert_in_step(&mut self) {
        assert!(self.forward("GET /next").first_line().starts_with("GET /next HTTP/"));
    }
}

/// Answers the request that `client` has sent, and returns it as the upstream got it.
pub(crate) fn complete(client: &mut Peer, upstream: &mut Peer) -> Message {
    let request = upstream.receive();
    upstream.send_with("200", "ok");
    let response = client.receive();
    assert!(response.head.starts_with("HTTP/"), "{response:?}");
    assert_eq!((response.status(), &*response.text()), (200, "ok"));
    request
}

pub(crate) fn config(url: &str, protocol: Protocol, upstream_keys: &str) -> String {
    let protocol = if protocol == Http1 { "http1" } else { "http2" };
    one_zone(url, &format!("protocol = '{protocol}'\nkeepalive_timeout = '5m'\n{upstream_keys}"))
}

pub(crate) fn site(config: &str) -> Site {
    Site::new(binary(), config)
}

/// For tests that write raw bytes on both sides.
pub(crate) fn raw(protocol: Protocol) -> (Origin, Proxy) {
    let origin = Origin::new();
    let proxy = site(&config(&origin.url(), protocol, "")).start();
    (origin, proxy)
}

/// Answers with the head of the request as its body.
pub(crate) fn echo() -> Origin {
    Origin::new()
        .answering(|it| format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}", it.head.len(), it.head))
}

/// The request in an answer of [`echo`].
#[track_caller]
pub(crate) fn echoed(response: Message) -> Message {
    assert_eq!(response.status(), 200);
    Message { head: response.text(), ..Message::default() }
}
