//! Room for the work that no client waits for: dispatched requests, and `log` phases with effects.
//!
//! No client's own limits hold it back, so a collector that hangs would let it grow with every request. Each zone has a bound,
//! beyond which the work is dropped. A process that is draining waits for what is under way.

use std::{cell::Cell, rc::Rc, sync::atomic::Ordering::Relaxed};

use phasegate_budget::memory;

use crate::{per_zone::PerZone, worker::Worker};

/// One worker's.
#[derive(Default)]
pub(crate) struct Background(PerZone<Load>);

#[derive(Default)]
struct Load {
    tasks: Cell<usize>,
    bytes: Cell<usize>,
}

/// Room for one task, until it is dropped.
pub(crate) struct Ticket {
    pub(crate) worker: Rc<Worker>,
    load: Rc<Load>,
    bytes: usize,
}

impl Background {
    /// Forgets the zones that have no task.
    pub(crate) fn sweep(&self) {
        self.0.retain(|_| false);
    }
}

impl Ticket {
    /// For a task of `zone` on this thread's worker, which holds a body of `bytes`.
    pub(crate) fn take(zone: &str, bytes: usize) -> Option<Self> {
        let worker = Worker::current()?;
        let load = worker.background.0.get(zone);
        if load.tasks.get() >= MAX_TASKS
            || load.bytes.get() + bytes > MAX_BYTES
            || memory::is_tight()
            || worker.shortage().is_some()
        {
            return None;
        }
        load.tasks.update(|tasks| tasks + 1);
        load.bytes.update(|held| held + bytes);
        worker.metrics().background_tasks.fetch_add(1, Relaxed);
        Some(Self { worker, load, bytes })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.load.tasks.update(|tasks| tasks - 1);
        self.load.bytes.update(|held| held - self.bytes);
        self.worker.metrics().background_tasks.fetch_sub(1, Relaxed);
    }
}

/// Half of a zone's fetches, so that its logins still have room.
const MAX_TASKS: usize = 256;
const MAX_BYTES: usize = 16 << 20;
