//! A recorded request, and which ones may be replayed.

use std::{fmt, net::IpAddr, time::Duration};

use phasegate_http_head::syntax;

use phasegate_redact::is_credential;

use crate::{FORMATS, Url};

/// A request that was recorded. Its method, target and headers are fit to send as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recorded {
    /// The method.
    pub method: String,
    /// What was asked for. A combined log has no host.
    pub url: Url,
    /// Whether the scheme was recorded. If not, [`Url::secure`] is only a default.
    pub names_scheme: bool,
    /// The headers, without `Host`, framing and hop-by-hop ones. A log has only `Referer` and `User-Agent`.
    pub headers: Vec<(String, Vec<u8>)>,
    /// The body, which only a HAR file has.
    pub body: Vec<u8>,
    /// Who asked, if a log says.
    pub client_ip: Option<IpAddr>,
    /// The status that it got then.
    pub status: Option<u16>,
    /// The `Content-Type` of that response, which only a HAR file has.
    pub response_type: Option<String>,
    /// When it was recorded, since the Unix epoch.
    pub time: Option<Duration>,
    /// Whether credentials were taken out of the headers.
    pub lost_credentials: bool,
}

/// What may be replayed. The default is what can do no harm.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Also give requests that may change something, such as `POST`.
    pub unsafe_methods: bool,
    /// Keep the headers for which [`is_credential`] holds.
    pub credentials: bool,
}

/// Why an entry is not replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Skip {
    /// The method is not safe, and [`Options::unsafe_methods`] is off.
    UnsafeMethod,
    /// It is in no known format.
    Unreadable,
    /// What the client sent was not a request that can be sent again.
    BadRequest,
    /// A tunnel, a WebSocket, or a scheme such as `data:`.
    NotHttp,
    /// The line is over 256 KiB.
    TooLong,
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnsafeMethod => "unsafe method",
            Self::Unreadable => "unreadable",
            Self::BadRequest => "malformed request",
            Self::NotHttp => "not a plain HTTP request",
            Self::TooLong => "line over 256 KiB",
        })
    }
}

/// How much of one file could be read. A result that rests on the smaller part of a file says nothing about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Legibility {
    entries: u64,
    unreadable: u64,
}

impl Legibility {
    /// Counts an entry. One that was understood, and left out on purpose, counts as read.
    pub fn count(&mut self, request: &Result<Recorded, Skip>) {
        self.entries += 1;
        self.unreadable +=
            u64::from(matches!(request, Err(Skip::Unreadable | Skip::BadRequest | Skip::TooLong)));
    }

    /// A sentence for the user, if most entries could not be read.
    pub fn complaint(self) -> Option<String> {
        let Self { entries, unreadable } = self;
        (unreadable * 2 > entries)
            .then(|| format!("{unreadable} of {entries} entries cannot be read; {FORMATS}"))
    }
}

impl Recorded {
    pub(crate) fn new(method: &[u8], url: Url) -> Self {
        let names_scheme = url.authority.is_some();
        Self { method: String::from_utf8_lossy(method).into(), url, names_scheme, ..Self::default() }
    }

    /// The one gate that the requests of every format pass.
    pub(crate) fn admit(mut self, options: Options) -> Result<Self, Skip> {
        if self.method == "CONNECT"
            || self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("sec-websocket-key"))
        {
            return Err(Skip::NotHttp);
        }
        self.headers.retain(|(name, _)| {
            !name.starts_with(':') && !OF_THE_CONNECTION.iter().any(|it| it.eq_ignore_ascii_case(name))
        });
        self.headers.iter_mut().for_each(|(_, value)| *value = value.trim_ascii().into());
        let is_valid = |(name, value): &(String, Vec<u8>)| {
            syntax::is_token(name.as_bytes()) && syntax::is_header_value(value)
        };
        if !syntax::is_token(self.method.as_bytes()) || !self.headers.iter().all(is_valid) {
            return Err(Skip::BadRequest);
        }
        if !options.unsafe_methods && !is_safe_method(&self.method) {
            return Err(Skip::UnsafeMethod);
        }
        let before = self.headers.len();
        self.headers.retain(|(name, _)| options.credentials || !is_credential(name));
        self.lost_credentials = self.headers.len() < before;
        Ok(self)
    }
}

/// Whether a request with this method asks for no change (RFC 9110 §9.2.1).
pub fn is_safe_method(method: &str) -> bool {
    matches!(method, "GET" | "HEAD" | "OPTIONS" | "TRACE")
}

const OF_THE_CONNECTION: [&str; 9] = [
    "host",
    "connection",
    "proxy-connection",
    "keep-alive",
    "content-length",
    "transfer-encoding",
    "te",
    "upgrade",
    "expect",
];
