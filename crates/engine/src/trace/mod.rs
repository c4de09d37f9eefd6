//! What each phase of one [`Run`](crate::Run) did. A run without a [`Trace`] pays one untaken branch a phase.

pub(crate) mod describe;

use std::{any::Any, fmt::Arguments};

pub use describe::Aspect;
use phasegate_http_head::ResponseHead;
use phasegate_module::{
    Bytes,
    host::{Erased, Reply},
};
use serde::{Deserialize, Serialize};

use crate::{Plan, Registry, registry::PhaseEntry};

/// The default keeps only [`Self::deeds`] and the marks of where the request went, and seldom allocates.
#[derive(Default)]
#[non_exhaustive]
pub struct Trace {
    /// Every output and effect, in order.
    pub deeds: Vec<Deed>,
    /// Whether the request got through the phases before the upstream.
    pub has_passed: bool,
    /// Whether an upstream answered it.
    pub was_forwarded: bool,
    /// The status with which the proxy last answered by itself.
    pub refusal: Option<u16>,
    /// The body that was to be sent, unless it was the upstream's.
    pub answer: Option<Bytes>,
    /// Whether the body was to be transformed.
    pub is_transformed: bool,
    /// Only in a [full](Self::full) trace, like the fields below.
    pub steps: Vec<Step>,
    /// Each effect's module, its words and its result.
    pub effects: Vec<(&'static str, String, Option<Reply>)>,
    /// The upstream's response, before any phase saw it.
    pub upstream: Option<ResponseHead>,
    /// The same for each upstream that was asked after an internal redirect had replaced a response.
    pub later_upstreams: Vec<ResponseHead>,
    /// How often an upstream has been asked.
    pub upstreams_asked: usize,
    /// As much of the request body as any phase was given, and whether that is all of it.
    pub body: (Vec<u8>, bool),
    /// A word from the host on where the next result or response is from, such as `assumed`.
    pub origin: &'static str,
    /// Whatever the host wants to keep beside it.
    pub attachment: Option<Box<dyn Any + Send>>,
    pub(crate) is_full: bool,
    /// The next call into a module is the result of its effect.
    pub(crate) is_resuming: bool,
    /// How many of the plan's phases are in `steps`.
    pub(crate) covered: usize,
    /// How many of the exchange's matched rules are in `steps`.
    pub(crate) rules_seen: usize,
}

/// One output or effect.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deed {
    /// Whose it is.
    pub module: &'static str,
    /// What it bears on.
    pub aspect: Aspect,
    /// How many rules had matched by then.
    pub rules: usize,
    /// Empty unless the aspect is [`Aspect::Other`].
    pub words: String,
}

/// A phase, or something that the host did between two.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// The stage, or `proxy` or `upstream`.
    pub stage: String,
    /// Empty unless it is a phase.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub module: String,
    /// The name of the phase's type.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub phase: String,
    /// Whether it ran.
    pub state: State,
    /// The words of the filter that did not hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// What happened, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Note>,
}

/// Whether a [`Step`] ran.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It did.
    Ran,
    /// A request filter did not hold.
    Skipped,
    /// A zone filter does not hold, so it is in no plan.
    Off,
    /// The request was answered or handed over before it.
    NotReached,
}

/// One thing that happened in a [`Step`].
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Note {
    /// Its sort.
    pub kind: NoteKind,
    /// In words. For a rule, the host fills in its text.
    pub text: String,
    /// For a rule, the host fills in `FILE:LINE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// For a rule, its list and its position.
    #[serde(skip)]
    pub rule: Option<(usize, usize)>,
}

/// The sorts of [`Note`].
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the names say it")]
pub enum NoteKind {
    Read,
    Rule,
    Output,
    Write,
    Effect,
    Result,
    Fault,
    Remark,
}

impl Trace {
    /// A trace that keeps everything.
    pub fn full() -> Self {
        Self { is_full: true, ..Self::default() }
    }

    /// Whether it keeps everything.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Empties it for another request, keeping its memory.
    pub fn clear(&mut self) {
        let mut deeds = std::mem::take(&mut self.deeds);
        deeds.clear();
        *self = Self { deeds, is_full: self.is_full, ..Self::default() };
    }

    /// Adds a step of the host's own.
    pub fn remark(&mut self, stage: &str, words: Arguments<'_>) {
        if self.is_full {
            self.open(stage);
            self.note(NoteKind::Remark, words);
        }
    }

