//! `server.pin_workers`. The main thread is never pinned, so a successor starts with every CPU that we had.

use std::{io, sync::Arc};

use phasegate_config::Settings;
use phasegate_net::{allowed_cpus, pin_to};
use phasegate_telemetry::log;

/// Each worker's CPU, if they are to be pinned: those that the process may use, in order and then over again.
pub(crate) fn choose(settings: &Settings) -> io::Result<Option<Arc<[usize]>>> {
    let fixed = &settings.fixed;
    if !fixed.pin_workers {
        return Ok(None);
    }
    let allowed = allowed_cpus().map_err(refused)?;
    if fixed.steer_by_cpu && fixed.workers > allowed.len() {
        return Err(io::Error::other(format!(
            "server.steer_by_cpu needs a CPU for each of {} workers, and this process may use {}",
            fixed.workers,
            allowed.len()
        )));
    }
    // This starts the log's thread, which a worker might otherwise be the first to need.
    log::flush();
    Ok(Some(allowed.into_iter().cycle().take(fixed.workers).collect()))
}

/// Keeps this thread on `cpu`.
pub(crate) fn pin(cpu: usize) -> io::Result<()> {
    pin_to(cpu).map_err(refused)
}

fn refused(error: rustix::io::Errno) -> io::Error {
    let advice = "under systemd, add SystemCallFilter=sched_setaffinity to the service";
    io::Error::other(format!("cannot apply server.pin_workers: {error}; {advice}"))
}
