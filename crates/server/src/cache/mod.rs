//! The process's part in the cache: opening it, the `handover` at a restart, a `purge`, and those of the `fleet`.

mod fleet;
mod handover;
mod purge;

use std::{
    cell::{Cell, RefCell},
    fs,
    future::poll_fn,
    os::unix::net::UnixListener,
    path::PathBuf,
    rc::Weak,
    sync::Arc,
};

pub(crate) use handover::Offer;
use phasegate_cache_store::{Disk, DiskEvent, Store};
use phasegate_config::Settings;
use phasegate_config_reader::{Outlasts, replace};
use phasegate_telemetry::{Family, Samples, log};
pub use purge::PurgeRequest;
pub(crate) use purge::sweep;

use crate::{Server, account::Account};

/// What the main thread keeps for the cache. The store itself is shared with the workers.
pub(crate) struct Cache {
    server: Weak<Server>,
    /// Pinned, since a link on the way may have been switched by the time that this process drains.
    control: Option<PathBuf>,
    /// Where a successor asks for the entries, while a restart is under way.
    offered: RefCell<Option<UnixListener>>,
    /// A restart is under way, or has succeeded.
    has_successor: Cell<bool>,
    /// Locked until the predecessor has stopped serving from its cache.
    predecessor: Arc<tokio::sync::Mutex<()>>,
    fleet: fleet::Purges,
}

impl Cache {
    pub(crate) fn new(server: Weak<Server>, settings: &Settings) -> Self {
        Self {
            server,
            control: settings.fixed.control.as_ref().and_then(|path| phasegate_restart::pin(path).ok()),
            offered: RefCell::default(),
            has_successor: Cell::default(),
            predecessor: Arc::default(),
            fleet: fleet::Purges::default(),
        }
    }
}

/// The files are those of the workers' `account`, if they have one.
pub(crate) fn new_store(settings: &Settings, account: Option<Account>) -> Store {
    let disk = settings.cache.disk.as_ref().map(|place| {
        let warn = |trouble: &str| log::warn(format_args!("{trouble}"));
        let disk = Disk::new(place.folder.clone(), place.size, place.slice_size, warn);
        let Some(account) = account else { return disk };
        if let Err(error) = account.make_folder(&place.folder) {
            warn(&format!("cannot make {}: {error}", place.folder.display()));
        }
        disk.owned_by(move || account.enter())
    });
    Store::with_disk(settings.cache.size, disk)
}

/// Notes which folder is in use, and returns whether the last process had another, or none. This one has then missed its purges.
fn has_folder_changed(settings: &Settings) -> bool {
    let folder = settings.cache.disk.as_ref().and_then(|disk| std::path::absolute(&disk.folder).ok());
    let now = folder.unwrap_or_default().into_os_string().into_encoded_bytes();
    let note = settings.fixed.state_dir.join("cache-folder");
    let before = fs::read(&note).ok();
    // Without a control socket nobody purges.
    if before.as_deref().unwrap_or_default() != now
        && settings.fixed.control.is_some()
        && let Err(error) = replace(&note, 0o666, Outlasts::Crash, |file| file.write_all(&now))
    {
        log::warn(format_args!("cannot write {}: {error}", note.display()));
    }
    before.is_some_and(|before| before != now)
}

impl Server {
    /// Call before accepting, also after a restart that failed.
    pub(crate) fn open_cache(&self) {
        self.cache.offered.take();
        self.cache.has_successor.set(false);
        if has_folder_changed(&self.settings())
            && let Some(disk) = self.store().disk().filter(|disk| !disk.is_open())
        {
            disk.start_empty();
        }
        self.await_fleet_purges();
        self.store().open_disk();
    }

    /// What the predecessor or the disk has may be of zones that are gone.
    pub(crate) fn fit_cache_when_warm(&self) {
        let (server, store) = (self.cache.server.clone(), self.store().clone());
        tokio::task::spawn_local(async move {
            let mut ticket = None;
            poll_fn(|cx| store.poll_warm(cx, &mut ticket)).await;
            if let Some(server) = server.upgrade() {
                server.fit_cache().await;
            }
        });
    }

    pub(crate) fn add_disk_gauges(&self, samples: &mut Samples) {
        let Some(usage) = self.store().disk().map(|disk| disk.usage()) else { return };
        samples.add(Family::CacheDiskBytes, &[], usage.bytes);
        samples.add(Family::CacheDiskFiles, &[], usage.files);
    }

    pub(crate) fn add_disk_counters(&self, samples: &mut Samples) {
        let Some(disk) = self.store().disk() else { return };
        for event in DiskEvent::ALL {
            samples.add(Family::CacheDiskEvents, &[("event", event.label())], disk.count(event));
        }
    }

    fn store(&self) -> &Store {
        &self.workers.shared.cache
    }
}
