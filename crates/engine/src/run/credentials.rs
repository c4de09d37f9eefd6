//! Keeps what one user was let in for out of caches: the zone's own, and that of an edge before it.

use phasegate_http_head::{Known, Version};
use phasegate_module::host::Edit;

use super::Run;
use crate::Plan;

impl Run {
    /// Remembers that the client sent credentials, before `edit` hides that from the cache.
    pub(super) fn note_credentials(&mut self, edit: &Edit) {
        let Edit::Remove(name) = edit else { return };
        let is_credential =
            ["authorization", "proxy-authorization"].iter().any(|it| name.as_str().eq_ignore_ascii_case(it));
        self.exchange.had_credentials |=
            is_credential && self.exchange.request.headers.get(name.as_str()).is_some();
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
                Version::Http3 => "3 phasegate",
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
