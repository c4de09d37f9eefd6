//! Carries out the drafts of a zone's [base](crate::Base).

use std::mem;

use phasegate_module::{
    Bytes,
    host::{Body, Destination, Drafted},
    input::Source,
};

use super::{FallbackCause, Part, Run};
use crate::Plan;

impl Run {
    /// An error says why it cannot be done.
    pub(super) fn apply_draft(
        &mut self,
        plan: &Plan,
        module: &'static str,
        drafted: Drafted,
    ) -> Result<(), String> {
        match drafted {
            Drafted::Pass(destination) => {
                self.leave_for_request(plan.pass_at);
                self.upstream = Some(destination.name());
                let draft = self.exchange.draft.get_mut();
                draft.destination =
                    if let Destination::Chosen(chosen) = destination { Some(chosen) } else { None };
                self.exchange.cache = draft.cache.take();
                self.exchange.turn_to_draft(true);
            }
            Drafted::Respond(_, body) => {
                let draft = self.exchange.draft.get_mut();
                mem::swap(&mut self.exchange.response, &mut draft.response);
                (self.answer, draft.file_parts) = match body {
                    Body::Upstream => return Ok(()),
                    Body::Text(text) => (Some(text), None),
                    Body::File(parts) => (None, Some(parts)),
                };
                self.answer_as(plan, module);
            }
            Drafted::Close(status) => {
                self.exchange.response.reset(status);
                self.exchange.draft.get_mut().closes = true;
                self.answer = Some(Bytes::new());
                self.answer_as(plan, module);
            }
            Drafted::Fallback if self.can_fall_back => {
                self.leave_for_request(plan.answer_at);
                self.fallback.get_or_insert(FallbackCause::Module);
            }
            Drafted::Fallback => {
                return Err("needs NGINX for this request, but the config has no [legacy] proxy".into());
            }
        }
        Ok(())
    }

    fn answer_as(&mut self, plan: &Plan, module: &'static str) {
        if self.part == Part::Request {
            self.answered_by = Some(module);
        }
        self.exchange.source = Source::Module;
        self.enter_response(plan);
    }

    /// Drops the response, if there is one, and goes on with the step `next`.
    fn leave_for_request(&mut self, next: usize) {
        if self.part == Part::Response {
            self.part = Part::Request;
            self.next = next;
            self.exchange.response.reset(0);
            self.answer = None;
            self.trace.iter_mut().for_each(|trace| trace.covered = next);
        }
    }

    /// Puts the request that the upstream got in the exchange, for those who tell of a run that has ended.
    pub fn show_passed_request(&mut self) {
        if self.exchange.link.is_some() && self.upstream.is_some() && self.fallback.is_none() {
            self.exchange.target_mut();
            self.exchange.turn_to_draft(true);
        }
    }
}
