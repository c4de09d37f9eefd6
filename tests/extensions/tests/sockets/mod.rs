//! A user's own binary, over sockets.

mod fallback;
mod layers;
mod modules;
mod roam;
mod through_a_layer;

use phasegate_testbed::{Connection, Origin, Proxy, Site, eventually, one_zone};

const BINARY: &str = env!("CARGO_BIN_EXE_extended-proxy");
const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

fn config(origin: &Origin) -> String {
    one_zone(&origin.url(), "").replace("[server]", "[server]\naccess_log = 'access.log'")
}

fn with_layer(name: &str, config: &str) -> Proxy {
    let site = Site::new(BINARY, config);
    let mut command = site.command("run");
    command.env("LAYER", name);
    site.start_with(command)
}

/// Sends `request`, and returns the client and the upstream, which has read the head.
fn begin(proxy: &Proxy, origin: &Origin, request: &str) -> (Connection, Connection) {
    let mut client = proxy.connect();
    client.send(request);
    let mut upstream = origin.accept();
    upstream.head();
    (client, upstream)
}

/// Asserts that the requests so far were each logged and counted once, with these statuses in any order.
#[track_caller]
fn assert_recorded(proxy: &Proxy, expected: &[u16]) {
    let mut logged = eventually("the requests are logged", || {
        let log = std::fs::read_to_string(proxy.path("access.log")).ok()?;
        let statuses =
            log.lines().filter_map(|line| line.split_once("\"status\":")?.1.get(..3)?.parse().ok());
        Some(statuses.collect::<Vec<u16>>()).filter(|statuses| statuses.len() >= expected.len())
    });
    let mut expected = expected.to_vec();
    logged.sort();
    expected.sort();
    assert_eq!(logged, expected);
    assert_eq!(proxy.metric("phasegate_requests_total"), expected.len() as f64);
}

/// Bytes in which a lost, repeated or moved piece shows.
fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| b'a' + (at % 23) as u8).collect()
}
