//! A request that found no fresh entry: it takes a stale one, waits for another's fetch, or fetches.

use std::{
    future::poll_fn,
    mem,
    sync::Arc,
    task::{Context, Poll},
};

use phasegate_cache_store::{
    Entry, Fetch, Key, Miss, Outcome, Role, Served, Status, Turn, Why, Wishes, is_not_modified,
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
    pub(crate) key: Key,
}

impl Request<'_> {
    /// Like asking the upstream. `None` is an answer of our own.
    pub(crate) async fn ask_cache(&mut self, upstream: &Upstream) -> Result<Option<Content>, Fault> {
        let Some(cache) = self.run.exchange.cache.clone().filter(|_| self.is_real()) else {
            let answered = self.forward(upstream).await?;
            self.upstream_answered();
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
        self.wait_until_warm().await?;
        // An entry's slices could not be had, and another look would find the same.
        let mut lacks_slices = false;
        let mut has_waited_in_vain = false;
        let mut wait_until = (!wishes.no_cache).then(|| Instant::now() + lookup.cache.policy().max_wait);
        loop {
            let mut found = if lacks_slices { Err(Miss::Key) } else { self.find(lookup).await };
            let now = unix_time();
            if found.as_ref().is_ok_and(|entry| !self.may_have(entry)) {
                // What others fetch would be of no more use to it.
                wait_until = None;
                found = Err(Miss::Variant);
            }
            let why = match &found {
                Ok(entry) if entry.freshness.satisfies(wishes, now) => {
                    let served = if entry.freshness.is_fresh(now) { Served::Hit } else { Served::Stale };
                    match self.answer(upstream, lookup, entry, Status::local(served)).await? {
                        None => lacks_slices = true,
                        answered => return Ok(answered),
                    }
                    continue;
                }
                Ok(entry) if entry.freshness.serves_while_revalidating(wishes, now) => {
                    let exchange = &mut self.run.exchange;
                    let may_refresh = !wishes.no_store && !wishes.only_if_cached;
                    let turn = may_refresh
                        .then(|| store.take_turn(&lookup.key, exchange, Role::Refreshes(entry), now));
                    let terms = &mut exchange.draft.get_mut().cache_terms;
                    match turn {
                        Some(Turn::Fetch(fetch)) if exchange.is_drafted && !terms.updates_in_background => {
                            return self
                                .answer_by_fetching(upstream, lookup, Some(fetch), found.ok(), Why::Stale)
                                .await
                                .map(Some);
                        }
                        Some(Turn::Fetch(fetch)) => {
                            self.plan_refresh(upstream, lookup.clone(), fetch, entry.clone())
                        }
                        _ => terms.is_updating = true,
                    }
                    match self.answer(upstream, lookup, entry, Status::local(Served::Stale)).await? {
                        None => lacks_slices = true,
                        answered => return Ok(answered),
                    }
                    self.refresh = None;
                    continue;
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
                Some(until) if Instant::now() < until && !lacks_slices => Role::Shares(found.as_ref().ok()),
                _ => Role::Alone,
            };
            let passes = store.lets_pass(&lookup.key, &mut self.run.exchange, why, has_waited_in_vain);
            let stores = !wishes.no_store && !passes && self.run.exchange.request.method == "GET";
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
                    let mut ticket = None;
                    let until = wait_until.unwrap_or_else(Instant::now);
                    let outcome = self.wait(until, |cx| flight.poll(cx, &mut ticket)).await?;
                    has_waited_in_vain = outcome.is_none();
                    match outcome.unwrap_or(Outcome::Unshared) {
                        Outcome::Shared(entry) if !self.may_have(&entry) => wait_until = None,
                        Outcome::Shared(entry) if entry.fits(&self.run.exchange.request) => {
                            let status = Status::forwarded(Served::Collapsed, why, None);
                            match self.answer(upstream, lookup, &entry, status).await? {
                                None => lacks_slices = true,
                                answered => return Ok(answered),
                            }
                        }
                        Outcome::Shared(_) | Outcome::Abandoned => {}
                        Outcome::Failed => match self.stand_in(upstream, lookup, why, None).await? {
                            None => wait_until = None,
                            stale => return Ok(stale),
                        },
                        _ => wait_until = None,
                    }
                    continue;
                }
            };
            return self.answer_by_fetching(upstream, lookup, fetch, found.ok(), why).await.map(Some);
        }
    }

    /// Makes `entry` the upstream's response. `None` if it is in slices that cannot be had.
    async fn answer(
        &mut self,
        upstream: &Upstream,
        lookup: &Lookup,
        entry: &Arc<Entry>,
        status: Status,
    ) -> Result<Option<Content>, Fault> {
        match entry.body.slices() {
            Some(_) => self.answer_from_slices(upstream, lookup, entry, None, status).await,
            None => Ok(Some(self.answer_from(entry, None, &lookup.wishes, status, unix_time()))),
        }
    }

    /// Polls until there is an outcome, which is `None` at `until`, or until the client has left.
    pub(super) async fn wait<T>(
        &mut self,
        until: Instant,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Result<Option<T>, Fault> {
        let patience = until - Instant::now();
        let mut is_first = true;
        poll_fn(|cx| {
            if let Poll::Ready(outcome) = poll(cx) {
                return Poll::Ready(Ok(Some(outcome)));
            }
            let fault =
                self.relay.poll_fault(cx, mem::take(&mut is_first), (patience, Fault::UpstreamTimeout));
            fault.map(|fault| if matches!(fault, Fault::ClientLeft) { Err(fault) } else { Ok(None) })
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
        let fetched = Status::forwarded(Served::Miss, why, Some(self.run.exchange.response.status));
        let revalidated = Status::forwarded(Served::Revalidated, why, Some(304));
        // `None` if the client's own request must be sent after all.
        let got = match got {
            Ok(Got::Stored(entry, Some(rest))) => {
                return Ok(self.answer_from(&entry, Some(rest), &lookup.wishes, fetched, unix_time()));
            }
            Ok(Got::Stored(entry, None)) => match self.answer(upstream, lookup, &entry, revalidated).await? {
                Some(answered) => return Ok(answered),
                None => {
                    // The upstream would go on confirming what has lost a slice.
                    self.store().discard(&lookup.key, &entry);
                    None
                }
            },
            Ok(Got::Sliced(entry, response)) => {
                match self.answer_from_slices(upstream, lookup, &entry, response, fetched).await? {
                    Some(answered) => return Ok(answered),
                    None => None,
                }
            }
            // The client must not get a whole film for the seconds that it asked for.
            Ok(Got::Whole(answered))
                if lookup.wishes.has_range && self.run.exchange.response.status == 200 =>
            {
                drop(answered);
                None
            }
            Ok(Got::Whole(answered)) => Some(Ok((answered, true))),
            Ok(Got::AsAsked(answered)) => Some(Ok((answered, false))),
            Ok(Got::Passing(body)) => Some(Ok((StoredBody::passing(body), false))),
            Err(fault) => Some(Err(fault)),
        };
        let got = match got {
            Some(got) => got,
            None => {
                self.run.exchange.response.reset(0);
                self.forward(upstream).await.map(|answered| (answered, false))
            }
        };
        let (answered, is_whole) = match got {
            Ok(got) => got,
            Err(fault) if !is_error(fault.status()) => return Err(fault),
            Err(fault) => {
                let Some(stale) = self.stand_in(upstream, lookup, why, None).await? else {
                    return Err(fault);
                };
                self.fault = Some(fault);
                return Ok(stale);
            }
        };
        let status = self.run.exchange.response.status;
        let is_failure = self.is_failure(status);
        let exchange = &mut self.run.exchange;
        let own = if is_failure {
            self.stand_in(upstream, lookup, why, Some(status)).await?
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
    async fn stand_in(
        &mut self,
        upstream: &Upstream,
        lookup: &Lookup,
        why: Why,
        upstream_status: Option<u16>,
    ) -> Result<Option<Content>, Fault> {
        let found = self.find(lookup).await.ok();
        let Some(entry) = found.filter(|it| it.freshness.serves_on_error(unix_time()) && self.may_have(it))
        else {
            return Ok(None);
        };
        let failure = mem::take(&mut self.run.exchange.response);
        let status = Status::forwarded(Served::Stale, why, upstream_status);
        let answered = self.answer(upstream, lookup, &entry, status).await?;
        if answered.is_none() {
            self.run.exchange.response = failure;
        }
        Ok(answered)
    }
}
