//! Runs a phase once for each reading of the path.
//!
//! The upstream gets the client's bytes, and we cannot know how it resolves them. So `protect` judges every
//! reading, of the target as sent and as rewritten, and any answer wins. If the readings lead to different places,
//! as with a `..`, the later request phases must also do the same for each, or the request is refused.
//!
//! Nearly every path has one reading, and none of this runs for it.

use std::mem;

use phasegate_http_head::path::{self, Reading, TooManyReadings};
use phasegate_module::{
    host::{Action, Ask, Edit, Exchange, Outbox, Pending, Reply, Slot, View},
    stage::StageId,
};

use super::{Event, Run};
use crate::{Plan, plan::Step};

/// The readings beside the one in the exchange, and how far the running phase has come through them.
#[derive(Default)]
pub(super) struct Readings {
    /// Those of the target that is forwarded come first, then those of the one that was sent.
    others: Vec<Other>,
    /// For how many of them the phases after `protect` must agree.
    must_agree: usize,
    /// Zero is the exchange's own reading.
    turn: usize,
    this_turn: Outputs,
    earlier_turns: Outputs,
    effects: Vec<Effect>,
}

struct Other {
    path: String,
    target: String,
}

/// What a phase has emitted. It is held back, so that every reading sees the same request.
#[derive(Default)]
struct Outputs {
    actions: Vec<Action>,
    published: Vec<Slot>,
}

struct Effect {
    ask: Ask,
    reply: Option<Reply>,
    /// The last turn that got the reply.
    turn: usize,
}

impl Readings {
    /// `None` if the exchange's reading is the only one.
    fn of(exchange: &Exchange) -> Result<Option<Self>, TooManyReadings> {
        let mut readings = Self::default();
        if readings.add(&exchange.request.target, exchange)? == Reading::Ambiguous {
            readings.must_agree = readings.others.len();
        }
        // Before an internal redirect, the target that was sent has been judged.
        if exchange.reentries == 0 && exchange.received_target() != exchange.request.target {
            readings.add(exchange.received_target(), exchange)?;
        }
        Ok((!readings.others.is_empty()).then_some(readings))
    }

    fn add(&mut self, target: &str, exchange: &Exchange) -> Result<Reading, TooManyReadings> {
        let raw = target.split('?').next().unwrap_or_default();
        for path in path::readings(raw)? {
            if path != exchange.path || target != exchange.request.target {
                self.others.push(Other { path, target: target.into() });
            }
        }
        Ok(path::normalize(raw, &mut String::new()))
    }

    /// How many more times a phase of `stage` runs after its first.
    fn extra_turns(&self, stage: StageId) -> usize {
        if stage == StageId::Protect { self.others.len() } else { self.must_agree }
    }

    /// Puts this turn's reading in the exchange, or takes it out again.
    pub(super) fn swap(&mut self, exchange: &mut Exchange) {
        if let Some(other) = self.turn.checked_sub(1).and_then(|at| self.others.get_mut(at)) {
            mem::swap(&mut other.path, &mut exchange.path);
            mem::swap(&mut other.target, &mut exchange.request.target);
        }
    }

    /// This turn's reading, unless it is the exchange's own.
    pub(super) fn other_path(&self) -> Option<&str> {
        Some(&self.others.get(self.turn.checked_sub(1)?)?.path)
    }

    /// Takes what a call into the phase has emitted, and notes the effect that it asks for.
    pub(super) fn hold(&mut self, outbox: &mut Outbox) {
        self.this_turn.actions.append(&mut outbox.actions);
        self.this_turn.published.append(&mut outbox.published);
        if let Some((ask, _)) = &outbox.pending {
            self.effects.push(Effect { ask: ask.clone(), reply: None, turn: self.turn });
        }
    }

    pub(super) fn remember(&mut self, reply: &Reply) {
        if let Some(effect) = self.effects.last_mut() {
            effect.reply = Some(reply.clone());
        }
    }

    /// The reply that an earlier reading got to `ask`.
    fn recall(&mut self, ask: &Ask) -> Option<Reply> {
        let effect = self.effects.iter_mut().find(|effect| effect.turn < self.turn && effect.ask == *ask)?;
        effect.turn = self.turn;
        effect.reply.clone()
    }
}

impl Run {
    /// Finds the readings, once the last phase that can change the target has run.
    #[cold]
    pub(super) fn list_readings(&mut self) -> Result<(), TooManyReadings> {
        self.readings = Readings::of(&self.exchange)?.map(Box::new);
        Ok(())
    }

