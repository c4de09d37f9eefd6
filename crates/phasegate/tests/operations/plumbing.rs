use std::{
    fs,
    net::SocketAddr,
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use phasegate_testbed::{Connection, Message, Origin, Proxy, Site, eventually, one_zone};
use socket2::{Domain, Socket, Type};

use crate::binary;

pub(crate) const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
pub(crate) const POST: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi";

pub(crate) fn start(config: &str) -> Proxy {
    Proxy::start(binary(), config)
}

/// Like [`one_zone`], with several servers.
pub(crate) fn servers(urls: &[String], upstream_keys: &str) -> String {
    one_zone(&urls.join("', '"), upstream_keys)
}

/// Like [`one_zone`], with `keys` in `[limits]`.
pub(crate) fn limited(origin: &Origin, keys: &str) -> String {
    format!("[limits]\n{keys}\n{}", one_zone(&origin.url(), ""))
}

/// Adds `keys` to `[server]`.
pub(crate) fn with_server_keys(config: &str, keys: &str) -> String {
    config.replace("[server]\n", &format!("[server]\n{keys}\n"))
}

pub(crate) fn with_workers(config: &str, workers: usize) -> String {
    config.replace("workers = 1\n", &format!("workers = {workers}\n"))
}

/// Starts the proxy as the last arguments of `wrapper`.
pub(crate) fn start_under(site: Site, mut wrapper: Command) -> Proxy {
    wrapper.arg(binary()).args(["run", "-c", "phasegate.toml"]).current_dir(site.path(""));
    site.start_with(wrapper)
}

pub(crate) fn response(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// An origin whose answers are equal exactly when they came over one connection.
pub(crate) fn naming_connections() -> Origin {
    Origin::new().answering(|_| response(200, &format!("{:?}", thread::current().id())))
}

/// The bodies of `count` requests on one connection.
pub(crate) fn bodies(client: &mut Connection, count: usize) -> String {
    (0..count).map(|_| client.get("a", "/").text()).collect()
}

#[track_caller]
pub(crate) fn wait_for_metric(proxy: &Proxy, prefix: &str, value: f64) {
    eventually(&format!("{prefix} is {value}"), || (proxy.metric(prefix) == value).then_some(()));
}

/// Waits for `access.log` to have `count` lines.
#[track_caller]
pub(crate) fn access_lines(proxy: &Proxy, count: usize) -> Vec<String> {
    let text = eventually("the access log is written", || {
        fs::read_to_string(proxy.path("access.log")).ok().filter(|text| text.matches('\n').count() >= count)
    });
    let lines: Vec<_> = text.lines().map(String::from).collect();
    assert_eq!(lines.len(), count, "{text}");
    lines
}

#[track_caller]
pub(crate) fn assert_waited(since: Instant, at_least: Duration) {
    assert!(since.elapsed() >= at_least, "it took only {:?}", since.elapsed());
}

#[track_caller]
pub(crate) fn assert_closed(connection: &mut Connection) {
    match connection.rest() {
        Ok(rest) => assert_eq!(String::from_utf8_lossy(&rest), ""),
        Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
    }
}

/// Sends `request` on a new connection.
#[track_caller]
pub(crate) fn ask(proxy: &Proxy, request: impl AsRef<[u8]>) -> Message {
    proxy.connect().send(request).response()
}

/// A port on loopback that refuses connections, and that no other test is given.
pub(crate) struct ClosedPort(pub(crate) Socket);

impl ClosedPort {
    pub(crate) fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self(socket)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address())
    }
}

/// A process that ends with the test.
pub(crate) struct Running(pub(crate) Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
