//! How the headers that a zone puts on a response limit its sharing.

use std::time::Duration;

use phasegate_http_head::Headers;

use super::{said::Said, vary_names};

/// What a zone's own phases say of one response to one request. They can make it more private, and never less.
///
/// A `Set-Cookie` of theirs limits nothing: it is made anew for each request, and is never stored.
#[derive(Default)]
pub struct ZoneLimits {
    /// The request headers that the response depends on, in lower case.
    pub(crate) vary: Vec<Box<str>>,
}

impl ZoneLimits {
    /// Reads the lines that the zone sets or adds. `None` if they keep the response from shared caches.
    #[inline]
    pub fn read(lines: &Headers) -> Option<Self> {
        if lines.is_empty() {
            return Some(Self::default());
        }
        let forbids_sharing = Said::by(lines, Duration::ZERO).forbids_sharing;
        (!forbids_sharing).then(|| Self { vary: vary_names(lines).collect() })
    }

    /// Adds what `earlier` varies by, for a response that has its body.
    #[must_use]
    pub fn and_those_of(mut self, earlier: &crate::Entry) -> Self {
        self.vary.extend_from_slice(&earlier.vary);
        self
    }
}
