use phasegate_head::path::{encode, normalize};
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
        let is_file = normal.rsplit('/').next().is_some_and(|name| name.contains('.'));
        let wanted = self.edit(normal, is_file);
        if !self.normal_form {
            // The client's escapes stay, unless they hide something from an edit, as %41 does an upper-case A.
            let (edited, mut meaning) = (self.edit(raw, is_file), String::new());
            normalize(&edited, &mut meaning);
            if meaning == wanted {
                return (edited != raw).then_some(edited);
            }
        }
        let mut encoded = String::new();
        encode(&wanted, &mut encoded);
        (encoded != raw).then_some(encoded)
    }

    fn edit(&self, path: &str, is_file: bool) -> String {
        let (mut out, mut escape_ends) = (String::with_capacity(path.len() + 1), 0);
        for (at, character) in path.char_indices() {
            if let [b'%', high, low, ..] = path.as_bytes()[at..]
                && high.is_ascii_hexdigit()
                && low.is_ascii_hexdigit()
            {
                escape_ends = at + 3;
            }
            match character {
                '/' if self.merge_slashes && out.ends_with('/') => {}
                _ if self.lowercase && at >= escape_ends => out.push(character.to_ascii_lowercase()),
                _ => out.push(character),
            }
        }
        match self.trailing_slash {
            Some(TrailingSlash::Add) if !is_file && !out.ends_with('/') => out.push('/'),
            Some(TrailingSlash::Remove) => out.truncate(out.trim_end_matches('/').len().max(1)),
            _ => {}
        }
        out
    }
}
