//! Flamingo tests a proxy from outside, and shows whether two proxies behave alike.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! ```text
//! flamingo compare access.log --legacy http://127.0.0.1:8081 --new http://127.0.0.1:8080
//! ```
//!
//! The parts, as a request meets them: [`session`] sets a run up from the [`args`] and any [`folder`]. [`inputs`]
//! turns [`suite`]s and recorded traffic into cases, and [`play`] sends each through a [`client`], perhaps on to the
//! built-in [`origin`]. An answer becomes a [`view`] of named fields, which [`judge`] has [`compare`]d. The [`tally`]
//! keeps each [`finding`] until [`recheck`] has taken the noise out. The [`report`] is written from what is left,
//! and gives no pass where the [`coverage`] has a gap.

#![forbid(unsafe_code)]

mod args;
mod client;
mod coding;
mod compare;
mod coverage;
mod fallback;
mod finding;
mod folder;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod inputs;
mod judge;
mod latency;
mod message;
mod origin;
mod play;
mod progress;
mod recheck;
mod report;
mod session;
mod suite;
mod tally;
mod view;
mod websocket;
mod wire;

use std::{fmt::Display, path::Path, process::ExitCode};

use clap::Parser;
/// Why a command could not run.
use phasegate_engine::config::Diagnostic as Fatal;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    args::{Cli, Mode, Pair, Verb},
    origin::Origin,
};

#[doc(hidden)]
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().verb {
        Verb::Run { target, new_admin, common } => until_interrupted(session::run(
            Mode::Run,
            Pair { new: target, new_admin, ..Pair::default() },
            common,
        )),
        Verb::Compare { pair, common } => until_interrupted(session::run(Mode::Compare, pair, common)),
        Verb::Rollout(args) => Ok(phasegate_rollout::main(args)),
        Verb::Origin { listen } => Origin::start(listen).map(|origin| {
            eprintln!("listening on {}", origin.address);
            loop {
                std::thread::park();
            }
        }),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}

/// A signal drops `work`, which stops the targets that it has started.
fn until_interrupted(work: impl Future<Output = Result<ExitCode, Fatal>>) -> Result<ExitCode, Fatal> {
    let fatal = |error: std::io::Error| Fatal::new(error.to_string());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(fatal)?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, async {
        let [interrupt, terminate, hangup] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let (mut interrupt, mut terminate) = (interrupt.map_err(fatal)?, terminate.map_err(fatal)?);
        let mut hangup = hangup.map_err(fatal)?;
        tokio::select! {
            outcome = work => return outcome,
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        Err(Fatal::new("interrupted"))
    });
    // The reader may be waiting for standard input.
    runtime.shutdown_background();
    outcome
}

fn in_file(path: &Path, error: impl Display) -> Fatal {
    Fatal::new(format!("{}: {error}", path.display()))
}
