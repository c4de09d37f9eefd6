//! The edits of a path. Only `normal_form` touches what the others do not name.

use phasegate_http_head::path::{encode, push_escape, read_plainly, unhex, without_dot_segments};
use phasegate_module::prelude::*;

/// What is done to a path.
pub(crate) struct PathEdits {
    pub(crate) normal_form: bool,
    pub(crate) merge_slashes: bool,
    pub(crate) trailing_slash: Option<TrailingSlash>,
    pub(crate) lowercase: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum TrailingSlash {
    /// Unless the last segment has a dot, as a file's name does.
    Add,
    Remove,
}

impl PathEdits {
    pub(crate) fn is_empty(&self) -> bool {
        !(self.normal_form || self.merge_slashes || self.lowercase) && self.trailing_slash.is_none()
    }

    /// The new path as it stands in a URL, unless that is `raw`. Applying it again changes nothing.
    pub(crate) fn apply(&self, raw: &str, normal: &str) -> Option<String> {
        if self.is_empty() {
            return None;
        }
        let mut path = String::new();
        if self.normal_form {
            encode(normal, &mut path);
        } else {
            path = without_dot_segments(raw);
        }
        Some(self.edit(&path)).filter(|edited| edited != raw)
    }

    fn edit(&self, path: &str) -> String {
        let mut out = String::with_capacity(path.len() + 1);
        let mut characters = path.chars();
        while let Some(character) = characters.next() {
            let rest = characters.as_str();
            let escaped = match (character, rest.as_bytes()) {
                ('%', &[high, low, ..]) => unhex(high, low),
                _ => None,
            };
            match escaped {
                Some(byte) if self.lowercase && byte.is_ascii_uppercase() => {
                    // After a stray `%`, a bare letter could complete another escape.
                    let is_after_percent = out.bytes().rev().take(2).any(|it| it == b'%');
                    let letter = byte.to_ascii_lowercase();
                    if is_after_percent { push_escape(letter, &mut out) } else { out.push(letter.into()) }
                }
                Some(_) => out.extend(["%", &rest[..2]]),
                None if character == '/' && self.merge_slashes && out.ends_with('/') => {}
                None if self.lowercase => out.push(character.to_ascii_lowercase()),
                None => out.push(character),
            }
            if escaped.is_some() {
                characters.nth(1);
            }
        }
        let is_file = read_plainly(path).rsplit('/').next().is_some_and(|name| name.contains('.'));
        match self.trailing_slash {
            Some(TrailingSlash::Add) if !is_file && !out.ends_with('/') => out.push('/'),
            Some(TrailingSlash::Remove) => out.truncate(out.trim_end_matches('/').len().max(1)),
            _ => {}
        }
        out
    }
}
