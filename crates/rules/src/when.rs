//! A single optional condition: the `when` key of a table.

use alloc::string::String;

use phasegate_module::{
    config::{ConfigError, Setup, Spanned},
    input::Facts,
    stage::Stage,
};

use crate::RuleSet;

/// One optional condition. The default is the absent one, which always holds.
#[derive(Clone, Default)]
pub struct When(Option<RuleSet>);

impl When {
    /// Checks `source` for use in stage `S`. An error points at the place within it.
    pub fn compile<S: Stage>(
        source: Option<&Spanned<String>>,
        setup: &mut Setup,
    ) -> Result<Self, ConfigError> {
        source.map(|source| RuleSet::compile::<S, _>([source], |_| Some(source), setup)).transpose().map(Self)
    }

    /// Whether the condition holds for this request.
    #[inline]
    pub fn holds(&self, facts: Facts<'_>) -> bool {
        self.0.as_ref().is_none_or(|rule| rule.first_match(facts).is_some())
    }
}
