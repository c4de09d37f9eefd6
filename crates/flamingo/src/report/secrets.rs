//! Keeps credentials out of reports, which get attached to tickets and kept by CI. They are known by their names, and
//! by their values wherever an answer repeats one.

use phasegate_traffic::is_credential;
use serde::{Deserialize, Serialize};

use crate::{message::text, play::Played};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Secrets {
    pub(super) are_shown: bool,
    values: Vec<String>,
}

impl Secrets {
    pub(crate) fn new(are_shown: bool, mut values: Vec<String>) -> Self {
        // A shorter one would be found in all kinds of text.
        values.retain(|value| value.len() >= 6);
        values.sort_by(|one, other| (other.len(), other).cmp(&(one.len(), one)));
        values.dedup();
        Self { are_shown, values }
    }

    pub(crate) fn with_those_of(&self, sides: &[&Played]) -> Self {
        let mut values = self.values.clone();
        for Played { request, outcome, .. } in sides {
            for (_, value) in request.headers.0.iter().filter(|(name, _)| is_credential(name)) {
                let value = text(value);
                // `Bearer VALUE`, or `a=VALUE; b=VALUE`.
                let last = |part: &str| {
                    part.trim().trim_end_matches('=').rsplit([' ', '=']).next().map(String::from)
                };
                values.extend(value.split(';').filter_map(last));
            }
            for written in [text(&request.target), text(&request.body[..request.body.len().min(65536)])] {
                values.extend(named(&written).into_iter().map(|range| written[range].to_string()));
            }
            let fields = outcome.iter().flat_map(|view| &view.fields);
            values.extend(fields.filter(|(field, _)| is_secret_field(field)).map(|(_, value)| value.clone()));
        }
        Self::new(self.are_shown, values)
    }

    /// The value of `field`, fit for a report.
    pub(crate) fn show(&self, field: &str, value: &str) -> String {
        if self.hides(field) {
            return format!("[hidden, {} bytes]", value.len());
        }
        self.replace(value, "[hidden]")
    }

    pub(super) fn hides(&self, field: &str) -> bool {
        !self.are_shown && is_secret_field(field)
    }

    pub(super) fn replace(&self, written: &str, mask: &str) -> String {
        if self.are_shown {
            return written.into();
        }
        let mut ranges = named(written);
        for value in &self.values {
            ranges.extend(written.match_indices(value).map(|(at, _)| at..at + value.len()));
        }
        ranges.sort_by_key(|range| range.start);
        let (mut out, mut used) = (String::new(), 0);
        for range in ranges {
            if range.start >= used {
                out.extend([&written[used..range.start], mask]);
            }
            used = used.max(range.end);
        }
        out + &written[used..]
    }
}

/// A cookie's attributes are no secret.
fn is_secret_field(field: &str) -> bool {
    is_credential(field) && !(field.starts_with("cookie.") && field.contains(';'))
}

/// Finds the values in `token=VALUE`, `"token": "VALUE"` and `Authorization: VALUE`.
fn named(text: &str) -> Vec<std::ops::Range<usize>> {
    let mut found: Vec<std::ops::Range<usize>> = Vec::new();
    for (at, separator) in text.match_indices(['=', ':']) {
        let before = text[..at].strip_suffix(['"', '\'']).unwrap_or(&text[..at]);
        let name =
            before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next().unwrap_or("");
        if found.last().is_some_and(|last| at < last.end) || !is_credential(name) {
            continue;
        }
        let rest = text[at + 1..].trim_start_matches(' ');
        let (rest, ends): (_, &[char]) = match rest.strip_prefix(['"', '\'']) {
            Some(quoted) => (quoted, if rest.starts_with('"') { &['"', '\n'] } else { &['\'', '\n'] }),
            None if separator == "=" => (rest, &['&', ';', ' ', '"', '\'', '<', '\r', '\n']),
            None => (rest, &['\r', '\n', '<', '"']),
        };
        let start = text.len() - rest.len();
        found.extend(
            Some(start..start + rest.find(ends).unwrap_or(rest.len())).filter(|range| !range.is_empty()),
        );
    }
    found
}
