//! The verbs. Each returns the exit code.

use std::{io::Write, time::Duration};

use serde_json::json;

use crate::{
    args::{Action, RolloutArgs},
    events::{Events, printable},
    metrics::{Reader, Sample},
    plan::Plan,
    run::{Run, describe, preflight, rehearse},
    shell::Shell,
    state::{State, Status, Step},
    store::{Lock, Request, Store},
    verdict::missing_metrics,
};

struct Context<'a> {
    store: &'a Store,
    shell: Shell,
    /// For what happens to the rollout.
    events: Events<'a>,
    /// For answers that are of no interest to the hook.
    answers: Events<'a>,
}

pub(crate) fn perform(args: &RolloutArgs) -> Result<u8, String> {
    let (store, plan) = (Store::of(&args.plan), Plan::load(&args.plan));
    // Only going forward needs the plan: a typo in it must not stand in the way of an abort.
    if let (Err(error), false) = (&plan, store.path("").is_dir()) {
        return Err(error.clone());
    }
    let (dir, hook) = (store.plan_dir(), plan.as_ref().map_or(&[][..], |plan| &plan.notify));
    let timeout = plan.as_ref().map_or(Duration::from_secs(120), |plan| plan.step_timeout);
    let context = Context {
        store: &store,
        shell: Shell { dir: dir.clone(), timeout, turn: (!args.dry_run).then(|| store.path("command")) },
        events: Events { as_json: args.json, hook, dir: &dir },
        answers: Events { as_json: args.json, hook: &[], dir: &dir },
    };
    match args.action {
        Action::Run if args.dry_run => context.dry_run(plan.as_ref()?),
        Action::Run | Action::Resume | Action::Approve => context.go_on(plan.as_ref()?, args.action),
        Action::Status => context.status(),
        Action::Pause => context.request(Request::Pause, &[Status::Running]),
        Action::Abort => {
            context.request(Request::Abort, &[Status::Running, Status::Paused, Status::RollingBack])
        }
        Action::Rollback => context.request(
            Request::Abort,
            &[Status::Running, Status::Paused, Status::RollingBack, Status::Complete],
        ),
        Action::Reset => context.reset(),
    }
}

