//! Seeded requests, the client that sends them, and the origin that says what it got.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use fastrand::Rng;
use phasegate_testbed::{Connection, Message, Origin, PATIENCE};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use socket2::{Domain, Socket, Type};

use crate::nginx::rig::{Front, Site};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) is_tls: bool,
    /// The last byte of the client's loopback address.
    pub(crate) client: u8,
    pub(crate) method: &'static str,
    pub(crate) host: String,
    pub(crate) target: String,
    pub(crate) headers: String,
    pub(crate) body: String,
}

impl Request {
    /// As a browser sends it.
    pub(crate) fn get(url: &str) -> Self {
        let (scheme, rest) = url.split_once("://").unwrap();
        let (host, target) = rest.split_at(rest.find('/').unwrap());
        let headers =
            "User-Agent: Mozilla/5.0\r\nAccept-Encoding: gzip, br\r\nConnection: keep-alive\r\n".into();
        let (host, target, body) = (host.into(), target.into(), String::new());
        Self { is_tls: scheme == "https", client: 2, method: "GET", host, target, headers, body }
    }

    /// A variation of one of `seeds`, with one of `paths` at times.
    pub(crate) fn generate(rng: &mut Rng, seeds: &[Self], paths: &[&str], has_tls: bool) -> Self {
        let mut request = rng.choice(seeds).unwrap().clone();
        let mut sometimes =
            |one_in, choices: &[&'static str]| (rng.u8(..one_in) == 0).then(|| *rng.choice(choices).unwrap());
        let (tail, odd, query) = (sometimes(2, TAILS), sometimes(4, ODD), sometimes(3, QUERIES));
        let (header, host) = (sometimes(3, HEADERS), sometimes(8, &[":8080", ".", ".other.example"]));
        request.method =
            sometimes(3, &["POST", "PUT", "HEAD", "OPTIONS", "DELETE", "PURGE", "TRACE"]).unwrap_or("GET");
        if rng.bool() {
            request.target = rng.choice(paths).unwrap().to_string();
        }
        match tail {
            Some(tail) => request.target += tail,
            None if rng.u8(..3) == 0 => request.target.truncate((request.target.len() - 1).max(1)),
            None => {}
        }
        if let Some(odd) = odd {
            let slashes = request.target.match_indices('/').flat_map(|(at, _)| [at.max(1), at + 1]);
            let places: Vec<_> = slashes.chain([request.target.len()]).collect();
            request.target.insert_str(*rng.choice(&places).unwrap(), odd);
        }
        request.target += query.unwrap_or("");
        request.host += host.unwrap_or("");
        if rng.u8(..8) == 0 {
            request.host.make_ascii_uppercase();
        }
        if rng.bool() {
            request.headers.clear();
        }
        request.headers += &header.map_or(String::new(), |line| format!("{line}\r\n"));
        (request.is_tls, request.client) = (has_tls && rng.bool(), *rng.choice(&[1, 2, 2, 3, 9]).unwrap());
        if matches!(request.method, "POST" | "PUT") {
            let length = *rng.choice(&[0, 5, 100, 101, 1024, 1025]).unwrap();
            request.body = "x".repeat(length);
            if length > 0 && rng.u8(..4) == 0 {
                request.headers += "Transfer-Encoding: chunked\r\n";
                request.body = format!("{length:x}\r\n{}\r\n0\r\n\r\n", request.body);
            } else {
                request.headers += &format!("Content-Length: {length}\r\n");
            }
        }
        request
    }

    pub(crate) fn send(&self, site: &Site, front: Front) -> Message {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, self.client], 0)).into()).unwrap();
        socket.connect(&if self.is_tls { front.tls } else { front.plain }.into()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_tcp_nodelay(true).unwrap();
        let stream = TcpStream::from(socket);
        if !self.is_tls {
            return self.exchange(Connection::over(stream));
        }
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(site.authority.as_bytes()).unwrap()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let tls =
            rustls::ClientConnection::new(Arc::new(config), "site.example".try_into().unwrap()).unwrap();
        self.exchange(Connection::over(rustls::StreamOwned::new(tls, stream)))
    }

    fn exchange(&self, mut connection: Connection<impl Read + Write>) -> Message {
        let Self { method, target, host, headers, body, .. } = self;
        connection.send(format!("{method} {target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n{body}"));
        if *method == "HEAD" {
            return connection.head();
        }
        // The comparison then shows the request, and what the other proxy has made of it.
        connection.try_response().unwrap_or_else(|error| Message {
            head: format!("HTTP/1.1 000 {error}\r\n\r\n"),
            ..Message::default()
        })
    }
}