    /// Answers the effects that an earlier reading has had performed, so that a request counts once.
    #[cold]
    pub(super) fn repeat_replies(&mut self, step: &Step) {
        while let Some((ask, Pending(resume))) = &self.outbox.pending
            && let Some(reply) = self.readings.as_mut().and_then(|readings| readings.recall(ask))
        {
            let resume = *resume;
            self.outbox.pending = None;
            let view = View { exchange: &self.exchange, values: &self.values };
            resume(&*step.settings, view, &mut self.outbox, reply);
        }
    }

    /// The phase `at` is through with one reading. Sends it round for the next, or carries out what it emitted.
    #[cold]
    pub(super) fn end_turn(&mut self, plan: &Plan, at: usize) {
        let Some(readings) = &mut self.readings else { return };
        let stage = plan.steps[at].phase.info.stage;
        let outputs = mem::take(&mut readings.this_turn);
        let has_answered = outputs.actions.iter().any(|action| matches!(action, Action::Respond { .. }));
        if has_answered || readings.turn == 0 {
            readings.earlier_turns = outputs;
        } else if stage == StageId::Protect {
            readings.earlier_turns.add_what_is_new(outputs);
        } else if !readings.earlier_turns.does_the_same_as(&outputs) {
            return self.resolve_or_refuse(plan, at);
        }

        if !has_answered && readings.turn < readings.extra_turns(stage) {
            readings.turn += 1;
            self.next = at;
            if let Some(trace) = &mut self.trace {
                trace.covered = at;
            }
            return;
        }
        readings.turn = 0;
        readings.effects.clear();
        let outputs = mem::take(&mut readings.earlier_turns);
        self.outbox.actions.extend(outputs.actions);
        self.outbox.published.extend(outputs.published);
        if let Err(reason) = self.carry_out(plan, at) {
            self.fail(plan, at, Event::Misbehaved(reason));
        }
    }

    /// The phase `at` treats the readings differently. Literal dot segments can be resolved without changing what the
    /// path names, and the phase then starts over. Any other cause leaves us unable to tell what is meant.
    fn resolve_or_refuse(&mut self, plan: &Plan, at: usize) {
        let written = self.exchange.request.raw_path();
        let resolved = path::without_dot_segments(written);
        if resolved == written {
            return self.refuse(plan, 400);
        }
        let mut normal = String::new();
        path::normalize(&resolved, &mut normal);
        self.replace_path(&resolved, &normal);
        self.readings = None;
        self.next = at;
    }
}

impl Outputs {
    fn add_what_is_new(&mut self, mut later: Self) {
        later.actions.retain(|action| !self.actions.iter().any(|earlier| has_same_subject(earlier, action)));
        later.published.retain(|slot| !self.published.iter().any(|earlier| earlier.holds() == slot.holds()));
        self.actions.append(&mut later.actions);
        self.published.append(&mut later.published);
    }

    fn does_the_same_as(&self, other: &Self) -> bool {
        let is_deed = |action: &&Action| {
            !matches!(action, Action::Metric(_) | Action::LogField(..) | Action::Dispatch(_))
        };
        let ours: Vec<_> = self.actions.iter().filter(is_deed).collect();
        let theirs: Vec<_> = other.actions.iter().filter(is_deed).collect();
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(one, other)| is_same(one, other))
    }
}

/// Removing a header and writing it are different subjects, since a login may do the first for every request.
fn has_same_subject(one: &Action, other: &Action) -> bool {
    match (one, other) {
        (Action::Metric(one), Action::Metric(other)) => one == other,
        (Action::Authenticated, Action::Authenticated) => true,
        (Action::Dispatch(one), Action::Dispatch(other)) => one.url.origin() == other.url.origin(),
        (Action::LogField(one, _), Action::LogField(other, _)) => one == other,
        (Action::RequestHeader(one), Action::RequestHeader(other)) => match (one, other) {
            (Edit::Remove(one), Edit::Remove(other)) => one == other,
            (Edit::Set(one, _) | Edit::Add(one, _), Edit::Set(other, _) | Edit::Add(other, _)) => {
                one == other
            }
            _ => false,
        },
        _ => false,
    }
}

fn is_same(one: &Action, other: &Action) -> bool {
    match (one, other) {
        (Action::UseUpstream(one), Action::UseUpstream(other)) => one == other,
        (Action::UseCache(one), Action::UseCache(other)) => one.identity() == other.identity(),
        (Action::RequestHeader(one), Action::RequestHeader(other)) => one == other,
        (Action::UseOrigin(one), Action::UseOrigin(other)) => one.origin() == other.origin(),
        (Action::Fallback, Action::Fallback) | (Action::Authenticated, Action::Authenticated) => true,
        _ => false,
    }
}
