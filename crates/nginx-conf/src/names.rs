//! Tables of host names, as `server_name` and `map` have them.

use std::sync::Arc;

use foldhash::HashMap;

use crate::Regex;

/// An exact name comes first, then the longest `*.name`, then the longest `name.*`, and then the regexes in order.
pub struct Names<T> {
    exact: HashMap<Box<[u8]>, T>,
    /// By what follows `*.`.
    below: HashMap<Box<[u8]>, T>,
    /// By what stands before `.*`.
    starts: HashMap<Box<[u8]>, T>,
    /// The caller tries them, since they set variables.
    pub regexes: Vec<(Arc<Regex>, T)>,
}

impl<T> Default for Names<T> {
    fn default() -> Self {
        Self {
            exact: HashMap::default(),
            below: HashMap::default(),
            starts: HashMap::default(),
            regexes: Vec::new(),
        }
    }
}

impl<T: Clone> Names<T> {
    /// Of two entries for one name, the first counts.
    pub(crate) fn add_exact(&mut self, name: &str, value: T) {
        self.exact.entry(key(name)).or_insert(value);
    }

    /// Adds a name that may be a wildcard. `.name` stands for `name` and `*.name`.
    pub(crate) fn add(&mut self, name: &str, value: T) {
        if let Some(domain) = name.strip_prefix("*.") {
            self.below.entry(key(domain)).or_insert(value);
        } else if let Some(domain) = name.strip_prefix('.').filter(|domain| !domain.is_empty()) {
            self.add_exact(domain, value.clone());
            self.below.entry(key(domain)).or_insert(value);
        } else if let Some(start) = name.strip_suffix(".*") {
            self.starts.entry(key(start)).or_insert(value);
        } else {
            self.add_exact(name, value);
        }
    }

    /// What `name`, in lower case, leads to without a regex.
    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<&T> {
        let dots = || (0..name.len()).filter(|&at| name[at] == b'.');
        self.exact
            .get(name)
            .or_else(|| {
                dots().take_while(|_| !self.below.is_empty()).find_map(|at| self.below.get(&name[at + 1..]))
            })
            .or_else(|| {
                dots()
                    .rev()
                    .take_while(|_| !self.starts.is_empty())
                    .find_map(|at| self.starts.get(&name[..at]))
            })
    }
}

fn key(name: &str) -> Box<[u8]> {
    name.to_ascii_lowercase().into_bytes().into()
}
