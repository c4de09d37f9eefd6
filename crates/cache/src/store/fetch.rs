//! One fetch for concurrent misses.

use std::{
    hash::BuildHasher,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use phasegate_module::host::Exchange;

use super::{MAX_VARIANTS, Store, books::Place};
use crate::{
    Body, Entry, Key,
    entry::variant,
    key::{received_path, url_of},
    lock,
    wakers::Wakers,
};

/// What a request that cannot be answered from the store does next.
pub enum Turn {
    /// Ask the upstream.
    Fetch(Fetch),
    /// Wait for another request's fetch.
    Wait(Arc<Flight>),
    /// Something was stored meanwhile.
    LookAgain,
    /// Ask the upstream, and store nothing: the zone has too many fetches under way.
    Forward,
}

/// How a request stands to others of its key. An entry is what [`Store::find`] gave it.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// It neither waits nor is waited for.
    Alone,
    /// It shares a fetch, unless a recent response could not be shared.
    Shares(Option<&'a Arc<Entry>>),
    /// It has been served a stale entry, which one fetch at a time refreshes.
    Refreshes(&'a Arc<Entry>),
}

/// A fetch, as others see it.
pub struct Flight {
    pub(super) received_path: Option<Box<str>>,
    /// What its request has in the headers by which the key's responses were known to vary.
    variant: Vec<u8>,
    pub(super) state: Mutex<FlightState>,
}

pub(super) struct FlightState {
    outcome: Outcome,
    waiters: Wakers,
    pub(super) is_joinable: bool,
    /// See [`Fetch::claim_cutting`].
    is_cutting: bool,
    /// Purged since it began. Whether its response has one is not known yet.
    pub(super) purged_tags: Vec<Arc<str>>,
}

/// How far a [`Flight`] has come.
#[derive(Clone)]
pub enum Outcome {
    /// There is no response yet.
    Pending,
    /// A response that may be shared is arriving, with an unknown length. It may yet prove too large.
    Streaming(Arc<Entry>),
    /// The response is for every request that it [fits](Entry::fits). Its body may still be arriving.
    Shared(Arc<Entry>),
    /// The response is for its own request alone.
    Unshared,
    /// The upstream failed.
    Failed,
    /// Its client left first, so another request must fetch.
    Abandoned,
}

impl Flight {
    /// Ready with any outcome after [`Outcome::Streaming`]. `ticket` starts as `None`, and belongs to one task.
    pub fn poll(&self, cx: &mut Context<'_>, ticket: &mut Option<u64>) -> Poll<Outcome> {
        let mut state = lock(&self.state);
        if matches!(state.outcome, Outcome::Pending | Outcome::Streaming(_)) {
            state.waiters.add(ticket, cx.waker());
            return Poll::Pending;
        }
        Poll::Ready(state.outcome.clone())
    }

    fn entry(&self) -> Option<Arc<Entry>> {
        match &lock(&self.state).outcome {
            Outcome::Streaming(entry) | Outcome::Shared(entry) => Some(entry.clone()),
            _ => None,
        }
    }
}

impl Store {
    /// Decides who fetches for the request in `exchange`.
    pub fn take_turn(&self, key: &Key, exchange: &Exchange, role: Role<'_>, now: Duration) -> Turn {
        let request = &exchange.request;
        let index = &self.0.index;
        let mut books = lock(&self.0.books);
        let id = books.next_id();
        let hash = index.hasher.hash_one(&key.0);
        let owned = Arc::<[u8]>::from(&*key.0);
        let shelf = books.shelf(url_of(&key.0)[0]);
        let is_unshared = shelf.unshared.get(&hash).is_some_and(|until| now < *until);
        let mut own_variant = Vec::new();
        let (is_joinable, seen) = match role {
            Role::Alone => (false, None),
            Role::Shares(seen) => (!is_unshared, seen),
            Role::Refreshes(seen) => (true, Some(seen)),
        };
        if is_joinable {
            if self.find(key, request).is_ok_and(|found| seen.is_none_or(|seen| !Arc::ptr_eq(seen, &found))) {
                return Turn::LookAgain;
            }
            let others =
                shelf.flights.range((owned.clone(), 0)..(owned.clone(), id)).rev().take(MAX_SEARCHED);
            let others = others.map(|(_, flight)| flight).filter(|flight| lock(&flight.state).is_joinable);
            let known = others.clone().find_map(|flight| flight.entry());
            let known = known.or_else(|| index.read(&key.0, |variants| Some(variants.last()?.entry.clone())));
            own_variant = known.map(|entry| variant(&entry.vary, request)).unwrap_or_default();
            let fits = |flight: &&Arc<Flight>| {
                flight.entry().map_or(flight.variant == own_variant, |it| {
                    it.fits(request) && it.freshness.is_fresh(now)
                })
            };
            if let Some(flight) = others.clone().find(fits) {
                return Turn::Wait(flight.clone());
            }
        }
        if shelf.fetches >= MAX_FETCHES {
            return Turn::Forward;
        }
        let state = FlightState {
            outcome: Outcome::Pending,
            waiters: Wakers::default(),
            is_joinable,
            is_cutting: false,
            purged_tags: Vec::new(),
        };
        let flight = Arc::new(Flight {
            received_path: received_path(exchange).map(Into::into),
            variant: own_variant,
            state: state.into(),
        });
        shelf.flights.insert((owned.clone(), id), flight.clone());
        shelf.fetches += 1;
        if let Some(cache) = &exchange.cache {
            shelf.note_query_key(&cache.policy().query);
        }
        Turn::Fetch(Fetch { store: self.clone(), flight, place: (owned, id), hash, is_unshared })
    }
}

/// The right to store one response. Dropping it releases whoever waits.
pub struct Fetch {
    store: Store,
    flight: Arc<Flight>,
    place: Place,
    hash: u64,
    is_unshared: bool,
}

impl Fetch {
    /// Whether a recent response for its key could not be shared, so that this one is likely not to be.
    pub fn is_unpromising(&self) -> bool {
        self.is_unshared
    }

    /// Room for a body of at most `limit` bytes, if there is any.
    pub fn body(&self, length: Option<u64>, limit: u64) -> Option<Arc<Body>> {
        let bytes = Some(length.unwrap_or(0)).filter(|&bytes| bytes <= limit)?;
        Some(Body::new(length, limit, self.reserve(bytes)?).into())
    }

    /// Adds to a body from [`Self::body`], and returns whether there was room.
    pub fn append(&self, body: &Body, data: &[u8]) -> bool {
        body.append(data, |bytes| self.reserve(bytes))
    }

    /// Returns whether it is the first of its key's fetches to cut its response into slices. Those who could not
    /// wait for it would otherwise each store a copy.
    pub fn claim_cutting(&self) -> bool {
        let mut books = lock(&self.store.0.books);
        let key = &self.place.0;
        let mut others = books.shelf(self.zone()).flights.range((key.clone(), 0)..(key.clone(), u64::MAX));
        let is_first = others.all(|(_, flight)| !lock(&flight.state).is_cutting);
        lock(&self.flight.state).is_cutting = is_first;
        is_first
    }

    /// Tells those who wait.
    pub fn announce(&self, outcome: Outcome) {
        let mut state = lock(&self.flight.state);
        state.is_joinable &= matches!(outcome, Outcome::Streaming(_) | Outcome::Shared(_));
        state.outcome = outcome;
        state.waiters.wake();
    }

    /// Releases those who wait, and for a while keeps the key's requests from waiting for each other.
    pub fn refuse_to_share(&self, now: Duration) {
        let mut books = lock(&self.store.0.books);
        let unshared = &mut books.shelf(self.zone()).unshared;
        if unshared.len() >= MAX_UNSHARED {
            unshared.clear();
        }
        unshared.insert(self.hash, now + UNSHARED_FOR);
        drop(books);
        self.announce(Outcome::Unshared);
    }

    /// Removes an entry of its key that the upstream has superseded.
    pub fn discard(&self, entry: &Arc<Entry>) {
        self.store.discard(&self.key(), entry);
    }

    /// Stores `entry` and gives it to those who wait. Returns whether it was stored: it is not if its body is not
    /// whole, if a purge that covers it came after this fetch began, or if there is no room.
    pub fn store(&self, entry: &Entry) -> bool {
        if !entry.body.is_whole() {
            return false;
        }
        let entry = Arc::new(entry.settled());
        let is_stored = self.insert(&entry).is_some();
        self.announce(if entry.freshness.can_be_shared() {
            Outcome::Shared(entry)
        } else {
            Outcome::Unshared
        });
        is_stored
    }

    fn insert(&self, entry: &Arc<Entry>) -> Option<()> {
        let inner = &self.store.0;
        let key = &self.place.0;
        let mut books = lock(&inner.books);
        books.shelf(self.zone()).flights.remove(&self.place)?;
        if lock(&self.flight.state).purged_tags.iter().any(|tag| entry.has_tag(tag)) {
            return None;
        }
        inner.disk.iter().for_each(|disk| disk.copy(key, entry));
        inner.insert(&mut books, key, entry, false)?;
        if entry.freshness.can_be_shared() {
            books.shelf(self.zone()).unshared.remove(&self.hash);
        }
        Some(())
    }

    fn reserve(&self, bytes: u64) -> Option<super::Reservation> {
        self.store.0.reserve(&mut lock(&self.store.0.books), self.zone(), bytes)
    }

    /// The key that it fetches for.
    pub fn key(&self) -> Key {
        Key(self.place.0.to_vec())
    }

    fn zone(&self) -> &str {
        url_of(&self.place.0)[0]
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        let mut books = lock(&self.store.0.books);
        let shelf = books.shelf(self.zone());
        shelf.flights.remove(&self.place);
        shelf.fetches -= 1;
        drop(books);
        let mut state = lock(&self.flight.state);
        match state.outcome {
            Outcome::Pending => state.outcome = Outcome::Abandoned,
            Outcome::Streaming(_) => state.outcome = Outcome::Unshared,
            _ => {}
        }
        state.waiters.wake();
    }
}

/// For each zone. A fetch outlives its client, so the limit on connections does not bound them.
const MAX_FETCHES: usize = 4096;
const MAX_SEARCHED: usize = 2 * MAX_VARIANTS;
const UNSHARED_FOR: Duration = Duration::from_secs(10);
/// For each zone.
const MAX_UNSHARED: usize = 4096;
