//! Ends a request: its record, and the `log` phases that wait for an effect, which go on without its client.

use phasegate_config::Site;
use phasegate_engine::Need;
use phasegate_http_head::Length;
use phasegate_module::host::Ask;
use phasegate_net::Deadline;
use tokio::time::Instant;

use super::{Record, Relay, Request, Timeouts, Upload, absent_client::AbsentClient};
use crate::{background::Ticket, capture::hand_in};

/// The effect that a `log` phase waits for.
pub(super) struct LogEffect {
    pub(super) module: &'static str,
    pub(super) ask: Ask,
    pub(super) ticket: Ticket,
}

/// Whether performing `ask` may take a while.
pub(super) fn may_wait(ask: &Ask) -> bool {
    match ask {
        Ask::Count(count) => count.is_shared(),
        Ask::Compute(_) => false,
        Ask::Fetch(_) | Ask::Verify(_) | Ask::FindFile(_) | Ask::Call(_) | Ask::Errand(_) => true,
    }
}

impl Request<'_> {
    /// Moves into `record` what is known now that the response has ended.
    #[inline]
    pub(super) fn fill_in(&mut self, record: &mut Record) {
        record.measure(&self.relay, self.ended_at.unwrap_or_else(Instant::now));
        record.server = self.failed_server.take().or(self.server.take());
        record.fault = self.fault.take();
        record.fell_back = self.fell_back;
        record.trace = self.trace.take();
        if let Some(clock) = &mut self.clock {
            if self.fell_back.is_some() {
                clock.responded(Instant::now());
            }
            record.upstream_times = clock.times;
        }
    }

    /// Counts, logs and traces a request for `site` whose phases have all run.
    #[inline]
    pub(super) fn account(&mut self, record: &Record, site: Option<&Site>) {
        if self.run.may_have_dispatches() {
            self.start_dispatches();
        }
        if self.run.trace.is_some() {
            self.run.show_passed_request();
            let shares = self.worker.shared.cohort_shares.load();
            hand_in(
                &shares,
                self.run,
                site.filter(|_| !record.was_shed),
                record.fell_back,
                record.fault.as_ref(),
            );
        }
        let zone = site.map(Site::name);
        if let Some(trace) = &record.trace {
            self.end_trace(trace, record, zone);
        }
        record.write(self.worker, self.run, zone);
    }

    /// Does the rest in a task of its own, so that the connection can take its next request.
    #[cold]
    pub(super) fn account_later(&mut self, effect: LogEffect, record: Record, site: Option<Site>) {
        let LogEffect { module, ask, ticket } = effect;
        let mut run = self.worker.take_run();
        std::mem::swap(&mut *run, self.run);
        // The connection still looks at the messages.
        self.run.exchange.clone_from(&run.exchange);
        let peer = self.peer.clone();
        let refresh = self.refresh.take();
        tokio::task::spawn_local(async move {
            let worker = &ticket.worker;
            let settings = worker.settings();
            let Some(zone) = site.as_ref().and_then(Site::zone) else { return };
            let mut client = AbsentClient::default();
            let mut deadline = Deadline::default();
            let timeouts = Timeouts::for_client(settings.limits.idle_timeout.0);
            let relay = Relay::new(
                &mut client,
                &mut deadline,
                Upload::new(Length::Empty, 0),
                timeouts,
                Instant::now(),
            );
            let mut request = Request::new(worker, &peer, &settings, Some(zone), &zone.plan, &mut run, relay);
            let mut need = Need::Effect(module, ask);
            while let Need::Effect(module, ask) = need {
                let reply = request.perform(module, ask).await;
                request.run.reply(&zone.plan, reply);
                need = request.run.advance(&zone.plan);
            }
            refresh.into_iter().for_each(|refresh| request.start_refresh(*refresh));
            request.account(&record, site.as_ref());
            drop(request);
            drop(ticket);
        });
    }
}
