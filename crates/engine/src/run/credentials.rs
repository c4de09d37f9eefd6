use phasegate_module::{
    host::{Ask, Edit},
    stage::StageId,
};

use super::Run;
use crate::Plan;

impl Run {
    /// Remembers that the request is some user's, before `edit` hides that from the cache. A module that
    /// authenticates may remove `Authorization`, and name the user to the upstream in a header of any name.
    pub(super) fn note_credentials(&mut self, plan: &Plan, edit: &Edit) {
        let step = self.next.checked_sub(1).and_then(|at| plan.steps.get(at));
        self.exchange.had_credentials |= match edit {
            Edit::Set(..) | Edit::Add(..) => step.is_some_and(|it| it.phase.info.stage == StageId::Protect),
            Edit::Remove(name) => {
                ["authorization", "proxy-authorization"]
                    .iter()
                    .any(|it| name.as_str().eq_ignore_ascii_case(it))
                    && self.exchange.request.headers.get(name.as_str()).is_some()
            }
        };
    }

    /// The same for a `protect` phase that has the host verify something or ask a service. The credential may then
    /// be in any header, and the upstream may read it too.
    #[inline]
    pub(super) fn note_check(&mut self, stage: StageId) {
        let is_count = matches!(self.outbox.pending, Some((Ask::Count(_), _)));
        self.exchange.had_credentials |= stage == StageId::Protect && !is_count;
    }
}
