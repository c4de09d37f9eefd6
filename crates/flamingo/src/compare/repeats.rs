//! What each URL has shown over its requests. A short value that legacy gives twice may be chance, so one request
//! cannot tell a wrong value from the noise of other URLs. Many requests with the same two values can.
//!
//! Everything here is a digest. At each limit the smallest are kept, so the order of requests does not matter.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

#[derive(Default)]
pub(super) struct Repeats {
    urls: BTreeMap<u64, Url>,
    /// Worked out once the run is over.
    restless: OnceCell<BTreeSet<u64>>,
}

/// What one request showed, for which legacy was asked twice.
#[derive(Default)]
pub(super) struct Sighting {
    /// Where legacy gave one value twice, and new another.
    pub(super) differences: BTreeSet<u64>,
    /// The patterns in which legacy varied.
    pub(super) patterns: BTreeSet<u64>,
}

struct Url {
    requests: u64,
    /// Those that every request had.
    differences: Vec<u64>,
    /// With how many requests had each.
    patterns: BTreeMap<u64, u64>,
}

impl Repeats {
    pub(super) fn add(&mut self, url: u64, sighting: Sighting) {
        let url = self.urls.entry(url).or_insert_with(|| Url {
            requests: 0,
            differences: sighting.differences.iter().copied().take(MAX_PER_URL).collect(),
            patterns: BTreeMap::new(),
        });
        url.requests += 1;
        url.differences.retain(|kept| sighting.differences.iter().take(MAX_PER_URL).any(|it| it == kept));
        for pattern in sighting.patterns {
            *url.patterns.entry(pattern).or_default() += 1;
            if url.patterns.len() > MAX_PER_URL {
                url.patterns.pop_last();
            }
        }
        if self.urls.len() > MAX_URLS {
            self.urls.pop_last();
        }
    }

    /// Whether each of many requests for `url` had this very difference.
    pub(super) fn is_constant(&self, url: u64, difference: u64) -> bool {
        self.urls.get(&url).is_some_and(|url| url.requests >= MANY && url.differences.contains(&difference))
    }

    /// Whether most of many requests for some URL varied in `pattern`. What only ticks, as a countdown does, may
    /// stand still for a whole burst of requests.
    pub(super) fn is_restless(&self, pattern: u64) -> bool {
        let restless = self.restless.get_or_init(|| {
            let frequent = self.urls.values().filter(|url| url.requests >= MANY);
            frequent
                .flat_map(|url| url.patterns.iter().filter(|(_, times)| **times * 2 > url.requests))
                .map(|(pattern, _)| *pattern)
                .collect()
        });
        restless.contains(&pattern)
    }
}

/// Noise gives one value twice and then a certain other with a chance of at most 4/27. Eight times in a row, that
/// is under one in four million.
const MANY: u64 = 8;
const MAX_URLS: usize = 20_000;
const MAX_PER_URL: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_urls_are_kept_in_any_order() {
        let last = MAX_URLS as u64;
        for urls in [Vec::from_iter(0..=last), Vec::from_iter((0..=last).rev())] {
            let mut repeats = Repeats::default();
            for url in urls.repeat(MANY as usize) {
                repeats.add(url, Sighting { differences: [7].into(), ..Sighting::default() });
            }
            assert_eq!([0, last - 1, last].map(|url| repeats.is_constant(url, 7)), [true, true, false]);
        }
    }
}
