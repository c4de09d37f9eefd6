//! The store's use of the disk: looking there after a miss, and bringing back what is asked for often.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use phasegate_http_head::RequestHead;

use super::{ENTRY_OVERHEAD, Store};
use crate::{Disk, Entry, Key, Patience, WouldWait, disk::Found, lock};

impl Store {
    /// Its lower tier, if it has one.
    #[inline]
    pub fn disk(&self) -> Option<&Arc<Disk>> {
        self.0.disk.as_ref()
    }

    /// Starts the thread that keeps the disk. Misses wait until it has the folder, which a predecessor gives up
    /// when it [retires](Self::retire).
    pub fn open_disk(&self) {
        self.0.disk.iter().for_each(|disk| disk.open(|| self.warming()));
    }

    /// The entry on disk that fits `request`. Unless `is_hit` says that it answers the request as it is, it also
    /// goes to memory, where fetches look for it.
    pub fn find_on_disk(
        &self,
        key: &Key,
        request: &RequestHead,
        patience: Patience,
        is_hit: impl FnOnce(&Entry) -> bool,
    ) -> Result<Option<Arc<Entry>>, WouldWait> {
        let Some(disk) = self.disk() else { return Ok(None) };
        if patience == Patience::None && self.warm_by().is_some() {
            return Err(WouldWait);
        }
        let Some(Found { place, record, idle_for }) = disk.find(&key.0, request, patience)? else {
            return Ok(None);
        };
        let is_wanted = !is_hit(&record.entry) || self.would_keep(&record.entry, idle_for);
        let entry = Arc::new(record.entry);
        if is_wanted {
            let mut books = lock(&self.0.books);
            // Under the lock, a purge has either been noted on the disk, or has yet to search the memory.
            if disk.still_holds(place, &record.key, &entry, record.last_purge) {
                self.0.adopt(&mut books, &record.key, &entry, false);
            }
        }
        Ok(Some(entry))
    }

    /// Whether memory has room for `entry`, or would still have had it after so many bytes of other traffic. To
    /// bring back the rest would cost more than reading them again, and push out what is more popular.
    fn would_keep(&self, entry: &Entry, idle_for: u64) -> bool {
        let capacity = self.0.capacity.load(Relaxed);
        let size = (2 * ENTRY_OVERHEAD + entry.body.bytes().len()) as u64;
        self.0.held.load(Relaxed) + size <= capacity || idle_for < capacity / 4
    }
}
