//! Host names and wildcards, and the map that finds the best match for a request's host.

use std::{collections::hash_map::Entry, fmt, str::FromStr};

use foldhash::HashMap;
use phasegate_http_head::host;
use phasegate_module::{Text, config::ConfigError};
use serde::{Deserialize, Deserializer};

/// Finds a value by host name: an exact name first, then the longest wildcard, then the catch-all.
pub struct HostMap<T> {
    exact: HashMap<Text, T>,
    /// By the name after `*.`.
    wildcards: HashMap<Text, T>,
    any: Option<T>,
}

impl<T> Default for HostMap<T> {
    fn default() -> Self {
        Self { exact: HashMap::default(), wildcards: HashMap::default(), any: None }
    }
}

impl<T> HostMap<T> {
    /// An empty map with room for this many exact names.
    pub fn with_capacity(names: usize) -> Self {
        Self { exact: HashMap::with_capacity_and_hasher(names, Default::default()), ..Self::default() }
    }

    /// Each value, once for each of its patterns.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.exact.values().chain(self.wildcards.values()).chain(&self.any)
    }

    /// Adds `value` under `pattern`, unless that is taken: then it returns what is there.
    pub fn insert(&mut self, pattern: &HostPattern, value: T) -> Result<(), &T> {
        let entry = match pattern {
            HostPattern::Exact(name) => self.exact.entry(name.clone()),
            HostPattern::Below(name) => self.wildcards.entry(name.clone()),
            HostPattern::Any => {
                let is_taken = self.any.is_some();
                let holder = self.any.get_or_insert(value);
                return if is_taken { Err(holder) } else { Ok(()) };
            }
        };
        match entry {
            Entry::Occupied(taken) => Err(taken.into_mut()),
            Entry::Vacant(free) => {
                free.insert(value);
                Ok(())
            }
        }
    }

    /// What was added under exactly this pattern.
    pub fn holder(&self, pattern: &HostPattern) -> Option<&T> {
        match pattern {
            HostPattern::Exact(name) => self.exact.get(name),
            HostPattern::Below(name) => self.wildcards.get(name),
            HostPattern::Any => self.any.as_ref(),
        }
    }

    /// Whether any pattern starts with `*.`.
    pub fn has_wildcards(&self) -> bool {
        !self.wildcards.is_empty()
    }

    /// The other wildcards that cover all of `pattern`, the narrowest first. Each is given by its name after `*.`.
    pub fn wildcards_over<'a>(&'a self, pattern: &'a HostPattern) -> impl Iterator<Item = (&'a str, &'a T)> {
        let name = match pattern {
            HostPattern::Exact(name) | HostPattern::Below(name) => &**name,
            HostPattern::Any => "",
        };
        let domains = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        domains.filter_map(|domain| Some((domain, self.wildcards.get(domain)?)))
    }

    /// The value for `host`, which is in normal form. A wildcard covers any number of labels.
    #[inline]
    pub fn find(&self, host: &str) -> Option<&T> {
        self.find_within(host, usize::MAX)
    }

    /// Like [`Self::find`], but a wildcard covers at most `labels` labels; in a certificate that is one.
    #[inline]
    pub fn find_within(&self, host: &str, labels: usize) -> Option<&T> {
        let by_wildcard = || {
            let labels = if self.wildcards.is_empty() { 0 } else { labels };
            host.match_indices('.').take(labels).find_map(|(dot, _)| self.wildcards.get(&host[dot + 1..]))
        };
        self.exact.get(host).or_else(by_wildcard).or(self.any.as_ref())
    }
}

/// One entry of a zone's `hosts`, in normal form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostPattern {
    /// `shop.example`
    Exact(Text),
    /// `*.shop.example`, held without the `*.`. It does not cover `shop.example` itself.
    Below(Text),
    /// `*`
    Any,
}

impl FromStr for HostPattern {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let written = match text.trim() {
            "*" => return Ok(Self::Any),
            "_" => return Err(ConfigError::new(r#""_" is not a catch-all here; write "*""#)),
            written => written,
        };
        let below = written.strip_prefix("*.");
        let mut name = String::new();
        let is_valid =
            host::normalize(below.unwrap_or(written).as_bytes(), &mut name).is_ok() && !name.is_empty();
        let has_port = written.rsplit(']').next().is_some_and(|tail| tail.contains(':'));
        let advice = match () {
            () if is_valid && has_port => "leave out the port: a zone serves its hosts on every listener",
            () if is_valid && below.is_some() => return Ok(Self::Below(name.into())),
            () if is_valid => return Ok(Self::Exact(name.into())),
            () if !written.is_ascii() => "write an international name in its xn-- form",
            () => r#"write it like "shop.example", "*.shop.example" or "*""#,
        };
        Err(ConfigError::new(format!("{text:?} is not a host; {advice}")))
    }
}

impl<'de> Deserialize<'de> for HostPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Below(name) => write!(f, "*.{name}"),
            Self::Any => f.write_str("*"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_pattern_wins() {
        let mut map = HostMap::default();
        for pattern in ["*", "*.example", "*.shop.example", "A.Shop.Example."] {
            map.insert(&pattern.parse().unwrap(), pattern).unwrap();
        }
        assert_eq!(map.find("a.shop.example"), Some(&"A.Shop.Example."));
        assert_eq!(map.find("b.a.shop.example"), Some(&"*.shop.example"));
        assert_eq!(map.find("shop.example"), Some(&"*.example"));
        assert_eq!(map.find("example"), Some(&"*"));
        assert_eq!(map.find_within("b.a.shop.example", 1), Some(&"*"));
    }

    #[test]
    fn a_taken_pattern_keeps_its_holder() {
        let mut map = HostMap::default();
        for pattern in ["*", "*.a", "a"] {
            assert_eq!(map.insert(&pattern.parse().unwrap(), 1), Ok(()));
            assert_eq!(map.insert(&pattern.parse().unwrap(), 2), Err(&1));
        }
    }

    #[test]
    fn what_no_request_could_match_is_refused() {
        for bad in ["", "_", "a:80", "http://a", "a/b", "a.*", "*a.b", "*.*.a", "bücher.example"] {
            assert!(bad.parse::<HostPattern>().is_err(), "{bad}");
        }
    }
}
