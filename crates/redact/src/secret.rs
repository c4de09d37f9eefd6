//! Where the secrets of one text are, and how they are cut out of it.

use std::{borrow::Cow, cmp::Reverse, ops::Range};

pub(crate) struct Secret {
    pub(crate) range: Range<usize>,
    /// What a reader would call it, in lower case.
    pub(crate) name: String,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Sure,
    /// It may as well be a preference, such as a cookie's `active`.
    Perhaps,
    /// A user and a password in base64.
    Basic,
    /// A number in JSON.
    Number,
}

impl Kind {
    /// A shorter secret is not looked for elsewhere, since it would be found by chance.
    pub(crate) const fn shortest_copy(self) -> usize {
        if matches!(self, Self::Perhaps) { 12 } else { 6 }
    }
}

/// Secrets in any order. They may overlap.
#[derive(Default)]
pub(crate) struct Found(pub(crate) Vec<Secret>);

impl Found {
    pub(crate) fn add(&mut self, range: Range<usize>, name: &[u8], kind: Kind) {
        if !range.is_empty() {
            let name = String::from_utf8_lossy(&name[..name.len().min(64)]).to_lowercase();
            self.0.push(Secret { range, name, kind });
        }
    }

    /// In order, and with those that overlap joined into the first.
    pub(crate) fn merged(mut self) -> Vec<Secret> {
        self.0.sort_by_key(|secret| (secret.range.start, Reverse(secret.range.end)));
        self.0.dedup_by(|next, first| {
            let overlaps = next.range.start < first.range.end;
            if overlaps {
                first.range.end = first.range.end.max(next.range.end);
            }
            overlaps
        });
        self.0
    }

    pub(crate) fn replace<T: AsRef<[u8]>>(
        self,
        text: &[u8],
        stand_in: impl Fn(&Secret) -> T,
    ) -> Cow<'_, [u8]> {
        if self.0.is_empty() {
            return text.into();
        }
        let mut out = Vec::with_capacity(text.len());
        let mut used = 0;
        for secret in self.merged() {
            out.extend_from_slice(&text[used..secret.range.start]);
            out.extend_from_slice(stand_in(&secret).as_ref());
            used = secret.range.end;
        }
        out.extend_from_slice(&text[used..]);
        out.into()
    }
}
