//! Looks on the disk after a miss in memory, and leaves all waiting for it to other threads.

use std::{sync::Arc, time::Duration};

use phasegate_cache_store::{Disk, DiskEvent, Entry, Miss, Patience, WouldWait};
use phasegate_net::{Fault, unix_time};
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

use super::miss::Lookup;
use crate::request::Request;

impl Request<'_> {
    /// Just after a start, waits for the predecessor's entries and for the disk.
    pub(super) async fn wait_until_warm(&mut self) -> Result<(), Fault> {
        let store = self.store();
        let Some(until) = store.warm_by() else { return Ok(()) };
        let mut ticket = None;
        self.wait(until.into(), |cx| store.poll_warm(cx, &mut ticket)).await.map(drop)
    }

    /// The entry that fits the request, in memory or else on disk.
    pub(super) async fn find(&mut self, lookup: &Lookup) -> Result<Arc<Entry>, Miss> {
        let store = self.store();
        let request = &self.run.exchange.request;
        let in_memory = store.find(&lookup.key, request);
        let Some(disk) = store.disk().filter(|_| in_memory.is_err()) else { return in_memory };
        let is_hit = |entry: &Entry| entry.freshness.is_fresh(unix_time()) && entry.body.slices().is_none();
        let on_disk = match store.find_on_disk(&lookup.key, request, Patience::None, is_hit) {
            Ok(found) => found,
            Err(WouldWait) => {
                let (store, key, request) = (store.clone(), lookup.key.clone(), request.clone());
                let find = move || store.find_on_disk(&key, &request, Patience::Wait, is_hit).ok().flatten();
                wait_for_disk(disk.clone(), find).await
            }
        };
        // Another request may have stored one meanwhile.
        store.find(&lookup.key, request).or_else(|miss| on_disk.ok_or(miss))
    }
}

/// Runs `read` on another thread. `None` also if that takes too long, so that a disk which hangs causes misses.
pub(super) async fn wait_for_disk<T: Send + 'static>(
    disk: Arc<Disk>,
    read: impl FnOnce() -> Option<T> + Send + 'static,
) -> Option<T> {
    let read = async {
        let permit = READERS.with(Arc::clone).acquire_owned().await.ok()?;
        spawn_blocking(move || (read(), permit).0).await.ok()?
    };
    timeout(PATIENCE, read).await.unwrap_or_else(|_| {
        disk.complain(DiskEvent::Slow, format_args!("a read took over {PATIENCE:?}, and counts as a miss"));
        None
    })
}

thread_local! {
    /// The rest of a worker's blocking threads stay free for spools and static files.
    static READERS: Arc<Semaphore> = Semaphore::new(16).into();
}

const PATIENCE: Duration = Duration::from_secs(5);
