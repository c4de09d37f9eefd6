//! One zone's kept results.

use std::{cell::RefCell, rc::Rc, time::Instant};

use phasegate_host_services::Kept;
use phasegate_module::{
    config::Url,
    effect::{Failed, Fetch, Fetched},
};
use tokio::sync::Mutex;

#[derive(Default)]
pub(super) struct Cache(RefCell<foldhash::HashMap<Url, Vec<Rc<Entry>>>>);

struct Entry {
    kept: Kept,
    /// Held by the request that is fetching.
    turn: Mutex<()>,
}

impl Cache {
    /// A kept result, or else that of `perform`, which concurrent callers share.
    pub(super) async fn get(
        &self,
        fetch: &Fetch,
        perform: impl AsyncFnOnce() -> Result<Fetched, Failed>,
    ) -> Result<Fetched, Failed> {
        let entry = self.entry(fetch);
        let asked = Instant::now();
        if let Some(kept) = entry.kept.answer(fetch, asked, entry.turn.try_lock().is_err()) {
            return kept;
        }
        let _turn = entry.turn.lock().await;
        if let Some(came_meanwhile) = entry.kept.answer(fetch, asked, false) {
            return came_meanwhile;
        }
        let result = perform().await;
        let now = Instant::now();
        entry.kept.keep(&result, now);
        entry.kept.usable(fetch, now).map_or(result, Ok)
    }

    pub(super) fn size(&self) -> usize {
        self.0.borrow().values().flatten().map(|entry| entry.kept.size()).sum()
    }

    /// Drops what is too old, and what does not fit in `room`. Returns the size of the rest.
    pub(super) fn sweep(&self, room: usize) -> usize {
        let now = Instant::now();
        let mut size = 0;
        self.0.borrow_mut().retain(|_, entries| {
            entries.retain(|entry| {
                let is_kept = Rc::strong_count(entry) > 1
                    || (entry.kept.is_of_use(now) && size + entry.kept.size() <= room);
                size += if is_kept { entry.kept.size() } else { 0 };
                is_kept
            });
            !entries.is_empty()
        });
        size
    }

    fn entry(&self, fetch: &Fetch) -> Rc<Entry> {
        let mut cache = self.0.borrow_mut();
        let entries = cache.entry(fetch.url.clone()).or_default();
        if let Some(found) = entries.iter().find(|entry| entry.kept.join(fetch)) {
            return found.clone();
        }
        let entry = Rc::new(Entry { kept: Kept::new(fetch), turn: Mutex::default() });
        if entries.len() < Kept::VARIANTS {
            entries.push(entry.clone());
        }
        entry
    }
}
