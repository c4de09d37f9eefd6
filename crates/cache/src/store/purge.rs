//! Removing entries: by a purge, after an unsafe request, and once they are of no use.

use std::{
    collections::HashSet,
    hash::BuildHasher,
    io,
    ops::Bound,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use phasegate_http_head::{host, path};
use phasegate_module::{cache::QueryKey, host::Exchange};
use serde::{Deserialize, Serialize};

use super::{
    Store, Stored,
    books::{Books, Place},
};
use crate::{
    Entry, Key,
    key::{split_target, url_of},
    lock,
};

/// What to remove from a zone. A host is in normal form, and `None` is every host.
///
/// The order of its variants is a part of the format on disk, and their names of that in etcd.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Purge {
    /// Every variant of one target, by either scheme.
    Url(Option<String>, String),
    /// The targets that start so.
    Prefix(Option<String>, String),
    /// The responses that list this in `Cache-Tag` or `Surrogate-Key`.
    Tag(Arc<str>),
    /// All.
    Everything,
}

/// A purge, with its path in normal form. That covers every spelling that an upstream may take for the path.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Sieve {
    purge: Purge,
    /// `None` for a prefix that says nothing of the normal form, since it ends in a `;parameter`.
    path: Option<String>,
}

/// The URL of an entry or a fetch.
pub(crate) struct Url<'a> {
    host: &'a str,
    target: &'a str,
    /// In normal form, as is the next.
    path: String,
    received_path: Option<String>,
}

impl<'a> Url<'a> {
    pub(crate) fn new(key: &'a [u8], received_path: Option<&str>) -> Self {
        let [_, host, target] = url_of(key);
        Self { host, target, path: normal(split_target(target).0), received_path: received_path.map(normal) }
    }
}

impl Sieve {
    pub(crate) fn new(purge: &Purge) -> Self {
        let path = match purge {
            // The mark keeps the last segment open, so that `/.` is the start of a name and not the root.
            Purge::Prefix(_, start) if !start.contains('?') => {
                normal(&format!("{start}?")).strip_suffix('?').map(Into::into)
            }
            Purge::Url(_, target) | Purge::Prefix(_, target) => Some(normal(split_target(target).0)),
            Purge::Tag(_) | Purge::Everything => None,
        };
        Self { purge: purge.clone(), path }
    }

    pub(crate) fn covers_all(&self) -> bool {
        matches!(self.purge, Purge::Everything)
    }

    /// A response whose target was rewritten is also known by the path that its client wrote, with any query.
    /// Without `query_key`, which says what of a query counts, every query matches.
    fn covers_url(&self, url: &Url<'_>, query_key: Option<&QueryKey>) -> bool {
        let path = self.path.as_deref();
        let received_path = url.received_path.as_deref();
        let own_query = &url.target[split_target(url.target).0.len()..];
        match &self.purge {
            Purge::Url(Some(host), _) | Purge::Prefix(Some(host), _) if host != url.host => false,
            Purge::Url(_, target) => {
                let has_query = |query_key: &QueryKey| {
                    let query = split_target(target).1;
                    let mut rest = Some(own_query);
                    query_key.write(query, |piece| rest = rest.and_then(|it| it.strip_prefix(piece)));
                    rest == Some("")
                };
                received_path == path || (Some(&*url.path) == path && query_key.is_none_or(has_query))
            }
            Purge::Prefix(_, start) if let Some(at) = start.find('?') => {
                received_path == path || (Some(&*url.path) == path && own_query.starts_with(&start[at..]))
            }
            Purge::Prefix(_, start) => {
                let covers = |own: &str| path.is_some_and(|path| own.starts_with(path));
                url.target.starts_with(start) || covers(&url.path) || received_path.is_some_and(covers)
            }
            Purge::Tag(_) => false,
            Purge::Everything => true,
        }
    }

    pub(crate) fn covers(&self, entry: &Entry, url: &Url<'_>) -> bool {
        match &self.purge {
            Purge::Tag(tag) => entry.has_tag(tag),
            _ => self.covers_url(url, Some(&entry.query_key)),
        }
    }
}

