//! Keeps what one user was let in for out of caches: the zone's own, and that of an edge before it.

use phasegate_http_head::{Known, Version};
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
            self.exchange.had_credentials = true;
        }
    }

    /// The same for a `protect` phase that has the host verify something or ask a service. The credential may then
    /// be in any header, and the upstream may read it too.
    #[inline]
    pub(super) fn note_check(&mut self, stage: StageId) {
        let is_count = matches!(self.outbox.pending, Some((Ask::Count(_), _)));
        if stage == StageId::Protect && !is_count {
            self.exchange.had_credentials = true;
        }
    }

    /// Tiers of caches know each other by `Via`, or by the request's id where a rule removes that. No other zone
    /// sends `Via`, since NGINX does not compress its answer to a request that has one.
    #[inline]
    pub(super) fn meet_tiers(&mut self, plan: &Plan) {
        let request = &mut self.exchange.request;
        self.is_from_edge |= request.headers.has(Known::Via)
            && request.headers.list(Known::Via).any(|hop| hop.ends_with(b" phasegate"));
        if !self.is_from_edge {
            request.headers.remove_known(Known::PhasegateCredentials);
        }
        if plan.uses_cache {
            let hop = match request.version {
                Version::Http10 => "1.0 phasegate",
                Version::Http2 => "2 phasegate",
                _ => "1.1 phasegate",
            };
            request.headers.join_known(Known::Via, ", ", Some(hop.as_bytes()));
        }
    }

    /// Tells an edge, and nobody else, that a hit there would skip a check here. `response` phases may still remove
    /// the word.
    #[inline]
    pub(super) fn warn_edge(&mut self) {
        let headers = &mut self.exchange.response.headers;
        if !self.is_from_edge {
            headers.remove_known(Known::PhasegateCredentials);
        } else if self.exchange.had_credentials {
            headers.set_known(Known::PhasegateCredentials, "?1");
        }
    }
}
