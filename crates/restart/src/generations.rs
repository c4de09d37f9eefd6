//! The current process's table of draining generations.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::SystemTime;

use rustix::process::{Signal, pidfd_send_signal};

use crate::protocol::{DrainingStatus, Progress, Row};
use crate::{Report, child};

/// A live view of the draining generations. It is filled before the first `accept`, and changes only between
/// the awaits of its thread.
///
/// In a process that has been replaced it stands still, so leave scrapes to the successor from then on.
#[derive(Clone, Default)]
pub struct Generations(Rc<RefCell<Vec<Entry>>>);

/// One row of [`Generations`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Draining<'a> {
    /// Its process.
    pub pid: u32,
    /// Its number.
    pub generation: u64,
    /// When it was replaced.
    pub since: SystemTime,
    /// The latest that it said of itself.
    pub report: &'a Report,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) row: Row,
    /// Unlike a pid, this can never come to mean another process.
    pub(crate) pidfd: Rc<OwnedFd>,
}

impl Generations {
    /// Visits each draining generation, oldest first.
    pub fn for_each(&self, mut visit: impl FnMut(Draining<'_>)) {
        for Entry { row, .. } in self.0.borrow().iter() {
            visit(Draining {
                pid: row.pid,
                generation: row.generation,
                since: row.since,
                report: &row.report,
            });
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub(crate) fn status(&self) -> Vec<DrainingStatus> {
        let mut all = Vec::new();
        self.for_each(|Draining { pid, generation, since, report }| {
            let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
            all.push(DrainingStatus { pid, generation, since, holding: report.holding.clone() });
        });
        all
    }

    pub(crate) fn insert(&self, row: Row, pidfd: OwnedFd) {
        self.0.borrow_mut().push(Entry { row, pidfd: Rc::new(pidfd) });
    }

    /// Returns the table as the successor should have it, with this process as its last row.
    pub(crate) fn for_successor(&self, generation: u64, report: Report) -> io::Result<Vec<Entry>> {
        let pid = std::process::id();
        let since = SystemTime::now();
        let row = Row { since, pid, generation, sequence: 0, report, ended: false, reopen_logs: false };
        let mut entries = self.0.borrow().clone();
        entries.push(Entry { row, pidfd: Rc::new(child::pidfd(pid)?) });
        Ok(entries)
    }

    /// Keeps a report, and returns whether its sender should reopen its logs.
    ///
    /// A sender that is not in the table has been counted already, or is left from before a crash.
    pub(crate) fn record(&self, progress: Progress) -> Option<bool> {
        let mut entries = self.0.borrow_mut();
        let mut rows = entries.iter_mut().map(|entry| &mut entry.row);
        let row = rows.find(|row| (row.pid, row.generation) == (progress.pid, progress.generation))?;
        if progress.sequence <= row.sequence {
            return Some(false);
        }
        row.sequence = progress.sequence;
        row.report = progress.report;
        row.ended |= progress.last;
        Some(std::mem::take(&mut row.reopen_logs))
    }

    /// Removes one generation that has ended, if there is one, and returns its last report.
    pub(crate) fn take_ended(&self) -> Option<Report> {
        let mut entries = self.0.borrow_mut();
        let index = entries.iter().position(|entry| entry.row.ended || child::has_exited(&entry.pidfd))?;
        Some(entries.remove(index).row.report)
    }

    pub(crate) fn order_reopen_logs(&self) {
        self.0.borrow_mut().iter_mut().for_each(|entry| entry.row.reopen_logs = true);
    }

    pub(crate) fn kill_from(&self, generation: u64) {
        for entry in self.0.borrow().iter().filter(|entry| entry.row.generation >= generation) {
            let _ = pidfd_send_signal(&entry.pidfd, Signal::KILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn progress(sequence: u64, last: bool) -> Progress {
        let report = Report::new(Value::Null, json!(sequence));
        Progress { pid: std::process::id(), generation: 1, sequence, last, report }
    }

    #[test]
    fn late_and_repeated_reports_change_nothing() {
        let table = Generations::default();
        *table.0.borrow_mut() = table.for_successor(1, Report::default()).unwrap();
        table.record(progress(2, false));
        table.record(progress(1, false));
        table.for_each(|draining| assert_eq!(draining.report.counters, 2));
        assert_eq!(table.take_ended(), None);

        table.record(progress(3, true));
        assert_eq!(table.take_ended().unwrap().counters, 3);
        assert_eq!(table.record(progress(4, true)), None);
        assert_eq!(table.take_ended(), None);
    }
}
