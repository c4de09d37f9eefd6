//! The heads of requests and responses, with their versions and body lengths.

use alloc::string::String;

use crate::{Headers, Known};

/// A request without its body.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RequestHead {
    /// The method, such as `GET`.
    pub method: String,
    /// The path and query as they will be forwarded, or `*`.
    pub target: String,
    /// The protocol that the client spoke.
    pub version: Version,
    /// The headers. HTTP/2's `:authority` stands here as `Host`.
    pub headers: Headers,
}

impl RequestHead {
    /// The target up to the `?`, as written.
    #[inline]
    pub fn raw_path(&self) -> &str {
        &self.target[..self.query_mark().unwrap_or(self.target.len())]
    }

    /// The target after the `?`, if it has one.
    #[inline]
    pub fn query(&self) -> Option<&str> {
        self.query_mark().map(|mark| &self.target[mark + 1..])
    }

    /// Whether sending the request twice does what sending it once does (RFC 9110 §9.2.2).
    pub fn is_idempotent(&self) -> bool {
        matches!(&*self.method, "GET" | "HEAD" | "OPTIONS" | "TRACE" | "PUT" | "DELETE")
    }

    /// Whether it asks for its connection to become a tunnel.
    #[inline]
    pub fn wants_tunnel(&self) -> bool {
        self.headers.has(Known::Upgrade)
    }

    /// Whether its credentials sign in the connection that carries it, and not only the request (RFC 4559 §6).
    #[inline]
    pub fn signs_connection_in(&self) -> bool {
        self.headers.known(Known::Authorization).any(|credentials| {
            let scheme = credentials.split(u8::is_ascii_whitespace).next().unwrap_or_default();
            ["NTLM", "Negotiate", "Kerberos"]
                .iter()
                .any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()))
        })
    }

    #[inline]
    fn query_mark(&self) -> Option<usize> {
        self.target.bytes().position(|byte| byte == b'?')
    }
}

/// A response without its body.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ResponseHead {
    /// The status code.
    pub status: u16,
    /// The sender's reason phrase. If it is empty, the customary one is written.
    pub reason: String,
    /// The protocol that the sender spoke.
    pub version: Version,
    /// The headers.
    pub headers: Headers,
    /// It says to a `CONNECT` that the tunnel is open. Only a client's side sees this; everywhere else a 101 says so.
    pub is_connected: bool,
}

impl ResponseHead {
    /// Makes this an empty head with `status`, keeping the memory.
    pub fn reset(&mut self, status: u16) {
        self.status = status;
        self.is_connected = false;
        self.reason.clear();
        self.version = Version::Http11;
        self.headers.clear();
    }

    /// Whether the bytes of a tunnel follow it, in both directions.
    #[inline]
    pub fn opens_tunnel(&self) -> bool {
        self.status == 101 || self.is_connected
    }

    /// Whether the status rules out a body, whatever the headers say (RFC 9112 §6.3).
    pub fn forbids_body(&self) -> bool {
        matches!(self.status, ..200 | 204 | 304)
    }
}

/// A version of HTTP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Version {
    /// HTTP/1.0
    Http10,
    /// HTTP/1.1
    #[default]
    Http11,
    /// HTTP/2
    Http2,
    /// HTTP/3
    Http3,
}

impl Version {
    /// `HTTP/1.0`, `HTTP/1.1`, `HTTP/2` or `HTTP/3`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
            Self::Http2 => "HTTP/2",
            Self::Http3 => "HTTP/3",
        }
    }
}

/// What a head tells of the body that follows it, in any protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// No body follows. A `Content-Length` may still describe one, as in an answer to `HEAD`.
    Empty,
    /// This many bytes follow, as `Content-Length` says.
    Exact(u64),
    /// The body ends when it says so, and may have trailers.
    Unknown,
}

/// The customary reason phrase of `status`, or the empty string.
pub const fn reason_phrase(status: u16) -> &'static str {
    match status {
        100 => "Continue",
        101 => "Switching Protocols",
        102 => "Processing",
        103 => "Early Hints",
        200 => "OK",
        201 => "Created",
        202 => "Accepted",
        203 => "Non-Authoritative Information",
        204 => "No Content",
        205 => "Reset Content",
        206 => "Partial Content",
        300 => "Multiple Choices",
        301 => "Moved Permanently",
        302 => "Found",
        303 => "See Other",
        304 => "Not Modified",
        307 => "Temporary Redirect",
        308 => "Permanent Redirect",
        400 => "Bad Request",
        401 => "Unauthorized",
        402 => "Payment Required",
        403 => "Forbidden",
        404 => "Not Found",
        405 => "Method Not Allowed",
        406 => "Not Acceptable",
        407 => "Proxy Authentication Required",
        408 => "Request Timeout",
        409 => "Conflict",
        410 => "Gone",
        411 => "Length Required",
        412 => "Precondition Failed",
        413 => "Content Too Large",
        414 => "URI Too Long",
        415 => "Unsupported Media Type",
        416 => "Range Not Satisfiable",
        417 => "Expectation Failed",
        421 => "Misdirected Request",
        422 => "Unprocessable Content",
        425 => "Too Early",
        426 => "Upgrade Required",
        428 => "Precondition Required",
        429 => "Too Many Requests",
        431 => "Request Header Fields Too Large",
        451 => "Unavailable For Legal Reasons",
        500 => "Internal Server Error",
        501 => "Not Implemented",
        502 => "Bad Gateway",
        503 => "Service Unavailable",
        504 => "Gateway Timeout",
        505 => "HTTP Version Not Supported",
        507 => "Insufficient Storage",
        508 => "Loop Detected",
        _ => "",
    }
}
