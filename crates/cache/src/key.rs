//! The key under which a response is stored.

use phasegate_http_head::{Known, RequestHead};
use phasegate_module::{
    cache::{QueryKey, UseCache},
    host::Exchange,
};

use crate::rules::{has_credentials, is_named};

/// All that two requests must have in common to share a response, apart from `Vary`.
///
/// It is the zone, the host, the target and a partition, each ended by a NUL, which none of the first three can
/// hold. The keys of one URL are thus neighbours in order. Keys are compared whole, never by a hash.
#[derive(Clone, Default)]
pub struct Key(pub(crate) Vec<u8>);

impl Key {
    /// The key of the request in `exchange`, as `upstream` will get it.
    pub fn new(zone: &str, upstream: &str, exchange: &Exchange, cache: &UseCache) -> Self {
        let mut key = Self::default();
        key.set(zone, upstream, exchange, cache);
        key
    }

    /// Like [`Self::new`], in the memory that it has.
    #[inline]
    pub fn set(&mut self, zone: &str, upstream: &str, exchange: &Exchange, cache: &UseCache) {
        let request = &exchange.request;
        let policy = cache.policy();
        self.set_url(zone, &exchange.host, &request.target, &policy.query);
        let (fingerprint, parts) = cache.identity();
        self.0.extend_from_slice(&fingerprint.to_le_bytes());
        self.0.extend_from_slice(&[exchange.secure.into(), has_credentials(exchange).into()]);
        for part in [upstream.as_bytes(), parts, received_path(exchange).unwrap_or("").as_bytes()] {
            self.push(part);
        }
        for header in request.headers.iter() {
            let is_keyed = match header.known {
                Some(Known::Host | Known::XForwardedHost | Known::XForwardedProto) => true,
                None if redirects_the_upstream(header.name) => true,
                _ => policy.key_headers.iter().any(|name| is_named(header.name, name)),
            };
            if is_keyed {
                let start = self.0.len() + 4;
                self.push(header.name);
                self.0[start..].make_ascii_lowercase();
                self.push(header.value);
            }
        }
        for name in &policy.key_cookies {
            cookies(request).filter(|pair| is_cookie(pair, name)).for_each(|pair| self.push(pair));
        }
    }

    /// Makes it the start that all keys of one URL share.
    #[inline]
    pub(crate) fn set_url(&mut self, zone: &str, host: &str, target: &str, query_key: &QueryKey) {
        let (path, query) = split_target(target);
        self.0.clear();
        for part in [zone, "\0", host, "\0", path] {
            self.0.extend_from_slice(part.as_bytes());
        }
        query_key.write(query, |piece| self.0.extend_from_slice(piece.as_bytes()));
        self.0.push(0);
    }

    /// A part of any bytes, which cannot run into the next.
    #[inline]
    fn push(&mut self, part: &[u8]) {
        self.0.extend_from_slice(&(part.len() as u32).to_le_bytes());
        self.0.extend_from_slice(part);
    }
}

/// The zone, the host and the target in a key.
pub(crate) fn url_of(key: &[u8]) -> [&str; 3] {
    let mut parts = key.split(|&byte| byte == 0).map(|part| str::from_utf8(part).unwrap_or(""));
    std::array::from_fn(|_| parts.next().unwrap_or(""))
}

/// The path that the client wrote, if the target has been changed since. Purges know a response by it.
#[inline]
pub(crate) fn received_path(exchange: &Exchange) -> Option<&str> {
    let received = &exchange.replaced_target;
    (!received.is_empty() && *received != exchange.request.target).then(|| split_target(received).0)
}

#[inline]
pub(crate) fn split_target(target: &str) -> (&str, Option<&str>) {
    target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)))
}

/// Headers that frameworks take for the real URL or method, and never list in `Vary`. Left out of the key, one
/// client's would choose what everybody gets.
#[inline]
fn redirects_the_upstream(name: &[u8]) -> bool {
    const STARTS: [&str; 6] =
        ["x-forwarded-", "x-original-", "x-rewrite-url", "x-host", "x-http-", "x-method-override"];
    matches!(name, [b'x' | b'X', ..])
        && STARTS.iter().any(|start| name.get(..start.len()).is_some_and(|name| is_named(name, start)))
        && !is_named(name, "x-original-forwarded-for")
}

fn cookies(request: &RequestHead) -> impl Iterator<Item = &[u8]> {
    request
        .headers
        .known(Known::Cookie)
        .flat_map(|line| line.split(|&byte| byte == b';'))
        .map(<[u8]>::trim_ascii)
}

/// Some upstreams ignore case and blanks in a cookie's name.
fn is_cookie(pair: &[u8], name: &str) -> bool {
    pair.split(|&byte| byte == b'=')
        .next()
        .is_some_and(|it| it.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
}
