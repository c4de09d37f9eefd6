//! Reads how long responses stay fresh, by their status.

use core::{fmt, ops::RangeInclusive};

use phasegate_module::{cache::CachePolicy, prelude::*};
use serde::de::{Deserializer, Error, MapAccess, Visitor};

/// `"10m"`, or `{ 200 = "10m", 5xx = "1s", any = "1m" }`.
pub(crate) enum Lifetimes {
    Plain(TimeSpan),
    ByStatus(Vec<(Spanned<String>, TimeSpan)>),
}

impl Lifetimes {
    /// The narrowest statuses come first, so the order in the file does not matter.
    pub(crate) fn compile(&self) -> Result<Vec<(RangeInclusive<u16>, Duration)>, ConfigError> {
        let written = match self {
            Self::Plain(time) => return Ok(vec![(200..=200, time.0), (301..=302, time.0)]),
            Self::ByStatus(written) => written,
        };
        let mut lifetimes = Vec::new();
        for (key, time) in written {
            let statuses = statuses(key)?;
            if lifetimes.iter().any(|(other, _)| *other == statuses) {
                return Err(key.error("these statuses are given twice, in different spellings"));
            }
            lifetimes.push((statuses, time.0));
        }
        lifetimes.sort_by_key(|(statuses, _)| (statuses.len(), *statuses.start()));
        Ok(lifetimes)
    }
}

fn statuses(key: &Spanned<String>) -> Result<RangeInclusive<u16>, ConfigError> {
    match (key.to_ascii_lowercase().as_bytes(), key.parse()) {
        (b"any", _) => Ok(200..=599),
        (&[class @ b'2'..=b'5', b'x', b'x'], _) => {
            let first = u16::from(class - b'0') * 100;
            Ok(first..=first + 99)
        }
        (_, Ok(status @ 200..=599)) if CachePolicy::can_store(status) => Ok(status..=status),
        (_, Ok(status @ 200..=599)) => {
            Err(key
                .error(format!("a {status} speaks of one request and not of its URL, so it is never stored")))
        }
        _ => Err(key.error(format!("{:?} is not a status; write it like 200, 4xx or any", **key))),
    }
}

// An untagged enum would lose the positions that errors point at.
impl<'de> Deserialize<'de> for Lifetimes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LifetimesVisitor)
    }
}

struct LifetimesVisitor;

impl<'de> Visitor<'de> for LifetimesVisitor {
    type Value = Lifetimes;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a duration such as "10m", or a table such as { 200 = "10m", 404 = "1m" }"#)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Lifetimes, E> {
        text.parse().map(Lifetimes::Plain).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Lifetimes, A::Error> {
        core::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Lifetimes::ByStatus)
    }
}
