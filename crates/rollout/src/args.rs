//! The command line of `flamingo rollout`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

/// Move instances or traffic in stages, and take a bad change back
#[derive(Args, Debug)]
#[command(after_help = EXIT_CODES)]
pub struct RolloutArgs {
    /// The plan file
    pub(crate) plan: PathBuf,
    /// What to do
    #[arg(value_enum, default_value_t = Action::Run, ignore_case = true)]
    pub(crate) action: Action,
    /// Check the plan, the instances, their metrics and each new config, and list the steps, but change nothing
    #[arg(long, conflicts_with = "action")]
    pub(crate) dry_run: bool,
    /// Print JSON: an event a line, or one object for `status`
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Action {
    /// Start, or carry on after an interruption
    Run,
    /// Show how far the rollout is
    Status,
    /// Stop after the current step, and keep what is done
    Pause,
    /// Carry on after a pause
    Resume,
    /// Pass the approval stage that is waiting, and carry on
    Approve,
    /// Take back every stage that has begun
    Abort,
    /// Like abort, but also after the rollout is complete
    Rollback,
    /// Forget the rollout and leave the instances as they are, so that the plan can run again
    Reset,
}

const EXIT_CODES: &str = "Exit codes: 0 complete; 1 rolled back; 2 the command could not run; 3 paused.";
