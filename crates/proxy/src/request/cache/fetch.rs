//! Asking the upstream for a response to store, for a client or in the background.

use std::{mem, ops::Range, sync::Arc, time::Duration};

use phasegate_cache_store::{
    BodyReader, ContentRange, Entry, Fetch, Freshness, Outcome, Wishes, ZoneLimits, judge,
};
use phasegate_http_head::{Known, Length};
use phasegate_module::cache::CachePolicy;
use phasegate_net::{Fault, unix_time};
use phasegate_upstream::Upstream;

use super::{
    fill::{Fill, Rest},
    large::Unkept,
    miss::Lookup,
    passing::Passing,
    slice_fetch::{ask_only_for, whole_head},
    stored::StoredBody,
};
use crate::request::{Request, content::Content};

/// What came of a fetch. The upstream's head is in the exchange.
pub(super) enum Got {
    /// With what is being filled; without if the upstream has confirmed a stored body.
    Stored(Arc<Entry>, Option<Rest>),
    /// Its body is in slices. With the response, if that has all of them.
    Sliced(Arc<Entry>, Option<Box<Passing>>),
    /// It is stored once all of it has passed to the client.
    Passing(Box<Passing>),
    /// Not stored, and asked for without the client's conditions and range.
    Whole(Content),
    /// Not stored.
    AsAsked(Content),
}

/// The body of the whole response whose head is in the exchange.
struct Fetched {
    content: Content,
    asked: Duration,
    /// The client asked for no range, or the upstream has ignored one.
    may_send_whole: bool,
}

/// On which a response may be stored.
pub(super) type Terms = (Freshness, ZoneLimits);

