//! One zone's kept results.
//!
//! Each fetch judges a result's age by its own `cache_for` and `stale_for`. A module can thus ask for a fresher
//! copy than usual, and all its later fetches get that one.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use phasegate_module::{
    config::Url,
    effect::{Failed, Fetch, Fetched},
};
use tokio::{sync::Mutex, time::Instant};

#[derive(Default)]
pub(super) struct Cache(RefCell<foldhash::HashMap<Url, Vec<Rc<Entry>>>>);

struct Entry {
    fetch: Fetch,
    /// Held by the request that is fetching.
    turn: Mutex<()>,
    /// The last 2xx result, and when it came.
    good: RefCell<Option<(Fetched, Instant)>>,
    /// Any other result that came after it.
    bad: RefCell<Option<(Result<Fetched, Failed>, Instant)>>,
    /// The longest that any fetch would use `good`.
    keep_for: Cell<Duration>,
}

impl Cache {
    /// A kept result, or else that of `perform`, which concurrent callers share.
    pub(super) async fn get(
        &self,
        fetch: &Fetch,
        perform: impl AsyncFnOnce() -> Result<Fetched, Failed>,
    ) -> Result<Fetched, Failed> {
        let (entry, asked) = (self.entry(fetch), Instant::now());
        entry.keep_for.update(|keep_for| keep_for.max(usable_for(fetch)));
        if let Some(kept) = entry.answer(fetch, asked) {
            return kept;
        }
        if entry.turn.try_lock().is_err()
            && let Some(stale) = entry.good_within(usable_for(fetch), asked)
        {
            return Ok(stale);
        }
        let _turn = entry.turn.lock().await;
        if let Some(came_meanwhile) = entry.answer(fetch, asked) {
            return came_meanwhile;
        }
        let result = perform().await;
        entry.keep(&result);
        entry.good_within(usable_for(fetch), Instant::now()).map_or(result, Ok)
    }

    pub(super) fn size(&self) -> usize {
        self.0.borrow().values().flatten().map(|entry| entry.size()).sum()
    }

    /// Drops what is too old, and what does not fit in `room`. Returns the size of the rest.
    pub(super) fn sweep(&self, room: usize) -> usize {
        let (now, mut size) = (Instant::now(), 0);
        self.0.borrow_mut().retain(|_, entries| {
            entries.retain(|entry| {
                let is_kept =
                    Rc::strong_count(entry) > 1 || (entry.is_of_use(now) && size + entry.size() <= room);
                size += if is_kept { entry.size() } else { 0 };
                is_kept
            });
            !entries.is_empty()
        });
        size
    }

    fn entry(&self, fetch: &Fetch) -> Rc<Entry> {
        let mut cache = self.0.borrow_mut();
        let entries = cache.entry(fetch.url.clone()).or_default();
        if let Some(found) = entries.iter().find(|entry| is_same_request(&entry.fetch, fetch)) {
            return found.clone();
        }
        let (turn, good, bad, keep_for) = Default::default();
        let entry = Rc::new(Entry { fetch: fetch.clone(), turn, good, bad, keep_for });
        if entries.len() < VARIANTS {
            entries.push(entry.clone());
        }
        entry
    }
}

impl Entry {
    /// What a fetch that began at `asked` gets without a request of its own.
    fn answer(&self, fetch: &Fetch, asked: Instant) -> Option<Result<Fetched, Failed>> {
        if let Some(fresh) = self.good_within(fetch.cache_for.min(MAX_CACHE_FOR), asked) {
            return Some(Ok(fresh));
        }
        let bad = self.bad.borrow();
        let (result, _) =
            bad.as_ref().filter(|(_, at)| asked - *at < fetch.cache_for.min(FAILURE_CACHE_FOR))?;
        Some(self.good_within(usable_for(fetch), asked).map_or_else(|| result.clone(), Ok))
    }

    fn good_within(&self, age: Duration, now: Instant) -> Option<Fetched> {
        self.good.borrow().as_ref().filter(|(_, at)| now - *at < age).map(|(page, _)| page.clone())
    }

    fn keep(&self, result: &Result<Fetched, Failed>) {
        match result {
            Ok(page) if (200..300).contains(&page.status) => {
                self.good.replace(Some((page.clone(), Instant::now())));
                self.bad.replace(None);
            }
            _ => _ = self.bad.replace(Some((result.clone(), Instant::now()))),
        }
    }

    fn is_of_use(&self, now: Instant) -> bool {
        self.good.borrow().as_ref().is_some_and(|(_, at)| now - *at < self.keep_for.get())
            || self.bad.borrow().as_ref().is_some_and(|(_, at)| now - *at < FAILURE_CACHE_FOR)
    }

    fn size(&self) -> usize {
        let (good, bad) = (self.good.borrow(), self.bad.borrow());
        let pages = good.iter().map(|(page, _)| page).chain(bad.iter().flat_map(|(result, _)| result));
        ENTRY_COST + pages.map(|page| page.body.len()).sum::<usize>()
    }
}

fn usable_for(fetch: &Fetch) -> Duration {
    fetch.cache_for.min(MAX_CACHE_FOR) + fetch.stale_for.min(MAX_CACHE_FOR)
}

fn is_same_request(one: &Fetch, other: &Fetch) -> bool {
    let limits = |fetch: &Fetch| (fetch.timeout, fetch.max_size, fetch.drops_large_body);
    one.headers == other.headers && limits(one) == limits(other)
}

const MAX_CACHE_FOR: Duration = Duration::from_secs(86_400);
/// A failure is remembered this long, so that a dead server does not make every request wait for it.
const FAILURE_CACHE_FOR: Duration = Duration::from_secs(1);
const ENTRY_COST: usize = 1024;
/// Cached fetches of one URL that differ in headers or limits.
const VARIANTS: usize = 16;
