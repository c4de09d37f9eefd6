//! The requests and responses that a module's test sends, and the outcome that it checks.

use std::net::{IpAddr, Ipv4Addr};

use phasegate_http_head::{Headers, Known, RequestHead, ResponseHead};
use phasegate_module::input::Hello;
use phasegate_module::{Text, effect::Fetch, host::Exchange};

/// A request to test with. Unless told otherwise it is plain HTTP/1.1 for `test.example`, from 192.0.2.1.
#[derive(Clone, Debug)]
pub struct Request {
    head: RequestHead,
    ip: IpAddr,
    secure: bool,
    certificate: Option<Text>,
    hello: Option<Hello>,
    pub(super) body: Vec<u8>,
}

impl Request {
    /// `target` is a path with an optional query, or a whole URL.
    pub fn new(method: &str, target: &str) -> Self {
        let mut head = RequestHead::default();
        head.method = method.into();
        head.target = target.into();
        let ip = Ipv4Addr::new(192, 0, 2, 1).into();
        let secure = target.starts_with("https://");
        Self { head, ip, secure, certificate: None, hello: None, body: Vec::new() }
    }

    /// A `GET`.
    pub fn get(target: &str) -> Self {
        Self::new("GET", target)
    }

    /// A `POST`.
    pub fn post(target: &str) -> Self {
        Self::new("POST", target)
    }

    /// Adds a header line.
    #[must_use]
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.head.headers.append(name, value);
        self
    }

    /// Sets the client's address.
    ///
    /// # Panics
    /// If `ip` is not an address.
    #[must_use]
    #[track_caller]
    pub fn ip(self, ip: &str) -> Self {
        Self { ip: ip.parse::<IpAddr>().expect("`ip` needs an IP address").to_canonical(), ..self }
    }

    /// Makes the request arrive over TLS, with a verified client certificate that has this SHA-256.
    #[must_use]
    pub fn client_certificate(self, sha256: &str) -> Self {
        Self { secure: true, certificate: Some(sha256.into()), ..self }
    }

    /// Makes the request arrive over TLS, from a client that has offered this.
    #[must_use]
    pub fn hello(self, hello: Hello) -> Self {
        Self { secure: true, hello: Some(hello), ..self }
    }

    /// Sets the body.
    #[must_use]
    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self.head.headers.set_known(Known::ContentLength, self.body.len().to_string());
        self
    }

    pub(super) fn fill(&self, exchange: &mut Exchange) {
        exchange.request.clone_from(&self.head);
        if !self.head.headers.has(Known::Host) {
            exchange.request.headers.set_known(Known::Host, "test.example");
        }
        exchange.client_ip = self.ip;
        exchange.secure = self.secure;
        exchange.hello = self.hello.clone().map(Into::into);
        exchange.client_certificate.clone_from(&self.certificate);
    }
}

/// What the test's upstream, or one of its pages, answers.
#[derive(Clone, Debug)]
pub struct Response {
    pub(super) head: ResponseHead,
    pub(super) body: Vec<u8>,
}

impl Response {
    /// A response with no headers and an empty body.
    pub fn new(status: u16) -> Self {
        let mut head = ResponseHead::default();
        head.reset(status);
        Self { head, body: Vec::new() }
    }

    /// Adds a header line.
    #[must_use]
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.head.headers.append(name, value);
        self
    }

    /// Sets the body.
    #[must_use]
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }
}

/// All that came of one request.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The status that the client got.
    pub status: u16,
    /// The headers that the client got, as name and value.
    pub headers: Vec<(String, String)>,
    /// The body that the client got, with whatever is not UTF-8 replaced.
    pub body: String,
    /// The same body, exactly.
    pub body_bytes: Vec<u8>,
    /// What the upstream got, if the request went that far.
    pub forwarded: Option<Forwarded>,
    /// The `UseCache` that it went with. The kit stores nothing.
    pub cache: Option<phasegate_module::cache::UseCache>,
    /// Whether the request went to the legacy proxy. There is then no status, header or body.
    pub fell_back: bool,
    /// Each `Metric` emitted, in order.
    pub metrics: Vec<&'static str>,
    /// Each `LogField` emitted, as `MODULE.KEY` and value.
    pub log_fields: Vec<(String, String)>,
    /// Each `Fetch` asked for.
    pub fetches: Vec<Fetch>,
    /// Each `Dispatch` emitted.
    pub dispatched: Vec<Fetch>,
    /// Whether it went upstream as a user's, so that a cache would not share its response.
    pub is_authenticated: bool,
    /// Each panic or impossible output, after its module's name.
    pub faults: Vec<String>,
}

impl Outcome {
    /// The first value of a response header, named in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    pub(super) fn set_response(&mut self, head: &ResponseHead, body: Vec<u8>) {
        self.status = head.status;
        self.headers = pairs(&head.headers);
        self.body = String::from_utf8_lossy(&body).into();
        self.body_bytes = body;
    }
}

/// A request as the upstream got it. The kit adds no forwarding headers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Forwarded {
    /// The upstream's name, or the scheme and authority of a `UseOrigin`.
    pub upstream: String,
    /// The method.
    pub method: String,
    /// The path and query.
    pub target: String,
    /// The headers, as name and value.
    pub headers: Vec<(String, String)>,
}

impl Forwarded {
    /// The first value of a header, named in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    pub(super) fn new(head: &RequestHead, upstream: &str) -> Self {
        let method = head.method.clone();
        let target = head.target.clone();
        Self { upstream: upstream.into(), method, target, headers: pairs(&head.headers) }
    }
}

fn pairs(headers: &Headers) -> Vec<(String, String)> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    headers.iter().map(|header| (text(header.name), text(header.value))).collect()
}

fn find<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
}
