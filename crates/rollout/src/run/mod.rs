//! Takes a rollout from its state to an end or a pause. The state is saved before each step.

mod bake;
mod steps;

pub(crate) use steps::{describe, preflight, rehearse};

use crate::{
    events::Events,
    instance::{Instance, Trouble},
    metrics::Reader,
    plan::{OnFailure, Plan},
    shell::Shell,
    state::{State, Status, Step},
    store::{Lock, Request, Store},
};

pub(crate) struct Run<'a> {
    pub(crate) state: State,
    pub(crate) store: &'a Store,
    pub(crate) shell: &'a Shell,
    pub(crate) events: &'a Events<'a>,
    pub(crate) _lock: Lock,
}

/// Why a step did not finish.
enum Halt {
    Trouble(Trouble),
    /// A request is waiting.
    Interrupted,
}

impl Run<'_> {
    /// Without a plan, it can only pause or go back.
    pub(crate) fn drive(&mut self, plan: Option<(&Plan, &Reader)>) -> Result<Status, String> {
        loop {
            match (self.store.request(), self.state.status, plan) {
                (_, Status::RollingBack, _) => self.roll_back()?,
                (Some(Request::Abort), Status::Running | Status::Paused | Status::Complete, _) => {
                    self.enter(Status::RollingBack, "aborted on request")?;
                }
                (Some(Request::Pause), Status::Running, _) => self.enter(Status::Paused, "on request")?,
                (Some(request), ..) => self.store.withdraw(request)?,
                (None, Status::Running, Some((plan, reader))) => self.advance(plan, reader)?,
                (None, status, _) => return Ok(status),
            }
        }
    }

    fn advance(&mut self, plan: &Plan, reader: &Reader) -> Result<(), String> {
        let Some(stage) = plan.stages.get(self.state.stage) else {
            return self.enter(Status::Complete, "every stage has passed");
        };
        match self.take_step(plan, stage, reader) {
            Ok(Some(step)) => {
                self.state.step = step;
                self.store.save(&self.state)?;
                self.emit("step", &steps::describe(stage, step));
                Ok(())
            }
            Ok(None) => self.pass_stage(),
            Err(Halt::Interrupted) => Ok(()),
            Err(Halt::Trouble(Trouble::Failed(why))) if stage.on_failure == OnFailure::Rollback => {
                self.enter(Status::RollingBack, &why)
            }
            Err(Halt::Trouble(Trouble::Failed(why))) => self.enter(Status::Paused, &format!("failed: {why}")),
            Err(Halt::Trouble(Trouble::Unknown(why))) => self.enter(Status::Paused, &why),
        }
    }

    pub(crate) fn pass_stage(&mut self) -> Result<(), String> {
        let name = self.state.stage_name().map(String::from);
        self.state.stage += 1;
        self.state.step = Step::Prepare;
        self.state.baseline.clear();
        self.store.save(&self.state)?;
        self.events.emit("stage_passed", name.as_deref(), "passed");
        Ok(())
    }

    /// Newest first. An instance that cannot be put back does not hold up the others.
    fn roll_back(&mut self) -> Result<(), String> {
        let mut stuck: Vec<(String, String)> = Vec::new();
        for index in (0..self.state.undo.len()).rev() {
            let undo = self.state.undo[index].clone();
            if stuck.iter().any(|(name, _)| *name == undo.access.name) {
                continue;
            }
            match (Instance { access: &undo.access, shell: self.shell }).undo(&undo.before, self.store) {
                Ok(()) => {
                    self.state.undo.remove(index);
                    self.store.save(&self.state)?;
                    self.emit("undone", &format!("{} is back as it was, and verified", undo.access.name));
                }
                Err(why) => stuck.push((undo.access.name, why)),
            }
        }
        if stuck.is_empty() {
            let reason = self.state.reason.clone().unwrap_or_default();
            return self.enter(Status::RolledBack, &reason);
        }
        self.emit("rollback_stuck", &Vec::from_iter(stuck.into_iter().map(|(_, why)| why)).join("; "));
        Err("the rollback is not complete; mend the cause, and run the same command again".into())
    }

    fn enter(&mut self, status: Status, reason: &str) -> Result<(), String> {
        self.state.status = status;
        self.state.reason = Some(crate::events::printable(reason));
        self.store.save(&self.state)?;
        self.emit(status.name(), &format!("{}: {reason}", status.name().replace('_', " ")));
        Ok(())
    }

    pub(crate) fn emit(&self, event: &str, message: &str) {
        self.events.emit(event, self.state.stage_name(), message);
    }
}

impl From<Trouble> for Halt {
    fn from(trouble: Trouble) -> Self {
        Self::Trouble(trouble)
    }
}

impl From<String> for Halt {
    fn from(why: String) -> Self {
        Self::Trouble(Trouble::Unknown(why))
    }
}
