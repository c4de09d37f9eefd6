//! The tier below the memory: a folder of files that never change once they have their name.
//!
//! A file's `name` follows from its key, so a lookup needs nothing but the `folder`. The `index` of sizes and last
//! uses is read in the background, and serves eviction. Workers only read, and leave every change to the `queue` of
//! one thread, the `keeper`. Only the process that holds the folder's lock has one.
//!
//! A purge does not search the files. It becomes a ban in the `ledger`, which is synced, and against which every
//! older entry is checked when it is read. A `sweep` removes the files later, and then the ban.
//!
//! A small body is in its entry's file. Any other is in `slices`, which a `cutter` makes of a passing response.

mod cutter;
mod folder;
mod index;
mod keeper;
mod ledger;
mod lookup;
mod name;
mod queue;
mod slice_file;
mod slices;
mod sweep;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    fmt, io,
    path::PathBuf,
    sync::{
        Arc, Mutex, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

pub use cutter::Cutter;
use folder::Folder;
pub use folder::{Patience, WouldWait};
use index::Index;
pub use ledger::FleetMark;
use ledger::Ledger;
pub(crate) use lookup::Found;
use name::{Name, ZoneId};
use phasegate_module::cache::QueryKey;
use queue::{Job, Queue};
pub use slice_file::{OpenSlice, SliceFile};
pub use slices::{Slice, SliceFetch, SliceSet};

use crate::{Body, Entry, Key, Slices, Warming, lock};

/// The cache's files. It does nothing until its [`Store`](crate::Store) opens it.
pub struct Disk {
    path: PathBuf,
    capacity: AtomicU64,
    slice_size: AtomicU64,
    state: RwLock<State>,
    queue: Queue,
    /// Held while the ledger is written, and says whether this process may do that.
    owns_ledger: Mutex<bool>,
    /// The slices that are being fetched or wait to be written, and their bytes.
    arriving: Mutex<HashMap<Name, Arc<Slice>>>,
    arriving_bytes: Arc<AtomicU64>,
    /// How many clients read each body, by the name of its first slice.
    readers: Mutex<HashMap<Name, usize>>,
    /// A file may exist that the index does not know. No ban may end then.
    has_strays: AtomicBool,
    /// See [`Self::hide`].
    is_hidden: AtomicBool,
    /// See [`Self::start_empty`].
    is_outdated: AtomicBool,
    /// See [`Self::owned_by`].
    become_owner: Option<Box<dyn Fn() -> io::Result<()> + Send + Sync>>,
    started: Once,
    events: [AtomicU64; DiskEvent::ALL.len()],
    logged_at: Mutex<[Option<Instant>; DiskEvent::ALL.len()]>,
    log: Box<dyn Fn(&str) + Send + Sync>,
}

/// What a lookup consults. Nobody holds it while waiting for the disk.
#[derive(Default)]
struct State {
    folder: Option<Arc<Folder>>,
    index: Index,
    ledger: Ledger,
    /// The URLs whose files are about to be removed, with the number of jobs for each.
    doomed: HashMap<Name, usize, foldhash::fast::RandomState>,
}

/// What is counted of the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskEvent {
    /// An entry or a slice was found.
    Read,
    /// A file was written.
    Write,
    /// A file was removed to make room.
    Eviction,
    /// A file was damaged or cut short.
    Damaged,
    /// The system refused something, as for lack of space.
    Failed,
    /// A read or a write was given up, because the disk did not keep up.
    Slow,
}

impl DiskEvent {
    /// In the order of their numbers.
    pub const ALL: [Self; 6] =
        [Self::Read, Self::Write, Self::Eviction, Self::Damaged, Self::Failed, Self::Slow];

    /// Its name in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Eviction => "eviction",
            Self::Damaged => "damaged",
            Self::Failed => "failed",
            Self::Slow => "slow",
        }
    }
}

/// Figures for metrics. After a start they grow until the whole folder has been listed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DiskUsage {
    /// Of all files, each in whole blocks.
    pub bytes: u64,
    /// Entries and slices.
    pub files: u64,
}

