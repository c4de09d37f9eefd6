//! The process's part in the cache: opening it, the `handover` at a restart, a `purge`, and those of the `fleet`.

mod fleet;
mod handover;
mod purge;

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    os::unix::net::UnixListener,
    path::PathBuf,
    rc::Weak,
    sync::Arc,
};

pub(crate) use handover::Offer;
use phasegate_cache_store::{Disk, DiskEvent, Store};
use phasegate_config::Settings;
use phasegate_telemetry::{Family, Samples, log};
pub use purge::PurgeRequest;
pub(crate) use purge::sweep;

use crate::Server;

/// What the main thread keeps for the cache. The store itself is shared with the workers.
pub(crate) struct Cache {
    server: Weak<Server>,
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
        // A link on the way may have been switched by the time that this process drains.
        let pinned = |path: &PathBuf| {
            let path = std::path::absolute(path).ok()?;
            Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
        };
        Self {
            server,
            control: settings.fixed.control.as_ref().and_then(pinned),
            offered: RefCell::default(),
            has_successor: Cell::default(),
            predecessor: Arc::default(),
            fleet: fleet::Purges::default(),
        }
    }
}

pub(crate) fn new_store(settings: &Settings) -> Store {
    let disk = settings.cache.disk.as_ref().map(|disk| {
        Disk::new(disk.folder.clone(), disk.size, disk.slice_size, |trouble| {
            log::warn(format_args!("{trouble}"))
        })
    });
    Store::with_disk(settings.cache.size, disk)
}

impl Server {
    /// Call before accepting, also after a restart that failed.
    pub(crate) fn open_cache(&self) {
        self.cache.offered.take();
        self.cache.has_successor.set(false);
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