    /// Adds a step of the host's own for the rules that have matched outside of any phase, if there are any.
    pub fn remark_rules(&mut self, matched: &[(usize, usize)]) {
        if self.is_full && matched.len() > self.rules_seen {
            self.open(Self::PROXY);
            self.note_rules(matched);
        }
    }

    /// The stage of what the proxy does by itself.
    pub const PROXY: &str = "proxy";
    /// The stage of the upstream's part.
    pub const UPSTREAM: &str = "upstream";

    #[cold]
    pub(crate) fn replied(&mut self, reply: &Reply) {
        self.is_resuming = true;
        if let Some((_, _, result)) = self.effects.last_mut() {
            *result = Some(reply.clone());
            self.note(NoteKind::Result, format_args!("{}", describe::reply(reply)));
            self.note_origin();
        }
    }

    #[cold]
    pub(crate) fn upstream_answered(&mut self, response: &ResponseHead) {
        self.was_forwarded = true;
        if self.is_full && self.upstreams_asked > 1 {
            self.later_upstreams.push(response.clone());
        } else if self.is_full {
            self.upstream = Some(response.clone());
        }
        self.remark(Self::UPSTREAM, format_args!("answers {}", response.status));
        self.note_origin();
    }

    #[cold]
    pub(crate) fn refused(&mut self, status: u16) {
        self.refusal = Some(status);
        self.is_resuming = false;
        self.remark(Self::PROXY, format_args!("answers {status}"));
    }

    /// Lists the phases before `end` that have no step yet as not reached.
    pub(crate) fn pass_over(&mut self, plan: &Plan, end: usize) {
        if self.is_full && self.covered < end {
            let passed = &plan.steps[self.covered..end];
            self.steps.extend(passed.iter().map(|step| Step::of(&step.phase, State::NotReached)));
            self.covered = end;
        }
    }

    pub(crate) fn note(&mut self, kind: NoteKind, words: Arguments<'_>) {
        if let Some(step) = self.steps.last_mut() {
            step.notes.push(Note { kind, text: words.to_string(), place: None, rule: None });
        }
    }

    pub(crate) fn note_rules(&mut self, matched: &[(usize, usize)]) {
        let note = |&rule| Note { kind: NoteKind::Rule, text: String::new(), place: None, rule: Some(rule) };
        if let Some((step, new)) = self.steps.last_mut().zip(matched.get(self.rules_seen..)) {
            step.notes.extend(new.iter().map(note));
        }
        self.rules_seen = matched.len();
    }

    fn note_origin(&mut self) {
        let note = self.steps.last_mut().and_then(|step| step.notes.last_mut());
        if let Some(note) = note.filter(|_| !self.origin.is_empty()) {
            note.text += &format!(" ({})", self.origin);
        }
    }

    fn open(&mut self, stage: &str) {
        self.steps.push(Step {
            stage: stage.into(),
            module: String::new(),
            phase: String::new(),
            state: State::Ran,
            filter: None,
            notes: Vec::new(),
        });
    }
}

impl Step {
    pub(crate) fn of(phase: &PhaseEntry, state: State) -> Self {
        let stage = phase.info.stage.name().into();
        let module = phase.module.into();
        Self { stage, module, phase: phase.info.name.clone(), state, filter: None, notes: Vec::new() }
    }
}

/// What of the binary is not in one zone's plan.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ZoneUse {
    /// The phases of its modules that a zone filter turns off.
    pub phases_off: Vec<Step>,
    /// The modules that it has no table for.
    pub modules_unused: Vec<String>,
}

impl ZoneUse {
    pub(crate) fn none(registry: &Registry) -> Self {
        Self {
            phases_off: Vec::new(),
            modules_unused: registry.modules.iter().map(|module| module.name.into()).collect(),
        }
    }

    pub(crate) fn add(&mut self, registry: &Registry, module: &str, settings: &Erased) {
        self.modules_unused.retain(|unused| unused != module);
        for phase in registry.phases.iter().filter(|phase| phase.module == module) {
            if let Some(words) = (phase.info.failed_filter)(settings, None) {
                self.phases_off.push(Step { filter: Some(words.into()), ..Step::of(phase, State::Off) });
            }
        }
    }
}
