//! Internal redirects: starts a request again at `protect`, with another target.
//!
//! A module asks for one with `InternalRedirect`, and an upstream with `X-Accel-Redirect`. The request's headers and
//! module values go back to what `protect` first saw, so each login finds its credentials again. One that replaces a
//! response is a `detour`. The response phases run once, for the first target.

use phasegate_http_head::{Known, SavedLines};
use phasegate_module::{
    host::{Ask, Reply, Slots},
    output::InternalRedirect,
};

use super::{Event, Part, Run, actions::BadPath, detour::Detour};
use crate::{Plan, trace::Trace};

/// What a run keeps so that it can start again.
#[derive(Default)]
pub(super) struct Reentry {
    /// What is due when the run comes to step [`Run::pause_at`].
    pause: Option<Pause>,
    /// The request's headers as `protect` first saw them, if `values` is set.
    lines: SavedLines,
    /// How many module values there were then.
    pub(super) values: Option<usize>,
    /// What the response phases get back.
    first: Option<Box<FirstPass>>,
    effects: Vec<Performed>,
    /// How many events are from before the last redirect.
    pub(super) earlier_events: usize,
    pub(super) detour: Option<Box<Detour>>,
    pub(super) has_dropped_body: bool,
    /// The response that has led here was not for sharing, so neither is this one.
    pub(super) is_uncached: bool,
    is_barred: bool,
}

/// The target that an internal redirect has replaced, and the module values of the passes before this one.
struct FirstPass {
    target: String,
    path: String,
    values: Slots,
}

pub(super) enum Pause {
    /// `protect` begins for the first time.
    SaveStart,
    /// The named module has asked for this.
    Redirect(&'static str, InternalRedirect),
    /// `protect` has ended, and the redirect has named the upstream.
    SkipRouting,
    /// `route` has ended for an upstream's redirect.
    RequireRoute,
    /// A detour has its response.
    EndDetour,
}

struct Performed {
    /// The exchange's `reentries` at the time.
    pass: u8,
    step: usize,
    ask: Ask,
    reply: Option<Reply>,
}

impl Reentry {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.pause = None;
        self.values = None;
        self.first = None;
        self.is_uncached = false;
        self.effects.clear();
        self.earlier_events = 0;
        self.detour = None;
        self.has_dropped_body = false;
        self.is_barred = false;
    }

    #[inline]
    pub(super) fn remember(&mut self, reply: &Reply) {
        if let Some(Performed { reply: awaited @ None, .. }) = self.effects.last_mut() {
            *awaited = Some(reply.clone());
        }
    }
}

impl Run {
    /// Whether an internal redirect has made the request one without a body. The host then sends none.
    #[inline]
    pub fn has_dropped_body(&self) -> bool {
        self.reentry.has_dropped_body
    }

    /// Like [`Self::refuse`], for a request that no upstream may see under any target. It gets no page from a route.
    pub fn shut_out(&mut self, plan: &Plan, status: u16) {
        self.reentry.is_barred = true;
        self.refuse(plan, status);
    }

    #[inline]
    pub(super) fn pause(&mut self, at: usize, pause: Pause) {
        self.pause_at = at;
        self.reentry.pause = Some(pause);
    }

    /// The run has come to [`Self::pause_at`].
    pub(super) fn resume_after_pause(&mut self, plan: &Plan) {
        self.pause_at = usize::MAX;
        match (self.reentry.pause.take(), self.part) {
            (Some(Pause::SaveStart), Part::Request) => self.save_start(),
            (Some(Pause::Redirect(module, redirect)), Part::Request | Part::Response) => {
                self.redirect(plan, module, redirect)
            }
            (Some(Pause::SkipRouting), Part::Request) => self.next = self.next.max(plan.forward_at),
            (Some(Pause::RequireRoute), Part::Request) if self.upstream.is_none() => {
                self.disobey(plan, &format!("no route takes {}", self.exchange.request.raw_path()));
            }
            (Some(Pause::EndDetour), Part::Response) => self.end_detour(plan),
            _ => {}
        }
    }