impl Disk {
    /// Files of up to `capacity` bytes in all, in a folder of their own inside `path`. `log` gets each kind of
    /// trouble at most once a minute.
    pub fn new(
        path: PathBuf,
        capacity: u64,
        slice_size: u64,
        log: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        Self {
            path,
            capacity: capacity.into(),
            slice_size: slice_size.max(1).into(),
            state: RwLock::default(),
            queue: Queue::default(),
            owns_ledger: false.into(),
            arriving: Mutex::default(),
            arriving_bytes: Arc::default(),
            readers: Mutex::default(),
            has_strays: false.into(),
            is_hidden: false.into(),
            is_outdated: false.into(),
            become_owner: None,
            started: Once::new(),
            events: Default::default(),
            logged_at: Mutex::default(),
            log: Box::new(log),
        }
    }

    /// Every change to the files is then made on a thread that has called `become_owner`.
    pub fn owned_by(self, become_owner: impl Fn() -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self { become_owner: Some(Box::new(become_owner)), ..self }
    }

    /// While it is hidden, no entry is found on it. That is for a time in which it may not know of every purge.
    pub fn hide(&self, is_hidden: bool) {
        self.is_hidden.store(is_hidden, Relaxed);
    }

    /// See [`Self::hide`].
    pub fn is_hidden(&self) -> bool {
        self.is_hidden.load(Relaxed)
    }

    /// Call before it is opened, if its files have missed purges for good.
    pub fn start_empty(&self) {
        self.is_outdated.store(true, Relaxed);
    }

