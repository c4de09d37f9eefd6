//! What is counted and logged of a TCP connection, or of a UDP flow.

use std::{collections::BTreeMap, io::Write, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use phasegate_engine::Event;
use phasegate_module::Text;
use phasegate_telemetry::{LogFormat, TcpOutcome, log};
use phasegate_upstream::Member;
use serde::Serialize;
use tokio::time::Instant;

use super::{Refusal, relay::Cut};
use crate::{peer::Peer, worker::Worker};

pub(crate) struct Record<'a> {
    pub(crate) listener: &'a str,
    pub(crate) id: String,
    pub(crate) client_ip: IpAddr,
    /// The SNI in normal form, which needs no escaping. Empty if there is none.
    pub(crate) host: String,
    pub(crate) zone: Option<Text>,
    /// The last server tried.
    pub(crate) server: Option<Arc<Member>>,
    /// Among the connections in flight, which it holds for as long as it lives.
    pub(crate) places: Vec<phasegate_engine::Place>,
    pub(super) session: Option<Box<super::nginx::Session>>,
    /// By `MODULE.KEY`.
    fields: BTreeMap<String, String>,
    pub(super) scheme: &'static str,
    pub(super) started: Instant,
    pub(super) received: u64,
    pub(super) sent: u64,
}

impl<'a> Record<'a> {
    pub(crate) fn begin(worker: &Worker, peer: &Peer, listener: &'a str) -> Self {
        let mut id = String::new();
        worker.write_request_id(&mut id);
        Self {
            listener,
            id,
            client_ip: peer.address.unwrap_or(Peer::NO_ADDRESS),
            host: String::new(),
            zone: None,
            server: None,
            places: Vec::new(),
            session: None,
            fields: BTreeMap::new(),
            scheme: "tcp",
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
        let zone = self.zone.as_deref().unwrap_or("");
        let id = &self.id;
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
        self.received += received;
        self.sent += sent;
        worker.metrics().tcp.received.add(received);
        worker.metrics().tcp.sent.add(sent);
    }

    pub(crate) fn finish(self, worker: &Worker, ending: Result<Result<(), Cut>, Refusal>) {
        let server = self.server.as_ref().map(|server| &*server.endpoint.label);
        if let Err(Refusal::Upstream(fault)) = &ending {
            let zone = self.zone.as_deref().unwrap_or("");
            let id = &self.id;
            let server = server.map(|server| format!(", server {server}")).unwrap_or_default();
            log::warn(format_args!("zone {zone:?}, connection {id}{server}: {fault}"));
        }
        if let Some(session) = &self.session {
            let totals = phasegate_nginx_server::Totals {
                duration: self.started.elapsed(),
                received: self.received,
                sent: self.sent,
                is_complete: true,
                head_size: Some(0),
                is_pipelined: false,
            };
            let (status, failure) = match &ending {
                Ok(_) => (200, None),
                Err(Refusal::Upstream(fault)) => (502, Some(fault)),
                Err(refusal) => (status_of(refusal), None),
            };
            session.log(worker, status, totals, failure);
        }
        let Some(format) = worker.settings().access_log.as_ref().map(|log| log.format) else { return };
        let (outcome, status, error) = match &ending {
            Ok(relayed) => (TcpOutcome::Relayed, 200, relayed.as_ref().err().map(Cut::to_string)),
            Err(Refusal::Module(status)) => (TcpOutcome::Refused, *status, None),
            Err(refusal) => (refusal.outcome(), status_of(refusal), Some(refusal.to_string())),
        };
        let now = Timestamp::now();
        let line = Line {
            time: format!("{now:.3}"),
            request_id: &self.id,
            client_ip: self.client_ip,
            zone: self.zone.as_deref(),
            scheme: self.scheme,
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
                    let client = self.client_ip;
                    let time = now.strftime("%d/%b/%Y:%H:%M:%S");
                    let (sent, scheme) = (self.sent, self.scheme.to_ascii_uppercase());
                    _ = write!(out, r#"{client} - - [{time} +0000] "{scheme}" {status} {sent} "-" "-""#);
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
