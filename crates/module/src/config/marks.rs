//! Lets a module report which of its rules matched.

use core::num::NonZero;

use crate::input::Facts;

/// Lets `explain` and `diff` name the rule that matched, by file and line. A live proxy records nothing.
///
/// The conditions of `phasegate-rules` have their own. A module needs one only for rules that it matches itself,
/// and gets it from [`Setup::marks`](super::Setup::marks) or [`Setup::file_marks`](super::Setup::file_marks).
#[derive(Clone, Copy, Debug, Default)]
pub struct RuleMarks(Option<NonZero<u32>>);

impl RuleMarks {
    pub(super) fn new(list: Option<usize>) -> Self {
        Self(list.and_then(|list| NonZero::new(u32::try_from(list + 1).ok()?)))
    }

    /// Says that the rule at `position` in the list, or on that line of the file, has matched this request.
    #[inline]
    pub fn matched(self, position: usize, facts: Facts<'_>) {
        if let Some(list) = self.0 {
            let mut matched = facts.exchange.matched.borrow_mut();
            let rule = (list.get() as usize - 1, position);
            // A rule can match several readings of the path.
            if !matched.contains(&rule) {
                matched.push(rule);
            }
        }
    }
}
