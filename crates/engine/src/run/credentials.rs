//! Keeps what one user was let in for out of caches: the zone's own, and that of an edge before it.

use phasegate_head::Known;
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
        let is_telling = match edit {
            Edit::Set(..) | Edit::Add(..) => step.is_some_and(|it| it.phase.info.stage == StageId::Protect),
            Edit::Remove(name) => {
                ["authorization", "proxy-authorization"]
                    .iter()
                    .any(|it| name.as_str().eq_ignore_ascii_case(it))
                    && self.exchange.request.headers.get(name.as_str()).is_some()
            }
        };
        if is_telling {
            self.note_user();
        }
    }

    /// The same for a `protect` phase that has the host verify something or ask a service. The credential may then
    /// be in any header, and the upstream may read it too.
    #[inline]
    pub(super) fn note_check(&mut self, stage: StageId) {
        let is_count = matches!(self.outbox.pending, Some((Ask::Count(_), _)));
        if stage == StageId::Protect && !is_count {
            self.note_user();
        }
    }

    /// Tells an edge that a hit there would skip a check here. `response` phases may still remove the word.
    #[cold]
    pub(super) fn warn_edge(&mut self) {
        self.exchange.response.headers.set("Phasegate-Credentials", "?1");
    }

    /// `Via` is read now, since a later phase may remove it. Its last item is our own.
    fn note_user(&mut self) {
        self.exchange.had_credentials = true;
        let mut earlier = self.exchange.request.headers.list(Known::Via).rev().skip(1);
        self.must_warn_edge |= earlier.any(|hop| hop.ends_with(b" phasegate"));
    }
}
