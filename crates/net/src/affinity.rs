//! Keeps threads on CPUs, and lets the threads that they start go free again.

use std::sync::OnceLock;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that the process may use. Call it before any thread is pinned.
pub fn allowed_cpus() -> rustix::io::Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    let mask = UNPINNED.get_or_init(|| mask);
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect())
}

/// Keeps this thread on `cpu`.
pub fn pin_to(cpu: usize) -> rustix::io::Result<()> {
    let mut mask = CpuSet::new();
    mask.set(cpu);
    sched_setaffinity(None, &mask)
}

/// A thread inherits its starter's CPU, so any that a worker may start must call this first.
pub fn unpin() {
    if let Some(mask) = UNPINNED.get() {
        _ = sched_setaffinity(None, mask);
    }
}

static UNPINNED: OnceLock<CpuSet> = OnceLock::new();
