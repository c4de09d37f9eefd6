//! What is sent to a target, and what comes of it.

use std::{collections::BTreeMap, fmt, time::Duration};

use phasegate_http_head::Headers;
use phasegate_recordings::is_safe_method;
use serde::{Deserialize, Serialize};

/// A request that is ready to send to any target.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) method: String,
    /// The `Host`, and the name asked for in TLS. It is never connected to.
    pub(crate) authority: String,
    pub(crate) target: Vec<u8>,
    pub(crate) headers: Lines,
    pub(crate) body: Vec<u8>,
    pub(crate) form: Form,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Form {
    #[default]
    Http1,
    Http2,
    Http3,
    /// These bytes and no others, on a connection of their own.
    Raw(Vec<u8>),
    WebSocket {
        send: Vec<String>,
        receive: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protocol {
    Http1,
    Http2,
    Http3,
}

impl From<Protocol> for Form {
    fn from(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Http1 => Self::Http1,
            Protocol::Http2 => Self::Http2,
            Protocol::Http3 => Self::Http3,
        }
    }
}

impl Request {
    /// Whether sending it again changes nothing. A WebSocket message may mean anything.
    pub(crate) fn is_safe(&self) -> bool {
        is_safe_method(&self.method)
            && !matches!(&self.form, Form::WebSocket { send, .. } if !send.is_empty())
    }

    pub(crate) fn needs_length(&self) -> bool {
        (!self.body.is_empty() || matches!(&*self.method, "POST" | "PUT" | "PATCH"))
            && !self.headers.has("content-length")
    }
}

/// Header or trailer lines, in order and as spelled.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lines(pub(crate) Vec<(String, Vec<u8>)>);

impl Lines {
    pub(crate) fn push(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.0.push((name.into(), value.into()));
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(other, _)| other.eq_ignore_ascii_case(name))
    }

    /// The values of every line of `name`, joined by commas.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let lines = self.0.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
        lines.map(|(_, value)| text(value)).reduce(|all, value| format!("{all}, {value}"))
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        for (name, value) in &self.0 {
            out.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        }
    }
}

impl From<&Headers> for Lines {
    fn from(headers: &Headers) -> Self {
        Self(headers.iter().map(|header| (text(header.name), header.value.into())).collect())
    }
}

impl From<&http::HeaderMap> for Lines {
    fn from(headers: &http::HeaderMap) -> Self {
        Self(headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect())
    }
}

/// Bytes as text. What is not UTF-8 becomes `\xHH`, so that two such values still differ.
pub(crate) fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// A whole response.
#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: Lines,
    pub(crate) body: Body,
    pub(crate) trailers: Lines,
    /// What came over a WebSocket, and the code with which that was closed.
    pub(crate) messages: Vec<String>,
    pub(crate) close: Option<String>,
    /// What the built-in origin got for this request, if there is one.
    pub(crate) upstream: Option<Vec<Received>>,
    /// From the request's first byte to the response's last; connecting is not part of it.
    pub(crate) latency: Duration,
}

/// One request, as the built-in origin got it.
#[derive(Clone, Debug)]
pub(crate) struct Received {
    pub(crate) method: String,
    pub(crate) target: String,
    pub(crate) headers: Lines,
    pub(crate) body: String,
}

impl Received {
    /// The body of the origin's default reply.
    pub(crate) fn echo(&self) -> String {
        let headers: BTreeMap<_, _> = self
            .headers
            .0
            .iter()
            .map(|(name, _)| (name.to_ascii_lowercase(), self.headers.get(name)))
            .collect();
        serde_json::json!({ "method": self.method, "target": self.target, "headers": headers, "body": self.body }).to_string()
    }
}

/// A body, or only its length and digest once it has outgrown the limit.
#[derive(Clone, Default)]
pub(crate) struct Body {
    bytes: Vec<u8>,
    length: u64,
    overflow: Option<sha1_smol::Sha1>,
}

impl Body {
    pub(crate) fn push(&mut self, data: &[u8], limit: usize) {
        self.length += data.len() as u64;
        if self.length <= limit as u64 {
            self.bytes.extend_from_slice(data);
        } else {
            self.overflow
                .get_or_insert_with(|| sha1_smol::Sha1::from(std::mem::take(&mut self.bytes)))
                .update(data);
        }
    }

    pub(crate) fn whole(&self) -> Option<&[u8]> {
        self.overflow.is_none().then_some(&self.bytes)
    }

    pub(crate) fn digest(&self) -> String {
        match &self.overflow {
            Some(sha1) => format!("{} bytes, SHA-1 {}", self.length, sha1.digest()),
            None => digest(&self.bytes),
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.digest())
    }
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("{} bytes, SHA-1 {}", bytes.len(), sha1_smol::Sha1::from(bytes).digest())
}

/// Why there is no [`Answer`].
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error("cannot be sent: {0}")]
    Unsendable(String),
    #[error("closed without an answer")]
    Closed,
    #[error("the answer was cut short")]
    CutShort,
    #[error("no whole answer within the timeout")]
    Timeout,
    #[error("malformed answer: {0}")]
    Malformed(String),
}

impl Failure {
    /// Whether the target never got the request, so that nothing is known of how it behaves.
    pub(crate) fn is_before_sending(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Unsendable(_))
    }
}

impl From<phasegate_http1::Error> for Failure {
    fn from(error: phasegate_http1::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}
