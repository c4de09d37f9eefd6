//! For a host that runs code of its own between stages, as NGINX does.

use phasegate_module::{ModuleValue, host::PhaseInfo, stage::StageId};

use super::{Need, Part, Run};
use crate::Plan;

impl Run {
    /// Like [`Self::advance`], but gives `None` when a request that has no answer yet has passed every phase
    /// before `stage`.
    pub fn advance_before(&mut self, plan: &Plan, stage: StageId) -> Option<Need> {
        while self.part == Part::Request && self.waiting.is_none() {
            plan.steps[..plan.response_at].get(self.next).filter(|step| step.phase.info.stage < stage)?;
            if let Some(limit) = self.take_step(plan) {
                return Some(Need::Body(limit));
            }
        }
        Some(self.advance(plan))
    }

    /// The module value `V`, as a phase would read it now.
    pub fn value<V: ModuleValue>(&self) -> Option<&V> {
        self.values.get()
    }

    /// Publishes `value` in its producer's stead.
    pub fn supply<V: ModuleValue>(&mut self, value: V) {
        self.values.push(self.outbox.spare.store(value));
    }
}

impl Plan {
    /// What each phase declares, with its module's name, in running order.
    pub fn declarations(&self) -> impl Iterator<Item = (&'static str, &PhaseInfo)> {
        self.steps.iter().map(|step| (step.phase.module, &step.phase.info))
    }
}
