//! Spares a request most rules of a long list.

use alloc::collections::BTreeSet;

use phasegate_module::prelude::*;
use phasegate_rules::Shortlist;

use crate::rule::{Paths, Rule, RuleConfig};

pub(crate) struct Index {
    shortlist: Shortlist,
    /// Each [`Rule::fixed`] that occurs. A path with an escaped slash reads differently for each.
    fixed_starts: BTreeSet<usize>,
}

impl Index {
    /// `None` if trying each rule is as quick.
    pub(crate) fn new(
        configs: &[Spanned<RuleConfig>],
        rules: &[Rule],
    ) -> Result<Option<Box<Self>>, ConfigError> {
        let shortlist = Shortlist::new(configs.iter().map(|config| config.needs()))?;
        Ok(shortlist.map(|shortlist| {
            Self { shortlist, fixed_starts: rules.iter().map(|it| it.fixed).collect() }.into()
        }))
    }

    /// The positions of the rules whose prefix or regex could fit, in order.
    pub(crate) fn candidates(&self, paths: &Paths<'_>) -> Vec<usize> {
        let others: Vec<_> =
            self.fixed_starts.iter().map_while(|&fixed| paths.for_fixed_start(fixed)).collect();
        self.shortlist.candidates(others.iter().chain([paths]).flat_map(Paths::texts))
    }
}
