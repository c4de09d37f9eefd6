//! A request's way through the cache, which stands in the upstream's place.
//!
//! A hit ends in this file, and never awaits. `miss` decides who fetches, `fetch` does it, `refresh` does it later, and
//! `bypass` has the requests that are not looked up. `disk` looks below the memory.
//!
//! With a disk, `large` stores a response in slices. `sliced` sends those, and has `slice_fetch` get the missing ones.

mod bypass;
mod disk;
mod errand;
mod fetch;
mod fill;
mod large;
mod miss;
mod passing;
pub(super) mod refresh;
mod slice_fetch;
mod sliced;
mod stored;

use std::{cell::RefCell, ops::Range, time::Duration};

use fill::Rest;
use phasegate_cache_store::{
    BodyReader, Entry, Key, Patience, Served, Status, Store, Wishes, ZoneLimits, tailor,
};
use phasegate_http_head::{Length, ResponseHead};
use phasegate_module::Text;
use phasegate_upstream::Upstream;
pub(super) use stored::StoredBody;

use super::{Request, content::Content};

impl<'a> Request<'a> {
    /// Answers from a fresh entry, if there is one.
    #[inline(never)]
    pub(super) fn try_hit(&mut self, upstream: &Upstream) -> Option<Content> {
        let exchange = &self.run.exchange;
        let cache = exchange.cache.as_ref()?;
        let now = exchange.now;
        let wishes = Wishes::of(exchange, cache.policy());
        if self.reason_to_bypass(cache, &wishes).is_some() || !self.is_real() {
            return None;
        }
        let is_usable = |entry: &Entry| {
            entry.freshness.is_fresh(now)
                && entry.freshness.satisfies(&wishes, now)
                && entry.body.slices().is_none()
        };
        let entry = KEY.with_borrow_mut(|key| {
            key.set(self.zone_name(), &upstream.name, exchange, cache);
            let on_disk =
                |_| self.store().find_on_disk(key, &exchange.request, Patience::None, is_usable).ok()?;
            self.store().find(key, &exchange.request).map_or_else(on_disk, Some)
        })?;
        let is_hit = is_usable(&entry) && self.may_have(&entry);
        is_hit.then(|| self.answer_from(&entry, None, &wishes, Status::local(Served::Hit), now))
    }

    /// Whether the zone lets this request have `entry`. A rule that makes a response private, or adds to its `Vary`,
    /// may hold for this request although it did not for the one that fetched.
    #[inline]
    fn may_have(&mut self, entry: &Entry) -> bool {
        self.zone_limits(&entry.head).is_some_and(|limits| entry.keeps(&limits))
    }

    /// `None` if the zone's phases would keep `response` to this request.
    #[inline]
    fn zone_limits(&mut self, response: &ResponseHead) -> Option<ZoneLimits> {
        if self.is_in_subrequest {
            return Some(ZoneLimits::default());
        }
        ZoneLimits::read(&self.run.rehearse_response(self.plan, response)?)
    }

    /// Makes `entry`, whose body is in memory, the upstream's response.
    fn answer_from(
        &mut self,
        entry: &Entry,
        rest: Option<Rest>,
        wishes: &Wishes,
        status: Status,
        now: Duration,
    ) -> Content {
        let (part, length) = self.take_head(entry, wishes);
        let reader = (length != Length::Empty)
            .then(|| BodyReader::new(entry.body.clone(), part.unwrap_or(0..u64::MAX)));
        self.report_stored(status, entry, now);
        StoredBody::content(reader, rest, length)
    }

    /// Puts the head of `entry` in the exchange. Returns the part of the body to send, unless that is all, and its length.
    #[inline]
    fn take_head(&mut self, entry: &Entry, wishes: &Wishes) -> (Option<Range<u64>>, Length) {
        let request = &self.run.exchange.request;
        let response = &mut self.run.exchange.response;
        response.status = entry.head.status;
        response.version = entry.head.version;
        response.reason.clone_from(&entry.head.reason);
        response.headers.copy_from(&entry.head.headers);
        // A body may have ended since its head was made, but only the head's word can frame it.
        let whole = entry.body.length().filter(|_| entry.has_length());
        let part = wishes.needs_tailoring.then(|| tailor(request, response, whole)).flatten();
        let length = match part.as_ref().map(|part| part.end - part.start).or(whole) {
            _ if request.method == "HEAD" => Length::Empty,
            Some(0) => Length::Empty,
            Some(length) => Length::Exact(length),
            None => Length::Unknown,
        };
        (part, length)
    }

    #[inline]
    fn report_stored(&mut self, status: Status, entry: &Entry, now: Duration) {
        self.report(status, Some((entry.freshness.age(now).as_secs(), entry.freshness.ttl(now))));
    }

    /// Gives the phases the response in the exchange, and says in it what the cache did.
    fn report(&mut self, status: Status, stored: Option<(u64, i64)>) {
        status.write(&self.settings.cache.name, stored, &mut self.run.exchange.response.headers);
        self.count_served(status.served);
        self.upstream_answered();
    }

    fn count_served(&mut self, served: Served) {
        self.worker.metrics().cache_served(served);
        if self.settings.access_log.is_some() {
            self.run.log_field("cache", "status", Text::from_static(served.label()));
        }
    }

    /// A shadow's request or a probe is to test the upstream, and must leave no trace.
    fn is_real(&self) -> bool {
        !self.is_shadow && self.peer.probe.is_none()
    }

    fn store(&self) -> &'a Store {
        &self.worker.shared.cache
    }
}

thread_local! {
    static KEY: RefCell<Key> = RefCell::default();
}
