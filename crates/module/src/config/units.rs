//! Durations, sizes and status codes, as a config writes them.

use alloc::format;
use core::{fmt, str::FromStr, time::Duration};

use serde::de::{Deserialize, Deserializer, Error, Visitor};

use super::ConfigError;

/// A length of time, written like `"250ms"`, `"10s"`, `"1m30s"`, `"2h"` or `"7d"`. At most 366 days.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeSpan(pub Duration);

impl FromStr for TimeSpan {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        const DAY: u64 = 86_400_000;
        let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("min", 60_000), ("h", 3_600_000), ("d", DAY)];
        match sum_of_units(text, &units) {
            Some(millis) if millis <= 366 * DAY => Ok(Self(Duration::from_millis(millis))),
            Some(_) => Err(ConfigError::new(format!("{text:?} is longer than the limit of 366 days"))),
            None => Err(ConfigError::new(format!("{text:?} is not a duration; {TIME_ADVICE}"))),
        }
    }
}

const TIME_ADVICE: &str = r#"write a number with a unit, such as "250ms", "10s", "5m", "2h" or "7d""#;

/// A number of bytes, written as an integer or like `"64KiB"`, `"10MB"` or `"1GiB"`.
///
/// `KB`, `MB` and `GB` are powers of 1000. `K`, `M` and `G` are powers of 1024, as in NGINX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let binary = [("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30), ("t", 1 << 40)];
        let spelled = [("kib", 1 << 10), ("mib", 1 << 20), ("gib", 1 << 30), ("tib", 1 << 40)];
        let decimal = [("b", 1), ("kb", 1000), ("mb", 1_000_000), ("gb", 1_000_000_000)];
        let bytes =
            text.parse().ok().or_else(|| sum_of_units(text, [binary, spelled, decimal].as_flattened()));
        let advice = r#"write it like 512, "64KiB", "10MB" or "1GiB""#;
        bytes.map(Self).ok_or_else(|| ConfigError::new(format!("{text:?} is not a size; {advice}")))
    }
}

/// Adds up one or more numbers, each followed by a unit in any letter case.
fn sum_of_units(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let mut rest = text.trim();
    let mut sum = 0u64;
    loop {
        let (number, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let after = after.trim_start();
        let (unit, after) =
            after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
        let (_, factor) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
        sum = sum.saturating_add((number.parse::<f64>().ok()? * *factor as f64 + 0.5) as u64);
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(sum);
        }
    }
}

/// The status code of a final response: 200 to 599.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StatusCode(u16);

impl From<StatusCode> for u16 {
    fn from(status: StatusCode) -> Self {
        status.0
    }
}

impl FromStr for StatusCode {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let status = text.parse().ok().filter(|status| (200..=599).contains(status));
        status.map(Self).ok_or_else(|| ConfigError::new(format!("{text:?} is not a status from 200 to 599")))
    }
}

/// Parses a string, or an integer as if it were one, so that `per = 10` gets the advice that `"10"` does.
struct Scalar<T>(&'static str, core::marker::PhantomData<T>);

impl<T: FromStr<Err = ConfigError>> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&format!("{number}"))
    }
}

macro_rules! scalars {
    ($($type:ty: $expected:literal,)*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Scalar($expected, core::marker::PhantomData))
            }
        }
    )*};
}

scalars! {
    TimeSpan: r#"a duration such as "10s""#,
    ByteSize: r#"a size such as "64KiB""#,
    StatusCode: "a status code",
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit() {
        let millis = |text: &str| text.parse::<TimeSpan>().ok().map(|span| span.0.as_millis());
        assert_eq!(["250ms", "1m30s", "1.5 S", "0s"].map(millis), [250, 90_000, 1500, 0].map(Some));
        assert_eq!(["10", "", "s", "-1s", "1x", "367d", "1e99d", "1s2"].map(millis), [None; 8]);
    }

    #[test]
    fn sizes_tell_binary_from_decimal() {
        let bytes = |text: &str| text.parse::<ByteSize>().ok().map(|size| size.0);
        assert_eq!(["512", "64KiB", "64k", "10 MB"].map(bytes), [512, 65_536, 65_536, 10_000_000].map(Some));
        assert_eq!(["-1", "1.5", "big"].map(bytes), [None; 3]);
    }
}
