//! `server.pin_workers`. The main thread is never pinned, so a successor starts with every CPU that we had.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{config::Settings, observe::log};

/// Each worker's CPU, if they are to be pinned: those that the process may use, in order and then over again.
pub(super) fn choose(settings: &Settings) -> io::Result<Option<Arc<[usize]>>> {
    let fixed = &settings.fixed;
    if !fixed.pin_workers {
        return Ok(None);
    }
    let mask = sched_getaffinity(None).map_err(refused)?;
    let mask = UNPINNED.get_or_init(|| mask);
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect();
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
pub(super) fn pin(cpu: usize) -> io::Result<()> {
    let mut mask = CpuSet::new();
    mask.set(cpu);
    sched_setaffinity(None, &mask).map_err(refused)
}

/// A thread inherits its starter's CPU, so any that a worker may start must call this first.
pub(crate) fn unpin() {
    if let Some(mask) = UNPINNED.get() {
        _ = sched_setaffinity(None, mask);
    }
}

fn refused(error: rustix::io::Errno) -> io::Error {
    let advice = "under systemd, add SystemCallFilter=sched_setaffinity to the service";
    io::Error::other(format!("cannot apply server.pin_workers: {error}; {advice}"))
}

static UNPINNED: OnceLock<CpuSet> = OnceLock::new();
