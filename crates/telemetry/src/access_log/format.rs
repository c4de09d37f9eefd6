//! One line of the access log, as JSON or in NGINX's combined format.

use std::{io::Write, net::SocketAddr, time::Duration};

use jiff::{Timestamp, tz::Offset};
use phasegate_engine::{Event, Run};
use phasegate_module::{config::Url, input::Source};
use phasegate_net::Fault;
use phasegate_redact::{Form, MASK, is_credential, redact, redact_bytes};
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};

use crate::reason::Reason;

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Json,
    Combined,
}

/// One request, for the access log.
pub struct AccessEntry<'a> {
    pub run: &'a Run,
    pub zone: Option<&'a str>,
    pub server: Option<ServerUsed<'a>>,
    pub upstream_times: UpstreamTimes,
    pub fault: Option<&'a Fault>,
    pub fell_back: Option<Reason>,
    pub trace_id: Option<u128>,
    /// When it ended, since the Unix epoch.
    pub time: Duration,
    pub duration: Duration,
    pub received: u64,
    pub sent: u64,
}

/// How long each step at the last server took, from the start of that attempt. `None` for a step that it did not get to.
#[derive(Clone, Copy, Default)]
pub struct UpstreamTimes {
    pub attempts: u32,
    pub connect: Option<Duration>,
    pub header: Option<Duration>,
    /// Until the server had given all of its response, or was let go.
    pub response: Option<Duration>,
}

/// The last server that a request tried.
pub struct ServerUsed<'a> {
    /// Its address as text.
    pub label: &'a str,
    /// `None` for a Unix socket, like `address`.
    pub url: Option<&'a Url>,
    pub address: Option<SocketAddr>,
}

impl AccessEntry<'_> {
    /// Appends exactly one line, whatever the client sent.
    pub(crate) fn write(&self, format: LogFormat, out: &mut Vec<u8>) {
        match format {
            LogFormat::Json => _ = serde_json::to_writer(&mut *out, self),
            LogFormat::Combined => self.write_combined(out),
        }
        out.push(b'\n');
    }

    fn timestamp(&self) -> Timestamp {
        Timestamp::from_millisecond(self.time.as_millis() as i64).unwrap_or_default()
    }

    fn write_combined(&self, out: &mut Vec<u8>) {
        let exchange = &self.run.exchange;
        let request = &self.run.exchange.request;
        let time = Offset::UTC.to_datetime(self.timestamp());
        _ = write!(out, "{} - - [{} +0000] \"", exchange.client_ip, time.strftime("%d/%b/%Y:%H:%M:%S"));
        if request.method.is_empty() {
            out.push(b'-');
        } else {
            let target = redact(Form::Url, target_of(exchange));
            [&request.method, " ", &target, " ", request.version.as_str()]
                .iter()
                .for_each(|part| escape(part.as_bytes(), out));
        }
        _ = write!(out, "\" {} {}", exchange.response.status, self.sent);
        let referer = redact_bytes(Form::Url, request.headers.get("referer").unwrap_or(b"-"));
        for value in [&referer, request.headers.get("user-agent").unwrap_or(b"-")] {
            out.extend_from_slice(b" \"");
            escape(value, out);
            out.push(b'"');
        }
    }
}

/// The escaping that NGINX uses, which log parsers expect.
fn escape(text: &[u8], out: &mut Vec<u8>) {
    for &byte in text {
        match byte {
            b'"' | b'\\' | ..b' ' | 0x7f.. => _ = write!(out, "\\x{byte:02X}"),
            _ => out.push(byte),
        }
    }
}

impl Serialize for AccessEntry<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let exchange = &self.run.exchange;
        let request = &self.run.exchange.request;
        let header = |name| request.headers.get(name).map(String::from_utf8_lossy);
        let responder = match exchange.source {
            _ if self.fell_back.is_some() && (self.fault.is_none() || self.sent > 0) => "legacy",
            Source::Upstream => "upstream",
            Source::Module => "module",
            _ => "proxy",
        };
        let mut line = serializer.serialize_map(None)?;
        line.serialize_entry("time", &format_args!("{:.3}", self.timestamp()))?;
        line.serialize_entry("request_id", &exchange.id)?;
        if let Some(id) = self.trace_id {
            line.serialize_entry("trace_id", &format_args!("{id:032x}"))?;
        }
        line.serialize_entry("client_ip", &exchange.client_ip)?;
        line.serialize_entry("zone", &self.zone)?;
        line.serialize_entry("scheme", if exchange.secure { "https" } else { "http" })?;
        line.serialize_entry("host", &exchange.host)?;
        line.serialize_entry("method", &request.method)?;
        line.serialize_entry("target", &redact(Form::Url, target_of(exchange)))?;
        line.serialize_entry("protocol", request.version.as_str())?;
        line.serialize_entry("status", &exchange.response.status)?;
        line.serialize_entry("served_by", if self.fell_back.is_some() { "legacy" } else { "self" })?;
        if let Some(reason) = self.fell_back {
            line.serialize_entry("fallback", reason.label())?;
        }
        line.serialize_entry("responder", responder)?;
        line.serialize_entry("server", &self.server.as_ref().map(|server| server.label))?;
        line.serialize_entry("bytes_received", &self.received)?;
        line.serialize_entry("bytes_sent", &self.sent)?;
        let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
        line.serialize_entry("duration_ms", &millis(self.duration))?;
        if let UpstreamTimes { attempts: attempts @ 1.., connect, header, response } = self.upstream_times {
            line.serialize_entry("upstream_attempts", &attempts)?;
            line.serialize_entry("upstream_connect_ms", &connect.map(millis))?;
            line.serialize_entry("upstream_header_ms", &header.map(millis))?;
            line.serialize_entry("upstream_response_ms", &response.map(millis))?;
        }
        line.serialize_entry("referer", &header("referer").as_deref().map(|url| redact(Form::Url, url)))?;
        line.serialize_entry("user_agent", &header("user-agent"))?;
        if let Some(fault) = self.fault {
            line.serialize_entry("error", &format_args!("{fault}"))?;
        }
        // A key that is emitted again would make the object ambiguous, so its values are joined.
        let mut fields = std::collections::BTreeMap::<_, Vec<&str>>::new();
        for (module, event) in &self.run.events {
            if let Event::LogField(key, value) = event {
                fields.entry((module, key)).or_default().push(value);
            }
        }
        for ((module, key), values) in fields {
            let value = if is_credential(key) { MASK.into() } else { values.join(", ") };
            line.serialize_entry(&format!("{module}.{key}"), &redact(Form::Words, &value))?;
        }
        line.end()
    }
}

/// That of a tunnel is its destination, with the port.
fn target_of(exchange: &phasegate_module::host::Exchange) -> &str {
    let host = (exchange.request.method == "CONNECT").then(|| exchange.request.headers.all("host").next());
    host.flatten().and_then(|host| str::from_utf8(host).ok()).unwrap_or(exchange.received_target())
}
