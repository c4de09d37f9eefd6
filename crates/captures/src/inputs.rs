//! All that a request's handling depends on, in the form in which a capture keeps it.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use phasegate_engine::Share;
use phasegate_http_head::{Headers, ResponseHead, syntax};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::effects::Effect;

/// All that a request's handling depends on, beside the config.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Inputs {
    /// When it arrived, since the Unix epoch.
    pub time: Duration,
    /// Its id, unless a trusted proxy gives one.
    pub request_id: String,
    /// Where the connection came from. `None` on a Unix socket.
    pub peer: Option<IpAddr>,
    /// Set if the connection has TLS.
    pub tls: Option<Tls>,
    /// The head in HTTP/1 form, with its closing blank line.
    pub head: Octets,
    /// Whether it really came as HTTP/2.
    #[serde(default)]
    pub is_http2: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_http3: bool,
    /// Whether a body of unknown length follows, which only an HTTP/1 head says by itself.
    #[serde(default)]
    pub is_streamed: bool,
    /// The start of the body.
    pub body: Octets,
    /// Whether that is all of it.
    pub body_ended: bool,
    /// The results of effects, as far as they were recorded.
    pub effects: Vec<Effect>,
    /// What the upstream answers. By default 200, with no header and a body that is not known.
    pub upstream: Option<Message>,
    /// What those answer that are asked after it, for an error page or an `X-Accel-Redirect`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_upstreams: Vec<Message>,
    /// Whether that answer is a recorded one, and no assumption.
    #[serde(skip)]
    pub is_recorded: bool,
    /// What happens in place of the rest of the body, or of the upstream's answer.
    pub failure: Option<Failure>,
    /// The cohorts' shares that were set at run time. By default those in the state folder.
    pub shares: Option<BTreeMap<String, Share>>,
}

/// What a client said in its handshake.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Tls {
    /// Empty if it gave none.
    pub server_name: String,
    /// The SHA-256 of a certificate that verifies.
    pub certificate: Option<String>,
    /// What it offered, if some zone reads that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hello: Option<phasegate_module::input::Hello>,
}

/// Why the proxy had to answer by itself.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Failure {
    /// With what.
    pub status: u16,
    /// In words.
    pub why: String,
}

/// A response.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Message {
    /// Its status.
    pub status: u16,
    /// Each as `Name: value`.
    pub headers: Vec<Octets>,
    /// `None` if it is not known.
    pub body: Option<Octets>,
}

impl Message {
    pub fn of(head: &ResponseHead, body: Option<&[u8]>) -> Self {
        let mut lines = Vec::new();
        head.headers.write_end_to_end(&mut lines);
        Self { status: head.status, headers: Octets::lines(&lines), body: body.map(Into::into) }
    }

    /// Lines that are no header are left out, so that none can break a head.
    pub fn add_headers_to(&self, headers: &mut Headers) {
        let is_valid =
            |(name, value): &(&[u8], &[u8])| syntax::is_token(name) && syntax::is_header_value(value);
        let valid = self.headers.iter().filter_map(Octets::as_header).filter(is_valid);
        valid.for_each(|(name, value)| headers.append(name, value));
    }
}

/// Bytes. In JSON they are a string if they are UTF-8, and otherwise `{"base64": "..."}`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Octets(pub Vec<u8>);

impl Octets {
    /// For showing.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }

    /// The name and the value of `Name: value`.
    pub fn as_header(&self) -> Option<(&[u8], &[u8])> {
        let colon = self.0.iter().position(|&byte| byte == b':')?;
        Some((&self.0[..colon], self.0[colon + 1..].trim_ascii()))
    }

    /// The lines of `text` that are not empty.
    pub fn lines(text: &[u8]) -> Vec<Self> {
        let lines = text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        lines.filter(|line| !line.is_empty()).map(Into::into).collect()
    }
}

impl From<&[u8]> for Octets {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<String> for Octets {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

#[derive(Deserialize, Serialize)]
#[serde(untagged, expecting = "a string, or an object with \"base64\"")]
enum Written<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl Serialize for Octets {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let binary = |_| Written::Binary { base64: BASE64_STANDARD.encode(&self.0) };
        str::from_utf8(&self.0).map_or_else(binary, |text| Written::Text(text.into())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Octets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Written::deserialize(deserializer)? {
            Written::Text(text) => Ok(text.into_owned().into()),
            Written::Binary { base64 } => BASE64_STANDARD.decode(base64).map(Self).map_err(D::Error::custom),
        }
    }
}