impl Request<'_> {
    pub(super) async fn fetch_to_store(
        &mut self,
        upstream: &Upstream,
        lookup: &Lookup,
        mut fetch: Fetch,
        mut stale: Option<Arc<Entry>>,
    ) -> Result<Got, Fault> {
        let is_rewritten = lookup.wishes.needs_tailoring || lookup.wishes.asks_in_slices;
        let wants_whole = stale.is_some() || (is_rewritten && !fetch.is_unpromising());
        let mut slice = self.first_slice(&lookup.wishes, stale.as_deref()).filter(|_| wants_whole);
        loop {
            let asked = unix_time();
            let answered = match wants_whole {
                true => self.forward_for_whole(upstream, stale.as_deref(), slice.as_ref()).await,
                false => self.forward(upstream).await,
            };
            let answered = answered.inspect_err(|fault| {
                fetch.announce(if is_error(fault.status()) { Outcome::Failed } else { Outcome::Abandoned })
            })?;
            let status = self.run.exchange.response.status;
            if let Some(confirmed) = stale.take_if(|_| status == 304) {
                answered.release(&self.worker.pools);
                if let Some(got) = self.keep_confirmed(lookup, &fetch, &confirmed, asked) {
                    return Ok(got);
                }
                self.run.exchange.response.reset(0);
                continue;
            }
            let range = slice.as_ref().and_then(|_| whole_head(&mut self.run.exchange.response, &answered));
            let is_whole = range.as_ref().is_some_and(|range| range.part == (0..range.length));
            if slice.is_none() || is_whole || !matches!(status, 206 | 416) {
                let may_send_whole =
                    !lookup.wishes.has_range || !wants_whole || (slice.is_some() && status == 200);
                let answered = Fetched { content: answered, asked, may_send_whole };
                let kept = self.keep(upstream, lookup, fetch, stale, answered);
                return Ok(
                    kept.unwrap_or_else(|it| if wants_whole { Got::Whole(*it) } else { Got::AsAsked(*it) })
                );
            }

            let terms = range
                .as_ref()
                .and_then(|_| self.terms_of_storing(lookup, &lookup.wishes, asked, unix_time()));
            let is_hopeless = range
                .as_ref()
                .is_some_and(|range| terms.is_none() || range.length > self.settings.cache.max_object_size);
            match self.keep_part(upstream, lookup, fetch, stale.as_ref(), range.zip(terms), answered) {
                Ok(got) => return Ok(got),
                Err(unkept) => fetch = unkept.0,
            }
            self.run.exchange.response.reset(0);
            if is_hopeless {
                fetch.refuse_to_share(unix_time());
                return self.forward(upstream).await.map(Got::AsAsked);
            }
            slice = None;
        }
    }

    /// Begins to store a response of which `content` is a part, or gives that back.
    fn keep_part(
        &self,
        upstream: &Upstream,
        lookup: &Lookup,
        fetch: Fetch,
        stale: Option<&Arc<Entry>>,
        part: Option<(ContentRange, Terms)>,
        content: Content,
    ) -> Result<Got, Unkept> {
        let Some((range, terms)) = part else { return Err((fetch, content).into()) };
        match self.entry_in_slices(lookup, terms, range.length, stale) {
            Some(entry) => self.keep_first_slice(upstream, fetch, entry, &range, content),
            None => Err((fetch, content).into()),
        }
    }

    /// Asks with the validators of `stale`, and for all or for one `slice`, in place of the client's conditions and range.
    async fn forward_for_whole(
        &mut self,
        upstream: &Upstream,
        stale: Option<&Entry>,
        slice: Option<&Range<u64>>,
    ) -> Result<Content, Fault> {
        let exchange = &mut self.run.exchange;
        let revalidates = |stale: &&Entry| {
            !exchange.is_drafted
                || exchange.draft.borrow().cache_terms.revalidates && stale.head.status == 200
        };
        let stale = stale.filter(revalidates);
        let headers = &mut exchange.request.headers;
        let as_sent = headers.clone();
        ask_only_for(slice, headers);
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
        mut fetch: Fetch,
        stale: Option<Arc<Entry>>,
        Fetched { mut content, asked, may_send_whole }: Fetched,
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
        // nginx.conf asks by HTTP/1.0 unless it says otherwise, and most applications can then end a body in no other way.
        let has_sure_end = has_sure_end || exchange.is_drafted && exchange.draft.borrow().is_http10;
        let would_displace = self.is_failure(response.status)
            && stale.as_ref().is_some_and(|it| it.freshness.outlasts_errors(now));
        if let Some((freshness, limits)) = terms.filter(|_| has_sure_end && !would_displace) {
            if let Some(body) = fetch.body(declared, self.settings.cache.max_object_size) {
                let entry = Arc::new(Entry::new(exchange, &lookup.cache, freshness, limits, body, now));
                let rest = Fill::start(fetch, entry.clone(), content, upstream.idle_timeout);
                return Ok(Got::Stored(entry, Some(rest)));
            }
            let length = declared.filter(|&length| length > 0);
            let entry =
                length.and_then(|it| self.entry_in_slices(lookup, (freshness, limits), it, stale.as_ref()));
            if let Some(entry) = entry {
                // NGINX stores the whole, however little of it the client takes.
                let zone = self.zone.filter(|_| exchange.is_drafted && !lookup.wishes.asks_in_slices);
                let outlasts_client = zone.map(|zone| (zone.name.clone(), upstream.idle_timeout));
                match self.keep_large(fetch, entry, content, may_send_whole, outlasts_client) {
                    Ok(got) => return Ok(got),
                    Err(unkept) => (fetch, content) = *unkept,
                }
            }
        }
        match response.status {
            status if self.is_failure(status) => fetch.announce(Outcome::Failed),
            status if is_error(status) || matches!(status, 206 | 304) => fetch.announce(Outcome::Unshared),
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

    /// Stores the body of `confirmed` under the head that the 304 in the exchange gives it, if that still allows it.
    /// `None` if the upstream must be asked again, without a condition.
    fn keep_confirmed(
        &mut self,
        lookup: &Lookup,
        fetch: &Fetch,
        confirmed: &Arc<Entry>,
        asked: Duration,
    ) -> Option<Got> {
        let Some(head) = confirmed.updated_by(&self.run.exchange.response) else {
            fetch.discard(confirmed);
            return None;
        };
        self.run.exchange.response = head;
        let now = unix_time();
        let body = confirmed.body.clone();
        let wishes = lookup.wishes.without_cookie();
        let Some((freshness, limits)) = self.terms_of_storing(lookup, &wishes, asked, now) else {
            fetch.discard(confirmed);
            fetch.refuse_to_share(now);
            let length = body.length().filter(|&length| length > 0).map_or(Length::Empty, Length::Exact);
            let reader = body.slices().is_none().then(|| BodyReader::new(body, 0..u64::MAX))?;
            return Some(Got::Whole(StoredBody::content(Some(reader), None, length)));
        };
        let limits = limits.and_those_of(confirmed);
        let entry = Arc::new(Entry::new(&self.run.exchange, &lookup.cache, freshness, limits, body, now));
        if !freshness.can_be_shared() {
            fetch.refuse_to_share(now);
        }
        fetch.store(&entry);
        Some(Got::Stored(entry, None))
    }

    /// Whether a stale response may stand in for the upstream's with this status.
    pub(super) fn is_failure(&self, status: u16) -> bool {
        let exchange = &self.run.exchange;
        if exchange.is_drafted {
            exchange.draft.borrow().cache_terms.failures.contains(&status)
        } else {
            is_error(status)
        }
    }

    /// `None` unless both the upstream and the zone let the response in the exchange be stored.
    fn terms_of_storing(
        &mut self,
        lookup: &Lookup,
        wishes: &Wishes,
        asked: Duration,
        now: Duration,
    ) -> Option<Terms> {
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
