//! A stored response, and the requests that it fits.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use phasegate_http_head::{Headers, Known, RequestHead, ResponseHead};
use phasegate_module::{
    cache::{QueryKey, UseCache},
    host::Exchange,
};
use phasegate_redact::is_credential;

use crate::{
    Body, Freshness, Slices, ZoneLimits,
    key::received_path,
    rules::{is_named, items, same_tag, vary_names},
};

/// An upstream's response, as it was before any `error` or `response` phase.
#[derive(Clone)]
#[non_exhaustive]
pub struct Entry {
    /// Ready to be copied: it lacks only `Age`.
    pub head: ResponseHead,
    /// It may still be growing.
    pub body: Arc<Body>,
    /// When it may be used.
    pub freshness: Freshness,
    /// The request headers that it may depend on, and what its request had in them.
    pub(crate) vary: Box<[Box<str>]>,
    pub(crate) variant: Box<[u8]>,
    /// How its key holds the query, which a purge must know.
    pub(crate) query_key: QueryKey,
    pub(crate) received_path: Option<Box<str>>,
}

impl Entry {
    /// The response in `exchange`, which [`judge`](crate::judge) has found `freshness` for.
    pub fn new(
        exchange: &Exchange,
        cache: &UseCache,
        freshness: Freshness,
        limits: ZoneLimits,
        body: Arc<Body>,
        now: Duration,
    ) -> Self {
        let response = &exchange.response;
        let mut head = ResponseHead::default();
        head.reset(response.status);
        head.reason.clone_from(&response.reason);
        for header in response.headers.iter() {
            let is_own = ["age", "proxy-authenticate"].iter().any(|name| is_named(header.name, name));
            if !is_own && !header.known.is_some_and(Known::is_hop_by_hop) {
                head.headers.append(header.name, header.value);
            }
        }
        if !head.headers.has(Known::Date) {
            head.headers.set_known(Known::Date, httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + now));
        }
        let mut vary = limits.vary;
        vary.extend(vary_names(&response.headers));
        // Many upstreams compress without saying that they vary, NGINX by default among them.
        vary.extend(response.headers.get("content-encoding").map(|_| "accept-encoding".into()));
        // A page for one user often says nothing of caching.
        if freshness.is_presumed {
            vary.push(CREDENTIALS.into());
            vary.extend((!cache.policy().ignores_other_cookies).then(|| "cookie".into()));
        }
        vary.sort_unstable();
        vary.dedup();
        Self {
            head,
            body,
            freshness,
            variant: variant(&vary, &exchange.request).into(),
            vary: vary.into(),
            query_key: cache.policy().query.clone(),
            received_path: received_path(exchange).map(Into::into),
        }
    }

    /// Whether `request` has what its own had in the headers that `Vary` names (RFC 9111 §4.1).
    #[inline]
    pub fn fits(&self, request: &RequestHead) -> bool {
        let mut rest = Some(&*self.variant);
        write_variant(&self.vary, request, |piece| rest = rest.and_then(|rest| rest.strip_prefix(piece)));
        rest.is_some_and(<[u8]>::is_empty)
    }

    /// Whether it is kept apart by every header that `limits` names.
    #[inline]
    pub fn keeps(&self, limits: &ZoneLimits) -> bool {
        limits.vary.iter().all(|name| self.vary.contains(name))
    }

    /// Whether its head tells where the body ends.
    #[inline]
    pub fn has_length(&self) -> bool {
        self.head.headers.has(Known::ContentLength) || self.head.forbids_body()
    }

    /// Whether a part of its body can be fetched by itself, and be known to belong to the rest.
    pub fn is_resumable(&self) -> bool {
        Slices::can_resume(&self.head)
    }

    /// Whether it is kept apart by the request header `name`, in lower case.
    pub fn varies_by(&self, name: &str) -> bool {
        self.vary.iter().any(|own| **own == *name)
    }

    /// Whether it takes the place of `older`, which has the same key.
    pub(crate) fn replaces(&self, older: &Self) -> bool {
        older.vary != self.vary || older.variant == self.variant
    }

    /// Makes `request` ask whether this is still current (RFC 9111 §4.3.1).
    pub fn add_validators(&self, request: &mut Headers) {
        for (validator, condition) in [("etag", "If-None-Match"), ("last-modified", "If-Modified-Since")] {
            self.head.headers.get(validator).into_iter().for_each(|value| request.append(condition, value));
        }
    }

    /// Its head with the headers of `not_modified` (RFC 9111 §3.2), unless that 304 is about another body.
    pub fn updated_by(&self, not_modified: &ResponseHead) -> Option<ResponseHead> {
        let mut head = self.head.clone();
        let new = &not_modified.headers;
        if new.get("etag").zip(head.headers.get("etag")).is_some_and(|(new, old)| !same_tag(new, old)) {
            return None;
        }
        // These describe the stored bytes. An upstream that compresses on the fly weakens its ETag only on a 200.
        let fixed = ["content-length", "content-encoding", "content-range", "etag", "vary"];
        let updates = new.iter().filter(|header| !fixed.iter().any(|name| is_named(header.name, name)));
        head.headers.remove_known(Known::Date);
        head.headers.retain(|old| !updates.clone().any(|new| new.name.eq_ignore_ascii_case(old.name)));
        updates.for_each(|header| head.headers.append(header.name, header.value));
        for name in new.all("vary").flat_map(items) {
            if !vary_names(&self.head.headers).any(|known| name.eq_ignore_ascii_case(known.as_bytes())) {
                head.headers.append("Vary", name);
            }
        }
        Some(head)
    }

    pub(crate) fn has_tag(&self, tag: &str) -> bool {
        let lines = self.head.headers.all("cache-tag").chain(self.head.headers.all("surrogate-key"));
        let mut tags = lines.flat_map(|line| line.split(|byte| b", \t".contains(byte)));
        tags.any(|own| own.eq_ignore_ascii_case(tag.as_bytes()))
    }

    /// The copy that is stored: it knows its length, and holds no spare memory.
    pub(crate) fn settled(&self) -> Self {
        let mut entry = self.clone();
        if !entry.has_length() {
            entry.head.headers.set_known(Known::ContentLength, self.body.length().unwrap_or(0).to_string());
            entry.head = entry.head.clone();
        }
        entry
    }

    /// The memory that it takes beside its body.
    pub(crate) fn size(&self) -> usize {
        let headers = self.head.headers.capacity() + 20 * self.head.headers.len() + self.head.reason.len();
        let vary = self.vary.iter().map(|name| 48 + name.len()).sum::<usize>() + self.variant.len();
        let parameters = self.query_key.ignore.iter().chain(self.query_key.only.iter().flatten());
        let query_key = parameters.map(|name| 48 + name.len()).sum::<usize>();
        headers + vary + query_key + self.received_path.as_deref().map_or(0, str::len)
    }
}

