//! Tests of the store.

use std::time::Duration;

use phasegate_module::{
    cache::{CachePolicy, UseCache},
    host::Exchange,
};

use crate::{Entry, Fetch, Key, Purge, Role, Store, Turn, Wishes, ZoneLimits, judge};

const KIB: u64 = 1024;

/// A request, and the response that it will get.
pub(crate) struct Page {
    pub(crate) exchange: Exchange,
    cache: UseCache,
    pub(crate) key: Key,
}

impl Page {
    pub(crate) fn new(zone: &str, target: &str) -> Self {
        let mut exchange = Exchange::default();
        let cache = UseCache::new(CachePolicy::default());
        exchange.host = "a.example".into();
        exchange.request.target = target.into();
        exchange.response.reset(200);
        exchange.response.headers.append("Cache-Control", "max-age=60");
        Self { key: Key::new(zone, "app", &exchange, &cache), exchange, cache }
    }

    fn begin(&self, store: &Store) -> Fetch {
        match store.take_turn(&self.key, &self.exchange, Role::Shares(None), Duration::ZERO) {
            Turn::Fetch(fetch) => fetch,
            _ => panic!("it is not this request's turn"),
        }
    }

    fn end(&self, fetch: &Fetch, size: u64) -> bool {
        let policy = self.cache.policy();
        let now = Duration::ZERO;
        let freshness = judge(&self.exchange.response, &Wishes::default(), policy, now, now).unwrap();
        let Some(body) = fetch.body(None, u64::MAX) else { return false };
        fetch.append(&body, &vec![0; size as usize])
            && body.finish(None)
            && fetch.store(&Entry::new(
                &self.exchange,
                &self.cache,
                freshness,
                ZoneLimits::default(),
                body,
                now,
            ))
    }

    pub(crate) fn put(&self, store: &Store, size: u64) -> bool {
        self.end(&self.begin(store), size)
    }

    fn is_in(&self, store: &Store) -> bool {
        store.find(&self.key, &self.exchange.request).is_ok()
    }
}

pub(crate) fn pages(zone: &str, count: usize) -> Vec<Page> {
    (0..count).map(|at| Page::new(zone, &format!("/{at}"))).collect()
}

fn count_in(store: &Store, pages: &[Page]) -> usize {
    pages.iter().filter(|page| page.is_in(store)).count()
}

#[test]
fn a_flood_in_one_zone_leaves_a_smaller_zone_alone_and_gives_way_to_a_new_one() {
    let store = Store::new(1000 * KIB);
    let small = pages("small", 20);
    let flood = pages("flood", 500);
    let late = pages("late", 500);
    for page in small.iter().chain(&flood).chain(&late) {
        assert!(page.put(&store, 9 * KIB));
        assert!(store.usage().bytes <= 1000 * KIB);
    }
    let [small, flood, late] = [small, flood, late].map(|pages| count_in(&store, &pages));
    assert_eq!(small, 20);
    assert!(flood >= 37 && flood.abs_diff(late) <= 2, "{flood} {late}");
}

#[test]
fn a_zone_that_pins_the_whole_cache_keeps_no_smaller_one_from_storing() {
    let store = Store::new(1000 * KIB);
    let pin = |page: &Page| page.begin(&store).body(Some(100 * KIB), u64::MAX);
    let pinned = Vec::from_iter(pages("slow", 20).iter().filter_map(pin));
    assert_eq!(pinned.len(), 10);
    let small = pages("small", 20);
    assert!(small.iter().all(|page| page.put(&store, 9 * KIB)));
    assert_eq!(count_in(&store, &small), 20);
    assert!(pin(&Page::new("slow", "/more")).is_none());
}

#[test]
fn a_crawl_does_not_evict_what_is_in_use() {
    let store = Store::new(100 * KIB);
    let popular = Page::new("a", "/popular");
    popular.put(&store, KIB);
    for page in pages("a", 500) {
        assert!(popular.is_in(&store) && page.put(&store, KIB));
    }
    assert!(store.usage().evictions > 400);
}