fn normal(written: &str) -> String {
    let mut normal = String::new();
    path::normalize(written, &mut normal);
    normal
}

impl Store {
    /// Removes what any of `purges` covers, and returns how many entries that was. Nothing that they cover and
    /// that is being fetched now will be stored. It reads many entries and waits for the disk, so call it on no worker.
    ///
    /// After an error they are gone all the same, but the disk may bring them back at the next start. In a zone with
    /// very many files, those that are on disk alone are not counted, and their files are removed later.
    pub fn purge(&self, zone: &str, purges: &[Purge]) -> io::Result<u64> {
        let sieves: Vec<_> = purges.iter().map(Sieve::new).collect();
        let mut books = lock(&self.0.books);
        let disk = self.disk().filter(|disk| disk.ban(zone, &sieves));
        books.void_inherited(zone, || sieves.clone());
        Self::ground_flights(&mut books, zone, purges, &sieves);
        drop(books);

        // An entry that is both in memory and on disk counts once.
        let mut removed = HashSet::new();
        let mut count = |key: &[u8], entry: &Entry| {
            removed.insert(self.0.index.hasher.hash_one((key, &entry.variant)));
        };
        self.remove_where(zone, |stored| {
            let url = Url::new(&stored.key, stored.received_path.as_deref());
            let is_covered = sieves.iter().any(|sieve| sieve.covers(stored, &url));
            if is_covered {
                count(&stored.key, stored);
            }
            is_covered
        });
        if let Some(disk) = disk {
            disk.save_ledger()?;
            disk.sweep_if_small(zone, count);
        }
        Ok(removed.len() as u64)
    }

    /// Keeps the fetches under way from storing what `purges` cover.
    fn ground_flights(books: &mut Books, zone: &str, purges: &[Purge], sieves: &[Sieve]) {
        let tags =
            purges.iter().filter_map(|purge| if let Purge::Tag(tag) = purge { Some(tag) } else { None });
        let Some(shelf) = books.shelves.get_mut(zone) else { return };
        shelf.flights.retain(|(key, _), flight| {
            let mut state = lock(&flight.state);
            state.purged_tags.extend(tags.clone().cloned());
            // A request that comes after the purge must not get what was fetched before it.
            state.is_joinable &= state.purged_tags.is_empty();
            let url = Url::new(key, flight.received_path.as_deref());
            state.purged_tags.len() <= MAX_PURGED_TAGS && !sieves.iter().any(|it| it.covers_url(&url, None))
        });
    }

    /// Removes an entry of `key` that the upstream has superseded.
    pub fn discard(&self, key: &Key, entry: &Entry) {
        let index = &self.0.index;
        let mut books = lock(&self.0.books);
        let is_it = |stored: &&Arc<Stored>| stored.body.version == entry.body.version;
        let stored = index.read(&key.0, |all| all.iter().find(is_it).cloned());
        stored.into_iter().for_each(|stored| _ = books.remove(&stored, index));
        self.0.disk.iter().for_each(|disk| disk.discard(&key.0, entry));
    }

    /// Removes what the unsafe request in `exchange` has outdated: its target, and those that its response names (RFC 9111 §4.4).
    pub fn invalidate_after(&self, zone: &str, exchange: &Exchange) {
        let named = ["location", "content-location"].map(|name| exchange.response.headers.get(name));
        let named = named.into_iter().flatten().filter_map(|url| target_on(&exchange.host, url));
        for target in named.chain([&*exchange.request.target]) {
            self.invalidate(zone, &exchange.host, target);
        }
    }

