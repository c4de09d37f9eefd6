//! The thread that makes every change to the files. It lists the folder between its jobs.

use std::{
    io::{self, ErrorKind},
    ops::RangeInclusive,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use phasegate_module::cache::QueryKey;

use super::{
    Disk, DiskEvent, Patience,
    folder::{Folder, Lock},
    index::{Index, blocks},
    ledger::Ledger,
    lookup::{Contents, MAX_ENTRY_FILE, read_entry},
    name::{FileId, Name},
    queue::Job,
    slice_file::stamp,
};
use crate::{
    Body, Entry, Slices, Warming,
    body::random,
    lock,
    record::{self, Record},
    store::MAX_VARIANTS,
};

/// Runs until the disk is closed. `warming` ends when the folder is open, or is known to fail.
pub(super) fn run(disk: &Arc<Disk>, warming: Warming) {
    let mut warming = Some(warming);
    let began = Instant::now();
    while !disk.queue.is_closed() {
        match Keeper::open(disk) {
            Ok(Some(keeper)) => {
                warming = None;
                keeper.work();
            }
            // A predecessor is finishing its writes.
            Ok(None) if began.elapsed() < LOCK_PATIENCE => thread::sleep(Duration::from_millis(2)),
            outcome => {
                let error = outcome.err().unwrap_or_else(|| io::Error::other("another process is using it"));
                disk.fail("open the folder", &error);
                warming = None;
                thread::sleep(TICK);
            }
        }
    }
    drop(warming);
}

struct Keeper<'a> {
    disk: &'a Arc<Disk>,
    folder: Arc<Folder>,
    lock: Lock,
}

impl<'a> Keeper<'a> {
    /// `None` if another process has the folder.
    fn open(disk: &'a Arc<Disk>) -> io::Result<Option<Self>> {
        let Some(lock_file) = Lock::take(&disk.path)? else { return Ok(None) };
        let stored = lock_file.read_ledger()?.and_then(|record| {
            Ledger::read(&record).or_else(|| {
                let what = format_args!("its ledger of purges is damaged, so it starts empty");
                disk.complain(DiskEvent::Damaged, what);
                None
            })
        });
        let stored = if disk.is_outdated.swap(false, Relaxed) { None } else { stored };
        let era = stored.as_ref().map_or_else(random, |ledger| ledger.era);
        let folder = Arc::new(Folder::open(&lock_file, era)?);
        let keeper = Self { disk, folder: folder.clone(), lock: lock_file };

        let mut owns_ledger = lock(&disk.owns_ledger);
        let mut state = disk.write();
        state.ledger.follow(stored.unwrap_or_else(|| Ledger::of(era)));
        state.folder = Some(folder);
        disk.has_strays.store(false, Relaxed);
        *owns_ledger = true;
        drop((state, owns_ledger));
        Ok(Some(keeper))
    }

    /// Returns when the disk is closed, or when somebody has deleted the folder.
    fn work(self) {
        let disk = self.disk;
        // No file may carry a number of this process before the ledger has it.
        if disk.save_ledger().is_err() {
            return self.give_up();
        }
        disk.start_sweeper(&self.folder);
        let mut unlisted = 0..=u8::MAX;
        let mut listed_at = Instant::now();
        let mut tidied_at = Instant::now();
        while !disk.queue.has_ended() {
            let job = disk.queue.take(if unlisted.is_empty() { TICK } else { Duration::ZERO });
            let is_idle = job.is_none();
            job.into_iter().for_each(|job| self.carry_out(job));
            if (is_idle || listed_at.elapsed() > LIST_EVERY) && !disk.queue.is_closed() {
                if let Some(subfolder) = unlisted.next() {
                    self.list(subfolder);
                    if unlisted.is_empty() {
                        // A zone may have gone while no process ran.
                        disk.write().ban_unknown(std::iter::empty());
                    }
                }
                listed_at = Instant::now();
            }
            if tidied_at.elapsed() >= TICK {
                if self.lock.was_deleted() || self.folder.was_deleted() {
                    disk.fail("find its folder", &io::Error::other("it was deleted, and is made anew"));
                    return self.give_up();
                }
                self.make_room(0);
                self.save_changes();
                tidied_at = Instant::now();
            }
        }
        self.save_changes();
        // The folder stays readable, for the downloads that are under way.
        self.let_go();
    }

    fn save_changes(&self) {
        if self.disk.read().ledger.is_unsaved {
            _ = self.disk.save_ledger();
        }
    }

