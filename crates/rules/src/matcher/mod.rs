//! The right side of a comparison, prepared for searching.

mod addresses;
mod later;
mod numbers;
mod pattern;
mod regex;
mod strings;

pub(crate) use addresses::{AddressRange, AddressSet};
pub(crate) use numbers::NumberSet;
pub(crate) use pattern::{Pattern, Place};
pub(crate) use regex::{Regex, Required};
pub(crate) use strings::StringSet;

use alloc::vec::Vec;

/// Sorts inclusive ranges and joins those that overlap.
fn disjoint<T: Copy + Ord>(mut ranges: Vec<(T, T)>) -> Vec<(T, T)> {
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        if overlaps {
            kept.1 = kept.1.max(next.1);
        }
        overlaps
    });
    ranges
}
