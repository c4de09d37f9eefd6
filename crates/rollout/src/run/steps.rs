//! The steps of a stage: prepare, baseline, then record and change each instance, then suites and bake.

use std::process::{Command, Stdio};

use super::{Halt, Run};
use crate::{
    instance::{Instance, Trouble},
    metrics::Reader,
    plan::{Change, Control, Move, Plan, Stage},
    process,
    shell::Shell,
    state::{Step, Undo},
};

impl Run<'_> {
    /// Returns the next step, or none if the stage has passed.
    pub(super) fn take_step(
        &mut self,
        plan: &Plan,
        stage: &Stage,
        reader: &Reader,
    ) -> Result<Option<Step>, Halt> {
        let shell = self.shell;
        let at = |index: usize| {
            let Move { instance, change } = stage.moves.get(index).ok_or(MISFIT.to_owned())?;
            Ok::<_, String>((Instance { access: &plan.instances[instance].access, shell }, change))
        };
        Ok(Some(match self.state.step {
            Step::Prepare if stage.moves.is_empty() => Step::Approval,
            Step::Approval => return Err("waiting for `approve`".to_owned().into()),
            Step::Prepare => {
                // What cannot be watched is not changed.
                reader
                    .read_all(&stage.changed(), &stage.bounds)
                    .into_iter()
                    .try_for_each(|it| it.map(drop))?;
                if stage.needs_baseline() { Step::Baseline } else { Step::Record(0) }
            }
            Step::Baseline => {
                self.state.baseline = self.baseline(plan, stage, reader)?;
                Step::Record(0)
            }
            Step::Record(index) => {
                let (instance, change) = at(index)?;
                instance.vet(change)?;
                let before = instance.record(change, self.store)?;
                self.state.undo.push(Undo { access: instance.access.clone(), before });
                Step::Change(index)
            }
            Step::Change(index) => {
                let (instance, change) = at(index)?;
                instance.apply(change, &self.state.undo.last().ok_or(MISFIT.to_owned())?.before)?;
                match (index + 1 < stage.moves.len(), stage.suites.is_empty()) {
                    (true, _) => Step::Record(index + 1),
                    (false, false) => Step::Suites,
                    (false, true) => Step::Bake,
                }
            }
            Step::Suites => {
                stage.changed().into_iter().try_for_each(|name| self.run_suites(plan, stage, name))?;
                Step::Bake
            }
            Step::Bake => return self.bake(plan, stage, reader).map(|()| None),
        }))
    }

    fn run_suites(&self, plan: &Plan, stage: &Stage, name: &str) -> Result<(), Halt> {
        let Some(url) = plan.instances[name].url.as_ref().filter(|_| !stage.suites.is_empty()) else {
            return Ok(());
        };
        let mut command = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
        command.arg("run").args(&stage.suites).args(["--target", url]).args(&stage.suite_args);
        command.current_dir(&plan.dir).stdin(Stdio::null());
        let is_interrupted = || self.store.request().is_some();
        let output = process::run(&mut command, plan.step_timeout, &is_interrupted);
        if is_interrupted() {
            return Err(Halt::Interrupted);
        }
        let output = output?;
        let said = format!("{}\n{}", process::tail(&output.stdout), output.stderr);
        match output.code {
            Some(0) => Ok(()),
            Some(1) => Err(Trouble::Failed(format!("the suites fail on {name}:\n{}", said.trim())).into()),
            _ => {
                Instance { access: &plan.instances[name].access, shell: self.shell }.running()?;
                Err(format!("the suites could not run on {name}:\n{}", said.trim()).into())
            }
        }
    }
}

/// Vets each instance's first change. Later ones rest on earlier ones, and are vetted when their turn comes.
pub(crate) fn preflight(plan: &Plan, shell: &Shell) -> Result<(), String> {
    plan.instances.iter().try_for_each(|(name, instance)| {
        let mut moves = plan.stages.iter().flat_map(|stage| &stage.moves);
        let first: Option<&Change> = moves.find(|it| it.instance == *name).map(|it| &it.change);
        first.map_or(Ok(()), |change| Instance { access: &instance.access, shell }.vet(change))
    })
}

/// Checks on each instance all that `stages` would install there.
pub(crate) fn rehearse(plan: &Plan, stages: &[Stage], shell: &Shell) -> Result<(), String> {
    for (name, instance) in &plan.instances {
        let mut changes = Vec::new();
        for stage in stages {
            let moves = stage.moves.iter().filter(|it| it.instance == *name);
            changes.extend(moves.map(|it| (&*stage.name, &it.change)));
        }
        if !changes.is_empty() {
            Instance { access: &instance.access, shell }.rehearse(&changes)?;
        }
    }
    Ok(())
}

pub(crate) fn describe(stage: &Stage, step: Step) -> String {
    let of_move =
        |index: usize, say: fn(&Move) -> String| stage.moves.get(index).map(say).unwrap_or_default();
    match step {
        Step::Prepare => "see that the metrics can be read".into(),
        Step::Approval => "wait for approval".into(),
        Step::Baseline => "take figures before the change".into(),
        Step::Record(index) => of_move(index, |it| format!("on {}, note what is there", it.instance)),
        Step::Change(index) => of_move(index, |it| format!("on {}, {}", it.instance, it.change)),
        Step::Suites => format!("run the suites on {}", stage.changed().join(", ")),
        Step::Bake => {
            let control = match &stage.control {
                Control::Unchanged(names) => format!("beside {} (unchanged)", names.join(", ")),
                Control::Passed(names) if names.is_empty() => "with no control".into(),
                Control::Passed(names) => format!("beside {} (changed earlier)", names.join(", ")),
                Control::Legacy => "beside legacy".into(),
            };
            format!("bake for {:?} {control}", stage.bake)
        }
    }
}

const MISFIT: &str = "the saved state does not fit the plan; `abort` takes back what is done";
