//! One request's way through a plan: which phase runs next, and what the host must do between them.

mod actions;
mod admit;
mod connection;
mod credentials;
mod detour;
mod drafts;
mod fallback;
mod forwarding;
mod lasting;
mod readings;
mod reentry;
mod rehearsal;
mod staged;
mod stopwatch;
mod top_level;
mod tracing;
mod transforms;

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
};

pub use detour::Delivery;
pub use fallback::FallbackCause;
pub use lasting::Dispatched;
use phasegate_http_head::Known;
use phasegate_http_head::SavedLines;
use phasegate_module::host::Owner;
use phasegate_module::{
    Bytes, Fail, Text,
    effect::Failed,
    host::{Ask, Exchange, Outbox, Pending, Reply, Slots, View},
    input::Source,
};
use readings::Readings;
use reentry::{Pause, Reentry};
pub use stopwatch::{Stopwatch, TimedPhase};
pub use transforms::{TransformFailed, Transforms};

use crate::{Plan, plan::Step, trace::Trace};

/// One request's way through a plan. It borrows nothing between calls; reuse it, and it does not allocate.
///
/// A host fills in [`Self::exchange`], calls [`Self::admit`] and [`Self::start`], and then answers each
/// [`Need`] of [`Self::advance`], always with the same plan.
#[derive(Default)]
#[non_exhaustive]
pub struct Run {
    /// The request and, later, the response.
    pub exchange: Exchange,
    /// The body to send, if the response's is not the upstream's.
    pub answer: Option<Bytes>,
    /// The upstream that a module chose.
    pub upstream: Option<Text>,
    /// What the response body must pass through.
    pub transforms: Transforms,
    /// Set by a host that wants [`Self::timed_phases`].
    pub stopwatch: Option<Box<Stopwatch>>,
    /// What the host should count or log, with the name of the module concerned.
    pub events: Vec<(&'static str, Event)>,
    /// Set by a host that has a legacy proxy, and so can meet [`Need::Legacy`].
    pub can_fall_back: bool,
    /// Set by [`Self::admit`] if what it refuses is merely malformed: NGINX accepts it, for the host in the exchange.
    pub is_malformed: bool,
    /// The module that answered before any upstream was asked.
    pub answered_by: Option<&'static str>,
    /// Set by a host that wants to know what each phase does, before [`Self::start`].
    pub trace: Option<Box<Trace>>,
    /// How the upstream has asked for its response to be sent.
    pub delivery: Delivery,
    fallback: Option<FallbackCause>,
    reentry: Reentry,
    lasting: Option<Box<lasting::Lasting>>,
    /// Something about an internal redirect is due before this step, or any later one.
    pause_at: usize,
    /// The request came through another Phasegate, which may have a cache.
    is_from_edge: bool,
    /// The target is not in normal form, or has been changed. Its readings are listed before `protect`.
    needs_readings: bool,
    /// Set while the request phases have more than one reading to judge.
    readings: Option<Box<Readings>>,
    /// The request headers from before this mark are not the modules'.
    modules_from: usize,
    /// The request's headers as the top level sees them, if those can differ.
    other_headers: Option<Box<SavedLines>>,
    part: Part,
    next: usize,
    /// The step that asked for an effect, and the way back into it.
    waiting: Option<(usize, Pending)>,
    effects: u32,
    values: Slots,
    outbox: Outbox,
}

/// What the host must do before a [`Run`] can go on.
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    /// Perform this for the named module, then call [`Run::reply`].
    Effect(&'static str, Ask),
    /// Read the request body into the exchange until it holds more than this many bytes, or has ended.
    Body(usize),
    /// Put the upstream's response in the exchange and call [`Run::upstream_answered`], or [`Run::refuse`].
    Upstream,
    /// Hand the request, as the client sent it, to the legacy proxy. No further phase runs.
    Legacy(FallbackCause),
    /// Send the response, then call [`Run::finish`].
    Send,
    /// Nothing is left.
    Done,
}

/// Something that a module said or did.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// It emitted a `Metric`.
    Metric(&'static str),
    /// It emitted a `LogField`.
    LogField(&'static str, Text),
    /// It panicked, with this message.
    Panicked(String),
    /// It emitted something that cannot be done, for this reason.
    Misbehaved(String),
    /// An upstream asked for an internal redirect that cannot be made. This says why.
    BadRedirect(String),
    /// Its effect failed.
    EffectFailed(Failed),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Part {
    #[default]
    Request,
    Response,
    Log,
}

impl Run {
    /// The upstream that a module has chosen, or else the zone's.
    #[inline]
    pub fn upstream_name<'a>(&'a self, zone: Option<&'a crate::Zone>) -> Option<&'a Text> {
        self.upstream.as_ref().or(zone.and_then(|zone| zone.upstream.as_ref()))
    }

    /// Runs phases until the host is needed.
    pub fn advance(&mut self, plan: &Plan) -> Need {
        loop {
            if let Some((at, _)) = self.waiting
                && let Some((ask, _)) = self.outbox.pending.take()
            {
                // A zone that copies a top-level limit must not get at its counter.
                let ask = match ask {
                    Ask::Count(count) if self.outbox.is_top_level => Ask::Count(count.key("top level")),
                    ask => ask,
                };
                let may_be_repeated = plan.can_reenter && self.part == Part::Request;
                match if may_be_repeated { self.unless_performed(plan, at, ask) } else { Some(ask) } {
                    Some(ask) => return Need::Effect(plan.steps[at].phase.module, ask),
                    None => continue,
                }
            }
            if self.next >= self.pause_at {
                self.resume_after_pause(plan);
                continue;
            }
            let (end, need) = match self.part {
                // A module cannot get a request past the zone's protection by causing a fallback.
                Part::Request => match self.fallback {
                    Some(cause) => (plan.answer_at, Need::Legacy(cause)),
                    None => (plan.response_at, Need::Upstream),
                },
                Part::Response => (plan.log_at, Need::Send),
                Part::Log => (plan.steps.len(), Need::Done),
            };
            if self.next >= end {
                self.transforms.seal(&mut self.exchange.response);
                if let Need::Legacy(_) = need {
                    self.exchange.turn_to_draft(false);
                }
                if self.trace.is_some() {
                    self.trace_need(plan, &need);
                }
                return need;
            }
            if let Some(limit) = self.take_step(plan) {
                return Need::Body(limit);
            }
        }
    }

    /// Gives the result of the last [`Need::Effect`].
    pub fn reply(&mut self, plan: &Plan, reply: Reply) {
        let Some((at, Pending(resume))) = self.waiting.take() else { return };
        self.extend_lap();
        let phase = &plan.steps[at].phase;
        if let Some(trace) = &mut self.trace {
            trace.replied(&reply);
        }
        self.reentry.remember(&reply);
        if let Reply::Failed(failed) = reply {
            self.events.push((phase.module, Event::EffectFailed(failed)));
            if phase.on_failure == Fail::Closed {
                return self.refuse(plan, 503);
            }
        }
        if let Some(readings) = &mut self.readings {
            readings.remember(&reply);
        }
        self.guarded(plan, at, |run, step| {
            resume(
                &*step.settings,
                View { exchange: &run.exchange, values: &run.values },
                &mut run.outbox,
                reply,
            );
            None
        });
        self.extend_lap();
    }

    /// The exchange now holds the upstream's response. If that asks for an internal redirect, the request starts again.
    #[inline]
    pub fn upstream_answered(&mut self, plan: &Plan) {
        self.note_response();
        if !self.exchange.response.headers.has(Known::XAccel)
            || self.exchange.is_drafted
            || !self.obey_upstream(plan)
        {
            self.enter_response(plan);
        }
    }

    /// Like [`Self::upstream_answered`], for a response that another proxy has already acted on.
    pub fn take_response(&mut self, plan: &Plan) {
        self.exchange.draft.get_mut().is_finished = self.exchange.link.is_some();
        self.note_response();
        self.enter_response(plan);
    }

    /// Adds to the request's line in the access log. It replaces what was said before an internal redirect.
    pub fn log_field(&mut self, module: &'static str, key: &'static str, value: Text) {
        let is_same = |(by, event): &&mut (&str, Event)| {
            *by == module && matches!(event, Event::LogField(its, _) if *its == key)
        };
        match self.events.iter_mut().take(self.reentry.earlier_events).find(is_same) {
            Some((_, earlier)) => *earlier = Event::LogField(key, value),
            None => self.events.push((module, Event::LogField(key, value))),
        }
    }

    /// Makes the response the proxy's own, with `status` and a line of text. The `error` and `response` phases
    /// that have not run yet still do.
    pub fn refuse(&mut self, plan: &Plan, status: u16) {
        self.waiting = None;
        self.outbox.pending = None;
        if self.part != Part::Log {
            if let Some(trace) = &mut self.trace {
                trace.refused(status);
            }
            self.exchange.response.reset(status);
            self.transforms.clear();
            self.respond(plan, Source::Proxy, status, None);
        }
    }

    /// The response was sent, or never will be. Only `log` phases remain.
    pub fn finish(&mut self, plan: &Plan) {
        self.take_places();
        self.part = Part::Log;
        self.next = plan.log_at;
        self.waiting = None;
        self.readings = None;
    }

    /// Whether the phase that ran last is of a top-level module, and so asks for the operator.
    pub fn is_at_top_level(&self) -> bool {
        self.outbox.is_top_level
    }

    /// Whether only `log` phases remain.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.part == Part::Log
    }

    /// Makes the run ready for another request. The request head is left for the host to overwrite.
    pub fn reset(&mut self) {
        let exchange = &mut self.exchange;
        if exchange.link.take().is_some() {
            exchange.is_drafted = false;
            exchange.draft.get_mut().reset();
        }
        exchange.response.reset(0);
        exchange.replaced_target.clear();
        exchange.host.clear();
        exchange.path.clear();
        exchange.id.clear();
        exchange.cache = None;
        exchange.had_credentials = false;
        exchange.reentries = 0;
        exchange.matched.get_mut().clear();
        exchange.body = Vec::new();
        exchange.body_ended = false;

        self.answer = None;
        self.upstream = None;
        self.answered_by = None;
        self.can_fall_back = false;
        self.fallback = None;
        self.is_malformed = false;
        self.is_from_edge = false;
        self.needs_readings = false;
        self.readings = None;

        self.delivery = Delivery::default();
        self.lasting = None;
        self.other_headers = None;
        self.values.reader = Owner::default();
        self.outbox.is_top_level = false;
        self.reentry.clear();
        self.pause_at = usize::MAX;

        self.part = Part::Request;
        self.next = 0;
        self.waiting = None;
        self.effects = 0;
        self.outbox.pending = None;
        self.outbox.carry = None;
        self.trace = None;
        self.transforms.clear();
        self.stopwatch = None;
        self.events.clear();
        self.values.recycle_into(&mut self.outbox.spare);
    }

    /// Runs the next phase, or returns how much body it must wait for.
    #[inline]
    fn take_step(&mut self, plan: &Plan) -> Option<usize> {
        let at = self.next;
        // A base reads the path in one way, and what it sends on follows from that reading.
        if plan.base_at == Some(at) {
            self.needs_readings = false;
            self.readings = None;
        }
        if self.needs_readings && (plan.protect_at..plan.response_at).contains(&at) {
            self.needs_readings = false;
            if self.list_readings().is_err() {
                self.refuse(plan, 400);
                return None;
            }
        }
        self.next += 1;
        self.guarded(plan, at, Self::run_step).inspect(|_| self.next = at)
    }

    /// Runs the phase if its filters allow, or returns how much body it must wait for.
    fn run_step(&mut self, step: &Step) -> Option<usize> {
        let phase = &step.phase.info;
        let settings = &*step.settings;
        let view = View { exchange: &self.exchange, values: &self.values };
        if phase.passes_request_filters.is_some_and(|passes| !passes(settings, view)) {
            return None;
        }
        if let Some(limit) = phase.body_limit.map(|limit| limit(settings).min(MAX_BODY_INPUT)) {
            if !self.exchange.body_ended && self.exchange.body.len() <= limit {
                return Some(limit);
            }
            self.exchange.body_limit = limit;
        }
        self.start_lap();
        (phase.run)(settings, View { exchange: &self.exchange, values: &self.values }, &mut self.outbox);
        self.extend_lap();
        None
    }

    /// Calls into a module, and applies what it emitted. `call` returns how much body the phase waits for, if any.
    #[inline]
    fn guarded(
        &mut self,
        plan: &Plan,
        at: usize,
        call: impl FnOnce(&mut Self, &Step) -> Option<usize>,
    ) -> Option<usize> {
        let step = &plan.steps[at];
        if plan.has_top_level {
            self.turn_to(step);
            self.swap_view_for(plan, step);
        }
        self.swap_reading();
        // A module can only write to the outbox, which is emptied below, so a panic leaves nothing half-changed.
        let called = catch_unwind(AssertUnwindSafe(|| {
            let body_wanted = call(self, step);
            if self.readings.is_some() {
                self.repeat_replies(step);
            }
            body_wanted
        }));
        self.swap_reading();
        self.swap_view_for(plan, step);
        let fault = match called.map(|body_wanted| (body_wanted, self.empty_outbox(plan, at))) {
            Ok((body_wanted, Ok(()))) => {
                if self.readings.is_some() && body_wanted.is_none() && self.waiting.is_none() {
                    self.end_turn(plan, at);
                }
                return body_wanted;
            }
            Ok((_, Err(reason))) => Event::Misbehaved(reason),
            Err(panic) => Event::Panicked(panic_text(panic)),
        };
        self.fail(plan, at, fault);
        None
    }

    /// Makes the module values those that `step` may see.
    fn turn_to(&mut self, step: &Step) {
        self.values.reader = Owner { module: step.phase.module, is_top_level: step.is_top_level };
        self.outbox.is_top_level = step.is_top_level;
    }

    #[inline]
    fn swap_reading(&mut self) {
        if let Some(readings) = &mut self.readings {
            readings.swap(&mut self.exchange);
        }
    }

    /// A fault of a module costs the request a 500, or sends it to the legacy proxy.
    #[cold]
    fn fail(&mut self, plan: &Plan, at: usize, fault: Event) {
        let step = &plan.steps[at];
        if self.trace.is_some() {
            self.trace_fault(plan, at, &fault);
        }
        self.outbox.actions.clear();
        self.outbox.published.clear();
        self.outbox.pending = None;
        let fails_open = matches!(fault, Event::Panicked(_)) && step.phase.on_failure == Fail::Open;
        self.events.push((step.phase.module, fault));
        if fails_open && self.can_fall_back && self.part == Part::Request {
            self.fallback.get_or_insert(FallbackCause::Panic);
        } else {
            self.refuse(plan, 500);
        }
    }

    #[inline]
    fn empty_outbox(&mut self, plan: &Plan, at: usize) -> Result<(), String> {
        if self.trace.is_some() {
            self.trace_call(plan, at);
        }
        match &mut self.readings {
            Some(readings) => readings.hold(&mut self.outbox),
            None => self.carry_out(plan, at)?,
        }
        if let Some((_, pending)) = self.outbox.pending {
            self.effects += 1;
            if self.effects > MAX_EFFECTS {
                return Err(format!("asked for more than {MAX_EFFECTS} effects in one request"));
            }
            self.waiting = Some((at, pending));
        }
        Ok(())
    }

    #[inline]
    fn carry_out(&mut self, plan: &Plan, at: usize) -> Result<(), String> {
        if !self.outbox.actions.is_empty() {
            self.apply_actions(plan, plan.steps[at].phase.module)?;
        }
        if !self.outbox.published.is_empty() {
            self.outbox.published.drain(..).for_each(|slot| self.values.push(slot));
        }
        Ok(())
    }

    #[inline]
    fn note_response(&mut self) {
        self.exchange.source = Source::Upstream;
        if let Some(trace) = &mut self.trace {
            trace.upstream_answered(&self.exchange.response);
        }
    }

    fn enter_response(&mut self, plan: &Plan) {
        if self.part == Part::Request {
            self.part = Part::Response;
            self.exchange.turn_to_draft(false);
            self.next = plan.response_at;
            self.readings = None;
            if self.exchange.reentries > 0 {
                self.return_to_first_target();
            }
            self.warn_edge();
            self.pause_at = usize::MAX;
            if self.reentry.detour.is_some() {
                self.pause(0, Pause::EndDetour);
            }
        }
    }
}

pub(crate) fn panic_text(panic: Box<dyn Any + Send>) -> String {
    let literal = panic.downcast_ref::<&str>().copied();
    literal.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("(no message)").into()
}

const MAX_BODY_INPUT: usize = 16 << 20;
const MAX_EFFECTS: u32 = 256;