impl Context<'_> {
    fn go_on(&self, plan: &Plan, action: Action) -> Result<u8, String> {
        let (lock, reader) = (self.lock()?, Reader::new(plan)?);
        let is_aborted = self.store.request() == Some(Request::Abort);
        let is_same = |state: &State| state.fingerprint == plan.fingerprint();
        let state = match self.store.load()? {
            Some(state)
                if state.status == Status::RollingBack
                    || (is_aborted && state.status != Status::RolledBack) =>
            {
                return Ok(self.run(state, lock).drive(None)?.exit_code());
            }
            Some(state) if is_same(&state) => state,
            Some(state) if !state.is_finished() => return Err(EDITED.into()),
            _ if action != Action::Run => return Err("this plan has not been started".into()),
            earlier => {
                if earlier.is_some() {
                    self.store.retire()?;
                }
                preflight(plan, &self.shell)?;
                let mut run = self.run(State::new(plan), lock);
                self.store.save(&run.state)?;
                run.emit("started", "started");
                return Ok(run.drive(Some((plan, &reader)))?.exit_code());
            }
        };
        if action == Action::Approve && !state.awaits_approval() {
            return Err("no stage is waiting for approval".into());
        }
        if state.is_finished() || (state.status == Status::Paused && action == Action::Run) {
            self.answers.emit(state.status.name(), state.stage_name(), &summary(&state));
            return Ok(state.status.exit_code());
        }
        let mut run = self.run(state, lock);
        run.state.status = Status::Running;
        run.state.reason = None;
        if action != Action::Run {
            self.store.withdraw(Request::Pause)?;
        }
        if action == Action::Approve {
            run.pass_stage()?;
        } else {
            self.store.save(&run.state)?;
            run.emit("resumed", &format!("resumed at the step {}", run.state.step.name()));
        }
        Ok(run.drive(Some((plan, &reader)))?.exit_code())
    }

    /// Asks the process that runs the rollout, waits for it to end, and does whatever it has left undone.
    fn request(&self, request: Request, applies_to: &[Status]) -> Result<u8, String> {
        // In this order, a run that is just starting is seen by one of the two.
        let (is_locked, before) = (self.store.is_locked(), self.store.load()?);
        let is_starting = is_locked && before.as_ref().is_none_or(State::is_finished);
        if !is_starting && !before.as_ref().is_some_and(|state| applies_to.contains(&state.status)) {
            let now = before.as_ref().map_or("not started".into(), summary);
            self.answers.emit("unchanged", None, &format!("nothing to do; the rollout is {now}"));
            return Ok(0);
        }
        let is_settled = before.as_ref().is_some_and(|state| !applies_to.contains(&state.status));
        if is_settled {
            // The holder may only be leaving. Were it starting anew, it would have retired this state by now.
            if let Some(_lock) = self.store.try_lock()? {
                let state = self.store.load()?.filter(|state| applies_to.contains(&state.status));
                if state.is_none() {
                    self.answers.emit("unchanged", None, "nothing to do; the rollout has ended");
                    return Ok(0);
                }
            }
        }
        self.store.ask(request)?;
        let lock = self.store.wait_for_lock()?;
        let Some(state) = self.store.load()? else {
            self.store.withdraw(request)?;
            self.answers.emit("unchanged", None, "nothing to do; the rollout is not started");
            return Ok(0);
        };
        let (found, mut run) = (state.status, self.run(state, lock));
        if run.drive(None)? == found {
            self.answers.emit(found.name(), run.state.stage_name(), &summary(&run.state));
        }
        Ok(0)
    }

    fn status(&self) -> Result<u8, String> {
        let (is_active, state) = (self.store.is_locked(), self.store.load()?);
        let mut changed = Vec::from_iter(state.iter().flat_map(|it| &it.undo).map(|undo| &*undo.access.name));
        changed.sort_unstable();
        changed.dedup();
        let text = match &state {
            state if self.answers.as_json => json!({
                "status": state.as_ref().map_or("not_started", |it| it.status.name()),
                "is_active": is_active,
                "stage": state.as_ref().and_then(State::stage_name),
                "step": state.as_ref().filter(|it| !it.is_finished()).map(|it| it.step.name()),
                "reason": state.as_ref().and_then(|it| it.reason.as_ref()),
                "changed": changed,
            })
            .to_string(),
            None => "not started".into(),
            Some(state) => {
                let mut lines = vec![summary(state)];
                if !is_active && matches!(state.status, Status::Running | Status::RollingBack) {
                    lines.push("no process is at work on it; run the plan again to carry on".into());
                }
                lines.extend(state.stage_name().map(|name| {
                    format!(
                        "stage {} of {}: {name}, at the step {}",
                        state.stage + 1,
                        state.stages.len(),
                        state.step.name()
                    )
                }));
                lines.push(format!(
                    "changed: {}",
                    if changed.is_empty() { "none".into() } else { changed.join(", ") }
                ));
                printable(&lines.join("\n"))
            }
        };
        _ = writeln!(std::io::stdout(), "{text}");
        Ok(0)
    }

    fn reset(&self) -> Result<u8, String> {
        let _lock = self.lock()?;
        self.store.retire()?;
        self.events.emit("reset", None, "the rollout is forgotten; the instances stay as they are");
        Ok(0)
    }

    fn dry_run(&self, plan: &Plan) -> Result<u8, String> {
        for stage in &plan.stages {
            let checks = [(!stage.suites.is_empty()).then_some(Step::Suites), Some(Step::Bake)];
            let steps = stage.needs_baseline().then_some(Step::Baseline).into_iter();
            let steps =
                steps.chain((0..stage.moves.len()).map(Step::Change)).chain(checks.into_iter().flatten());
            for step in if stage.moves.is_empty() { vec![Step::Approval] } else { steps.collect() } {
                self.answers.emit("planned", Some(&stage.name), &describe(stage, step));
            }
        }
        let mut ahead = &plan.stages[..];
        match self.store.load()? {
            Some(state) if state.fingerprint == plan.fingerprint() => {
                if state.status != Status::RolledBack {
                    ahead = ahead.get(state.stage..).unwrap_or_default();
                }
                self.answers.emit(
                    "unchanged",
                    state.stage_name(),
                    &format!("the rollout is {}", summary(&state)),
                );
            }
            Some(state) if !state.is_finished() => return Err(EDITED.into()),
            _ => preflight(plan, &self.shell)?,
        }
        rehearse(plan, ahead, &self.shell).map_err(|why| printable(&why))?;
        let reader = Reader::new(plan)?;
        for stage in plan.stages.iter().filter(|stage| !stage.moves.is_empty()) {
            let names = [stage.changed(), stage.witnesses()].concat();
            for (name, taken) in names.iter().zip(reader.read_all(&names, &stage.bounds)) {
                let missing =
                    missing_metrics(&stage.bounds, Sample { at: Duration::ZERO, reading: taken?.reading });
                if !missing.is_empty() {
                    let why = format!(
                        "{name} has no metric {}; the stage would pause unless it appears",
                        missing.join(", ")
                    );
                    return Err(format!("{}: {why}", stage.name));
                }
            }
        }
        Ok(0)
    }

    fn lock(&self) -> Result<Lock, String> {
        self.store.try_lock()?.ok_or_else(|| "another process is running this plan; see `status`".into())
    }

    fn run(&self, state: State, lock: Lock) -> Run<'_> {
        Run { state, store: self.store, shell: &self.shell, events: &self.events, _lock: lock }
    }
}

fn summary(state: &State) -> String {
    let reason = state.reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
    let advice = match state.status {
        Status::Paused if !state.awaits_approval() => "\n`resume` carries on, and `abort` takes it back",
        Status::RolledBack => "\nto try the same change again, `reset` first",
        _ => "",
    };
    format!("{}{reason}{advice}", state.status.name().replace('_', " "))
}

const EDITED: &str = "the plan's stages, binaries or configs differ from those of the rollout under way; \
                      put them back, or `abort` it";
