//! When a zone that serves hands one request to the legacy proxy after all.

use phasegate_head::path::{self, Reading};
use phasegate_module::input::Facts;

use super::Run;
use crate::Zone;

/// Why a [`Run`] needs the legacy proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FallbackCause {
    /// The zone's `legacy_when` holds.
    Rule,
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

    /// Checks the zone's `legacy_when`. Call it between [`Self::admit`] and [`Self::start`].
    pub fn apply_legacy_when(&mut self, zone: &Zone) {
        let Some(rule) = zone.migration.as_ref().and_then(|migration| migration.legacy_when.as_ref()) else {
            return;
        };
        let reading = path::normalize(self.exchange.request.raw_path(), &mut self.exchange.path);
        if reading == Reading::Invalid {
            return self.refuse(&zone.plan, 400);
        }
        if !rule.holds(Facts::new(&self.exchange)) {
            return;
        }
        self.fallback = Some(FallbackCause::Rule);
        // We read /admin/..;/checkout as /checkout, but the legacy proxy gets it as written and reads it as a
        // path under /admin. The zone's protection must then pass the path that the legacy proxy will see.
        let written = self.exchange.request.raw_path();
        match (written != self.exchange.path).then(|| path::read_plainly(written)) {
            Some(theirs) if theirs != self.exchange.path => self.exchange.path = theirs,
            _ => self.next = zone.plan.answer_at,
        }
    }

    /// Phases run after `legacy_when` only to judge the path as the legacy proxy reads it. A path that they set
    /// must be read that way too, where `..;` is a name, or it would lead them away from what is to be judged.
    pub(super) fn is_judged_as_legacy_reads(&self) -> bool {
        self.fallback == Some(FallbackCause::Rule)
    }

    /// Whether the phases judged one path, and the legacy proxy would resolve the request's own bytes to another.
    /// An upstream is sent the normal form in that case, but a fallback changes no byte.
    pub(super) fn would_mislead_legacy(&self, cause: FallbackCause) -> bool {
        let (written, mut normal) =
            (self.exchange.received_target().split('?').next().unwrap_or_default(), String::new());
        cause != FallbackCause::Rule
            && path::normalize(written, &mut normal) == Reading::Ambiguous
            && path::read_plainly(written) != normal
    }
}
