//! Counts and logs a request.

use std::time::Duration;

use phasegate_config::Settings;
use phasegate_engine::{Event, Run};
use phasegate_net::{Fault, unix_time};
use phasegate_telemetry::{AccessEntry, LogFormat, Reason, Trace, log};
use phasegate_upstream::Member;
use tokio::time::Instant;

use super::{forwarding, relay::Relay};
use crate::{peer::Peer, worker::Worker};

/// What is counted and logged of one request.
pub(crate) struct Record<'a> {
    pub(crate) zone: Option<&'a str>,
    pub(crate) server: Option<&'a Member>,
    pub(crate) fault: Option<Fault>,
    pub(crate) fell_back: Option<Reason>,
    pub(crate) trace: Option<Box<Trace>>,
    pub(crate) started: Instant,
    is_probe: bool,
    /// `None` if there is no access log.
    logged: Option<LogFormat>,
}

impl Record<'_> {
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
            zone: None,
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
    pub(crate) fn finish(self, worker: &Worker, run: &Run, relay: &Relay<'_>) {
        let zone = self.zone.unwrap_or("");
        let id = &run.exchange.id;
        if let Some(fault) = self.fault.as_ref().filter(|fault| (502..600).contains(&fault.status())) {
            let server =
                self.server.map(|server| format!(", server {}", server.endpoint.label)).unwrap_or_default();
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

        let duration = self.started.elapsed();
        let received = relay.upload.received;
        let sent = relay.sent();
        let fell_back = self.fell_back;
        worker.metrics().request(run.exchange.response.status, fell_back.is_some(), duration, received, sent);
        // The access log has every one. This shows each reason to an operator who keeps none.
        if let Some(reason) = fell_back.filter(|&reason| worker.metrics().fell_back(reason).is_power_of_two())
        {
            let host = &run.exchange.host;
            let reason = reason.label();
            log::info(format_args!("request {id} for {host:?} went to the legacy proxy: {reason}"));
        }
        if let Some(format) = self.logged {
            worker.shared.access_log.write(worker.index, format, &self.entry(run, relay, duration));
        }
    }

    pub(crate) fn entry<'e>(
        &'e self,
        run: &'e Run,
        relay: &Relay<'_>,
        duration: Duration,
    ) -> AccessEntry<'e> {
        AccessEntry {
            run,
            zone: self.zone,
            server: self.server.map(Member::describe),
            fault: self.fault.as_ref(),
            fell_back: self.fell_back,
            trace_id: self.trace.as_deref().map(Trace::id),
            time: unix_time(),
            duration,
            received: relay.upload.received,
            sent: relay.sent(),
        }
    }
}