    fn give_up(self) {
        self.disk.write().folder = None;
        self.let_go();
        // Whoever is deleting the folder would stumble over new files.
        thread::sleep(TICK);
    }

    fn let_go(self) {
        *lock(&self.disk.owns_ledger) = false;
        let index = std::mem::take::<Index>(&mut self.disk.write().index);
        drop(self.lock);
        drop(index);
    }

    fn carry_out(&self, job: Job) {
        let weight = job.weight();
        match job {
            Job::Entry { name, key, entry, last_purge } => self.write_entry(name, &key, *entry, last_purge),
            Job::Slice(fetch) => {
                let is_written = self.write_slice(fetch.name, &fetch.slice.body.bytes());
                fetch.settle(is_written);
            }
            Job::Remove(name) => self.remove(name),
            Job::RemoveSlices(name) => {
                let names: Vec<_> = self.disk.read().index.names(name.zone, name.whole_group()).collect();
                names.into_iter().for_each(|name| self.remove(name));
            }
            Job::RemoveVoid(name) => self.remove_entry_if(name, |record| self.is_void(name, record)),
            Job::Forget(name) => {
                self.remove_all(name, name.whole_url());
                self.lift_doom(name);
            }
            Job::Discard { name, variant, version } => {
                for name in [name, name.of_variant(&variant)] {
                    self.remove_entry_if(name, |record| record.entry.body.version == version);
                }
                self.lift_doom(name);
            }
            Job::Turn(done) => _ = done.send(()),
        }
        self.disk.queue.finish(weight);
    }

    fn write_entry(&self, first: Name, key: &[u8], mut entry: Entry, last_purge: u64) {
        let name = self.clear_place(first, &entry);
        if entry.query_key != QueryKey::default() {
            self.disk.write().ledger.note_query_key(name.zone, (&entry.query_key).into());
        }
        let mut has_body = true;
        if let Some(slices) = entry.body.slices_on_disk(self.disk.slice_size())
            && entry.body.slices().is_none()
        {
            has_body = self.write_slices(name, &slices, &entry.body.bytes());
            entry.body = Body::in_slices(slices).into();
        }
        let trailer = Record::trailer(key, &entry, last_purge).ok();
        let trailer = trailer.filter(|trailer| has_body && (trailer.len() as u64) < MAX_ENTRY_FILE / 2);
        if !trailer.is_some_and(|trailer| self.write(name, [&entry.body.bytes(), &trailer])) {
            // An older response must not come back in its place.
            self.remove(name);
        }
    }

    /// Chooses the name for `entry` among the variants of its key, and removes what it replaces under other names.
    fn clear_place(&self, first: Name, entry: &Entry) -> Name {
        let own = first.of_variant(&entry.variant);
        let name = match self.read(first) {
            Some(other) if !entry.replaces(&other.entry) && !self.is_void(first, &other) => own,
            Some(other) if other.entry.vary != entry.vary => {
                self.remove_all(first, first.whole_group());
                first
            }
            _ => {
                self.remove_entry_if(own, |_| true);
                first
            }
        };
        let replaced = self.read(name).and_then(|old| old.entry.body.slices());
        if let Some(slices) = replaced.filter(|slices| slices.version != entry.body.version) {
            self.remove_slices(name, &slices);
        }
        let state = self.disk.read();
        let others =
            || state.index.names(first.zone, first.whole_group()).filter(|&it| it != first && it != name);
        let oldest =
            state.index.least_used(others()).filter(|_| others().count() + 2 > MAX_VARIANTS && name != first);
        drop(state);
        oldest.into_iter().for_each(|oldest| self.remove_entry_if(oldest, |_| true));
        name
    }

    /// Writes those that are not there, as they are after a revalidation. Returns whether all are.
    fn write_slices(&self, name: Name, slices: &Slices, body: &[u8]) -> bool {
        let mut parts = slices.starts(&(0..slices.length)).zip(body.chunks(slices.size as usize));
        parts.all(|(start, bytes)| {
            let name = name.of_slice(slices, start);
            let is_there = self.disk.read().index.touch(name).is_some();
            is_there || self.write_slice(name, bytes)
        })
    }

    fn write_slice(&self, name: Name, bytes: &[u8]) -> bool {
        record::trailer(bytes, &name).is_ok_and(|trailer| self.write(name, [bytes, &trailer]))
    }

