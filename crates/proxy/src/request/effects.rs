//! Performs what modules ask for.

use crate::{background::Ticket, fetch::Asker};
use phasegate_engine::{Dispatched, Event};
use phasegate_http_head::Known;
use phasegate_module::{
    HeaderName, HeaderValue,
    effect::{Count, Failed, Fetch, Verify},
    host::Reply,
};
use phasegate_module::{Text, host::Ask};
use std::time::Duration;

use super::{Request, forwarding};
use crate::peer::Probe;

impl Request<'_> {
    #[inline]
    pub(super) async fn perform(&mut self, module: &str, ask: Ask) -> Reply {
        match ask {
            Ask::Count(count) => self.count(module, &count).await,
            Ask::Compute(ask) => phasegate_host_services::compute(&ask),
            Ask::Fetch(fetch) => Box::pin(self.fetch(fetch)).await,
            Ask::FindFile(ask) => Box::pin(self.find_file(ask)).await,
            Ask::Verify(verify) => Box::pin(self.verify(verify)).await,
            Ask::Errand(errand) => self.run_errand(errand).await,
            Ask::Call(_) if !self.may_ask_others() => Reply::Failed(Failed::Refused),
            Ask::Call(called) => Box::pin(self.worker.shared.effects.perform(self.zone_name(), called)).await,
        }
    }

    /// Starts the requests that modules have dispatched.
    #[cold]
    pub(super) fn start_dispatches(&mut self) {
        let dispatches: Vec<_> = self.run.take_dispatches().collect();
        for Dispatched { module, is_top_level, fetch } in
            dispatches.into_iter().filter(|_| self.may_ask_others())
        {
            let asker = self.asker(is_top_level);
            let fetch = fetch.cache_for(Duration::ZERO).max_size(MAX_IGNORED_BODY).drop_large_body();
            let ticket = Ticket::take(&asker.zone, fetch.body.len());
            let Some((ticket, fetch)) = ticket.zip(self.with_hop_marks(fetch)) else {
                self.worker.metrics().module_event(module, &Event::EffectFailed(Failed::Refused));
                continue;
            };
            tokio::task::spawn_local(async move {
                let worker = &ticket.worker;
                if let Err(failed) =
                    worker.fetcher.fetch(&asker, &fetch, &worker.settings(), &worker.pools).await
                {
                    worker.metrics().module_event(module, &Event::EffectFailed(failed));
                }
                drop(ticket);
            });
        }
    }

    #[inline]
    async fn count(&mut self, module: &str, count: &Count) -> Reply {
        let shared = &self.worker.shared;
        let zone = self.zone.map_or(&NO_ZONE, |zone| &zone.name);
        Reply::Counted(match count.is_in_flight() {
            true => self.run.count_in_flight(&shared.counters, zone, module, count),
            false => shared.count(self.settings, zone, module, count).decided().await,
        })
    }

    async fn fetch(&self, fetch: Fetch) -> Reply {
        let Some(fetch) = self.with_hop_marks(fetch).filter(|_| self.may_ask_others()) else {
            return Reply::Failed(Failed::Refused);
        };
        let asker = self.asker(self.run.is_at_top_level());
        let fetched = self.worker.fetcher.fetch(&asker, &fetch, self.settings, &self.worker.pools);
        fetched.await.map_or_else(Reply::Failed, Reply::Fetched)
    }

    /// A service that hangs must not block an upgrade, and should not be asked about a made-up request.
    pub(super) fn may_ask_others(&self) -> bool {
        !self.is_shadow && self.peer.probe != Some(Probe::Phases)
    }

    fn asker(&self, is_top_level: bool) -> Asker {
        let zone = self.zone.map_or(&NO_ZONE, |zone| &zone.name).clone();
        Asker { zone, is_tenant: self.zone.is_some_and(|zone| zone.is_tenant), is_top_level }
    }

    /// Its URL may lead back to us. `None` if the request has come that way too often.
    fn with_hop_marks(&self, mut fetch: Fetch) -> Option<Fetch> {
        let request = &self.run.exchange.request;
        // A kept fetch cannot loop: it would wait for itself, and time out.
        if fetch.cache_for.is_zero() {
            let hop_marks = [Known::CdnLoop, Known::XRequestId];
            fetch.headers.retain(|(name, _)| {
                Known::find(name.as_str().as_bytes()).is_none_or(|it| !hop_marks.contains(&it))
            });
            for mark in hop_marks {
                let name = HeaderName::from_static(mark.name());
                fetch
                    .headers
                    .extend(request.headers.known(mark).map(|it| (name.clone(), HeaderValue::escape(it))));
            }
        }
        (!forwarding::is_looping(request)).then_some(fetch)
    }

    pub(crate) async fn verify(&self, ask: Verify) -> Reply {
        self.worker.verifier.verify(self.zone_name(), ask).await.map_or_else(Reply::Failed, Reply::Verified)
    }

    pub(super) fn zone_name(&self) -> &str {
        self.zone.map_or("", |zone| &zone.name)
    }
}

static NO_ZONE: Text = Text::from_static("");
/// So much of the answer to a dispatched request is read, to keep its connection.
const MAX_IGNORED_BODY: usize = 16 * 1024;
