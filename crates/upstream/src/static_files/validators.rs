//! The `ETag` and `Last-Modified` of a file.
//!
//! Neither rests on the modification time, which reproducible builds give every release alike.

use std::{
    fs::{File, Metadata},
    hash::{Hash, Hasher},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    sync::{PoisonError, RwLock},
    time::{Duration, SystemTime},
};

use foldhash::HashMap;
use phasegate_net::unix_time;
use siphasher::sip128::{Hasher128, SipHasher13};

use super::own_files::FileId;

/// The digests of the files that a folder has served lately.
#[derive(Default)]
pub struct Digests(RwLock<HashMap<Revision, u128>>);

/// One state of one file. The kernel sets the change time on every write and every new link, and nobody else can.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Revision {
    id: FileId,
    size: u64,
    changed: (i64, i64),
}

impl Digests {
    pub(crate) fn known(&self, metadata: &Metadata) -> Option<u128> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(&Revision::of(metadata)).copied()
    }

    /// Of a file's bytes, so that it is the same on every machine and in every release that leaves the file alone. A
    /// large file would keep its first client waiting, so its digest is of its [`Revision`]. It waits for the disk.
    pub(super) fn compute(&self, file: &File, metadata: &Metadata) -> io::Result<u128> {
        let revision = Revision::of(metadata);
        let mut hasher = SipHasher13::new();
        if revision.size > MAX_READ {
            revision.hash(&mut hasher);
        } else {
            let mut rest = file.take(revision.size);
            let mut buffer = vec![0; 64 * 1024];
            while let read @ 1.. = rest.read(&mut buffer)? {
                hasher.write(&buffer[..read]);
            }
        }
        let digest = hasher.finish128().into();

        // The clock is coarse, so a file that has just changed may change again and keep its time.
        let is_settled = (FIRST_REAL_DATE..unix_time().as_secs() as i64 - 1).contains(&metadata.ctime());
        if is_settled {
            let mut digests = self.0.write().unwrap_or_else(PoisonError::into_inner);
            if digests.len() >= MAX_DIGESTS {
                digests.clear();
            }
            digests.insert(revision, digest);
        }
        Ok(digest)
    }
}

impl Revision {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self {
            id: FileId::of(metadata),
            size: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

pub(super) fn etag(digest: u128, size: u64) -> String {
    format!("\"{:016x}-{size:x}\"", digest as u64)
}

/// When the file last changed on this machine. One whose modification time is a placeholder has no date.
pub(super) fn last_modified(metadata: &Metadata) -> Option<SystemTime> {
    let seconds = metadata.ctime().clamp(0, LAST_DATE) as u64;
    (metadata.mtime() >= FIRST_REAL_DATE).then(|| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
}

const MAX_READ: u64 = 16 << 20;
const MAX_DIGESTS: usize = 100_000;
/// The start of 2001. Build tools stamp files with days in 1970, 1980, 1985 or 2000.
const FIRST_REAL_DATE: i64 = 978_307_200;
/// The end of the year 9999, after which HTTP has no date.
const LAST_DATE: i64 = 253_402_300_799;