    fn write(&self, name: Name, parts: [&[u8]; 2]) -> bool {
        self.list(name.subfolder());
        let Ok(size) = u32::try_from(parts[0].len() + parts[1].len()) else { return false };
        if !self.make_room(blocks(size)) {
            return false;
        }
        match self.folder.write(name, parts) {
            Ok(file) => {
                let status = name.id.is_slice().then(|| file.metadata().ok()).flatten();
                self.disk.write().index.insert_new(name, size, status.map_or(0, |status| stamp(&status)));
                self.disk.note(DiskEvent::Write);
                true
            }
            Err(error) => {
                self.disk.fail("write a file", &error);
                if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
                    // So that new responses still displace old ones.
                    let target = self.disk.usage().bytes.saturating_sub(2 * blocks(size));
                    self.evict_down_to(target);
                }
                false
            }
        }
    }

    /// Returns whether `bytes` more fit at all.
    fn make_room(&self, bytes: u64) -> bool {
        let target = self.disk.capacity.load(Relaxed).checked_sub(bytes);
        target.inspect(|&target| self.evict_down_to(target)).is_some()
    }

    fn evict_down_to(&self, bytes: u64) {
        while self.disk.usage().bytes > bytes {
            let victim = self.disk.write().index.victim();
            let Some(victim) = victim else { return };
            self.remove(victim);
            self.disk.note(DiskEvent::Eviction);
        }
    }

    fn remove_entry_if(&self, name: Name, is_doomed: impl FnOnce(&Record) -> bool) {
        self.list(name.subfolder());
        if self.disk.read().index.get(name).is_none() {
            return;
        }
        // One that cannot be read is of no use, and might be what had to go.
        let record = self.read(name);
        if record.as_ref().is_none_or(is_doomed) {
            self.remove(name);
            record.and_then(|it| it.entry.body.slices()).inspect(|slices| self.remove_slices(name, slices));
        }
    }

    fn remove_slices(&self, name: Name, slices: &Slices) {
        self.remove_all(name, name.of_slice(slices, 0).whole_group());
    }

    /// Removes the files in `ids`, which are of the URL in `name`. Slices that a client is reading are left to eviction.
    fn remove_all(&self, name: Name, ids: RangeInclusive<FileId>) {
        self.list(name.subfolder());
        let mut names: Vec<_> = self.disk.read().index.names(name.zone, ids).collect();
        let readers = lock(&self.disk.readers);
        names.retain(|name| !readers.contains_key(&name.group_only()));
        drop(readers);
        names.into_iter().for_each(|name| self.remove(name));
    }

    fn remove(&self, name: Name) {
        let removed = self.folder.remove(name);
        if let Err(error) = &removed {
            self.disk.has_strays.store(true, Relaxed);
            self.disk.fail("remove a file", error);
        }
        self.disk.write().index.remove(name);
    }

    fn lift_doom(&self, name: Name) {
        let doomed = &mut self.disk.write().doomed;
        let left = doomed.remove(&name.url_only()).unwrap_or(1) - 1;
        if left > 0 {
            doomed.insert(name.url_only(), left);
        }
    }

    fn read(&self, name: Name) -> Option<Record> {
        self.list(name.subfolder());
        self.disk.read().index.get(name)?;
        match read_entry(&self.folder, name, None, Patience::Wait) {
            Ok(Contents::Entry(record)) => Some(*record),
            _ => None,
        }
    }

    fn is_void(&self, name: Name, record: &Record) -> bool {
        self.disk.read().ledger.voids(name.zone, &record.key, &record.entry, record.last_purge)
    }

    /// Adds a subfolder's files to the index, unless that has been done.
    fn list(&self, subfolder: u8) {
        if self.disk.read().index.is_listed(subfolder) {
            return;
        }
        let files = self.folder.list(subfolder).unwrap_or_else(|error| {
            self.disk.has_strays.store(true, Relaxed);
            self.disk.fail("list its files", &error);
            Vec::new()
        });
        // In batches, since lookups wait for the lock.
        for batch in files.chunks(256) {
            let index = &mut self.disk.write().index;
            batch.iter().for_each(|file| index.insert_old(file.name, file.size, file.written));
        }
        self.disk.write().index.mark_listed(subfolder);
    }
}

const TICK: Duration = Duration::from_secs(1);
/// However busy it is, it lists another subfolder after this long.
const LIST_EVERY: Duration = Duration::from_millis(50);
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
