//! Refreshing a stale entry in the background, after a client has been served it.

use std::sync::Arc;

use phasegate_cache_store::{Entry, Fetch};
use phasegate_module::{Text, host::Exchange};
use phasegate_telemetry::log;
use phasegate_upstream::Upstream;

use super::{fetch::Got, miss::Lookup};
use crate::request::Request;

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
        let Some(errand) = self.errand_to(&upstream, &mut exchange) else { return };
        let mut run = errand.worker.take_run();
        run.exchange = exchange;
        run.take_values(self.run, value_count);

        tokio::task::spawn_local(async move {
            let upstream = &errand.upstream;
            let ask = async |request: &mut Request<'_>| {
                request.fetch_to_store(upstream, &lookup, fetch, Some(stale)).await
            };
            match errand.run(&mut run, ask).await {
                Ok(Got::Stored(..) | Got::Sliced(..)) => {}
                Ok(Got::Passing(passing)) => passing.finish(upstream.idle_timeout).await,
                Ok(Got::Whole(content) | Got::AsAsked(content)) => content.release(&errand.worker.pools),
                Err(fault) => log::warn(format_args!(
                    "zone {:?}, request {}: cannot refresh the cache: {fault}",
                    &*errand.zone.name, run.exchange.id
                )),
            }
        });
    }
}
