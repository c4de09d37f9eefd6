//! Where each list of rules is written, so that `explain` and `diff` can name a rule's line.

use std::ops::Range;

use phasegate_module::{Text, host::RulePlaces};

/// A list of rules whose matches are reported, for hosts that explain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RuleList {
    /// The zone that has it.
    pub zone: Text,
    /// The module that has it, unless it is a key of the zone itself.
    pub module: Option<&'static str>,
    /// Where its rules are written.
    pub at: RulesAt,
}

/// Where the rules of a [`RuleList`] are written.
#[derive(Clone, Debug)]
pub enum RulesAt {
    /// At these bytes of the zone's config.
    Config(Vec<Range<usize>>),
    /// In the file of this name. A rule's position is its line.
    File(String),
}

impl From<RulePlaces<'_>> for RulesAt {
    fn from(places: RulePlaces<'_>) -> Self {
        match places {
            RulePlaces::Config(spans) => Self::Config(spans.collect()),
            RulePlaces::File(name) => Self::File(name.into()),
        }
    }
}
