//! What is counted and logged of a TCP connection.

use std::{collections::BTreeMap, io::Write, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use phasegate_engine::Event;
use phasegate_module::Text;
use serde::Serialize;
use tokio::time::Instant;

use super::{Refusal, relay::Cut};
use crate::{
    client::Peer,
    observe::{Counter, Family, LogFormat, Samples, log},
    upstream::Member,
    worker::Worker,
};

pub(super) struct Record<'a> {
    pub(super) listener: &'a str,
    pub(super) id: String,
    pub(super) client_ip: IpAddr,
    /// The SNI in normal form, which needs no escaping. Empty if there is none.
    pub(super) host: String,
    pub(super) zone: Option<Text>,
    /// The last server tried.
    pub(super) server: Option<Arc<Member>>,
    /// By `MODULE.KEY`.
    fields: BTreeMap<String, String>,
    started: Instant,
    received: u64,
    sent: u64,
}

impl<'a> Record<'a> {
    pub(super) fn begin(worker: &Worker, peer: &Peer, listener: &'a str) -> Self {
        let mut id = String::new();
        worker.write_request_id(&mut id);
        Self {
            listener,
            id,
            client_ip: peer.address.unwrap_or(Peer::NO_ADDRESS),
            host: String::new(),
            zone: None,
            server: None,
            fields: BTreeMap::new(),
            started: Instant::now(),
            received: 0,
            sent: 0,
        }
    }

    pub(super) fn note_events(
        &mut self,
        worker: &Worker,
        events: impl Iterator<Item = (&'static str, Event)>,
    ) {
        let (zone, id) = (self.zone.as_deref().unwrap_or(""), &self.id);
        for (module, event) in events {
            worker.metrics().module_event(module, &event);
            let what = match event {
                Event::Panicked(message) => format!("panicked{}: {message}", log::take_panic_place()),
                Event::Misbehaved(what) => what,
                Event::LogField(key, value) => {
                    let field = self.fields.entry(format!("{module}.{key}"));
                    field
                        .and_modify(|all| *all += &format!(", {value}"))
                        .or_insert_with(|| value.to_string());
                    continue;
                }
                _ => continue,
            };
            log::error(format_args!("zone {zone:?}, connection {id}: module {module} {what}"));
        }
    }

    pub(super) fn add_bytes(&mut self, worker: &Worker, received: u64, sent: u64) {
        (self.received, self.sent) = (self.received + received, self.sent + sent);
        worker.metrics().tcp.received.add(received);
        worker.metrics().tcp.sent.add(sent);
    }

    pub(super) fn finish(self, worker: &Worker, ending: Result<Result<(), Cut>, Refusal>) {
        let server = self.server.as_ref().map(|server| &*server.endpoint.label);
        if let Err(Refusal::Upstream(fault)) = &ending {
            let (zone, id) = (self.zone.as_deref().unwrap_or(""), &self.id);
            let server = server.map(|server| format!(", server {server}")).unwrap_or_default();
            log::warn(format_args!("zone {zone:?}, connection {id}{server}: {fault}"));
        }
        let Some(format) = worker.settings().access_log.as_ref().map(|log| log.format) else { return };
        let (outcome, status, error) = match &ending {
            Ok(relayed) => (Outcome::Relayed, 200, relayed.as_ref().err().map(Cut::to_string)),
            Err(Refusal::Module(status)) => (Outcome::Refused, *status, None),
            Err(refusal) => (Outcome::of(refusal), status_of(refusal), Some(refusal.to_string())),
        };
        let now = Timestamp::now();
        let line = Line {
            time: format!("{now:.3}"),
            request_id: &self.id,
            client_ip: self.client_ip,
            zone: self.zone.as_deref(),
            scheme: "tcp",
            listener: self.listener,
            host: &self.host,
            status,
            result: outcome.label(),
            server,
            bytes_received: self.received,
            bytes_sent: self.sent,
            duration_ms: self.started.elapsed().as_micros() as f64 / 1000.0,
            error,
            fields: &self.fields,
        };
        worker.shared.access_log.write_with(worker.index, |out| {
            match format {
                LogFormat::Json => _ = serde_json::to_writer(&mut *out, &line),
                LogFormat::Combined => {
                    let (client, time, sent) = (self.client_ip, now.strftime("%d/%b/%Y:%H:%M:%S"), self.sent);
                    _ = write!(out, r#"{client} - - [{time} +0000] "TCP" {status} {sent} "-" "-""#);
                }
            }
            out.push(b'\n');
        });
    }
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    request_id: &'a str,
    client_ip: IpAddr,
    zone: Option<&'a str>,
    scheme: &'static str,
    listener: &'a str,
    host: &'a str,
    status: u16,
    result: &'static str,
    server: Option<&'a str>,
    bytes_received: u64,
    bytes_sent: u64,
    duration_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(flatten)]
    fields: &'a BTreeMap<String, String>,
}

/// The status that a request would get for the same reason, so that one query reads both kinds of line.
fn status_of(refusal: &Refusal) -> u16 {
    match refusal {
        Refusal::Hello(_) => 400,
        Refusal::NoZone => 404,
        Refusal::BrokenZone => 503,
        Refusal::Module(status) => *status,
        Refusal::Upstream(fault) => fault.status(),
    }
}

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Relayed,
    Refused,
    BadHello,
    NoZone,
    UpstreamFailed,
}

impl Outcome {
    const LABELS: [&str; 5] = ["relayed", "refused", "bad_hello", "no_zone", "upstream_failed"];

    pub(super) fn of(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::Hello(_) => Self::BadHello,
            Refusal::NoZone | Refusal::BrokenZone => Self::NoZone,
            Refusal::Module(_) => Self::Refused,
            Refusal::Upstream(_) => Self::UpstreamFailed,
        }
    }

    fn label(self) -> &'static str {
        Self::LABELS[self as usize]
    }
}

/// One worker's counts. They move while a connection is open, since that may be days.
#[derive(Default)]
pub(crate) struct TcpMetrics {
    by_outcome: [Counter; Outcome::LABELS.len()],
    received: Counter,
    sent: Counter,
}

impl TcpMetrics {
    pub(super) fn count(&self, outcome: Outcome) {
        self.by_outcome[outcome as usize].add(1);
    }

    pub(crate) fn collect(&self, samples: &mut Samples) {
        for (label, counter) in Outcome::LABELS.iter().zip(&self.by_outcome) {
            samples.add(Family::TcpConnections, &[("result", label)], counter.get());
        }
        samples.add(Family::TcpReceivedBytes, &[], self.received.get());
        samples.add(Family::TcpSentBytes, &[], self.sent.get());
    }
}
