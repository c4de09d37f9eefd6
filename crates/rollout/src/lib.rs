//! `flamingo rollout`: moves instances or traffic in stages, and takes a bad change back.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! A binary mounts [`RolloutArgs`] as a verb and passes it to [`main`]. The same binary must answer to
//! `run INPUT... --target URL`, which is how a stage's suites are run.
//!
//! ```
//! #[derive(clap::Parser)]
//! enum Cli {
//!     Rollout(phasegate_rollout::RolloutArgs),
//! }
//!
//! let Cli::Rollout(args) = clap::Parser::parse_from(["flamingo", "rollout", "absent.toml", "status"]);
//! assert_eq!(phasegate_rollout::main(args), std::process::ExitCode::from(2));
//! ```
//!
//! | Part | Its job |
//! |---|---|
//! | `plan` | reads the file, and settles each stage's moves, control and bounds |
//! | `actions` | the verbs: run, status, pause, abort and the rest |
//! | `store`, `state` | the lock, and what is written before each step |
//! | `run` | takes the steps; each may be taken twice |
//! | `instance`, `shell` | changes one instance, or changes it back, through `sh` and `phasegate` |
//! | `metrics` | reads figures from an instance or from Prometheus |
//! | `verdict` | decides a bake from samples and a time |
//! | `events` | tells the terminal and the hook |

mod actions;
mod args;
mod events;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod instance;
mod metrics;
mod plan;
mod process;
mod run;
mod shell;
mod state;
mod store;
mod verdict;

use std::{io::Write, process::ExitCode};

pub use args::RolloutArgs;

/// Runs the command. The exit code is 0 if the rollout is complete, 1 if it was rolled back, 2 if the command
/// could not do its work, and 3 if the rollout is paused.
pub fn main(args: RolloutArgs) -> ExitCode {
    ExitCode::from(actions::perform(&args).unwrap_or_else(|error| {
        _ = writeln!(std::io::stderr(), "error: {}", events::printable(&error.to_string()));
        2
    }))
}
