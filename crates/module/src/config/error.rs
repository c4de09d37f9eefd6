//! Mistakes in a config, and the suggestion for a misspelled name.

use alloc::{
    format,
    string::{String, ToString},
    vec::Vec,
};
use core::{fmt, ops::Range};

use super::Spanned;

/// A mistake in the config. The host adds the file, the line and the text.
///
/// A message is lower case, quotes the user's text, and says what to do next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    message: String,
    span: Option<Range<usize>>,
    within: Option<Range<usize>>,
    unknown: bool,
}

impl ConfigError {
    /// An error about the module's table as a whole. [`Spanned::error`] is more precise.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), span: None, within: None, unknown: false }
    }

    /// `name` is not a `kind` of thing that this build knows. The message suggests the nearest `valid` name.
    pub fn unknown<'a>(kind: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> Self {
        let valid: Vec<&str> = valid.into_iter().collect();
        let advice = match nearest(name, valid.iter().copied()) {
            Some(nearest) => format!("; did you mean {nearest:?}?"),
            None if valid.is_empty() => "; there is none to choose from".into(),
            None if valid.len() > 24 => String::new(),
            None => format!("; expected one of: {}", valid.join(", ")),
        };
        Self { unknown: true, ..Self::new(format!("unknown {kind} {name:?}{advice}")) }
    }

    /// Points the error at `value`, unless it already points somewhere.
    #[must_use]
    pub fn at<T>(mut self, value: &Spanned<T>) -> Self {
        self.span.get_or_insert_with(|| value.span());
        self
    }

    /// Narrows the error to these bytes of the string value that it points at.
    #[must_use]
    pub fn within(self, bytes: Range<usize>) -> Self {
        Self { within: Some(bytes), ..self }
    }

    /// The bytes of the file that the error points at.
    #[doc(hidden)]
    pub fn span(&self) -> Option<Range<usize>> {
        self.span.clone()
    }

    /// What [`Self::within`] was given.
    #[doc(hidden)]
    pub fn span_within(&self) -> Option<Range<usize>> {
        self.within.clone()
    }

    /// Whether the config names something that this build does not know, as a newer one might.
    #[doc(hidden)]
    pub fn is_unknown(&self) -> bool {
        self.unknown
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl core::error::Error for ConfigError {}

impl serde::de::Error for ConfigError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        Self::unknown("key", field, expected.iter().copied())
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::unknown("value", variant, expected.iter().copied())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("the key {field:?} is missing"))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::new(format!("the key {field:?} is given twice"))
    }
}

/// The `valid` name that `name` most likely misspells, if any is close.
#[doc(hidden)]
pub fn nearest<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.is_empty() || name.len() > 128 {
        return None;
    }
    let name = name.to_ascii_lowercase();
    let scored = valid.into_iter().map(|valid| (distance(name.as_bytes(), valid.as_bytes()), valid));
    let is_close = |&(distance, valid): &(usize, &str)| {
        let is_part = name.len().min(valid.len()) >= 3 && (valid.contains(&name) || name.contains(valid));
        is_part || distance <= name.len().max(valid.len()).div_ceil(3)
    };
    scored.filter(is_close).min_by_key(|&(distance, _)| distance).map(|(_, valid)| valid)
}

/// Edits between two names, a swap of neighbours counting as one. The crates that offer this need `std`.
fn distance(from: &[u8], to: &[u8]) -> usize {
    let mut rows: [Vec<usize>; 3] = core::array::from_fn(|_| (0..=to.len()).collect());
    for i in 1..=from.len() {
        rows.rotate_left(1);
        let [before, previous, row] = &mut rows;
        row[0] = i;
        for j in 1..=to.len() {
            let replace = previous[j - 1] + usize::from(from[i - 1] != to[j - 1]);
            row[j] = replace.min(previous[j] + 1).min(row[j - 1] + 1);
            if i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1] {
                row[j] = row[j].min(before[j - 2] + 1);
            }
        }
    }
    rows[2][to.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_close_names_are_suggested() {
        let valid = ["when", "action", "status", "header_timeout"];
        assert_eq!(nearest("wehn", valid), Some("when"));
        assert_eq!(nearest("Acton", valid), Some("action"));
        assert_eq!(nearest("timeout", valid), Some("header_timeout"));
        assert_eq!(nearest("colour", valid), None);
    }
}
