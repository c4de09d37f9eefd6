//! Compares a string with a literal, a wildcard, a set or a regex.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::{cmp::Ordering, ops::RangeInclusive};

use memchr::{arch::all::packedpair::Pair, memmem};
use smallvec::SmallVec;

use super::{Regex, StringSet, regex::Opening};

/// What a string is compared with. Matching takes time linear in the string's length.
pub(crate) enum Pattern {
    Literal {
        place: Place,
        bytes: SmallVec<[u8; 24]>,
        /// The position of the byte that is likely the rarest.
        rare: u8,
    },
    /// Holds if the string compares to these bytes in one of these ways.
    Order(RangeInclusive<Ordering>, Box<[u8]>),
    /// What lies between the stars, in two pieces or more.
    Wildcard(Box<[Vec<u8>]>),
    Set(Arc<StringSet>),
    Regex(Opening, Arc<Regex>),
}

/// Where in a string a literal must stand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Whole,
    Start,
    End,
    Anywhere,
}

impl Place {
    pub(crate) fn new(at_start: bool, at_end: bool) -> Self {
        match (at_start, at_end) {
            (true, true) => Self::Whole,
            (true, false) => Self::Start,
            (false, true) => Self::End,
            (false, false) => Self::Anywhere,
        }
    }

    pub(crate) fn is_at_start(self) -> bool {
        matches!(self, Self::Whole | Self::Start)
    }

    pub(crate) fn is_at_end(self) -> bool {
        matches!(self, Self::Whole | Self::End)
    }
}

impl Pattern {
    pub(crate) fn literal(place: Place, bytes: &[u8]) -> Self {
        let rare = Pair::new(bytes).map_or(0, |pair| pair.index1());
        Self::Literal { place, bytes: SmallVec::from_slice(bytes), rare }
    }

    /// `pieces` are what lies between the stars.
    pub(crate) fn wildcard(pieces: Vec<Vec<u8>>) -> Self {
        match &pieces.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
            [whole] => Self::literal(Place::Whole, whole),
            [start, []] => Self::literal(Place::Start, start),
            [[], end] => Self::literal(Place::End, end),
            [[], middle, []] => Self::literal(Place::Anywhere, middle),
            _ => Self::Wildcard(pieces.into()),
        }
    }

    pub(crate) fn regex(regex: Arc<Regex>) -> Self {
        Self::Regex(regex.opening, regex)
    }

    #[inline]
    pub(crate) fn matches(&self, value: &[u8]) -> bool {
        match self {
            Self::Literal { place, bytes, rare } => {
                let Some(spare) = value.len().checked_sub(bytes.len()) else { return false };
                let rare = usize::from(*rare);
                match place {
                    Place::Whole => spare == 0 && stands_at(0, value, bytes, rare),
                    Place::Start => stands_at(0, value, bytes, rare),
                    Place::End => stands_at(spare, value, bytes, rare),
                    Place::Anywhere => contains(value, bytes, rare),
                }
            }
            Self::Order(orders, bytes) => orders.contains(&value.cmp(bytes)),
            Self::Wildcard(pieces) => matches_wildcard(value, pieces).is_some(),
            Self::Set(set) => set.contains(value),
            Self::Regex(opening, regex) => opening.admits(value) && regex.matches(value),
        }
    }
}

/// The rare byte settles nearly every miss without a call to `memcmp`.
#[inline]
fn stands_at(start: usize, value: &[u8], literal: &[u8], rare: usize) -> bool {
    let part = &value[start..start + literal.len()];
    part.get(rare) == literal.get(rare) && part == literal
}

/// `value` is at least as long as `literal`.
fn contains(value: &[u8], literal: &[u8], rare: usize) -> bool {
    let Some(&byte) = literal.get(rare) else { return true };
    // A prepared searcher would cost each rule some 300 bytes, and making one pays only for a long value.
    if value.len() > 512 {
        return memmem::find(value, literal).is_some();
    }
    let starts = value.len() - literal.len() + 1;
    memchr::memchr_iter(byte, &value[rare..rare + starts]).any(|start| value[start..].starts_with(literal))
}

/// Taking each piece at its first place leaves the most room for the next, so nothing is tried twice.
fn matches_wildcard(value: &[u8], pieces: &[Vec<u8>]) -> Option<()> {
    let [first, middle @ .., last] = pieces else { return None };
    let mut rest = value.strip_prefix(&first[..])?.strip_suffix(&last[..])?;
    for piece in middle {
        rest = &rest[memmem::find(rest, piece)? + piece.len()..];
    }
    Some(())
}