    /// Gives `ask` back, unless an earlier pass has had it performed for this step. The phase then has that reply.
    #[inline]
    pub(super) fn unless_performed(&mut self, plan: &Plan, step: usize, ask: Ask) -> Option<Ask> {
        let pass = self.exchange.reentries;
        let is_same = |it: &&mut Performed| it.pass < pass && it.step == step && it.ask == ask;
        // A phase that asks the same twice, as for random bytes, gets each reply once.
        let earlier = self.reentry.effects.iter_mut().find(is_same).and_then(|it| {
            it.pass = pass;
            it.reply.clone()
        });
        let Some(reply) = earlier else {
            self.reentry.effects.push(Performed { pass, step, ask: ask.clone(), reply: None });
            return Some(ask);
        };
        // A capture must not record it as performed twice.
        let traced = self.trace.as_mut().and_then(|trace| {
            trace.origin = "as before";
            trace.effects.len().checked_sub(1)
        });
        self.reply(plan, reply);
        if let Some((trace, at)) = self.trace.as_mut().zip(traced) {
            trace.effects.remove(at);
        }
        None
    }

    #[inline]
    pub(super) fn save_start(&mut self) {
        if self.reentry.values.is_none() {
            self.exchange.request.headers.save(&mut self.reentry.lines);
            self.reentry.values = Some(self.values.count());
        }
    }

    #[cold]
    fn redirect(&mut self, plan: &Plan, module: &'static str, redirect: InternalRedirect) {
        let InternalRedirect { target, upstream, .. } = redirect;
        if self.reentry.is_barred {
            return;
        }
        if self.part == Part::Request && upstream.is_some() && target == self.exchange.request.target {
            self.upstream = upstream;
            self.next = self.next.max(plan.forward_at);
            return;
        }
        if self.exchange.reentries >= MAX_REENTRIES {
            self.events.push((
                module,
                Event::Misbehaved(format!("asked for more than {MAX_REENTRIES} internal redirects")),
            ));
            return self.refuse(plan, 500);
        }
        if self.part == Part::Response {
            self.end_detour(plan);
            self.leave_for_page();
        }
        if let Err(BadPath) = self.start_again(plan, &target) {
            return self.refuse(plan, 400);
        }
        if upstream.is_some() {
            self.upstream = upstream;
            self.pause(plan.answer_at, Pause::SkipRouting);
        }
    }

    /// Even if it fails, the run is at the start of `protect`.
    pub(super) fn start_again(&mut self, plan: &Plan, target: &str) -> Result<(), BadPath> {
        self.save_start();
        let exchange = &mut self.exchange;
        let first = self.reentry.first.get_or_insert_with(|| {
            let target = exchange.request.target.clone();
            FirstPass { target, path: exchange.path.clone(), values: Slots::default() }.into()
        });
        first.values.append(self.values.split_off(self.reentry.values.unwrap_or(0)));
        exchange.reentries += 1;
        exchange.response.reset(0);
        exchange.cache = None;
        exchange.request.headers.restore(&self.reentry.lines);
        self.reentry.earlier_events = self.events.len();
        self.answer = None;
        self.upstream = None;
        self.readings = None;
        self.part = Part::Request;
        self.next = plan.protect_at;
        if self.reentry.has_dropped_body {
            self.drop_body();
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        self.set_raw_path(plan, path)?;
        self.set_query(query);
        if let Some(trace) = &mut self.trace {
            trace.remark(Trace::PROXY, format_args!("starts again with {}", self.exchange.request.target));
            trace.covered = plan.protect_at;
        }
        Ok(())
    }

    /// The response answers the first target, so its phases see that, and what was decided for it.
    #[cold]
    pub(super) fn return_to_first_target(&mut self) {
        let Some(first) = self.reentry.first.take() else { return };
        *self.exchange.target_mut() = first.target;
        self.exchange.path = first.path;
        let newer = self.values.split_off(self.reentry.values.unwrap_or(0));
        self.values.append(first.values);
        self.values.append(newer);
    }

    /// Makes the request one that only reads. The legacy proxy can no longer have it.
    fn drop_body(&mut self) {
        let exchange = &mut self.exchange;
        exchange.body = Vec::new();
        exchange.body_ended = true;
        let request = &mut exchange.request;
        if request.method != "HEAD" {
            "GET".clone_into(&mut request.method);
        }
        [Known::ContentLength, Known::TransferEncoding, Known::Upgrade]
            .into_iter()
            .for_each(|name| request.headers.remove_known(name));
        ["content-type", "content-encoding", "trailer"]
            .into_iter()
            .for_each(|name| request.headers.remove(name));
        if self.is_fetching_page() {
            const CONDITIONS: [&str; 6] = [
                "if-match",
                "if-modified-since",
                "if-none-match",
                "if-range",
                "if-unmodified-since",
                "range",
            ];
            CONDITIONS.into_iter().for_each(|name| self.exchange.request.headers.remove(name));
        }
        self.fallback = None;
        self.can_fall_back = false;
    }
}

pub(super) const MAX_REENTRIES: u8 = 10;
