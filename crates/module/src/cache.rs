//! How a module directs the host's cache: it emits [`UseCache`] with a [`CachePolicy`].
//!
//! The host follows RFC 9111 within that policy. No policy makes it share a private response.

use alloc::{string::String, sync::Arc, vec::Vec};
use core::{
    hash::{Hash, Hasher},
    ops::RangeInclusive,
    time::Duration,
};

/// Puts the cache between the request and its upstream, in `forward`. The last one counts.
///
/// Make it when the config is compiled, and emit clones.
#[derive(Clone, Debug)]
pub struct UseCache {
    policy: Arc<CachePolicy>,
    fingerprint: u64,
    key: Vec<u8>,
}

impl UseCache {
    /// Responses that were stored under one policy are not used under another.
    pub fn new(policy: CachePolicy) -> Self {
        let mut hasher = Fnv(0xcbf2_9ce4_8422_2325);
        policy.hash(&mut hasher);
        Self { policy: policy.into(), fingerprint: hasher.finish(), key: Vec::new() }
    }

    /// Shares responses only with requests that give the same parts, in the same order. The zone, the URL and
    /// the upstream are always in the key.
    #[must_use]
    pub fn key(mut self, part: impl AsRef<[u8]>) -> Self {
        self.key.extend_from_slice(&(part.as_ref().len() as u32).to_le_bytes());
        self.key.extend_from_slice(part.as_ref());
        self
    }

    /// What it was made with.
    #[inline]
    pub fn policy(&self) -> &CachePolicy {
        &self.policy
    }

    /// The policy's fingerprint, and the parts of [`Self::key`].
    #[doc(hidden)]
    #[inline]
    pub fn identity(&self) -> (u64, &[u8]) {
        (self.fingerprint, &self.key)
    }
}

/// What a module decides about caching. The default leaves everything to the upstream's headers.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
#[non_exhaustive]
pub struct CachePolicy {
    /// Nothing is looked up or stored. Unsafe methods still invalidate.
    pub bypass: bool,
    /// What of the query is in the key.
    pub query: QueryKey,
    /// Request headers whose values, as the upstream gets them, are in the key.
    pub key_headers: Vec<String>,
    /// The same for cookies.
    pub key_cookies: Vec<String>,
    /// No other cookie changes the response. Without this promise, a lifetime that the upstream has not stated
    /// shares a response only among requests with the same `Cookie`.
    pub ignores_other_cookies: bool,
    /// By status, for responses that state no lifetime. The first that fits counts, and zero stores nothing.
    pub default_lifetimes: Vec<(RangeInclusive<u16>, Duration)>,
    /// The same, in place of what the response states.
    pub forced_lifetimes: Vec<(RangeInclusive<u16>, Duration)>,
    /// The longest lifetime that is guessed from `Last-Modified`. By default none is.
    pub max_heuristic_lifetime: Duration,
    /// How long a stale response is served while it is refreshed, unless it says so itself.
    pub stale_while_revalidate: Duration,
    /// How long a stale response stands in for a failure, unless it says so itself.
    pub stale_if_error: Duration,
    /// How long a request waits for another's fetch of the same response. Ten seconds by default.
    pub max_wait: Duration,
    /// Whether a request's own `Cache-Control` and `Pragma` count. They do by default.
    pub obey_clients: bool,
}

impl Default for CachePolicy {
    fn default() -> Self {
        Self {
            bypass: false,
            query: QueryKey::default(),
            key_headers: Vec::new(),
            key_cookies: Vec::new(),
            ignores_other_cookies: false,
            default_lifetimes: Vec::new(),
            forced_lifetimes: Vec::new(),
            max_heuristic_lifetime: Duration::ZERO,
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            max_wait: Duration::from_secs(10),
            obey_clients: true,
        }
    }
}

impl CachePolicy {
    /// Whether a response with `status` can be stored at all. The others speak of one request: its syntax, size,
    /// credentials, rate, range or conditions. Storing them would let any client spoil a URL for the rest.
    pub const fn can_store(status: u16) -> bool {
        !matches!(
            status,
            ..200 | 206 | 304 | 400 | 401 | 406..=408 | 411..=413 | 415..=417 | 421 | 425 | 426 | 428 | 429 | 431
        )
    }
}

/// What of the query is in the key; by default all of it, as written. The upstream gets all of it in any case.
///
/// Names are compared as written, and one that ends in `*` stands for all that start so.
#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueryKey {
    /// Orders the parameters by name. Those of one name keep their order.
    pub sort: bool,
    /// Leaves these out.
    pub ignore: Vec<String>,
    /// Leaves all others out.
    pub only: Option<Vec<String>>,
}

impl QueryKey {
    /// Gives `write` the pieces of the key's form of `query`, with the `?` unless nothing is left.
    #[doc(hidden)]
    #[inline]
    pub fn write(&self, query: Option<&str>, mut write: impl FnMut(&str)) {
        let Some(query) = query else { return };
        if !self.sort && self.ignore.is_empty() && self.only.is_none() {
            write("?");
            return write(query);
        }
        let mut kept: Vec<_> = query.split('&').filter(|pair| self.keeps(pair)).collect();
        if self.sort {
            kept.sort_by_key(|pair| name_of(pair));
        }
        for (at, pair) in kept.into_iter().enumerate() {
            write(if at == 0 { "?" } else { "&" });
            write(pair);
        }
    }

    fn keeps(&self, pair: &str) -> bool {
        let name = name_of(pair);
        let fits =
            |wanted: &String| wanted.strip_suffix('*').map_or(wanted == name, |it| name.starts_with(it));
        // Some upstreams also split at `;`, and would find a parameter hidden in one that the key leaves out.
        let may_hide_another = pair.contains(';') && self.only.as_ref().is_none_or(|only| !only.is_empty());
        // Likewise they decode `%70age` to `page`.
        let may_be_disguised = name.contains('%') && self.only.as_ref().is_some_and(|only| !only.is_empty());
        let is_named =
            !self.ignore.iter().any(fits) && self.only.as_ref().is_none_or(|it| it.iter().any(fits));
        !pair.is_empty() && (is_named || may_hide_another || may_be_disguised)
    }
}

fn name_of(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name)
}

/// FNV-1a. It only tells one zone's own policies apart.
struct Fnv(u64);

impl Hasher for Fnv {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
