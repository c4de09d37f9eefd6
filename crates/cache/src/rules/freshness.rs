//! Whether a response may be stored, and for how long it may be used.

use std::{ops::RangeInclusive, time::Duration};

use phasegate_http_head::{Headers, Known, ResponseHead};
use phasegate_module::cache::CachePolicy;
use serde::{Deserialize, Serialize};

use super::{Wishes, date, items, said::Said, seconds};

/// When a response may be used (RFC 9111 §4.2). Every `now` is a time since the Unix epoch.
///
/// Its fields are a part of the format on disk.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Freshness {
    /// When its age was zero.
    born: Duration,
    lifetime: Duration,
    while_revalidating: Duration,
    if_error: Duration,
    /// A client's `max-stale` counts.
    may_be_stale: bool,
    was_sent_fresh: bool,
    /// Its lifetime is the config's or a guess, and the upstream has not said that it is the same for all.
    pub(crate) is_presumed: bool,
}

impl Freshness {
    /// The value for `Age`.
    #[inline]
    pub fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.born)
    }

    /// The whole seconds for which it stays fresh; below zero once it is stale.
    #[inline]
    pub fn ttl(&self, now: Duration) -> i64 {
        self.lifetime.as_secs() as i64 - self.age(now).as_secs() as i64
    }

    /// Whether its lifetime still runs.
    #[inline]
    pub fn is_fresh(&self, now: Duration) -> bool {
        self.age(now) < self.lifetime
    }

    /// Whether it answers a request with `wishes` as it is.
    #[inline]
    pub fn satisfies(&self, wishes: &Wishes, now: Duration) -> bool {
        let grace = wishes.max_stale.filter(|_| self.may_be_stale).unwrap_or_default();
        self.lasts(grace, now + wishes.min_fresh.unwrap_or_default()) && self.is_young_enough(wishes, now)
    }

    /// Whether it is stale, but may be served while it is refreshed (RFC 5861 §3).
    pub fn serves_while_revalidating(&self, wishes: &Wishes, now: Duration) -> bool {
        self.lasts(self.while_revalidating, now)
            && wishes.min_fresh.is_none()
            && self.is_young_enough(wishes, now)
    }

    /// Whether it may stand in for a failure of the upstream (RFC 5861 §4).
    pub fn serves_on_error(&self, now: Duration) -> bool {
        !self.if_error.is_zero() && self.lasts(self.if_error, now)
    }

    /// Whether it is still of use, so that an error must not take its place.
    pub fn outlasts_errors(&self, now: Duration) -> bool {
        self.lasts(self.while_revalidating.max(self.if_error), now)
    }

    /// Whether requests that waited for it may have it. One that must be confirmed for each request may not.
    pub fn can_be_shared(&self) -> bool {
        self.was_sent_fresh
    }

    /// Whether it has been of no use, other than for revalidation, for an hour.
    pub(crate) fn is_dead(&self, now: Duration) -> bool {
        !self.lasts(self.while_revalidating.max(self.if_error) + Duration::from_secs(3600), now)
    }

    #[inline]
    fn lasts(&self, grace: Duration, now: Duration) -> bool {
        self.age(now) < self.lifetime.saturating_add(grace)
    }

    #[inline]
    fn is_young_enough(&self, wishes: &Wishes, now: Duration) -> bool {
        !wishes.no_cache && wishes.max_age.is_none_or(|most| self.age(now) <= most)
    }
}

/// The freshness of a response that was asked for at `asked`, or `None` if it must not be stored (RFC 9111 §3).
pub fn judge(
    response: &ResponseHead,
    wishes: &Wishes,
    policy: &CachePolicy,
    asked: Duration,
    now: Duration,
) -> Option<Freshness> {
    let headers = &response.headers;
    let said = Said::by(&response.headers, now);
    let is_for_all = said.public || said.s_maxage.is_some();
    if !CachePolicy::can_store(response.status)
        || is_private(headers, &said)
        || (wishes.has_credentials && !is_for_all)
        || headers.get("trailer").is_some()
        || headers.get("content-type").is_some_and(is_endless)
    {
        return None;
    }

    let configured = |lifetimes: &[(RangeInclusive<u16>, Duration)]| {
        lifetimes.iter().find(|(statuses, _)| statuses.contains(&response.status)).map(|(_, time)| *time)
    };
    let sent = headers.first(Known::Date).and_then(date).unwrap_or(now);
    let stated = said.no_cache.then_some(Duration::ZERO).or(said.s_maxage).or(said.max_age);
    let own = configured(&policy.forced_lifetimes);
    let own = own.or_else(|| configured(&policy.default_lifetimes).filter(|_| stated.is_none()));
    // A page for one session often says nothing of caching, and may well have a validator.
    let may_be_personal = wishes.has_cookie && !is_for_all;
    let lifetime = match (own, stated) {
        (Some(own), _) => Some(own).filter(|own| !own.is_zero())?,
        (None, Some(stated)) => Some(stated).filter(|stated| !stated.is_zero() || !may_be_personal)?,
        (None, None) if may_be_personal || !(said.public || HEURISTIC.contains(&response.status)) => {
            return None;
        }
        (None, None) => {
            let unchanged_for = sent.saturating_sub(date(headers.get("last-modified")?)?);
            Some((unchanged_for / 10).min(policy.max_heuristic_lifetime)).filter(|guess| !guess.is_zero())?
        }
    };

    let forbids_stale = said.must_revalidate || (said.no_cache && own.is_none());
    // `s-maxage` implies `proxy-revalidate`, which only the response's own windows lift.
    let may_be_stale = !forbids_stale && !lifetime.is_zero() && (said.s_maxage.is_none() || own.is_some());
    let window = |stated: Option<Duration>, configured| {
        stated.filter(|_| !forbids_stale).or(may_be_stale.then_some(configured)).unwrap_or_default()
    };
    let age = headers.get("age").and_then(|line| items(line).next()).and_then(seconds).unwrap_or_default();
    // RFC 9111 §4.2.3, without the apparent age, which an upstream's wrong clock would spoil. A lifetime from
    // the config starts on arrival, so that a short one also shields a slow upstream.
    let freshness = Freshness {
        born: if own.is_some() { now } else { asked }.saturating_sub(age),
        lifetime,
        while_revalidating: window(said.stale_while_revalidate, policy.stale_while_revalidate),
        if_error: window(said.stale_if_error, policy.stale_if_error),
        may_be_stale,
        was_sent_fresh: age < lifetime,
        is_presumed: !is_for_all && !lifetime.is_zero() && stated.is_none_or(|stated| stated.is_zero()),
    };
    let has_validator = headers.get("etag").or(headers.get("last-modified")).is_some();
    (freshness.was_sent_fresh || has_validator || freshness.outlasts_errors(now)).then_some(freshness)
}

/// No policy overrides these.
fn is_private(headers: &Headers, said: &Said) -> bool {
    const MARKS: [&str; 4] = ["set-cookie", "set-cookie2", "authentication-info", Wishes::CREDENTIALS_HEADER];
    said.forbids_sharing || MARKS.iter().any(|name| headers.get(name).is_some())
}

fn is_endless(content_type: &[u8]) -> bool {
    let starts = |kind: &str| {
        content_type.get(..kind.len()).is_some_and(|it| it.eq_ignore_ascii_case(kind.as_bytes()))
    };
    starts("text/event-stream") || starts("multipart/x-mixed-replace")
}

/// RFC 9110 §15.1.
const HEURISTIC: [u16; 11] = [200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501];
