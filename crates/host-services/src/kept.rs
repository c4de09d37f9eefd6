//! What a host remembers of a [`Fetch`] that allows caching.
//!
//! Each fetch judges a result's age by its own `cache_for` and `stale_for`. A module can thus ask for a fresher
//! copy than usual, and all its later fetches get that one.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use phasegate_module::effect::{Failed, Fetch, Fetched};

/// The results of one request, for all of a zone's fetches that make it.
pub struct Kept {
    fetch: Fetch,
    /// The last result that the fetch keeps, and when it came.
    good: RefCell<Option<(Fetched, Instant)>>,
    /// Any other result that came after it.
    bad: RefCell<Option<(Result<Fetched, Failed>, Instant)>>,
    /// The longest that any fetch would use `good`.
    keep_for: Cell<Duration>,
}

impl Kept {
    /// How many a host keeps for one URL. They differ in headers or limits.
    pub const VARIANTS: usize = 16;

    /// For the request that `fetch` makes, with no result yet.
    pub fn new(fetch: &Fetch) -> Self {
        Self {
            fetch: fetch.clone(),
            good: RefCell::default(),
            bad: RefCell::default(),
            keep_for: usable_for(fetch).into(),
        }
    }

    /// Returns whether `fetch`, of the same URL, makes this request. If so, results are kept as long as it needs.
    pub fn join(&self, fetch: &Fetch) -> bool {
        let is_same = self.fetch.is_like(fetch);
        if is_same {
            self.keep_for.update(|keep_for| keep_for.max(usable_for(fetch)));
        }
        is_same
    }

    /// What a fetch that began at `asked` gets without a request of its own. While another is under way, it
    /// takes a stale result rather than wait.
    pub fn answer(
        &self,
        fetch: &Fetch,
        asked: Instant,
        is_under_way: bool,
    ) -> Option<Result<Fetched, Failed>> {
        let bad = self.bad.borrow();
        let bad = bad.as_ref().filter(|(_, at)| asked - *at < fetch.cache_for.min(FAILURE_CACHE_FOR));
        let takes_stale = bad.is_some() || is_under_way;
        let age = if takes_stale { usable_for(fetch) } else { fetch.cache_for.min(MAX_CACHE_FOR) };
        self.good_within(age, asked).map(Ok).or_else(|| bad.map(|(result, _)| result.clone()))
    }

    /// Takes the result of a request.
    pub fn keep(&self, result: &Result<Fetched, Failed>, now: Instant) {
        match result {
            Ok(page) if self.fetch.keeps(page) => {
                self.good.replace(Some((page.clone(), now)));
                self.bad.take();
            }
            _ => _ = self.bad.replace(Some((result.clone(), now))),
        }
    }

    /// The last good result, if `fetch` would rather have that than a failure.
    pub fn usable(&self, fetch: &Fetch, now: Instant) -> Option<Fetched> {
        self.good_within(usable_for(fetch), now)
    }

    /// Whether any fetch could still get a result from here.
    pub fn is_of_use(&self, now: Instant) -> bool {
        self.good.borrow().as_ref().is_some_and(|(_, at)| now - *at < self.keep_for.get())
            || self.bad.borrow().as_ref().is_some_and(|(_, at)| now - *at < FAILURE_CACHE_FOR)
    }

    /// About the bytes that it holds.
    pub fn size(&self) -> usize {
        let good = self.good.borrow();
        let bad = self.bad.borrow();
        let pages = good.iter().map(|(page, _)| page).chain(bad.iter().flat_map(|(result, _)| result));
        ENTRY_COST + pages.map(|page| page.body.len()).sum::<usize>()
    }

    fn good_within(&self, age: Duration, now: Instant) -> Option<Fetched> {
        self.good.borrow().as_ref().filter(|(_, at)| now - *at < age).map(|(page, _)| page.clone())
    }
}

fn usable_for(fetch: &Fetch) -> Duration {
    fetch.cache_for.min(MAX_CACHE_FOR) + fetch.stale_for.min(MAX_CACHE_FOR)
}

const MAX_CACHE_FOR: Duration = Duration::from_secs(86_400);
/// A failure is remembered this long, so that a dead server does not make every request wait for it.
const FAILURE_CACHE_FOR: Duration = Duration::from_secs(1);
const ENTRY_COST: usize = 1024;
