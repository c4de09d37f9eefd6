//! What the cache did with a request, for `Cache-Status`, metrics and the log.

use std::{cell::RefCell, io::Write};

use phasegate_http_head::Headers;

/// Where a response came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Served {
    /// From a fresh entry.
    Hit,
    /// From an entry past its lifetime.
    Stale,
    /// From another request's fetch.
    Collapsed,
    /// From an entry that the upstream confirmed.
    Revalidated,
    /// From the upstream, after a lookup.
    Miss,
    /// From the upstream, without a lookup.
    Bypass,
}

impl Served {
    /// In the order of their numbers.
    pub const ALL: [Self; 6] =
        [Self::Hit, Self::Stale, Self::Collapsed, Self::Revalidated, Self::Miss, Self::Bypass];

    /// Its name in metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Stale => "stale",
            Self::Collapsed => "collapsed",
            Self::Revalidated => "revalidated",
            Self::Miss => "miss",
            Self::Bypass => "bypass",
        }
    }
}

/// Why the upstream was asked (RFC 9211 §2.2).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Why {
    /// The zone or the request keeps it from the cache.
    Bypass,
    /// Its method is not cached.
    Method,
    /// Nothing is stored for its URL.
    UriMiss,
    /// Only other variants are stored.
    VaryMiss,
    /// It refuses the fresh entry.
    Request,
    /// The entry is too old.
    Stale,
}

impl Why {
    fn label(self) -> &'static str {
        match self {
            Self::Bypass => "bypass",
            Self::Method => "method",
            Self::UriMiss => "uri-miss",
            Self::VaryMiss => "vary-miss",
            Self::Request => "request",
            Self::Stale => "stale",
        }
    }
}

/// Our member of `Cache-Status`.
#[derive(Clone, Copy)]
pub struct Status {
    /// Where the response came from.
    pub served: Served,
    /// `None` if the request did not go forward.
    pub why: Option<Why>,
    /// What the upstream answered, if it did.
    pub upstream_status: Option<u16>,
}

impl Status {
    /// For a request that did not go forward.
    pub fn local(served: Served) -> Self {
        Self { served, why: None, upstream_status: None }
    }

    /// For one that did.
    pub fn forwarded(served: Served, why: Why, upstream_status: Option<u16>) -> Self {
        Self { served, why: Some(why), upstream_status }
    }

    /// Adds it after those of the caches nearer to the origin. `stored` is the age and the `ttl` of an entry.
    #[inline]
    pub fn write(self, name: &str, stored: Option<(u64, i64)>, headers: &mut Headers) {
        LINE.with_borrow_mut(|line| {
            if let Some((age, _)) = stored {
                line.clear();
                _ = write!(line, "{age}");
                headers.append("Age", &line);
            }
            line.clear();
            line.extend_from_slice(name.as_bytes());
            match self.why {
                None => line.extend_from_slice(b"; hit"),
                Some(why) => _ = write!(line, "; fwd={}", why.label()),
            }
            if let Some(status) = self.upstream_status {
                _ = write!(line, "; fwd-status={status}");
            }
            if let Some((_, ttl)) = stored {
                _ = write!(line, "; ttl={ttl}");
                line.extend_from_slice(match self.served {
                    Served::Miss | Served::Revalidated => b"; stored",
                    Served::Collapsed => b"; collapsed",
                    Served::Stale if self.why.is_some() => b"; detail=stale-if-error",
                    _ => b"",
                });
            }
            headers.append("Cache-Status", &line);
        });
    }
}

thread_local! {
    static LINE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}
