//! The response cache: what RFC 9111 says of messages, and a bounded store that all workers share, in
//! memory and on disk.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! It has no sockets, and its rules have no clock. A module gives the policy, and the proxy does the fetching.
//!
//! ```
//! use phasegate_module::{cache::{CachePolicy, UseCache}, host::Exchange};
//! use phasegate_cache_store::{Entry, Key, Role, Store, Turn, Wishes, ZoneLimits, judge};
//!
//! let (store, cache, mut exchange) = (Store::new(1 << 20), UseCache::new(CachePolicy::default()), Exchange::default());
//! let (key, now) = (Key::new("shop", "app", &exchange, &cache), exchange.now);
//! let Turn::Fetch(fetch) = store.take_turn(&key, &exchange, Role::Alone, now) else { panic!() };
//!
//! exchange.response.reset(200);
//! exchange.response.headers.append("Cache-Control", "max-age=60");
//! let wishes = Wishes::of(&exchange, cache.policy());
//! let freshness = judge(&exchange.response, &wishes, cache.policy(), now, now).unwrap();
//! let body = fetch.body(Some(2), 1024).unwrap();
//! let entry = Entry::new(&exchange, &cache, freshness, ZoneLimits::default(), body, now);
//! assert!(fetch.append(&entry.body, b"hi") && entry.body.finish(None));
//! assert!(fetch.store(&entry));
//! assert!(store.find(&key, &exchange.request).is_ok());
//! ```
//!
//! The parts, in the order that a request meets them:
//!
//! - [`Wishes`] are what a request says to caches, and a [`Key`] is what it must have in common with another.
//! - [`Store::find`] gives an [`Entry`], whose [`Freshness`] says whether it can be used.
//! - Otherwise [`Store::take_turn`] has it [`Fetch`], or wait for another's [`Flight`].
//! - [`judge`] says whether a response may be stored, within [`ZoneLimits`]. Its [`Body`] can be read while it grows.
//! - [`tailor`] applies the request's conditions and range. A [`Purge`] removes entries.
//! - The [`Disk`] gets a copy of what is stored. It keeps a large body as [`Slices`], which a [`SliceSet`] reads and fills.
//! - At a restart, [`Store::bequeath`] writes the entries to the successor's [`Store::inherit`].

#![forbid(unsafe_code)]

mod body;
mod disk;
mod entry;
mod key;
mod record;
mod rules;
mod status;
mod store;
mod wakers;

pub use body::{Body, BodyReader, Read};
pub use disk::{
    Cutter, Disk, DiskEvent, DiskUsage, FleetMark, OpenSlice, Patience, Slice, SliceFetch, SliceFile,
    SliceSet, WouldWait,
};
pub use entry::Entry;
pub use key::Key;
pub use rules::{
    ContentRange, Freshness, Slices, Wishes, ZoneLimits, first_wanted_byte, is_not_modified, is_same_version,
    judge, make_not_modified, strong_validator, tailor,
};
pub use status::{Served, Status, Why};
pub use store::{Fetch, Flight, Invalidation, Miss, Outcome, Purge, Role, Store, Turn, Usage, Warming};

/// A panic elsewhere must not end caching for every zone.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