/// A message's header lines without `ignored`, by name in lower case. Lines of one name keep their order.
pub(crate) fn header_lines(message: &Message, ignored: &[&str]) -> Vec<String> {
    let lines = message.head.lines().skip(1).filter_map(|line| line.split_once(':'));
    let mut lines: Vec<_> = lines.map(|(name, value)| (name.to_ascii_lowercase(), value.trim())).collect();
    lines.retain(|(name, _)| !ignored.contains(&name.as_str()));
    lines.sort_by(|a, b| a.0.cmp(&b.0));
    lines.iter().map(|(name, value)| format!("{name}: {value}")).collect()
}

/// Puts what it received in a header, where `HEAD` and gzip leave it readable. The path chooses the status.
pub(crate) fn echo(name: &'static str) -> Origin {
    let origin = Origin::new();
    let url = origin.url();
    origin.answering(move |request| {
        let (method, target) = (request.first_line().split(' ').next().unwrap(), request.target());
        let (status, extra) = match target.split('?').next().unwrap().rsplit('/').next().unwrap() {
            "missing" => (404, String::new()),
            "broken" => (502, String::new()),
            "to-self" => (302, format!("Location: {url}/app/next?a=1\r\n")),
            "to-host" => (301, format!("Location: http://{}/next\r\n", request.header("host").unwrap())),
            "to-path" => (303, "Location: /next\r\n".into()),
            "accel" => (200, "X-Accel-Redirect: /static/a.css\r\n".into()),
            _ => (200, String::new()),
        };
        let headers = header_lines(request, &[]).join(" | "); let line = request.first_line();
        let body = format!("This is the origin called {name}.\n");
        format!(
            "HTTP/1.1 {status} Fine\r\nServer: origin\r\nDate: Thu, 01 Jan 2015 00:00:00 GMT\r\nX-Powered-By: echo\r\n\
             X-Accel-Expires: 0\r\nSet-Cookie: a=1\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n{extra}\
             X-Received: {name} {line} | {headers} | {} bytes\r\n\r\n{}",
            body.len(),
            request.body.len(),
            if method == "HEAD" { "" } else { &body },
        )
    })
}

/// The user `ada`, with her password.
const ADA: &str = "Authorization: Basic YWRhOnNlY3JldA==";

const TAILS: &[&str] = &[
    "/", "a", "7", "/a/b", "a.css", ".PNG", "/a.html", "/missing", "/broken", "to-self", "/to-self",
    "/to-host", "/to-path",
];
const ODD: &[&str] = &[
    "/", "//", "./", "../", "x/../", "..;/", ";v=1", "\\", "%2F", "%2e%2e/", "%61", "%2561", "%20", "%C3%A9",
    "%ff", "%", "%00", "%0d%0a", "%3F", "+", "&b=", ".", "..", "|", "é", "@:,",
];
const QUERIES: &[&str] = &["?a=1", "?a=%20+b&c", "?", "?x=/../y?z", "?q=\"<a>\"|", "?a[]=1;b"];
const HEADERS: &[&str] = &[
    "Cookie: s=1",
    ADA,
    ADA,
    "Authorization: Basic YWRhOm5v",
    "X-Forwarded-For: 203.0.113.7",
    "X-Forwarded-Proto: https",
    "X-Real-IP: 203.0.113.7",
    "X-Request-Id: abc",
    "X_Under: score",
    "Via: 1.1 cache",
    "Upgrade: websocket\r\nConnection: Upgrade",
    "Connection: X-Hop\r\nX-Hop: 1",
    "Keep-Alive: timeout=5",
    "User-Agent: BadBot/2",
    "If-None-Match: *",
    "Range: bytes=0-3",
    "Origin: https://other.example",
    "X-Original-URI: /",
];
