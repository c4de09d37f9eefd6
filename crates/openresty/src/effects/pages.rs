//! A zone's fetches that allow caching share one request and then its result. Each judges the result's age by
//! its own `cache_for` and `stale_for`.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::{Duration, Instant},
};

use phasegate_module::{
    Text,
    config::Url,
    effect::{Failed, Fetch, Fetched},
};

#[derive(Default)]
pub(super) struct Pages {
    by_zone_and_url: foldhash::HashMap<(Text, Url), Vec<Rc<Page>>>,
    /// At least what is held. A sweep makes it exact.
    size: usize,
}

pub(super) struct Page {
    fetch: Fetch,
    /// The last 2xx result, and when it came.
    good: RefCell<Option<(Fetched, Instant)>>,
    /// Any other result that came after it.
    bad: RefCell<Option<(Result<Fetched, Failed>, Instant)>>,
    /// The longest that any fetch would use a result.
    keep_for: Cell<Duration>,
    /// Some request is fetching it.
    pub(super) is_claimed: Cell<bool>,
}

impl Pages {
    pub(super) fn entry(&mut self, zone: &Text, fetch: &Fetch) -> Rc<Page> {
        let pages = self.by_zone_and_url.entry((zone.clone(), fetch.url.clone())).or_default();
        pages.retain(is_wanted);
        if let Some(found) = pages.iter().find(|page| is_same_request(&page.fetch, fetch)) {
            found.keep_for.update(|keep_for| keep_for.max(usable_for(fetch)));
            return found.clone();
        }
        let (good, bad, is_claimed) = Default::default();
        let page =
            Rc::new(Page { fetch: fetch.clone(), good, bad, keep_for: usable_for(fetch).into(), is_claimed });
        if pages.len() < VARIANTS {
            pages.push(page.clone());
            self.grow(ENTRY_COST);
        }
        page
    }

    pub(super) fn fill(&mut self, page: &Page, result: &Result<Fetched, Failed>) {
        match result {
            Ok(good) if (200..300).contains(&good.status) => {
                page.good.replace(Some((good.clone(), Instant::now())));
                page.bad.take();
            }
            _ => _ = page.bad.replace(Some((result.clone(), Instant::now()))),
        }
        self.grow(page.size());
    }

    /// When full, it keeps half, so that the next sweep is far off. Each zone has an equal share of that.
    fn grow(&mut self, by: usize) {
        self.size += by;
        if self.size <= CACHE_SIZE {
            return;
        }
        let mut sizes: foldhash::HashMap<Text, usize> =
            self.by_zone_and_url.keys().map(|(zone, _)| (zone.clone(), 0)).collect();
        let share = CACHE_SIZE / 2 / sizes.len().max(1);
        self.by_zone_and_url.retain(|(zone, _), pages| {
            let size = sizes.entry(zone.clone()).or_default();
            pages.retain(|page| {
                let is_kept = is_wanted(page) && *size + page.size() <= share;
                *size += if is_kept { page.size() } else { 0 };
                is_kept
            });
            !pages.is_empty()
        });
        self.size = sizes.values().sum();
    }
}

impl Page {
    /// What a fetch that began at `asked` gets without a request of its own.
    pub(super) fn answer(&self, fetch: &Fetch, asked: Instant) -> Option<Result<Fetched, Failed>> {
        let bad = self.bad.borrow();
        let bad = bad.as_ref().filter(|(_, at)| asked - *at < fetch.cache_for.min(FAILURE_CACHE_FOR));
        let takes_stale = bad.is_some() || self.is_claimed.get();
        let age = if takes_stale { usable_for(fetch) } else { fetch.cache_for.min(MAX_CACHE_FOR) };
        self.good_within(age, asked).map(Ok).or_else(|| bad.map(|(result, _)| result.clone()))
    }

    /// The last 2xx result, if `fetch` would rather have that than a failure.
    pub(super) fn usable(&self, fetch: &Fetch) -> Option<Fetched> {
        self.good_within(usable_for(fetch), Instant::now())
    }

    fn good_within(&self, age: Duration, now: Instant) -> Option<Fetched> {
        self.good.borrow().as_ref().filter(|(_, at)| now - *at < age).map(|(page, _)| page.clone())
    }

    fn size(&self) -> usize {
        let good = self.good.borrow().as_ref().map_or(0, |(page, _)| page.body.len());
        let bad = self
            .bad
            .borrow()
            .iter()
            .flat_map(|(result, _)| result)
            .map(|page| page.body.len())
            .sum::<usize>();
        ENTRY_COST + good + bad
    }
}

/// Some request waits for it, or one may still use its result.
fn is_wanted(page: &Rc<Page>) -> bool {
    Rc::strong_count(page) > 1
        || page.good.borrow().as_ref().is_some_and(|(_, at)| at.elapsed() < page.keep_for.get())
        || page.bad.borrow().as_ref().is_some_and(|(_, at)| at.elapsed() < FAILURE_CACHE_FOR)
}

fn usable_for(fetch: &Fetch) -> Duration {
    fetch.cache_for.min(MAX_CACHE_FOR) + fetch.stale_for.min(MAX_CACHE_FOR)
}

fn is_same_request(one: &Fetch, other: &Fetch) -> bool {
    let limits = |fetch: &Fetch| (fetch.timeout, fetch.max_size, fetch.drops_large_body);
    one.headers == other.headers && limits(one) == limits(other)
}

const MAX_CACHE_FOR: Duration = Duration::from_secs(86_400);
const FAILURE_CACHE_FOR: Duration = Duration::from_secs(1);
const CACHE_SIZE: usize = 32 << 20;
const ENTRY_COST: usize = 1024;
/// Cached fetches of one URL that differ in headers or limits.
const VARIANTS: usize = 16;
