//! Asking the upstream for a response to store, for a client or in the background.

use std::{sync::Arc, time::Duration};

use phasegate_engine::Plan;
use phasegate_head::{Known, Length, Version};
use phasegate_module::cache::CachePolicy;
use phasegate_store::{BodyReader, Entry, Fetch, Outcome, judge};
use tokio::time::Instant;

use super::{Answered, miss::Lookup};
use crate::{
    cache::{Fill, Nobody, Rest, StoredSide},
    net::Deadline,
    observe::log,
    request::{Fault, Relay, Request, Timeouts, Upload, unix_time},
    upstream::Upstream,
    worker::Worker,
};

/// What came of a fetch. The upstream's head is in the exchange.
pub(super) enum Got {
    /// With what is being filled; without if the upstream has confirmed a stored body.
    Stored(Arc<Entry>, Option<Rest>),
    /// Not stored, and asked for without the client's conditions and range.
    Whole(Answered),
    /// Not stored.
    AsAsked(Answered),
}

impl Request<'_> {
    pub(super) async fn fetch_to_store(
        &mut self,
        upstream: &Upstream,
        lookup: &Lookup,
        fetch: Fetch,
        mut stale: Option<Arc<Entry>>,
    ) -> Result<Got, Fault> {
        let wants_whole = stale.is_some() || (lookup.wishes.needs_tailoring && !fetch.is_unpromising());
        loop {
            let asked = unix_time();
            let answered = match wants_whole {
                true => self.forward_for_whole(upstream, stale.as_deref()).await,
                false => self.forward(upstream).await,
            };
            let answered = answered.inspect_err(|fault| {
                fetch.announce(if is_error(fault.status()) { Outcome::Failed } else { Outcome::Abandoned })
            })?;
            let Some(confirmed) = stale.take_if(|_| self.run.exchange.response.status == 304) else {
                let kept = self.keep(upstream, lookup, fetch, stale, answered, asked);
                return Ok(
                    kept.unwrap_or_else(|it| if wants_whole { Got::Whole(*it) } else { Got::AsAsked(*it) })
                );
            };
            answered.0.release(&self.worker.pools);
            match confirmed.updated_by(&self.run.exchange.response) {
                Some(head) => {
                    self.run.exchange.response = head;
                    return Ok(self.keep_confirmed(lookup, &fetch, &confirmed, asked));
                }
                None => fetch.discard(&confirmed),
            }
            self.run.exchange.response.reset(0);
        }
    }

    /// Refreshes `stale` in a task of its own, with a copy of this request.
    pub(super) fn refresh_in_background(
        &self,
        upstream: &Upstream,
        lookup: Lookup,
        fetch: Fetch,
        stale: Arc<Entry>,
    ) {
        let (Some(worker), Some(upstream)) =
            (Worker::current(), self.settings.upstreams.get(&upstream.name).cloned())
        else {
            return;
        };
        let (peer, zone, mut run) = (self.peer.clone(), self.zone_name().to_owned(), worker.take_run());
        run.exchange.clone_from(&self.run.exchange);
        "GET".clone_into(&mut run.exchange.request.method);
        tokio::task::spawn_local(async move {
            let (settings, plan, mut nobody, mut deadline) =
                (worker.settings(), Plan::default(), Nobody, Deadline::default());
            let timeouts = Timeouts::for_client(settings.limits.idle_timeout.0);
            let relay = Relay::new(
                &mut nobody,
                &mut deadline,
                Upload::new(Length::Empty, 0),
                timeouts,
                Instant::now(),
            );
            let mut request = Request::new(&worker, &peer, &settings, None, &plan, &mut run, relay);
            match request.fetch_to_store(&upstream, &lookup, fetch, Some(stale)).await {
                Ok(Got::Stored(..)) => {}
                Ok(Got::Whole((lease, _)) | Got::AsAsked((lease, _))) => lease.release(&worker.pools),
                Err(fault) => {
                    let id = &request.run.exchange.id;
                    log::warn(format_args!("zone {zone:?}, request {id}: cannot refresh the cache: {fault}"));
                }
            }
        });
    }

    /// Asks with the validators of `stale`, in place of the client's conditions and range.
    async fn forward_for_whole(
        &mut self,
        upstream: &Upstream,
        stale: Option<&Entry>,
    ) -> Result<Answered, Fault> {
        let headers = &mut self.run.exchange.request.headers;
        let as_sent = headers.clone();
        ["if-none-match", "if-modified-since", "if-range", "range"]
            .into_iter()
            .for_each(|name| headers.remove(name));
        stale.into_iter().for_each(|stale| stale.add_validators(headers));
        let answered = self.forward(upstream).await;
        self.run.exchange.request.headers = as_sent;
        answered
    }

    /// Begins to store the response in the exchange, or gives it back.
    fn keep(
        &self,
        upstream: &Upstream,
        lookup: &Lookup,
        fetch: Fetch,
        stale: Option<Arc<Entry>>,
        (lease, length): Answered,
        asked: Duration,
    ) -> Result<Got, Box<Answered>> {
        let (exchange, now) = (&self.run.exchange, unix_time());
        let response = &exchange.response;
        let declared = match length {
            Length::Empty => Some(0),
            Length::Exact(length) => Some(length),
            Length::Unknown => None,
        };
        // A body that ends by closing looks whole when it is cut short.
        let has_sure_end = declared.is_some()
            || response.version == Version::Http2
            || response.headers.has(Known::TransferEncoding);
        let would_displace =
            is_error(response.status) && stale.as_ref().is_some_and(|it| it.freshness.outlasts_errors(now));
        let freshness = judge(response, &lookup.wishes, lookup.cache.policy(), asked, now);
        if let Some(freshness) = freshness.filter(|_| has_sure_end && !would_displace)
            && let Some(body) = fetch.body(declared, self.settings.cache.max_object_size)
        {
            let entry = Arc::new(Entry::new(exchange, &lookup.cache, freshness, body, now));
            return Ok(Got::Stored(
                entry.clone(),
                Some(Fill::start(fetch, entry, lease, upstream.idle_timeout)),
            ));
        }
        match response.status {
            status if is_error(status) => fetch.announce(Outcome::Failed),
            206 | 304 => fetch.announce(Outcome::Unshared),
            status => {
                // What one client's request or session brought about is no news of what the others get.
                let is_news = CachePolicy::can_store(status);
                stale
                    .filter(|it| is_news && !it.freshness.is_fresh(now))
                    .inspect(|stale| fetch.discard(stale));
                fetch.refuse_to_share(now);
            }
        }
        Err(Box::new((lease, length)))
    }

    /// Stores the body of `confirmed` under the updated head in the exchange, if that still allows it.
    fn keep_confirmed(&self, lookup: &Lookup, fetch: &Fetch, confirmed: &Arc<Entry>, asked: Duration) -> Got {
        let (exchange, now, body) = (&self.run.exchange, unix_time(), confirmed.body.clone());
        let wishes = lookup.wishes.without_cookie();
        let Some(freshness) = judge(&exchange.response, &wishes, lookup.cache.policy(), asked, now) else {
            fetch.discard(confirmed);
            fetch.refuse_to_share(now);
            let length = body.length().filter(|&length| length > 0).map_or(Length::Empty, Length::Exact);
            return Got::Whole((StoredSide::lease(Some(BodyReader::new(body, 0..u64::MAX)), None), length));
        };
        let entry = Arc::new(Entry::new(exchange, &lookup.cache, freshness, body, now));
        if !freshness.can_be_shared() {
            fetch.refuse_to_share(now);
        }
        fetch.store(&entry);
        Got::Stored(entry, None)
    }
}

/// The errors of RFC 5861 §4.
pub(super) fn is_error(status: u16) -> bool {
    matches!(status, 500 | 502..=504)
}
