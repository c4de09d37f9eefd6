//! Config values that cannot be out of range.

use std::time::Duration;

use phasegate_module::config::{ConfigError, Spanned, TimeSpan};
use serde::{Deserialize, Deserializer, de::Error};

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bounded<const MIN: u32, const MAX: u32>(pub(super) u32);

impl<const MIN: u32, const MAX: u32> Bounded<MIN, MAX> {
    pub(crate) fn get(self) -> u32 {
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
pub(crate) struct Timeout(pub(crate) Duration);

pub(super) const fn seconds(seconds: u64) -> Timeout {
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

/// A blank path, as an unset variable in a template leaves, would name the config's own folder.
pub(super) fn refuse_blank_path(written: &Spanned<String>) -> Result<(), ConfigError> {
    if written.trim().is_empty() {
        return Err(written.error("this is empty; give a path, or leave the key out"));
    }
    Ok(())
}

/// What was meant as a keyword must not become the name of a log file.
pub(super) fn refuse_near_keyword(written: &Spanned<String>) -> Result<(), ConfigError> {
    let text = written.to_ascii_lowercase();
    let word = text.trim().trim_end_matches(['.', ',', ';']);
    let is_near = ["off", "stdout", "stderr", "on", "none", "true", "false", "-"].contains(&word);
    if is_near && text != "off" && text != "stdout" {
        return Err(written.error(format!(r#"write "off", "stdout", or a path such as "./{word}""#)));
    }
    Ok(())
}
