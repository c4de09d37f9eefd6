//! Opens a slice's file, and makes sure of its bytes.
//!
//! To compute a checksum for every client would cost more than sending does. So it is computed when the file comes
//! from the disk, and trusted for some minutes while the file is unchanged and the kernel keeps it in memory.

use std::{
    fs::{File, Metadata},
    hash::BuildHasher,
    io::{self, ErrorKind},
    ops::Range,
    os::unix::fs::MetadataExt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::SystemTime,
};

use super::{Disk, DiskEvent, Patience, SliceSet, WouldWait, folder::read_exact, name::Name, queue::Job};
use crate::{Body, record};

/// A slice whose bytes are right.
pub enum OpenSlice {
    /// In a file that the kernel has in memory.
    File(SliceFile),
    /// In memory of our own, as the file system cannot read without waiting.
    Read(Arc<Body>),
}

/// The file of a slice, which starts with the slice's bytes.
pub struct SliceFile {
    disk: Arc<Disk>,
    name: Name,
    file: File,
    length: u64,
    /// What the file was like when its checksum was right.
    identity: Identity,
}

/// A file's inode and size, and when it was last changed in any way.
type Identity = (u64, u64, i64, i64);

impl SliceSet {
    /// `None` if the slice is not on disk, or is damaged.
    pub fn open(&self, offset: u64, patience: Patience) -> Result<Option<OpenSlice>, WouldWait> {
        let name = self.name(offset);
        let state = self.disk.read();
        let Some(folder) = state.folder.as_ref().filter(|_| state.index.may_hold(name)).cloned() else {
            return Ok(None);
        };
        let checked = state.index.touch(name).map(|(slot, _)| slot.checked.load(Relaxed));
        drop(state);

        let opened = folder.open_file(name, patience);
        let (status, file) = match opened.and_then(|file| file.map(|it| Ok((it.metadata()?, it))).transpose())
        {
            Ok(Some(opened)) => opened,
            Ok(None) => {
                // Somebody has deleted it.
                checked.inspect(|_| _ = self.disk.queue.add_removal(Job::Remove(name)));
                return Ok(None);
            }
            Err(_) if patience == Patience::None => return Err(WouldWait),
            Err(error) => {
                self.disk.fail("read a file", &error);
                return Ok(None);
            }
        };
        let part = self.slices.around(offset);
        let length = part.end - part.start;
        let file = SliceFile { disk: self.disk.clone(), name, file, length, identity: identity(&status) };
        let slice = match patience {
            Patience::None if checked == Some(stamp(&status)) => Some(OpenSlice::File(file)),
            Patience::None => return Err(WouldWait),
            Patience::Wait => file.check(),
        };
        Ok(slice.inspect(|_| self.disk.note(DiskEvent::Read)))
    }
}

impl SliceFile {
    /// The file, if the kernel may send `range` of it now. Otherwise it needs a [check](Self::check).
    pub fn ready_to_send(&self, range: &Range<u64>) -> Option<&File> {
        // The kernel reads and evicts in order, so what lies between the ends nearly always is in memory too.
        let ends = [range.end.saturating_sub(1), range.start];
        (ends.into_iter().all(|offset| self.read_at_once(&mut [0], offset)) && self.is_unchanged())
            .then_some(&self.file)
    }

    /// Fills `buffer` without waiting, and returns whether it could. Otherwise it needs a [check](Self::check).
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> bool {
        self.read_at_once(buffer, offset) && self.is_unchanged()
    }

    /// Reads all of it and compares its checksum. `None` if that is wrong. It waits for the disk.
    pub fn check(self) -> Option<OpenSlice> {
        let (disk, name) = (self.disk.clone(), self.name);
        let complain = |error: &io::Error| match error.kind() {
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => disk.reject(name),
            _ => disk.fail("read a file", error),
        };
        self.try_check().inspect_err(complain).ok()
    }

    fn try_check(mut self) -> io::Result<OpenSlice> {
        let status = self.file.metadata()?;
        self.identity = identity(&status);
        let probe = read_exact(&self.file, &mut [0], 0, Patience::None);
        if !probe.is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
            self.read_checked(&status, &mut [0; PIECE])?;
            if self.ready_to_send(&(0..self.length)).is_some() {
                self.set_checked(stamp(&status));
                return Ok(OpenSlice::File(self));
            }
        }
        let mut bytes = vec![0; self.length as usize];
        self.read_checked(&status, &mut bytes)?;
        Ok(OpenSlice::Read(Body::of(bytes.into(), 0).into()))
    }

    /// Reads the slice through `buffer`, and fails unless the file ends with the trailer for those bytes and its name.
    fn read_checked(&self, status: &Metadata, buffer: &mut [u8]) -> io::Result<()> {
        let mut checksum = crc32fast::Hasher::new();
        for start in (0..self.length).step_by(buffer.len().max(1)) {
            let length = buffer.len().min((self.length - start) as usize);
            read_exact(&self.file, &mut buffer[..length], start, Patience::Wait)?;
            checksum.update(&buffer[..length]);
        }
        let expected = record::trailer_after(checksum, &self.name)?;
        let mut trailer = vec![0; expected.len()];
        read_exact(&self.file, &mut trailer, self.length, Patience::Wait)?;
        let is_right = trailer == expected && status.len() == self.length + trailer.len() as u64;
        if is_right { Ok(()) } else { Err(ErrorKind::InvalidData.into()) }
    }

    fn read_at_once(&self, buffer: &mut [u8], offset: u64) -> bool {
        // The attempt has the kernel read ahead, and what it gets has not been checked.
        read_exact(&self.file, buffer, offset, Patience::None).inspect_err(|_| self.set_checked(0)).is_ok()
    }

    fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|status| identity(&status) == self.identity)
    }

    fn set_checked(&self, stamp: u32) {
        self.disk.read().index.get(self.name).inspect(|slot| slot.checked.store(stamp, Relaxed));
    }
}

fn identity(status: &Metadata) -> Identity {
    (status.ino(), status.len(), status.ctime(), status.ctime_nsec())
}

/// It changes with the file, and every few minutes. It is never zero.
pub(super) fn stamp(status: &Metadata) -> u32 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    // Counted from the file's own time, so that not all are due at once.
    let period = now.wrapping_sub(status.ctime() as u64) / TRUSTED_SECONDS;
    (foldhash::quality::FixedState::default().hash_one((identity(status), period)) as u32).max(1)
}

const TRUSTED_SECONDS: u64 = 600;
/// It fits in the processor's cache.
const PIECE: usize = 128 * 1024;
