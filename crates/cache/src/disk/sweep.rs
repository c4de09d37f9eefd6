//! Removes the files that purges have voided, and then the bans.

use std::{
    fs,
    ops::Bound,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use super::{
    Disk, Patience,
    folder::Folder,
    lookup::{Contents, read_entry},
    name::ZoneId,
    queue::Job,
};
use crate::Entry;

impl Disk {
    /// Sweeps a zone at once if that is quick, and gives `found` each entry that goes.
    pub(crate) fn sweep_if_small(&self, zone: &str, found: impl FnMut(&[u8], &Entry)) {
        let zone = ZoneId::of(zone.as_bytes());
        let is_small = || self.read().index.files_of(zone) <= SMALL_ZONE;
        let give_up_at = Instant::now() + Duration::from_secs(1);
        while is_small() && !self.read().index.is_complete() && Instant::now() < give_up_at {
            thread::sleep(Duration::from_millis(5));
        }
        if is_small() {
            self.sweep(zone, Some(Instant::now() + Duration::from_secs(2)), found);
        }
    }

    /// Starts the thread that sweeps, for as long as `folder` is in use.
    pub(super) fn start_sweeper(self: &Arc<Self>, folder: &Arc<Folder>) {
        let (disk, folder) = (self.clone(), Arc::downgrade(folder));
        let thread = thread::Builder::new().name("cache-sweep".into());
        if let Err(error) = thread.spawn(move || disk.keep_sweeping(&folder)) {
            self.fail("start its thread", &error);
        }
    }

    pub(super) fn has_strays(&self) -> bool {
        self.has_strays.load(Relaxed)
    }

    fn keep_sweeping(&self, folder: &Weak<Folder>) {
        let older_eras = folder.upgrade().and_then(|folder| folder.older_eras().ok());
        for path in older_eras.unwrap_or_default() {
            _ = fs::remove_dir_all(path).inspect_err(|error| self.fail("remove void files", error));
        }
        let mut swept_all_at = Instant::now();
        let mut pause = LOOK_EVERY;
        loop {
            thread::sleep(pause);
            let Some(folder) = folder.upgrade().filter(|_| !self.queue.is_closed()) else { return };
            let began = Instant::now();
            let all_are_due = swept_all_at.elapsed() > SWEEP_ALL_EVERY;
            let is_done = self.sweep_and_lift(&folder, all_are_due);
            if all_are_due {
                swept_all_at = Instant::now();
            }
            // Sweeping gets a tenth of the time at most.
            pause = (9 * began.elapsed()).max(if is_done { LOOK_EVERY } else { RETRY_AFTER });
        }
    }

    /// Returns whether no zone is left that was due.
    pub(super) fn sweep_and_lift(&self, folder: &Folder, all_are_due: bool) -> bool {
        let state = self.read();
        if !state.index.is_complete() {
            return true;
        }
        let number = state.ledger.last_purge;
        let due = state.ledger.banned_zones().filter(|&(_, is_due)| is_due || all_are_due);
        let due: Vec<_> = due.map(|(zone, _)| zone).collect();
        drop(state);
        let swept: Vec<_> = due.iter().filter(|&&zone| self.sweep(zone, None, |_, _| ())).collect();
        if swept.is_empty() || self.has_strays() || folder.sync_names().is_err() {
            return due.is_empty();
        }
        let state = &mut *self.write();
        // Unless the keeper has let go of the folder meanwhile, and emptied the index.
        if state.index.is_complete() {
            swept.iter().for_each(|&&zone| state.ledger.lift_bans(zone, number));
        }
        swept.len() == due.len()
    }

    /// Returns whether it has seen every entry that the index had.
    fn sweep(&self, zone: ZoneId, give_up_at: Option<Instant>, mut found: impl FnMut(&[u8], &Entry)) -> bool {
        let left = || give_up_at.map_or(PATIENCE, |at| at.saturating_duration_since(Instant::now()));
        let Some(folder) = self.read().folder.clone() else { return false };
        let mut after = Bound::Unbounded;
        let mut has_seen_all = true;
        // The first wait is for entries that were stored before the purge, and the others are for the removals.
        while self.flush(left()) {
            let batch: Vec<_> =
                self.read().index.names(zone, (after, Bound::Unbounded)).take(BATCH).collect();
            let Some(last) = batch.last() else { return has_seen_all };
            after = Bound::Excluded(last.id);
            for name in batch.into_iter().filter(|name| !name.id.is_slice()) {
                has_seen_all &= match read_entry(&folder, name, None, Patience::Wait) {
                    Ok(Contents::Entry(record)) => {
                        let is_void =
                            self.read().ledger.voids(zone, &record.key, &record.entry, record.last_purge);
                        if is_void {
                            found(&record.key, &record.entry);
                        }
                        !is_void || self.queue.add_removal(Job::RemoveVoid(name))
                    }
                    Ok(Contents::Missing) => true,
                    Ok(Contents::Damaged) | Err(_) => self.queue.add_removal(Job::RemoveVoid(name)),
                };
            }
        }
        false
    }
}

/// In files.
const SMALL_ZONE: usize = 10_000;
const BATCH: usize = 512;
const LOOK_EVERY: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(600);
const SWEEP_ALL_EVERY: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(60);
