//! The effect that makes an HTTP request.

use alloc::vec::Vec;
use core::time::Duration;

use crate::{Bytes, HeaderName, HeaderValue, HeadersRef, Text, config::Url, host::Headers};
use phasegate_http_head::{Known, RequestHead, syntax};

/// Makes an HTTP request. Any status is a result, and redirects are not followed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fetch {
    /// `GET` by default. One that is not a method's name, and `CONNECT`, fail the fetch.
    pub method: Text,
    /// Where it goes.
    pub url: Url,
    /// Empty by default, and at most 16 MiB.
    pub body: Bytes,
    /// Headers to send beside `Host`.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// The deadline for all of it: 2 s by default, at most 30 s.
    pub timeout: Duration,
    /// The largest body accepted: 1 MiB by default, at most 16 MiB.
    pub max_size: usize,
    /// Whether a body over `max_size` is left out, in place of failing the fetch. Off by default.
    pub drops_large_body: bool,
    /// How old a kept 2xx result may be: zero by default, at most a day. Unless it is zero, a zone's fetches
    /// that differ only in this and in `stale_for` share one request and its result.
    pub cache_for: Duration,
    /// How much older it may be while it is being fetched again, or if that fails: zero by default, at most a day.
    pub stale_for: Duration,
    keep_if: Option<BodyTest>,
}

#[derive(Clone, Copy, Debug)]
struct BodyTest(fn(&[u8]) -> bool);

impl PartialEq for BodyTest {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::fn_addr_eq(self.0, other.0)
    }
}

impl Eq for BodyTest {}

impl Fetch {
    /// A `GET` of `url`, with the defaults.
    pub fn get(url: Url) -> Self {
        Self::new(Text::from_static("GET"), url)
    }

    /// A request with any method. Only an idempotent one is sent again if a kept connection has closed.
    pub fn new(method: impl Into<Text>, url: Url) -> Self {
        Self {
            method: method.into(),
            url,
            body: Bytes::new(),
            headers: Vec::new(),
            timeout: Duration::from_secs(2),
            max_size: 1 << 20,
            drops_large_body: false,
            cache_for: Duration::ZERO,
            stale_for: Duration::ZERO,
            keep_if: None,
        }
    }

    /// Adds to [`Self::headers`].
    #[must_use]
    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Sets [`Self::body`].
    #[must_use]
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets [`Self::timeout`].
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets [`Self::max_size`].
    #[must_use]
    pub fn max_size(self, max_size: usize) -> Self {
        Self { max_size, ..self }
    }

    /// Sets [`Self::cache_for`].
    #[must_use]
    pub fn cache_for(self, cache_for: Duration) -> Self {
        Self { cache_for, ..self }
    }

    /// Sets [`Self::stale_for`].
    #[must_use]
    pub fn stale_for(self, stale_for: Duration) -> Self {
        Self { stale_for, ..self }
    }

    /// Sets [`Self::drops_large_body`].
    #[must_use]
    pub fn drop_large_body(self) -> Self {
        Self { drops_large_body: true, ..self }
    }

    /// Keeps a 2xx result only if its body passes `test`. Any other is treated as a 500 is: the last good result
    /// takes its place for [`Self::stale_for`]. The host runs the test, so it must be quick and must not panic.
    #[must_use]
    pub fn keep_if(self, test: fn(&[u8]) -> bool) -> Self {
        Self { keep_if: Some(BodyTest(test)), ..self }
    }

    /// The head that a host sends. `None` if the request cannot be made.
    #[doc(hidden)]
    pub fn head(&self) -> Option<RequestHead> {
        if !syntax::is_token(self.method.as_bytes())
            || &*self.method == "CONNECT"
            || self.body.len() > 16 << 20
        {
            return None;
        }
        let mut head = RequestHead::default();
        head.method = (*self.method).into();
        head.target = self.url.target().into();
        for (name, value) in self.headers.iter().filter(|(name, _)| !name.is_reserved()) {
            head.headers.append(name.as_str(), value.as_bytes());
        }
        if !head.headers.has(Known::Host) {
            head.headers.set_known(Known::Host, self.url.authority());
        }
        if !self.body.is_empty() || matches!(&*self.method, "POST" | "PUT" | "PATCH") {
            head.headers.set_known(Known::ContentLength, alloc::format!("{}", self.body.len()));
        }
        Some(head)
    }

    /// Whether `page` may replace the last good result.
    #[doc(hidden)]
    pub fn keeps(&self, page: &Fetched) -> bool {
        (200..300).contains(&page.status) && self.keep_if.is_none_or(|test| test.0(&page.body))
    }

    /// Whether the two, of the same URL, can share one request and its result.
    #[doc(hidden)]
    pub fn is_like(&self, other: &Self) -> bool {
        let terms = |fetch: &Self| (fetch.timeout, fetch.max_size, fetch.drops_large_body, fetch.keep_if);
        self.method == other.method
            && self.headers == other.headers
            && self.body == other.body
            && terms(self) == terms(other)
    }
}

/// The result of a [`Fetch`].
#[derive(Clone, Debug)]
pub struct Fetched {
    /// The status code.
    pub status: u16,
    /// The whole body.
    pub body: Bytes,
    headers: Headers,
}

impl Fetched {
    #[doc(hidden)]
    pub fn new(status: u16, headers: Headers, body: Bytes) -> Self {
        Self { status, body, headers }
    }

    /// The response's headers.
    pub fn headers(&self) -> HeadersRef<'_> {
        HeadersRef::new(&self.headers)
    }
}
