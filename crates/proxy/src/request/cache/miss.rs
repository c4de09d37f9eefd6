//! A request that found no fresh entry: it takes a stale one, waits for another's fetch, or fetches.

use std::{future::poll_fn, mem, sync::Arc, task::Poll};

use phasegate_cache_store::{
    Entry, Fetch, Flight, Key, Miss, Outcome, Role, Served, Status, Turn, Why, Wishes, is_not_modified,
    make_not_modified,
};
use phasegate_http_head::Length;
use phasegate_module::cache::UseCache;
use phasegate_net::{Fault, unix_time};
use phasegate_upstream::Upstream;
use tokio::time::Instant;

use super::{
    fetch::{Got, is_error},
    stored::StoredBody,
};
use crate::request::{Request, content::Content};

/// What is known of a request that is looked up.
#[derive(Clone)]
pub(super) struct Lookup {
    pub(crate) cache: UseCache,
    pub(crate) wishes: Wishes,
    key: Key,
}

impl Request<'_> {
    /// Like asking the upstream. `None` is an answer of our own.
    pub(crate) async fn ask_cache(&mut self, upstream: &Upstream) -> Result<Option<Content>, Fault> {
        let Some(cache) = self.run.exchange.cache.clone().filter(|_| self.is_real()) else {
            let answered = self.forward(upstream).await?;
            self.run.upstream_answered(self.plan);
            return Ok(Some(answered));
        };
        self.settle_length().await?;
        let exchange = &mut self.run.exchange;
        let wishes = Wishes::of(exchange, cache.policy());
        if wishes.has_credentials && exchange.request.headers.get("authorization").is_none() {
            exchange.request.headers.set(Wishes::CREDENTIALS_HEADER, "?1");
        }
        if let Some(why) = self.reason_to_bypass(&cache, &wishes) {
            return self.bypass(upstream, why).await.map(Some);
        }
        let key = Key::new(self.zone_name(), &upstream.name, &self.run.exchange, &cache);
        let answered = self.look_up(upstream, &Lookup { cache, wishes, key }).await;
        if !matches!(answered, Ok(Some(_))) {
            self.count_served(Served::Miss);
        }
        answered
    }

    async fn look_up(&mut self, upstream: &Upstream, lookup: &Lookup) -> Result<Option<Content>, Fault> {
        let store = self.store();
        let wishes = &lookup.wishes;
        let mut wait_until = (!wishes.no_cache).then(|| Instant::now() + lookup.cache.policy().max_wait);
        loop {
            let now = unix_time();
            let mut found = store.find(&lookup.key, &self.run.exchange.request);
            if found.as_ref().is_ok_and(|entry| !self.may_have(entry)) {
                // What others fetch would be of no more use to it.
                wait_until = None;
                found = Err(Miss::Variant);
            }
            let why = match &found {
                Ok(entry) if entry.freshness.satisfies(wishes, now) => {
                    let served = if entry.freshness.is_fresh(now) { Served::Hit } else { Served::Stale };
                    return Ok(Some(self.answer_from(entry, None, wishes, Status::local(served), now)));
                }
                Ok(entry) if entry.freshness.serves_while_revalidating(wishes, now) => {
                    if !wishes.no_store
                        && !wishes.only_if_cached
                        && let Turn::Fetch(fetch) =
                            store.take_turn(&lookup.key, &self.run.exchange, Role::Refreshes(entry), now)
                    {
                        self.plan_refresh(upstream, lookup.clone(), fetch, entry.clone());
                    }
                    return Ok(Some(self.answer_from(
                        entry,
                        None,
                        wishes,
                        Status::local(Served::Stale),
                        now,
                    )));
                }
                Ok(entry) if entry.freshness.is_fresh(now) => Why::Request,
                Ok(_) => Why::Stale,
                Err(Miss::Key) => Why::UriMiss,
                Err(Miss::Variant) => Why::VaryMiss,
            };
            if wishes.only_if_cached {
                self.run.refuse(self.plan, 504);
                return Ok(None);
            }
            let role = match wait_until {
                Some(until) if Instant::now() < until => Role::Shares(found.as_ref().ok()),
                _ => Role::Alone,
            };
            let stores = !wishes.no_store && self.run.exchange.request.method == "GET";
            let fetch = match if stores {
                store.take_turn(&lookup.key, &self.run.exchange, role, now)
            } else {
                Turn::Forward
            } {
                Turn::LookAgain => continue,
                Turn::Fetch(fetch) => Some(fetch),
                Turn::Forward => None,
                Turn::Wait(flight) => {
                    drop(found);
                    match self.wait_for(&flight, wait_until.unwrap_or_else(Instant::now)).await? {
                        Outcome::Shared(entry) if !self.may_have(&entry) => wait_until = None,
                        Outcome::Shared(entry) if entry.fits(&self.run.exchange.request) => {
                            let status = Status::forwarded(Served::Collapsed, why, None);
                            return Ok(Some(self.answer_from(&entry, None, wishes, status, unix_time())));
                        }
                        Outcome::Shared(_) | Outcome::Abandoned => {}
                        Outcome::Failed if let Some(stale) = self.stand_in(lookup, why, None) => {
                            return Ok(Some(stale));
                        }
                        _ => wait_until = None,
                    }
                    continue;
                }
            };
            return self.answer_by_fetching(upstream, lookup, fetch, found.ok(), why).await.map(Some);
        }
    }

    /// At `until` it is as if the response could not be shared.
    async fn wait_for(&mut self, flight: &Flight, until: Instant) -> Result<Outcome, Fault> {
        let patience = until - Instant::now();
        let mut ticket = None;
        let mut is_first = true;
        poll_fn(|cx| {
            if let Poll::Ready(outcome) = flight.poll(cx, &mut ticket) {
                return Poll::Ready(Ok(outcome));
            }
            let fault =
                self.relay.poll_fault(cx, mem::take(&mut is_first), (patience, Fault::UpstreamTimeout));
            fault.map(
                |fault| if matches!(fault, Fault::ClientLeft) { Err(fault) } else { Ok(Outcome::Unshared) },
            )
        })
        .await
    }

    async fn answer_by_fetching(
        &mut self,
        upstream: &Upstream,
        lookup: &Lookup,
        fetch: Option<Fetch>,
        stale: Option<Arc<Entry>>,
        why: Why,
    ) -> Result<Content, Fault> {
        let got = match fetch {
            Some(fetch) => self.fetch_to_store(upstream, lookup, fetch, stale).await,
            None => self.forward(upstream).await.map(Got::AsAsked),
        };
        let got = match got {
            Ok(Got::Whole(answered))
                if lookup.wishes.has_range && self.run.exchange.response.status == 200 =>
            {
                // The client must not get a whole film for the seconds that it asked for.
                drop(answered);
                self.run.exchange.response.reset(0);
                self.forward(upstream).await.map(Got::AsAsked)
            }
            got => got,
        };
        let status = self.run.exchange.response.status;
        let (answered, is_whole) = match got {
            Ok(Got::Stored(entry, rest)) => {
                let status = match rest {
                    Some(_) => Status::forwarded(Served::Miss, why, Some(status)),
                    None => Status::forwarded(Served::Revalidated, why, Some(304)),
                };
                return Ok(self.answer_from(&entry, rest, &lookup.wishes, status, unix_time()));
            }
            Ok(Got::Whole(answered)) => (answered, true),
            Ok(Got::AsAsked(answered)) => (answered, false),
            Err(fault)
                if is_error(fault.status())
                    && let Some(stale) = self.stand_in(lookup, why, None) =>
            {
                self.fault = Some(fault);
                return Ok(stale);
            }
            Err(fault) => return Err(fault),
        };
        let exchange = &mut self.run.exchange;
        let own = if is_error(status) {
            self.stand_in(lookup, why, Some(status))
        } else if is_whole && is_not_modified(&exchange.request, &exchange.response) {
            make_not_modified(&mut exchange.response);
            self.report(Status::forwarded(Served::Miss, why, Some(status)), None);
            Some(StoredBody::content(None, None, Length::Empty))
        } else {
            None
        };
        let Some(own) = own else {
            self.report(Status::forwarded(Served::Miss, why, Some(status)), None);
            return Ok(answered);
        };
        answered.release(&self.worker.pools);
        Ok(own)
    }

    /// Answers a failure with a stale entry, if one allows it. It looks again, since a purge may have come.
    fn stand_in(&mut self, lookup: &Lookup, why: Why, upstream_status: Option<u16>) -> Option<Content> {
        let entry = self.store().find(&lookup.key, &self.run.exchange.request).ok()?;
        let now = unix_time();
        let status = Status::forwarded(Served::Stale, why, upstream_status);
        let stands_in = entry.freshness.serves_on_error(now) && self.may_have(&entry);
        stands_in.then(|| self.answer_from(&entry, None, &lookup.wishes, status, now))
    }
}