pub(crate) fn variant(vary: &[Box<str>], request: &RequestHead) -> Vec<u8> {
    let mut variant = Vec::new();
    write_variant(vary, request, |piece| variant.extend_from_slice(piece));
    variant
}

/// An absent header differs from an empty one. No value holds a NUL or a line break.
#[inline]
fn write_variant(vary: &[Box<str>], request: &RequestHead, mut write: impl FnMut(&[u8])) {
    for name in vary {
        if **name == *CREDENTIALS {
            write_credentials(request, &mut write);
            continue;
        }
        let is_list = matches!(&**name, "accept-encoding" | "accept-language");
        for header in request.headers.iter().filter(|header| is_named(header.name, name)) {
            if is_list {
                items(header.value).flat_map(|item| [item, b","]).for_each(&mut write);
            } else {
                write(header.value);
            }
            // An upstream may or may not read `X_Lang` as `X-Lang`, so it is neither that nor absent.
            write(if header.name.contains(&b'_') { b"\r" } else { b"\n" });
        }
        write(b"\0");
    }
}

/// The headers in which a client may put a key that only the upstream checks. `Authorization` and `Cookie`, which are
/// known headers, have rules of their own.
fn write_credentials(request: &RequestHead, write: &mut impl FnMut(&[u8])) {
    for header in request.headers.iter().filter(|header| header.known.is_none() && is_credential(header.name))
    {
        [header.name, b":", header.value, b"\n"].into_iter().for_each(&mut *write);
    }
    write(b"\0");
}

/// Stands among the names that an entry varies by for all that tell of a secret. No header can have this name.
const CREDENTIALS: &str = "(credentials)";
