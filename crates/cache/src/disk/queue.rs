//! The changes that wait for the keeper, in the order that they were made in memory.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Condvar, Mutex, PoisonError, mpsc},
    time::Duration,
};

use super::{
    SliceFetch,
    name::{Name, ZoneId},
};
use crate::{Entry, lock};

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    has_jobs: Condvar,
}

#[derive(Default)]
struct Waiting {
    jobs: VecDeque<Job>,
    /// Of the writes that wait or are under way, in all and by zone.
    bytes: u64,
    bytes_of: HashMap<ZoneId, u64>,
    is_closed: bool,
}

pub(super) enum Job {
    /// Write an entry, and the slices of a large body that it has in memory. `name` is that of its key.
    Entry {
        name: Name,
        key: Arc<[u8]>,
        entry: Box<Entry>,
        last_purge: u64,
    },
    Slice(SliceFetch),
    /// Remove one file.
    Remove(Name),
    /// Remove the slices of a body that never got an entry. It is the name of one.
    RemoveSlices(Name),
    /// Remove an entry's file with its slices, if a purge has voided it.
    RemoveVoid(Name),
    /// Remove every file of a URL.
    Forget(Name),
    /// Remove one variant of a key with its slices, if it still has that body.
    Discard {
        name: Name,
        variant: Box<[u8]>,
        version: u64,
    },
    /// Say that all earlier jobs are done.
    Turn(mpsc::Sender<()>),
}

impl Job {
    /// For a write, its zone and the memory that it holds.
    pub(super) fn weight(&self) -> Option<(ZoneId, u64)> {
        match self {
            Self::Entry { name, key, entry, .. } => {
                Some((name.zone, (1024 + key.len() + entry.size() + entry.body.bytes().len()) as u64))
            }
            Self::Slice(fetch) => Some((fetch.name.zone, 1024 + fetch.slice.body.length().unwrap_or(0))),
            _ => None,
        }
    }
}

impl Queue {
    /// A zone may have as much waiting as is still free, so none can keep the others from writing.
    pub(super) fn add_write(&self, job: Job) -> bool {
        let Some((zone, bytes)) = job.weight() else { return false };
        let mut waiting = lock(&self.waiting);
        let own = waiting.bytes_of.get(&zone).copied().unwrap_or(0);
        if waiting.is_closed || own >= MAX_BYTES.saturating_sub(waiting.bytes) {
            return false;
        }
        waiting.bytes += bytes;
        waiting.bytes_of.insert(zone, own + bytes);
        self.add(&mut waiting, job);
        true
    }

    /// Returns whether it was queued.
    pub(super) fn add_removal(&self, job: Job) -> bool {
        let mut waiting = lock(&self.waiting);
        let has_room = !waiting.is_closed && waiting.jobs.len() < MAX_JOBS;
        if has_room {
            self.add(&mut waiting, job);
        }
        has_room
    }

    /// Waits until the jobs that are queued now are done, and returns whether that was in time.
    pub(super) fn wait_for_turn(&self, patience: Duration) -> bool {
        let (done, is_done) = mpsc::channel();
        self.add_removal(Job::Turn(done)) && is_done.recv_timeout(patience).is_ok()
    }

    pub(super) fn has_writes_of(&self, zone: ZoneId) -> bool {
        lock(&self.waiting).bytes_of.contains_key(&zone)
    }

    /// The next job, if one comes in time. Call [`Self::finish`] with its weight when it is done.
    pub(super) fn take(&self, patience: Duration) -> Option<Job> {
        let is_idle = |waiting: &mut Waiting| waiting.jobs.is_empty() && !waiting.is_closed;
        let waited = self.has_jobs.wait_timeout_while(lock(&self.waiting), patience, is_idle);
        waited.unwrap_or_else(PoisonError::into_inner).0.jobs.pop_front()
    }

    pub(super) fn finish(&self, weight: Option<(ZoneId, u64)>) {
        let Some((zone, bytes)) = weight else { return };
        let mut waiting = lock(&self.waiting);
        waiting.bytes -= bytes;
        let left = waiting.bytes_of.remove(&zone).unwrap_or(0).saturating_sub(bytes);
        if left > 0 {
            waiting.bytes_of.insert(zone, left);
        }
    }

    /// It takes no more jobs.
    pub(super) fn close(&self) {
        lock(&self.waiting).is_closed = true;
        self.has_jobs.notify_one();
    }

    pub(super) fn is_closed(&self) -> bool {
        lock(&self.waiting).is_closed
    }

    /// Whether it is closed, and has given out its last job.
    pub(super) fn has_ended(&self) -> bool {
        let waiting = lock(&self.waiting);
        waiting.is_closed && waiting.jobs.is_empty()
    }

    fn add(&self, waiting: &mut Waiting, job: Job) {
        waiting.jobs.push_back(job);
        if waiting.jobs.len() == 1 {
            self.has_jobs.notify_one();
        }
    }
}

const MAX_BYTES: u64 = 64 << 20;
/// More than the writes alone can be.
const MAX_JOBS: usize = 128 * 1024;