    fn as_owner(&self, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
        let Some(become_owner) = &self.become_owner else { return work() };
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().spawn_scoped(scope, || become_owner().and_then(|()| work()))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Changes both sizes. Bodies that are stored keep their slices.
    pub fn resize(&self, capacity: u64, slice_size: u64) {
        self.capacity.store(capacity, Relaxed);
        self.slice_size.store(slice_size.max(1), Relaxed);
    }

    /// For a new body.
    pub fn slice_size(&self) -> u64 {
        self.slice_size.load(Relaxed)
    }

    /// Whether it has its folder. Until then it finds nothing and takes nothing.
    pub fn is_open(&self) -> bool {
        self.read().folder.is_some()
    }

    /// What it holds now.
    pub fn usage(&self) -> DiskUsage {
        let index = &self.read().index;
        DiskUsage { bytes: index.bytes, files: index.files }
    }

    /// How often `event` has happened.
    pub fn count(&self, event: DiskEvent) -> u64 {
        self.events[event as usize].load(Relaxed)
    }

    /// Ends its use, and waits until it has written what is waiting and has let go of the folder.
    pub fn finish(&self, patience: Duration) {
        self.close();
        let give_up_at = Instant::now() + patience;
        while !matches!(self.owns_ledger.try_lock().as_deref(), Ok(false)) && Instant::now() < give_up_at {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Waits until what has been stored or invalidated so far is in the folder, and returns whether that was in time.
    pub fn flush(&self, patience: Duration) -> bool {
        self.queue.wait_for_turn(patience)
    }

    /// Counts and logs some trouble.
    pub fn complain(&self, event: DiskEvent, what: fmt::Arguments<'_>) {
        self.note(event);
        let mut logged_at = lock(&self.logged_at);
        let logged_at = &mut logged_at[event as usize];
        if logged_at.is_none_or(|at| at.elapsed() > LOG_EVERY) {
            *logged_at = Some(Instant::now());
            (self.log)(&format!("the cache in {}: {what}", self.path.display()));
        }
    }

    /// Starts the keeper, once.
    pub(crate) fn open(self: &Arc<Self>, warming: impl FnOnce() -> Warming) {
        self.started.call_once(|| {
            let (disk, warming) = (self.clone(), warming());
            let thread = std::thread::Builder::new().name("cache-disk".into());
            let keep = move || match disk.become_owner.as_ref().map_or(Ok(()), |enter| enter()) {
                Ok(()) => keeper::run(&disk, warming),
                Err(error) => disk.fail("change user", &error),
            };
            if let Err(error) = thread.spawn(keep) {
                self.fail("start its thread", &error);
            }
        });
    }

    /// Has the keeper finish its queue and leave the folder to another process.
    pub(crate) fn close(&self) {
        self.queue.close();
    }

    /// Has `entry` written, which is whole. The caller holds the books' lock.
    pub(crate) fn copy(&self, key: &Arc<[u8]>, entry: &Entry) {
        // One that is confirmed for every request would be written for every request, to no gain.
        if entry.body.is_copied.swap(true, Relaxed) && !entry.freshness.can_be_shared() {
            return;
        }
        let name = Name::of(key);
        let mut entry = entry.clone();
        if entry.body.slices().is_none() {
            // So that a slow disk pins none of the memory tier.
            entry.body = Body::of(entry.body.bytes(), entry.body.version).into();
        }
        let state = self.read();
        let last_purge = state.folder.is_some().then_some(state.ledger.last_purge);
        drop(state);
        let job = last_purge.map(|last_purge| Job::Entry {
            name,
            key: key.clone(),
            entry: entry.into(),
            last_purge,
        });
        if !job.is_some_and(|job| self.offer(job)) {
            // An older response must not come back in its place.
            self.forget(name);
        }
    }

    /// Has the files of `entry` removed, unless another has taken its place.
    pub(crate) fn discard(&self, key: &[u8], entry: &Entry) {
        let name = Name::of(key);
        self.doom(name, Job::Discard { name, variant: entry.variant.clone(), version: entry.body.version });
    }

    /// Has every file of a URL removed. `in_use` are ways to key its query, beside those that the ledger knows.
    pub(crate) fn invalidate(&self, [zone, host, target]: [&str; 3], in_use: &[QueryKey]) {
        let mut query_keys = self.read().ledger.query_keys(ZoneId::of(zone.as_bytes()));
        query_keys.push(QueryKey::default());
        let mut url = Key::default();
        let name_by = |query_key| {
            url.set_url(zone, host, target, query_key);
            Name::of(&url.0)
        };
        let mut names: Vec<_> = query_keys.iter().chain(in_use).map(name_by).collect();
        names.sort_unstable();
        names.dedup();
        names.into_iter().for_each(|name| self.forget(name));
    }

    /// Notes a use of `entry` that did not reach its file.
    pub fn touch_entry(&self, key: &Key, entry: &Entry) {
        self.read().index.touch_variant(Name::of(&key.0), &entry.variant);
    }

    /// The same, and of a body that it has in memory.
    pub(crate) fn touch(&self, key: &[u8], entry: &Entry) {
        let name = Name::of(key);
        let state = self.read();
        state.index.touch_variant(name, &entry.variant);
        if let Some(slices) = entry.body.slices_on_disk(self.slice_size())
            && entry.body.slices().is_none()
        {
            slices
                .starts(&(0..slices.length))
                .for_each(|start| _ = state.index.touch(name.of_slice(&slices, start)));
        }
    }

    fn forget(&self, name: Name) {
        self.doom(name, Job::Forget(name));
    }

    /// Hides the files of the URL in `name` until the keeper has done `job`.
    fn doom(&self, name: Name, job: Job) {
        // In this order, since a file leaves the queue after it has entered the index.
        if !self.queue.has_writes_of(name.zone) && !self.read().index.may_hold_url(name) {
            return;
        }
        let mut state = self.write();
        if self.queue.add_removal(job) {
            *state.doomed.entry(name.url_only()).or_default() += 1;
        } else if !self.queue.is_closed() {
            state.ledger.ban_all(name.zone);
        }
    }

    /// Queues a write, unless too many wait.
    fn offer(&self, job: Job) -> bool {
        let is_queued = self.queue.add_write(job);
        if !is_queued && !self.queue.is_closed() {
            self.complain(
                DiskEvent::Slow,
                format_args!("writing does not keep up, so some responses are left out"),
            );
        }
        is_queued
    }

    /// Call with a file that is not what its name says.
    fn reject(&self, name: Name) {
        self.complain(DiskEvent::Damaged, format_args!("{name} is damaged, and counts as a miss"));
        self.queue.add_removal(Job::Remove(name));
    }

    fn fail(&self, action: &str, error: &io::Error) {
        self.complain(DiskEvent::Failed, format_args!("cannot {action}: {error}; the memory tier works on"));
    }

    fn note(&self, event: DiskEvent) {
        self.events[event as usize].fetch_add(1, Relaxed);
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Body {
    /// The slices in which the disk has it, unless it is small enough for its entry's file.
    fn slices_on_disk(&self, size: u64) -> Option<Slices> {
        let length = self.length().filter(|&length| length > MAX_INLINE_BODY);
        self.slices().or(length.map(|length| Slices { length, size, version: self.version }))
    }
}

/// Up to this size, reading and checking a body costs less than a second file.
const MAX_INLINE_BODY: u64 = 64 * 1024;
const LOG_EVERY: Duration = Duration::from_secs(60);
