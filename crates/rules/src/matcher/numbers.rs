//! Sets of integers, for comparisons and `in {...}`.

use alloc::vec::Vec;

use smallvec::SmallVec;

/// The integers that a comparison accepts, as disjoint inclusive ranges in order.
pub(crate) struct NumberSet(SmallVec<[(i64, i64); 1]>);

impl NumberSet {
    pub(crate) fn new(ranges: Vec<(i64, i64)>) -> Self {
        Self(SmallVec::from_slice(&super::disjoint(ranges)))
    }

    #[inline]
    pub(crate) fn contains(&self, number: i64) -> bool {
        let at = self.0.partition_point(|&(_, last)| last < number);
        self.0.get(at).is_some_and(|&(first, _)| first <= number)
    }
}
