//! A request's spans, with the attributes of OpenTelemetry's conventions for HTTP.

use std::time::Duration;

use phasegate_engine::{Event, Plan, Run, TimedPhase};
use phasegate_http_head::path;
use phasegate_module::config::Url;
use phasegate_net::Fault;
use phasegate_redact::{Form, redact, without_arguments};

use super::{
    Call, Trace,
    otlp::{Kind, Span},
};
use crate::access_log::{AccessEntry, ServerUsed};

impl Trace {
    /// Appends the encoded spans, and returns how many they are. `end` was read before the times of `entry`, so
    /// that the server's span cannot start after a child.
    pub fn write_spans(&self, entry: &AccessEntry<'_>, plan: &Plan, end: Duration, out: &mut Vec<u8>) -> u64 {
        let start = end.saturating_sub(entry.duration);
        let mut ids = self.ids.clone();
        // One reading of the wall clock, so that a step in it cannot put a child outside of its parent.
        let span = |name: &str, kind, id, times: [Duration; 2]| {
            let times = times.map(|time| entry.time.saturating_sub(end.saturating_sub(time)));
            Span::new(name, kind, self.id, id, times)
        };
        let method = &*entry.run.exchange.request.method;
        let name = if METHODS.contains(&method) { method } else { "HTTP" };

        let mut server = span(name, Kind::Server, self.server_span, [start, end]);
        if let Some(parent) = self.parent {
            server.parent(parent).state(&self.state);
        }
        describe_request(&mut server, entry);
        server.write(out);

        let mut count = 1;
        for phase in entry.run.timed_phases(plan) {
            let name = format!("{}::{}", phase.module, phase.name);
            let mut child = span(&name, Kind::Internal, ids.u64(1..), [phase.start, phase.end]);
            describe_phase(child.parent(self.server_span), &phase);
            child.write(out);
            count += 1;
        }
        if let Some(call) = &self.call {
            let (name, kind) = if call.is_folder { ("folder", Kind::Internal) } else { (name, Kind::Client) };
            let mut child = span(name, kind, self.upstream_span, [call.start, call.end]);
            describe_call(child.parent(self.server_span), call, entry.run, entry.server.as_ref());
            child.write(out);
            count += 1;
        }
        count
    }
}

fn describe_request(span: &mut Span, entry: &AccessEntry<'_>) {
    let exchange = &entry.run.exchange;
    let request = &entry.run.exchange.request;
    describe_method(span, &request.method);
    let (path, query) = without_secrets(exchange.received_target());
    span.text("url.scheme", if exchange.secure { "https" } else { "http" })
        .text("url.path", &path)
        .text("server.address", &exchange.host)
        .text("client.address", &exchange.client_ip.to_string())
        .text("network.protocol.version", request.version.as_str().trim_start_matches("HTTP/"))
        .number("http.request.body.size", entry.received)
        .number("http.response.body.size", entry.sent)
        .text("phasegate.request_id", &exchange.id);
    let user_agent = request.headers.get("user-agent").map(String::from_utf8_lossy);
    let user_agent = user_agent.as_deref().map(|text| redact(Form::Words, text));
    for (key, value) in [
        ("url.query", query.as_deref()),
        ("user_agent.original", user_agent.as_deref()),
        ("phasegate.zone", entry.zone),
        ("phasegate.answered_by", entry.run.answered_by),
        ("phasegate.fallback", entry.fell_back.map(|reason| reason.label())),
    ] {
        value.into_iter().for_each(|value| _ = span.text(key, value));
    }
    let status = exchange.response.status;
    if status != Fault::CLIENT_LEFT {
        span.number("http.response.status_code", status.into());
    }
    // What a client does wrong is no error of the server's.
    match entry.fault.filter(|fault| fault.status() >= 500) {
        Some(fault) => _ = span.failed(fault.kind(), &fault.to_string()),
        None if status >= 500 => _ = span.failed(&status.to_string(), ""),
        None => {}
    }
}

fn describe_phase(span: &mut Span, phase: &TimedPhase<'_>) {
    span.text("phasegate.module", phase.module).text("phasegate.stage", phase.stage.name());
    // A panic's message may quote the request, so it goes only to the log.
    let failure = phase.events.iter().find_map(|(module, event)| match event {
        _ if *module != phase.module => None,
        Event::Panicked(_) => Some("panic"),
        Event::Misbehaved(_) => Some("output"),
        Event::EffectFailed(_) => Some("effect"),
        _ => None,
    });
    failure.into_iter().for_each(|kind| _ = span.failed(kind, ""));
}

fn describe_call(span: &mut Span, call: &Call, run: &Run, server: Option<&ServerUsed<'_>>) {
    let request = &run.exchange.request;
    describe_method(span.text("phasegate.upstream", &call.upstream), &request.method);
    if let Some(server) = server {
        match server.url {
            Some(url) => span.text("server.address", url.host()).number("server.port", url.port().into()),
            None => span.text("server.address", server.label.trim_start_matches("unix:")),
        };
        let scheme = if server.url.is_some_and(Url::is_secure) { "https" } else { "http" };
        let authority = server.url.map_or("localhost", Url::authority);
        let (path, query) = without_secrets(&request.target);
        let query = query.map(|query| format!("?{query}")).unwrap_or_default();
        span.text("url.full", &format!("{scheme}://{authority}{path}{query}"));
        if let Some(address) = server.address {
            span.text("network.peer.address", &address.ip().to_string())
                .number("network.peer.port", address.port().into());
        }
    }
    match &call.outcome {
        Ok(status) => {
            span.number("http.response.status_code", (*status).into());
            if *status >= 400 && !call.is_folder {
                span.failed(&status.to_string(), "");
            }
        }
        Err((kind, message)) => _ = span.failed(kind, message),
    }
}

/// A client must not be able to make up span names, of which a backend keeps an index.
fn describe_method(span: &mut Span, method: &str) {
    if METHODS.contains(&method) {
        span.text("http.request.method", method);
    } else {
        span.text("http.request.method", "_OTHER").text("http.request.method_original", method);
    }
}

/// The path in normal form, which has no `;jsessionid`, and the query with only its names.
fn without_secrets(target: &str) -> (String, Option<String>) {
    let (written, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
    let mut normal = String::new();
    let mut path = String::new();
    // Any other form is left only in a request that was refused, and may hold a password.
    if written.starts_with('/') || written == "*" {
        path::normalize(written, &mut normal);
        path::encode(&normal, &mut path);
    }
    let arguments = query.into_iter().flat_map(|query| query.split('&')).take(MAX_PAIRS);
    let hidden = without_arguments(&format!("{path}?{}", arguments.collect::<Vec<_>>().join("&")));
    let (path, query) = hidden.split_once('?').unwrap_or((&hidden, ""));
    (path.into(), (!query.is_empty()).then(|| query.into()))
}

const METHODS: [&str; 10] =
    ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH", "QUERY"];
const MAX_PAIRS: usize = 128;
