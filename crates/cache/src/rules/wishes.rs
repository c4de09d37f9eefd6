//! Reads a request's directives to caches.

use std::time::Duration;

use phasegate_http_head::Known;
use phasegate_module::{cache::CachePolicy, host::Exchange};

use super::{directives, is_named, seconds};

/// What a request says to caches (RFC 9111 §5.2.1), and what it shows of its sender.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Wishes {
    /// It is some user's, so only responses that are marked for shared caches are stored for it.
    pub has_credentials: bool,
    /// It has `If-None-Match`, `If-Modified-Since` or `Range`.
    pub needs_tailoring: bool,
    /// It has `Range`.
    pub has_range: bool,
    /// The upstream is asked for a slice even if the client wants the whole.
    pub asks_in_slices: bool,
    /// It is an upgrade, or has a condition that only the origin can judge.
    pub is_for_origin: bool,
    /// Its response must not be stored.
    pub no_store: bool,
    /// The upstream must not be asked.
    pub only_if_cached: bool,
    /// It takes no response that the upstream has not confirmed for it.
    pub no_cache: bool,
    pub(crate) has_cookie: bool,
    pub(crate) max_age: Option<Duration>,
    pub(crate) min_fresh: Option<Duration>,
    pub(crate) max_stale: Option<Duration>,
}

impl Wishes {
    /// Tells an upper tier of credentials that it can no longer see. From anyone else it only makes their own
    /// request more private.
    ///
    /// In a response, it tells a lower tier that this one has checked the client, which a hit there would skip.
    pub const CREDENTIALS_HEADER: &str = "Phasegate-Credentials";

    /// Reads the request in `exchange`.
    #[inline]
    pub fn of(exchange: &Exchange, policy: &CachePolicy) -> Self {
        let headers = &exchange.request.headers;
        let mut wishes = Self {
            has_credentials: has_credentials(exchange),
            has_cookie: headers.has(Known::Cookie),
            is_for_origin: exchange.request.wants_tunnel(),
            no_cache: exchange.is_drafted && exchange.draft.borrow().cache_terms.refreshes,
            asks_in_slices: exchange.is_drafted && exchange.draft.borrow().cache_terms.asks_in_slices,
            ..Self::default()
        };
        for header in headers.iter().filter(|header| header.known.is_none()) {
            let is = |name| is_named(header.name, name);
            match header.name.first().map(u8::to_ascii_lowercase) {
                // Only some upstreams read `If_None_Match`, so nothing is known of their answer to it.
                Some(b'i') if is("if-none-match") || is("if-modified-since") => {
                    wishes.needs_tailoring = true;
                    wishes.is_for_origin |= header.name.contains(&b'_');
                }
                Some(b'i') if is("if-match") || is("if-unmodified-since") => wishes.is_for_origin = true,
                Some(b'r') if is("range") => (wishes.needs_tailoring, wishes.has_range) = (true, true),
                Some(b'c') if policy.obey_clients && is("cache-control") => wishes.read(header.value),
                Some(b'p')
                    if policy.obey_clients && is("pragma") && headers.get("cache-control").is_none() =>
                {
                    wishes.no_cache |= header.value.eq_ignore_ascii_case(b"no-cache");
                }
                _ => {}
            }
        }
        wishes
    }

    /// For judging a stored response that the upstream has confirmed, and that was thus made for no session.
    #[must_use]
    pub fn without_cookie(self) -> Self {
        Self { has_cookie: false, ..self }
    }

    fn read(&mut self, cache_control: &[u8]) {
        for (name, argument) in directives(cache_control) {
            let time = argument.and_then(seconds);
            match &*name {
                b"no-store" => self.no_store = true,
                b"no-cache" => self.no_cache = true,
                b"only-if-cached" => self.only_if_cached = true,
                b"max-age" if time == Some(Duration::ZERO) => self.no_cache = true,
                b"max-age" => self.max_age = time,
                b"min-fresh" => self.min_fresh = time,
                b"max-stale" => self.max_stale = if argument.is_some() { time } else { Some(Duration::MAX) },
                _ => {}
            }
        }
    }
}

#[inline]
pub(crate) fn has_credentials(exchange: &Exchange) -> bool {
    const NAMES: [&str; 3] = ["authorization", "proxy-authorization", "phasegate-credentials"];
    exchange.had_credentials
        || exchange.client_certificate.is_some()
        || exchange.request.headers.iter().any(|header| NAMES.iter().any(|name| is_named(header.name, name)))
}