#[test]
fn fills_and_readers_count_until_they_end() {
    let store = Store::new(100 * KIB);
    let pages = pages("a", 3);
    let other = Page::new("b", "/");
    other.put(&store, 10 * KIB);
    let before = store.usage().bytes;
    let filling = pages[0].begin(&store).body(Some(60 * KIB), u64::MAX).unwrap();
    assert!(!pages[1].put(&store, 35 * KIB));
    assert!(other.is_in(&store));
    drop(filling);

    assert!(pages[2].put(&store, 35 * KIB));
    let reading = store.find(&pages[2].key, &pages[2].exchange.request).unwrap();
    assert_eq!(store.purge("a", &[Purge::Everything]).unwrap(), 1);
    assert_eq!(store.usage().bytes, before + 35 * KIB);
    drop(reading);
    assert_eq!(store.usage().bytes, before);
}

#[test]
fn variants_are_bounded_and_the_oldest_go() {
    let store = Store::new(1000 * KIB);
    let mut pages = Vec::new();
    for at in 0..40 {
        let mut page = Page::new("a", "/");
        page.exchange.request.headers.append("Accept", at.to_string());
        page.exchange.response.headers.append("Vary", "accept");
        page.put(&store, 1);
        pages.push(page);
    }
    assert_eq!((count_in(&store, &pages[..8]), count_in(&store, &pages[8..])), (0, 32));
}

#[test]
fn a_purge_stops_exactly_the_fetches_that_it_covers() {
    for (zone, purge, is_stored) in [
        ("a", Purge::Url(None, "/p?q".into()), false),
        ("a", Purge::Url(None, "/other".into()), true),
        ("a", Purge::Prefix(Some("a.example".into()), "/".into()), false),
        ("a", Purge::Prefix(Some("b.example".into()), "/".into()), true),
        ("a", Purge::Tag("two".into()), false),
        ("a", Purge::Tag("tw".into()), true),
        ("a", Purge::Everything, false),
        ("b", Purge::Everything, true),
    ] {
        let store = Store::new(100 * KIB);
        let mut page = Page::new("a", "/p?q");
        page.exchange.response.headers.append("Cache-Tag", "one, two");
        let fetch = page.begin(&store);
        store.purge(zone, std::slice::from_ref(&purge)).unwrap();
        assert_eq!((page.end(&fetch, 1), page.is_in(&store)), (is_stored, is_stored), "{purge:?}");
    }
}

#[test]
fn a_smaller_size_and_time_free_memory() {
    let store = Store::new(2000 * KIB);
    pages("a", 600).iter().for_each(|page| assert!(page.put(&store, 1)));
    store.resize(500 * KIB);
    store.sweep(Duration::from_secs(3659));
    assert!((490 * KIB..=500 * KIB).contains(&store.usage().bytes));
    store.sweep(Duration::from_secs(3660));
    assert_eq!((store.usage().bytes, store.usage().entries, store.zones().len()), (0, 0, 0));
}

#[test]
fn a_successor_gets_all_but_what_has_changed_since_it_took_over() {
    let (old, new) = (Store::new(1024 * KIB), Store::new(1024 * KIB));
    let pages = pages("a", 4);
    pages.iter().for_each(|page| assert!(page.put(&old, 10)));
    let mut sent = Vec::new();
    old.bequeath(&mut sent).unwrap();
    assert_eq!(old.usage().bytes, 0);

    new.expect_inheritance();
    new.purge("a", &[Purge::Url(None, "/0".into())]).unwrap();
    new.invalidate("a", "a.example", "/1");
    pages[2].put(&new, 20);
    assert_eq!(new.inherit(&mut &sent[..]).unwrap(), 1);
    let length = |page: &Page| new.find(&page.key, &page.exchange.request).ok()?.body.length();
    assert_eq!(Vec::from_iter(pages.iter().map(length)), [None, None, Some(20), Some(10)]);
}

#[test]
fn no_cut_or_changed_byte_of_an_inheritance_gives_an_entry() {
    let old = Store::new(1024 * KIB);
    Page::new("a", "/").put(&old, 10);
    let mut sent = Vec::new();
    old.bequeath(&mut sent).unwrap();
    let inherited = |bytes: &[u8]| {
        let new = Store::new(1024 * KIB);
        new.expect_inheritance();
        _ = new.inherit(&mut &*bytes);
        new.usage().entries
    };
    assert_eq!(inherited(&sent), 1);
    // The first byte only says whether it was used.
    for at in 1..sent.len() {
        let mut changed = sent.clone();
        changed[at] ^= 0x10;
        assert_eq!([inherited(&sent[..at]), inherited(&changed)], [0, 0], "{at}");
    }
}
