//! When a zone that serves hands one request to the legacy proxy after all.

use phasegate_http_head::path::{self, Reading};
use phasegate_module::input::Facts;

use super::Run;
use crate::{Mode, Plan, Zone};

/// Why a [`Run`] needs the legacy proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FallbackCause {
    /// The zone's `legacy_when` holds.
    Rule,
    /// The zone has `mode = "legacy"`.
    Mode,
    /// A module emitted `Fallback`.
    Module,
    /// A module that fails open has panicked.
    Panic,
}

impl Run {
    /// Whether the request goes to the legacy proxy, unless a phase up to `protect` answers it.
    pub fn falls_back(&self) -> bool {
        self.fallback.is_some()
    }

    /// Checks the zone's `mode` and `legacy_when`. Call it between [`Self::admit`] and [`Self::start`].
    pub fn apply_legacy_when(&mut self, zone: &Zone) {
        let Some(migration) = &zone.migration else { return };
        if migration.mode == Mode::Legacy {
            self.fallback = Some(FallbackCause::Mode);
            return;
        }
        let Some(rule) = &migration.legacy_when else { return };
        let reading = path::normalize(self.exchange.request.raw_path(), &mut self.exchange.path);
        if reading == Reading::Invalid {
            return self.refuse(&zone.plan, 400);
        }
        if !rule.holds(Facts::new(&self.exchange)) {
            return;
        }
        self.fallback = Some(FallbackCause::Rule);
        if !zone.plan.protects() {
            self.next = zone.plan.answer_at;
        }
    }

    /// Whether the running phase only prepares the request for `protect`, since it is the legacy proxy's. The
    /// legacy proxy gets the client's bytes, and has its own say on how they are spelled.
    pub(super) fn only_prepares(&self, plan: &Plan) -> bool {
        matches!(self.fallback, Some(FallbackCause::Rule | FallbackCause::Mode))
            && self.next <= plan.protect_at
    }
}
