//! Refreshing a stale entry in the background, after a client has been served it.

use std::sync::Arc;

use phasegate_cache_store::{Entry, Fetch};
use phasegate_config::Site;
use phasegate_http_head::Length;
use phasegate_module::{Text, host::Exchange};
use phasegate_net::Deadline;
use phasegate_telemetry::log;
use phasegate_upstream::Upstream;
use tokio::time::Instant;

use super::{fetch::Got, miss::Lookup};
use crate::{
    request::{
        Request,
        absent_client::AbsentClient,
        relay::{Relay, Timeouts},
        upload::Upload,
    },
    worker::Worker,
};

/// A refresh that waits for its request to end. The zone's phases have a say in what is stored, and for that they
/// need the request's module values, which cannot be copied.
pub(crate) struct Refresh {
    upstream: Text,
    lookup: Lookup,
    fetch: Fetch,
    stale: Arc<Entry>,
    /// As it was before it had a response, like the count.
    exchange: Exchange,
    value_count: usize,
}

impl Request<'_> {
    pub(super) fn plan_refresh(
        &mut self,
        upstream: &Upstream,
        lookup: Lookup,
        fetch: Fetch,
        stale: Arc<Entry>,
    ) {
        let mut exchange = self.run.exchange.clone();
        "GET".clone_into(&mut exchange.request.method);
        let value_count = self.run.value_count();
        let upstream = upstream.name.clone();
        self.refresh = Some(Box::new(Refresh { upstream, lookup, fetch, stale, exchange, value_count }));
    }

    /// Runs `refresh` in a task of its own. No phase of this request may run afterwards.
    #[cold]
    pub(crate) fn start_refresh(&mut self, refresh: Refresh) {
        let Refresh { upstream, lookup, fetch, stale, mut exchange, value_count } = refresh;
        let Some(worker) = Worker::current() else { return };
        let Some(upstream) =
            self.settings.upstream(self.zone, &upstream).cloned().or_else(|| self.chosen_origin(&upstream))
        else {
            return;
        };
        // A reload may have given the host to another zone.
        let (_, Some(Site::Serving { zone, .. })) = worker.find(&mut exchange) else { return };
        if *zone.name != *self.zone_name() {
            return;
        }
        let peer = self.peer.clone();
        let mut run = worker.take_run();
        run.exchange = exchange;
        run.take_values(self.run, value_count);

        tokio::task::spawn_local(async move {
            let settings = worker.settings();
            let mut client = AbsentClient::default();
            let mut deadline = Deadline::default();
            let timeouts = Timeouts::for_client(settings.limits.idle_timeout.0);
            let upload = Upload::new(Length::Empty, 0);
            let relay = Relay::new(&mut client, &mut deadline, upload, timeouts, Instant::now());
            let mut request =
                Request::new(&worker, &peer, &settings, Some(&zone), &zone.plan, &mut run, relay);
            match request.fetch_to_store(&upstream, &lookup, fetch, Some(stale)).await {
                Ok(Got::Stored(..)) => {}
                Ok(Got::Whole(content) | Got::AsAsked(content)) => content.release(&worker.pools),
                Err(fault) => log::warn(format_args!(
                    "zone {:?}, request {}: cannot refresh the cache: {fault}",
                    &*zone.name, request.run.exchange.id
                )),
            }
        });
    }
}
