//! Counts and logs a request.

use std::time::Duration;

use phasegate_config::Settings;
use phasegate_engine::{Event, Run};
use phasegate_module::Text;
use phasegate_net::{Fault, unix_time};
use phasegate_telemetry::UpstreamTimes;
use phasegate_telemetry::{AccessEntry, LogFormat, Reason, Trace, log};
use phasegate_upstream::Member;
use std::sync::Arc;
use tokio::time::Instant;

use super::{forwarding, relay::Relay};
use crate::{peer::Peer, worker::Worker};

/// What is counted and logged of one request.
pub(crate) struct Record {
    pub(crate) server: Option<Arc<Member>>,
    pub(crate) upstream_times: UpstreamTimes,
    /// It was refused for lack of room, before its zone saw it.
    pub(crate) was_shed: bool,
    pub(crate) fault: Option<Fault>,
    pub(crate) fell_back: Option<Reason>,
    pub(crate) trace: Option<Box<Trace>>,
    started: Instant,
    duration: Duration,
    received: u64,
    sent: u64,
    is_probe: bool,
    /// `None` if there is no access log.
    logged: Option<LogFormat>,
}

impl Record {
    /// Identifies the client and the request, before any module sees it.
    #[inline]
    pub(crate) fn begin(
        worker: &Worker,
        peer: &Peer,
        settings: &Settings,
        run: &mut Run,
        started: Instant,
    ) -> Self {
        forwarding::identify(
            |id| worker.write_request_id(id),
            peer,
            &settings.trusted_proxies,
            &mut run.exchange,
        );
        let logged = settings.access_log.as_ref().map(|log| log.format);
        Self {
            upstream_times: UpstreamTimes::default(),
            was_shed: false,
            duration: Duration::ZERO,
            received: 0,
            sent: 0,
            server: None,
            fault: None,
            fell_back: None,
            trace: None,
            started,
            is_probe: peer.probe.is_some(),
            logged,
        }
    }

    #[inline]
    pub(crate) fn measure(&mut self, relay: &Relay<'_>, ended_at: Instant) {
        self.duration = ended_at - self.started;
        self.received = relay.upload.received;
        self.sent = relay.sent();
    }

    /// For a request that no zone has seen, and that has just ended.
    pub(crate) fn finish(mut self, worker: &Worker, run: &Run, relay: &Relay<'_>) {
        self.measure(relay, Instant::now());
        self.write(worker, run, None);
    }

    /// Call [`Self::measure`] first.
    #[inline]
    pub(crate) fn write(&self, worker: &Worker, run: &Run, named: Option<&Text>) {
        let zone = named.map_or("", |name| name);
        let id = &run.exchange.id;
        if let Some(fault) = self.fault.as_ref().filter(|fault| (502..600).contains(&fault.status())) {
            let server = self
                .server
                .as_ref()
                .map(|server| format!(", server {}", server.endpoint.label))
                .unwrap_or_default();
            log::warn(format_args!("zone {zone:?}, request {id}{server}: {fault}"));
        }
        for (module, event) in &run.events {
            let complain = |what: std::fmt::Arguments<'_>| {
                log::error(format_args!("zone {zone:?}, request {id}: module {module} {what}"))
            };
            match event {
                Event::Panicked(message) => {
                    complain(format_args!("panicked{}: {message}", log::take_panic_place()))
                }
                Event::Misbehaved(what) => complain(format_args!("{what}")),
                Event::BadRedirect(why) => log::warn(format_args!("zone {zone:?}, request {id}: {why}")),
                _ => {}
            }
            if !self.is_probe {
                worker.metrics().module_event(module, event);
            }
        }
        if self.is_probe {
            return;
        }

        let Self { duration, received, sent, fell_back, .. } = *self;
        worker.metrics().request(run.exchange.response.status, fell_back.is_some(), duration, received, sent);
        if let Some(zone) = named {
            worker.metrics().zone_request(zone, run.exchange.response.status, duration, received, sent);
        }
        // The access log has every one. This shows each reason to an operator who keeps none.
        if let Some(reason) = fell_back.filter(|&reason| worker.metrics().fell_back(reason).is_power_of_two())
        {
            let host = &run.exchange.host;
            let reason = reason.label();
            log::info(format_args!("request {id} for {host:?} went to the legacy proxy: {reason}"));
        }
        if let Some(format) = self.logged {
            worker.shared.access_log.write(worker.index, format, &self.entry(run, named));
        }
    }

    pub(crate) fn entry<'e>(&'e self, run: &'e Run, zone: Option<&'e Text>) -> AccessEntry<'e> {
        AccessEntry {
            run,
            zone: zone.map(|name| &**name),
            server: self.server.as_deref().map(Member::describe),
            upstream_times: self.upstream_times,
            fault: self.fault.as_ref(),
            fell_back: self.fell_back,
            trace_id: self.trace.as_deref().map(Trace::id),
            time: unix_time(),
            duration: self.duration,
            received: self.received,
            sent: self.sent,
        }
    }
}
