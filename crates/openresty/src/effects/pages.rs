//! A zone's fetches that allow caching share one request and then its result.

use std::{cell::Cell, rc::Rc, time::Instant};

use phasegate_host_services::Kept;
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
    pub(super) kept: Kept,
    /// Some request is fetching it.
    pub(super) is_claimed: Cell<bool>,
}

impl Pages {
    pub(super) fn entry(&mut self, zone: &Text, fetch: &Fetch) -> Rc<Page> {
        let pages = self.by_zone_and_url.entry((zone.clone(), fetch.url.clone())).or_default();
        pages.retain(is_wanted);
        if let Some(found) = pages.iter().find(|page| page.kept.join(fetch)) {
            return found.clone();
        }
        let page = Rc::new(Page { kept: Kept::new(fetch), is_claimed: Cell::new(false) });
        if pages.len() < Kept::VARIANTS {
            pages.push(page.clone());
            self.grow(page.kept.size());
        }
        page
    }

    pub(super) fn fill(&mut self, page: &Page, result: &Result<Fetched, Failed>) {
        page.kept.keep(result, Instant::now());
        self.grow(page.kept.size());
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
                let is_kept = is_wanted(page) && *size + page.kept.size() <= share;
                *size += if is_kept { page.kept.size() } else { 0 };
                is_kept
            });
            !pages.is_empty()
        });
        self.size = sizes.values().sum();
    }
}

/// Some request waits for it, or one may still use its result.
fn is_wanted(page: &Rc<Page>) -> bool {
    Rc::strong_count(page) > 1 || page.kept.is_of_use(Instant::now())
}

const CACHE_SIZE: usize = 32 << 20;
