//! `flamingo rollout`: moves instances or traffic in stages, and takes a bad change back.

mod args;

use std::process::ExitCode;

pub use args::RolloutArgs;

/// Runs the command.
pub fn main(args: RolloutArgs) -> ExitCode {
    eprintln!("error: this build cannot run {}", args.plan.display());
    ExitCode::from(2)
}
