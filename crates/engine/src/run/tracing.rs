//! Fills in a run's trace. Nothing here changes what the run does, and none of it is called without a trace.

use std::{
    fmt::Arguments,
    panic::{AssertUnwindSafe, catch_unwind},
};

use phasegate_module::host::{Port, PortKind, Slot, View};

use super::{Event, MAX_BODY_INPUT, Need, Run};
use crate::{
    Plan,
    trace::{Aspect, Deed, NoteKind, State, Step, Trace, describe},
};

impl Run {
    /// A call into the phase `at` has returned, and what it emitted is still in the outbox.
    #[cold]
    #[inline(never)]
    pub(super) fn trace_call(&mut self, plan: &Plan, at: usize) {
        let Some(mut trace) = self.trace.take() else { return };
        let phase = &plan.steps[at].phase;
        if trace.is_full {
            if !std::mem::take(&mut trace.is_resuming) {
                self.begin_step(&mut trace, plan, at);
            }
            trace.note_rules(&self.exchange.matched.borrow());
        }
        let module = phase.module;
        let rules = self.exchange.matched.borrow().len();
        let keep = |trace: &mut Trace, kind, aspect, said: Arguments<'_>| {
            let words = if matches!(aspect, Aspect::Other) { said.to_string() } else { String::new() };
            trace.deeds.push(Deed { module, aspect, rules, words });
            trace.note(kind, said);
        };
        for action in &self.outbox.actions {
            describe::action(action, &mut |aspect, said| keep(&mut trace, NoteKind::Output, aspect, said));
        }
        if trace.is_full {
            for slot in &self.outbox.published {
                let is_its = |port: &&Port| port.kind == PortKind::Value(slot.holds());
                let name = phase.info.outputs.iter().find(is_its).map_or("a value", |port| &port.name);
                trace.note(NoteKind::Write, format_args!("writes {name}{}", shown(slot)));
            }
        }
        if let Some((ask, _)) = &self.outbox.pending {
            describe::ask(ask, &mut |aspect, said| {
                keep(&mut trace, NoteKind::Effect, aspect, said);
                if trace.is_full {
                    trace.effects.push((module, said.to_string(), None));
                }
            });
        }
        self.trace = Some(trace);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn trace_fault(&mut self, plan: &Plan, at: usize, fault: &Event) {
        let Some(trace) = self.trace.as_mut().filter(|trace| trace.is_full) else { return };
        if trace.covered <= at {
            trace.pass_over(plan, at + 1);
            trace.steps.last_mut().into_iter().for_each(|step| step.state = State::Ran);
        }
        trace.is_resuming = false;
        trace.note_rules(&self.exchange.matched.borrow());
        match fault {
            Event::Panicked(message) => trace.note(NoteKind::Fault, format_args!("panicked: {message}")),
            Event::Misbehaved(what) => trace.note(NoteKind::Fault, format_args!("{what}")),
            _ => {}
        }
    }

    /// A part of the plan has ended with `need`.
    #[cold]
    #[inline(never)]
    pub(super) fn trace_need(&mut self, plan: &Plan, need: &Need) {
        let Some(trace) = &mut self.trace else { return };
        match need {
            Need::Upstream => {
                trace.has_passed = true;
                trace.upstreams_asked += 1;
            }
            Need::Send => {
                trace.answer = self.answer.clone();
                trace.is_transformed = !self.transforms.is_empty();
            }
            _ => trace.pass_over(plan, plan.steps.len()),
        }
    }

    /// Says whether the phase ran, and what it was given. What it emitted has not been applied yet, so all of
    /// that is still as the phase saw it.
    fn begin_step(&self, trace: &mut Trace, plan: &Plan, at: usize) {
        let phase = &plan.steps[at].phase;
        let settings = &*plan.steps[at].settings;
        let exchange = &self.exchange;
        // It was begun before, and waited for the body.
        if trace.covered > at {
            trace.steps.pop();
        }
        trace.pass_over(plan, at);
        trace.covered = at + 1;

        let matched = exchange.matched.borrow().len();
        let view = View { exchange, values: &self.values };
        let other_path = self.readings.as_ref().and_then(|readings| readings.other_path());
        // The exchange has its own reading again, for which the filters may say something else.
        let failed = (phase.info.failed_filter)(settings, Some(view)).filter(|_| other_path.is_none());
        exchange.matched.borrow_mut().truncate(matched);
        if let Some(words) = failed {
            let mut step = Step::of(phase, State::Skipped);
            step.filter = Some(words.into());
            return trace.steps.push(step);
        }
        trace.steps.push(Step::of(phase, State::Ran));
        if let Some(path) = other_path {
            trace.note(NoteKind::Read, format_args!("reads the path as {path}"));
        }
        for Port { name, kind, .. } in &phase.info.inputs {
            if let PortKind::Value(kind) = kind {
                let value = self.values.find(*kind).map_or(", which nobody wrote".into(), shown);
                trace.note(NoteKind::Read, format_args!("reads {name}{value}"));
            }
        }
        if let Some(limit) = phase.info.body_limit.map(|limit| limit(settings).min(MAX_BODY_INPUT)) {
            // The byte after the limit is how a replay knows that there was more.
            let kept = &exchange.body[..exchange.body.len().min(limit + 1)];
            if kept.len() >= trace.body.0.len() {
                trace.body = (kept.into(), exchange.body_ended && kept.len() == exchange.body.len());
            }
            trace.note(NoteKind::Read, format_args!("reads {} bytes of the body", kept.len().min(limit)));
        }
    }
}

fn shown(slot: &Slot) -> String {
    let words = catch_unwind(AssertUnwindSafe(|| slot.show()));
    words.ok().flatten().map_or(String::new(), |words| format!(" = {words}"))
}
