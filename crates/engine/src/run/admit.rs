//! What happens to a request before its first phase, the same in every host and for every protocol.

use phasegate_http_head::{
    Known, RequestHead, Version, host,
    path::{self, Reading},
};

use super::{Run, reentry::Pause};
use crate::{GuardedHeaders, Plan, trace::Trace};

impl Run {
    /// Checks the target and the host, and brings the host to normal form.
    /// An error is the status to [`Self::refuse`] with.
    pub fn admit(&mut self) -> Result<(), u16> {
        let request = &mut self.exchange.request;

        // RFC 9112 §3.2: exactly one Host, which only HTTP/1.0 may leave out.
        match request.headers.known(Known::Host).count() {
            0 if request.version == Version::Http10 => {}
            1 => {}
            _ => return Err(400),
        }
        let is_asterisk = request.target == "*" && request.method == "OPTIONS";
        let is_http = request.target.starts_with('/')
            || is_asterisk
            || move_authority_to_host(request).ok_or(400u16)?;
        let authority = request.headers.first(Known::Host).unwrap_or_default();
        let is_valid_host = host::normalize(authority, &mut self.exchange.host).is_ok();
        if !is_valid_host {
            self.exchange.host = host::read_leniently(authority).ok_or(400u16)?;
        }
        // An origin may cut the target at a fragment, and so serve a path that no rule saw.
        self.is_malformed = !is_http || !is_valid_host || request.target.as_bytes().contains(&b'#');
        if self.is_malformed { Err(400) } else { Ok(()) }
    }

    /// Prepares the request for the phases of `plan`.
    pub fn start(&mut self, plan: &Plan) {
        if let Some(view) = &plan.top_level_view {
            self.keep_view_for_top_level(view);
        }
        if let Some(guarded) = plan.identity_headers() {
            self.remove_identity(guarded);
        }
        self.meet_tiers(plan);
        self.modules_from = self.exchange.request.headers.mark();
        if plan.is_empty() {
            return;
        }
        if plan.can_reenter {
            self.pause(plan.protect_at, Pause::SaveStart);
        }
        let written = self.exchange.request.raw_path();
        let reading = path::normalize(written, &mut self.exchange.path);
        self.needs_readings = written != self.exchange.path;
        if reading == Reading::Invalid && plan.base_at != Some(0) {
            self.refuse(plan, 400);
        }
    }

    /// Removes what the client sent in `others`, the headers in which other zones name a user to the upstream.
    pub fn remove_identity_of_others(&mut self, others: &GuardedHeaders) {
        let exchange = &mut self.exchange;
        if !exchange.is_drafted {
            return exchange
                .request
                .headers
                .retain_before(self.modules_from, |name| !others.is_identity(name));
        }
        exchange.draft.get_mut().request.headers.retain_before(self.modules_from, |name| {
            let is_forged = others.is_identity(name);
            if is_forged {
                exchange.request.headers.retain(|line| !line.name.eq_ignore_ascii_case(name));
            }
            !is_forged
        });
    }

    /// Keeps a client from naming itself to the upstream or to a rule, on every path of the zone.
    pub(super) fn remove_identity(&mut self, guarded: &GuardedHeaders) {
        self.exchange.request.headers.retain(|line| {
            let is_forged = guarded.is_identity(line.name);
            if is_forged && let Some(trace) = &mut self.trace {
                let name = line.name.escape_ascii();
                trace.remark(Trace::PROXY, format_args!("removes {name}, which only a module may set"));
            }
            !is_forged
        });
    }
}

/// The authority of a target in absolute form overrides `Host` (RFC 9112 §3.2.2). Returns whether the scheme
/// is HTTP's.
fn move_authority_to_host(request: &mut RequestHead) -> Option<bool> {
    let (scheme, rest) = request.target.split_once("://")?;
    let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    if authority.is_empty()
        || !scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    {
        return None;
    }
    let is_http = ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    request.headers.set_known(Known::Host, authority);
    request.target = if target.starts_with('/') { target.into() } else { format!("/{target}") };
    Some(is_http)
}
