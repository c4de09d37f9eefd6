//! Distributed tracing.
//!
//! `context` reads and writes the W3C headers. `spans` describes a request that has ended, in the encoding of
//! `otlp`, and `export` sends that to the collector from a thread of its own.

mod context;
mod export;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod otlp;
mod spans;

use std::{net::IpAddr, time::Duration};

use context::{Parent, RANDOM, SAMPLED};
pub use export::Exporter;
use ipnet::IpNet;
use phasegate_http_head::Headers;
use phasegate_module::{Text, config::Url};
use phasegate_net::{HttpClient, random};

/// The `[tracing]` table, ready for requests.
pub struct Tracing {
    pub endpoint: Url,
    pub client: HttpClient,
    /// Every export, without its body.
    pub request: http::Request<()>,
    pub service_name: String,
    pub sample_rate: f64,
    /// Clients whose sampling decision stands.
    pub trusted: Vec<IpNet>,
}

/// One request's part in a trace. Its times are on the clock of [`uptime`](phasegate_net::uptime).
pub struct Trace {
    id: u128,
    parent: Option<u64>,
    /// The `tracestate`, made valid.
    state: String,
    flags: u8,
    server_span: u64,
    upstream_span: u64,
    /// Gives the phases' span ids.
    ids: fastrand::Rng,
    pub call: Option<Call>,
}

/// The wait for an upstream's head, over all attempts.
pub struct Call {
    pub upstream: Text,
    pub is_folder: bool,
    pub start: Duration,
    pub end: Duration,
    /// The status, or else the kind of fault and its message.
    pub outcome: Result<u16, (&'static str, String)>,
}

impl Trace {
    /// Continues the trace that `headers` name, or begins one.
    pub fn begin(tracing: &Tracing, headers: &Headers, client: IpAddr) -> Self {
        let parent = Parent::read(headers);
        // Not by the trace id, which a client could choose so as to be sampled.
        let mut ids = fastrand::Rng::with_seed(u64::from_le_bytes(random()));
        let is_sampled = match parent.filter(|_| tracing.trusted.iter().any(|it| it.contains(&client))) {
            Some(parent) => parent.flags & SAMPLED != 0,
            None => ids.f64() < tracing.sample_rate,
        };
        Self {
            id: parent.map_or_else(|| u128::from_le_bytes(random()).max(1), |parent| parent.trace),
            parent: parent.map(|parent| parent.span),
            state: parent.and_then(|_| context::read_state(headers)).unwrap_or_default(),
            flags: parent.map_or(0, |parent| parent.flags & RANDOM) | if is_sampled { SAMPLED } else { 0 },
            server_span: ids.u64(1..),
            upstream_span: ids.u64(1..),
            ids,
            call: None,
        }
    }

    pub fn id(&self) -> u128 {
        self.id
    }

    pub fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }

    /// Makes our span for the upstream the parent of the upstream's own.
    pub fn propagate(&self, headers: &mut Headers) {
        let parent = Parent { trace: self.id, span: self.upstream_span, flags: self.flags };
        headers.set("traceparent", parent.to_string());
        headers.remove("tracestate");
        if !self.state.is_empty() {
            headers.append("tracestate", &self.state);
        }
    }
}
