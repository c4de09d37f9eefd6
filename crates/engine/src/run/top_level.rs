//! Shows the top level's phases, up to `protect`, the request's headers without the zone's edits. Otherwise a zone could rewrite
//! whatever a rule of the operator's looks at.

use phasegate_http_head::SavedLines;
use phasegate_module::stage::StageId;

use super::Run;
use crate::plan::{Plan, Step, TopLevelView};

impl Run {
    /// Call before anything of the zone's has touched the headers.
    #[cold]
    pub(super) fn keep_view_for_top_level(&mut self, view: &TopLevelView) {
        if let Some(identity) = &view.identity {
            self.remove_identity(identity);
        }
        let mut lines = SavedLines::default();
        self.exchange.request.headers.save(&mut lines);
        self.other_headers = Some(lines.into());
    }

    /// Call before `step` is called into, and again after.
    #[inline]
    pub(super) fn swap_view_for(&mut self, plan: &Plan, step: &Step) {
        if plan.top_level_view.is_some() && step.is_top_level && step.stage() <= StageId::Protect {
            self.swap_view();
        }
    }

    pub(super) fn swap_view(&mut self) {
        let Some(other) = &mut self.other_headers else { return };
        let mut current = SavedLines::default();
        self.exchange.request.headers.save(&mut current);
        self.exchange.request.headers.restore(other);
        **other = current;
    }
}
