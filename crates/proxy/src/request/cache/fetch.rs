//! Asking the upstream for a response to store, for a client or in the background.

use std::{mem, sync::Arc, time::Duration};

use phasegate_cache_store::{BodyReader, Entry, Fetch, Freshness, Outcome, Wishes, ZoneLimits, judge};
use phasegate_http_head::{Known, Length};
use phasegate_module::cache::CachePolicy;
use phasegate_net::{Fault, unix_time};
use phasegate_upstream::Upstream;

use super::{
    fill::{Fill, Rest},
    miss::Lookup,
    stored::StoredBody,
};
use crate::request::{Request, content::Content};

/// What came of a fetch. The upstream's head is in the exchange.
pub(super) enum Got {
    /// With what is being filled; without if the upstream has confirmed a stored body.
    Stored(Arc<Entry>, Option<Rest>),
    /// Not stored, and asked for without the client's conditions and range.
    Whole(Content),
    /// Not stored.
    AsAsked(Content),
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
            answered.release(&self.worker.pools);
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

    /// Asks with the validators of `stale`, in place of the client's conditions and range.
    async fn forward_for_whole(
        &mut self,
        upstream: &Upstream,
        stale: Option<&Entry>,
    ) -> Result<Content, Fault> {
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
        &mut self,
        upstream: &Upstream,
        lookup: &Lookup,
        fetch: Fetch,
        stale: Option<Arc<Entry>>,
        content: Content,
        asked: Duration,
    ) -> Result<Got, Box<Content>> {
        let now = unix_time();
        let terms = self.terms_of_storing(lookup, &lookup.wishes, asked, now);
        let exchange = &self.run.exchange;
        let response = &exchange.response;
        let declared = match content.length {
            Length::Empty => Some(0),
            Length::Exact(length) => Some(length),
            Length::Unknown => None,
        };
        // A body that ends by closing looks whole when it is cut short.
        let has_sure_end =
            declared.is_some() || content.marks_its_end() || response.headers.has(Known::TransferEncoding);
        let would_displace =
            is_error(response.status) && stale.as_ref().is_some_and(|it| it.freshness.outlasts_errors(now));
        if let Some((freshness, limits)) = terms.filter(|_| has_sure_end && !would_displace)
            && let Some(body) = fetch.body(declared, self.settings.cache.max_object_size)
        {
            let entry = Arc::new(Entry::new(exchange, &lookup.cache, freshness, limits, body, now));
            return Ok(Got::Stored(
                entry.clone(),
                Some(Fill::start(fetch, entry, content, upstream.idle_timeout)),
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
        Err(Box::new(content))
    }

    /// Stores the body of `confirmed` under the updated head in the exchange, if that still allows it.
    fn keep_confirmed(
        &mut self,
        lookup: &Lookup,
        fetch: &Fetch,
        confirmed: &Arc<Entry>,
        asked: Duration,
    ) -> Got {
        let now = unix_time();
        let body = confirmed.body.clone();
        let wishes = lookup.wishes.without_cookie();
        let Some((freshness, limits)) = self.terms_of_storing(lookup, &wishes, asked, now) else {
            fetch.discard(confirmed);
            fetch.refuse_to_share(now);
            let length = body.length().filter(|&length| length > 0).map_or(Length::Empty, Length::Exact);
            return Got::Whole(StoredBody::content(Some(BodyReader::new(body, 0..u64::MAX)), None, length));
        };
        let limits = limits.and_those_of(confirmed);
        let entry = Arc::new(Entry::new(&self.run.exchange, &lookup.cache, freshness, limits, body, now));
        if !freshness.can_be_shared() {
            fetch.refuse_to_share(now);
        }
        fetch.store(&entry);
        Got::Stored(entry, None)
    }

    /// `None` unless both the upstream and the zone let the response in the exchange be stored.
    fn terms_of_storing(
        &mut self,
        lookup: &Lookup,
        wishes: &Wishes,
        asked: Duration,
        now: Duration,
    ) -> Option<(Freshness, ZoneLimits)> {
        let freshness = judge(&self.run.exchange.response, wishes, lookup.cache.policy(), asked, now)?;
        let response = mem::take(&mut self.run.exchange.response);
        let limits = self.zone_limits(&response);
        self.run.exchange.response = response;
        Some((freshness, limits?))
    }
}

/// The errors of RFC 5861 §4.
pub(super) fn is_error(status: u16) -> bool {
    matches!(status, 500 | 502..=504)
}
