//! Config values that cannot be out of range.

use std::time::Duration;

use phasegate_module::config::TimeSpan;
use serde::{Deserialize, Deserializer, de::Error};

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounded<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> Bounded<MIN, MAX> {
    /// The number.
    pub fn get(self) -> u32 {
        self.0
    }
}

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Bounded<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number =
            u32::try_from(i64::deserialize(deserializer)?).ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| D::Error::custom(format!("expected a number from {MIN} to {MAX}")))
    }
}

/// A duration above zero. Elsewhere zero often means "no limit"; here it would mean "fail at once".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout(pub Duration);

/// A default timeout.
pub const fn seconds(seconds: u64) -> Timeout {
    Timeout(Duration::from_secs(seconds))
}

impl<'de> Deserialize<'de> for Timeout {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match TimeSpan::deserialize(deserializer)? {
            TimeSpan(Duration::ZERO) => {
                Err(D::Error::custom(r#"it cannot be zero; for no real limit, write "365d""#))
            }
            TimeSpan(duration) => Ok(Self(duration)),
        }
    }
}