    /// Removes every variant of a target as it is forwarded.
    pub fn invalidate(&self, zone: &str, host: &str, target: &str) {
        let mut books = lock(&self.0.books);
        if let Some(successor) = &*lock(&self.0.successor) {
            _ = successor.try_send([zone, host, target].map(Into::into));
        }
        books.void_inherited(zone, || vec![Sieve::new(&Purge::Url(Some(host.into()), target.into()))]);
        if let Some(disk) = self.disk() {
            let in_use = books.shelves.get(zone).map_or(&[][..], |shelf| &shelf.query_keys);
            disk.invalidate([zone, host, target], in_use);
        }
        let Some(shelf) = books.shelves.get_mut(zone) else { return };
        let mut url = Key::default();
        let mut entries = Vec::new();
        for query_key in &shelf.query_keys {
            url.set_url(zone, host, target, query_key);
            let from = (Arc::from(&*url.0), 0);
            let is_its = |(key, _): &Place| key.starts_with(&url.0);
            let flights = shelf.flights.range(&from..).map(|(place, _)| place.clone()).take_while(is_its);
            flights.collect::<Vec<_>>().iter().for_each(|place| _ = shelf.flights.remove(place));
            let found = shelf.by_key.range(&from..).take_while(|(place, _)| is_its(place));
            entries.extend(found.map(|(_, stored)| stored.clone()));
        }
        entries.iter().for_each(|stored| _ = books.remove(stored, &self.0.index));
    }

    /// The zones that have used the store.
    pub fn zones(&self) -> Vec<Arc<str>> {
        lock(&self.0.books).shelves.keys().cloned().collect()
    }

    /// Frees what has long been stale. Like [`Self::purge`], it is not for a worker.
    pub fn sweep(&self, now: Duration) {
        for zone in self.zones() {
            self.remove_where(&zone, |stored| {
                // The disk does not see the hits in memory, and would take the most popular for the least.
                if let Some(disk) = self.disk().filter(|_| stored.was_used.load(Relaxed)) {
                    disk.touch(&stored.key, stored);
                }
                stored.freshness.is_dead(now)
            });
            let mut books = lock(&self.0.books);
            let shelf = books.shelf(&zone);
            shelf.unshared.retain(|_, until| now < *until);
            if shelf.held.load(Relaxed) == 0 && shelf.fetches == 0 && shelf.unshared.is_empty() {
                books.shelves.remove(&zone);
            }
        }
    }

    fn remove_where(&self, zone: &str, mut is_doomed: impl FnMut(&Stored) -> bool) {
        self.in_batches(zone, |mut batch| {
            batch.retain(|stored| is_doomed(stored));
            let mut books = lock(&self.0.books);
            batch.iter().for_each(|stored| _ = books.remove(stored, &self.0.index));
        });
    }

    /// Goes through the entries that the zone has now, oldest first, in batches so that misses do not wait for the lock.
    pub(super) fn in_batches(&self, zone: &str, mut visit: impl FnMut(Vec<Arc<Stored>>)) {
        let mut after = 0;
        let mut end = None;
        loop {
            let mut books = lock(&self.0.books);
            // What is stored from now on was fetched or confirmed after a purge began.
            let end = *end.get_or_insert_with(|| books.next_id());
            let Some(shelf) = books.shelves.get(zone) else { return };
            let rest = shelf.by_age.range((Bound::Excluded(after), Bound::Included(end)));
            let batch: Vec<_> = rest.take(BATCH).map(|(_, stored)| stored.clone()).collect();
            drop(books);
            let Some(last) = batch.last() else { return };
            after = last.id;
            visit(batch);
        }
    }
}

const BATCH: usize = 256;
/// A fetch that has seen more purged tags than this is not stored, whatever its own are.
const MAX_PURGED_TAGS: usize = 4096;

/// The path and query of `url`, if it is a path or is on `own_host`.
fn target_on<'a>(own_host: &str, url: &'a [u8]) -> Option<&'a str> {
    let url = str::from_utf8(url).ok()?.split('#').next()?;
    let Some(rest) = ["http://", "https://", "//"].iter().find_map(|start| url.strip_prefix(start)) else {
        return url.starts_with('/').then_some(url);
    };
    let (authority, target) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
    let mut named = String::new();
    host::normalize(authority.as_bytes(), &mut named).ok()?;
    (named == own_host).then_some(target)
}
