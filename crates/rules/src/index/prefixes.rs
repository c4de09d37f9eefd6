//! Finds all the literals that a value starts with.

use alloc::{boxed::Box, vec::Vec};

/// Sorted literals, among which one binary search finds all that start a value.
pub(super) struct Prefixes(Box<[Entry]>);

struct Entry {
    literal: Box<[u8]>,
    /// The longest other literal that starts this one.
    parent: Option<u32>,
}

impl Prefixes {
    /// `literals` are sorted and distinct.
    pub(super) fn new<'a>(literals: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut entries = Vec::new();
        for literal in literals {
            let parent = starting(&entries, literal).next();
            entries.push(Entry { literal: literal.into(), parent });
        }
        Self(entries.into())
    }

    /// The positions of the literals that start `value`.
    pub(super) fn of(&self, value: &[u8]) -> impl Iterator<Item = u32> {
        starting(&self.0[..self.0.partition_point(|entry| *entry.literal <= *value)], value)
    }
}

/// `entries` are those that sort up to `value`. Whichever of them starts `value` also starts the last one.
fn starting(entries: &[Entry], value: &[u8]) -> impl Iterator<Item = u32> {
    let last = (entries.len() as u32).checked_sub(1);
    core::iter::successors(last, |&at| entries[at as usize].parent)
        .skip_while(|&at| !value.starts_with(&entries[at as usize].literal))
}
