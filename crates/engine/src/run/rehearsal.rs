//! Asks a zone's phases what they would do, and leaves the run as it was. Phases are pure, so nobody notices.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
};

use phasegate_http_head::{Headers, ResponseHead, path};
use phasegate_module::{
    host::{Action, Edit, Exchange, Port, PortKind, View},
    input::Source,
    stage::StageId,
};

use super::Run;
use crate::{Plan, plan::Step};

impl Run {
    /// The header lines that the `error` and `response` phases would put on `response`, if it were the upstream's
    /// answer to this request. `None` if that cannot be known, because a phase needs an effect or panics.
    #[inline]
    pub fn rehearse_response(&mut self, plan: &Plan, response: &ResponseHead) -> Option<Headers> {
        let steps = &plan.steps[plan.response_at..plan.log_at];
        match steps.iter().rposition(edits_response_headers) {
            Some(last) => self.rehearse_steps(&steps[..=last], response),
            None => Some(Headers::default()),
        }
    }

    /// Where a phase of `plan` would redirect the request in `exchange`, had it been for `target`. Protections are
    /// not asked, and no effect is performed.
    pub fn rehearse_redirect(plan: &Plan, exchange: &Exchange, target: &str) -> Option<Vec<u8>> {
        let mut run = Self { exchange: exchange.clone(), ..Self::default() };
        run.exchange.replaced_target.clear();
        run.exchange.request.target = target.into();
        path::normalize(run.exchange.request.raw_path(), &mut run.exchange.path);
        let may_redirect = |step: &&Step| {
            matches!(step.phase.info.stage, StageId::Normalize | StageId::Rewrite | StageId::Answer)
        };
        let mut actions =
            plan.steps.iter().filter(may_redirect).filter_map(|step| run.try_step(step)).flatten();
        let headers = actions.find_map(|action| match action {
            Action::Respond { headers, .. } => Some(headers),
            _ => None,
        })?;
        let (_, location) =
            headers.iter().find(|(name, _)| name.as_str().eq_ignore_ascii_case("location"))?;
        Some(location.as_bytes().into())
    }

    /// How many module values have been published so far.
    pub fn value_count(&self) -> usize {
        self.values.count()
    }

    /// Takes the first `count` values of `finished`, so that this run can rehearse in its place.
    pub fn take_values(&mut self, finished: &mut Self, count: usize) {
        finished.values.recycle_after(count, &mut finished.outbox.spare);
        mem::swap(&mut self.values, &mut finished.values);
    }

    fn rehearse_steps(&mut self, steps: &[Step], response: &ResponseHead) -> Option<Headers> {
        let real_response = mem::replace(&mut self.exchange.response, response.clone());
        let real_source = mem::replace(&mut self.exchange.source, Source::Upstream);
        let values = self.values.count();
        let matched = self.exchange.matched.get_mut().len();

        let mut lines = Headers::default();
        let mut telling = steps.iter().filter(|step| edits_response_headers(step) || publishes(step));
        let outcome = telling.try_for_each(|step| {
            for action in self.try_step(step)? {
                if let Action::ResponseHeader(edit) = action {
                    apply(&edit, &mut self.exchange.response.headers);
                    apply(&edit, &mut lines);
                }
            }
            Some(())
        });

        self.exchange.response = real_response;
        self.exchange.source = real_source;
        self.values.recycle_after(values, &mut self.outbox.spare);
        self.exchange.matched.get_mut().truncate(matched);
        outcome.map(|()| lines)
    }

    /// Runs a phase, keeps the values that it publishes, and returns its other outputs without acting on them.
    fn try_step(&mut self, step: &Step) -> Option<Vec<Action>> {
        self.turn_to(step);
        let phase = &step.phase.info;
        let view = View { exchange: &self.exchange, values: &self.values };
        let outbox = &mut self.outbox;
        let called = catch_unwind(AssertUnwindSafe(|| {
            if phase.passes_request_filters.is_none_or(|passes| passes(&*step.settings, view)) {
                (phase.run)(&*step.settings, view, outbox);
            }
        }));
        self.outbox.published.drain(..).for_each(|slot| self.values.push(slot));
        self.outbox.carry = None;
        let needs_effect = self.outbox.pending.take().is_some();
        let actions = self.outbox.actions.drain(..).collect();
        (called.is_ok() && !needs_effect).then_some(actions)
    }
}

#[inline]
fn edits_response_headers(step: &Step) -> bool {
    step.phase.info.outputs.iter().any(|port| port.name == "ResponseHeader")
}

fn publishes(step: &Step) -> bool {
    step.phase.info.outputs.iter().any(|port: &Port| matches!(port.kind, PortKind::Value(_)))
}

fn apply(edit: &Edit, headers: &mut Headers) {
    match edit {
        Edit::Set(name, value) => headers.set(name.as_str(), value.as_bytes()),
        Edit::Add(name, value) => headers.append(name.as_str(), value.as_bytes()),
        Edit::Remove(name) => headers.remove(name.as_str()),
    }
}
