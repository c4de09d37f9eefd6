//! The files' place on disk, and the system calls on them.
//!
//! ```text
//! phasegate-v1/
//!     lock                held by the one process that writes
//!     ledger              the purges, and the name of the next folder
//!     ERA/00 to ERA/ff    entries and slices
//! ```
//!
//! A lost ledger is followed by a new era, since nobody knows any more which of the old files were purged.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind, IoSliceMut, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags, ResolveFlags, openat, openat2},
    io::{Errno, ReadWriteFlags, preadv2},
};

use super::name::Name;
use crate::record::VERSION;

/// Whether a lookup may wait for the disk. A worker's may not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It gives [`WouldWait`] unless the kernel has the answer in memory.
    None,
    /// It always has an answer.
    Wait,
}

/// The lookup must be made again with [`Patience::Wait`], on another thread.
#[derive(Debug)]
pub struct WouldWait;

/// The right to write in the cache's folder, until it is dropped.
pub(super) struct Lock {
    file: File,
    pub(super) root: PathBuf,
}

impl Lock {
    /// Makes the cache's own folder in `path`. `None` if another process has it.
    pub(super) fn take(path: &Path) -> io::Result<Option<Self>> {
        let root = path.join(format!("phasegate-v{VERSION}"));
        make_folder(&root)?;
        let root = root.canonicalize()?;
        let file = File::options().create(true).append(true).mode(0o600).open(root.join("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { file, root })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(super) fn was_deleted(&self) -> bool {
        is_gone(&self.file, &self.root.join("lock"))
    }

    /// `None` if there is none.
    pub(super) fn read_ledger(&self) -> io::Result<Option<Vec<u8>>> {
        unless_missing(fs::read(self.root.join(LEDGER)))
    }
}

/// The folder of one era.
pub(super) struct Folder {
    root: PathBuf,
    path: PathBuf,
    handle: File,
}

/// A file that a listing has found.
pub(super) struct Listed {
    pub(super) name: Name,
    pub(super) size: u32,
    /// In seconds of Unix time.
    pub(super) written: u64,
}

impl Folder {
    pub(super) fn open(lock: &Lock, era: u64) -> io::Result<Self> {
        let path = lock.root.join(format!("{era:016x}"));
        make_folder(&path)?;
        Ok(Self { root: lock.root.clone(), handle: File::open(&path)?, path })
    }

    pub(super) fn was_deleted(&self) -> bool {
        is_gone(&self.handle, &self.path)
    }

    /// `None` if there is no such file. Without patience, any error may mean only that the kernel would have to wait.
    pub(super) fn open_file(&self, name: Name, patience: Patience) -> io::Result<Option<File>> {
        // To note the time of access, the kernel might wait for its journal.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOATIME | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let path = &name.path()[..];
        let opened = match patience {
            Patience::None => openat2(&self.handle, path, flags, Mode::empty(), ResolveFlags::CACHED),
            Patience::Wait => match openat(&self.handle, path, flags, Mode::empty()) {
                // It has another owner.
                Err(Errno::PERM) => openat(&self.handle, path, flags - OFlags::NOATIME, Mode::empty()),
                opened => opened,
            },
        };
        unless_missing(opened.map(File::from).map_err(Into::into))
    }

    /// Gives `name` a new file, in one step. Only the keeper may call it, since all use one temporary name.
    pub(super) fn write(&self, name: Name, parts: [&[u8]; 2]) -> io::Result<File> {
        let path = self.path.join(name.to_string());
        let incoming = path.with_file_name("incoming");
        let written = match write_new(&incoming, parts) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let subfolder = self.subfolder(name.subfolder());
                DirBuilder::new().mode(0o700).create(subfolder).and_then(|()| write_new(&incoming, parts))
            }
            written => written,
        };
        let renamed = written.and_then(|file| fs::rename(&incoming, path).map(|()| file));
        renamed.inspect_err(|_| _ = fs::remove_file(&incoming))
    }

    pub(super) fn remove(&self, name: Name) -> io::Result<()> {
        unless_missing(fs::remove_file(self.path.join(name.to_string()))).map(drop)
    }

    /// The files of one subfolder. It removes what a crash has left half written.
    pub(super) fn list(&self, subfolder: u8) -> io::Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for entry in unless_missing(fs::read_dir(self.subfolder(subfolder)))?.into_iter().flatten() {
            let entry = entry?;
            let Some(status) = unless_missing(entry.metadata())? else { continue };
            match entry.file_name().to_str().and_then(|file| Name::parse(subfolder, file)) {
                Some(name) => listed.push(Listed {
                    name,
                    size: status.len().try_into().unwrap_or(u32::MAX),
                    written: status.mtime().try_into().unwrap_or(0),
                }),
                None => _ = fs::remove_file(entry.path()),
            }
        }
        Ok(listed)
    }

    /// Makes sure that no file which was removed or replaced comes back after a loss of power.
    pub(super) fn sync_names(&self) -> io::Result<()> {
        (0..=u8::MAX).try_for_each(|subfolder| unless_missing(sync(&self.subfolder(subfolder))).map(drop))
    }

    /// When it returns, the new ledger outlasts a loss of power.
    pub(super) fn write_ledger(&self, record: &[u8]) -> io::Result<()> {
        let incoming = self.root.join("ledger.new");
        write_new(&incoming, [record, &[]])?.sync_all()?;
        fs::rename(incoming, self.root.join(LEDGER))?;
        sync(&self.root)
    }

    /// Voids every file for the next process. It needs no free space.
    pub(super) fn remove_ledger(&self) -> io::Result<()> {
        unless_missing(fs::remove_file(self.root.join(LEDGER)))?;
        unless_missing(sync(&self.root)).map(drop)
    }

    /// The folders of earlier eras.
    pub(super) fn older_eras(&self) -> io::Result<Vec<PathBuf>> {
        let is_era = |name: &str| name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let entries = fs::read_dir(&self.root)?.flatten();
        let eras = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_era));
        Ok(eras.map(|entry| entry.path()).filter(|path| *path != self.path).collect())
    }

    fn subfolder(&self, number: u8) -> PathBuf {
        self.path.join(format!("{number:02x}"))
    }
}

/// Fills `buffer` from `offset`. Without patience, any error may mean only that the kernel would have to wait.
pub(super) fn read_exact(file: &File, buffer: &mut [u8], offset: u64, patience: Patience) -> io::Result<()> {
    match patience {
        Patience::Wait => file.read_exact_at(buffer, offset),
        Patience::None => {
            let read = preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT)?;
            if read == buffer.len() { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
        }
    }
}

fn write_new(path: &Path, parts: [&[u8]; 2]) -> io::Result<File> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    parts.into_iter().try_for_each(|part| file.write_all(part))?;
    Ok(file)
}

/// Keys hold cookies, and bodies may be for some users only, so no other user may read them.
fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Whether `path` no longer leads to `file`.
fn is_gone(file: &File, path: &Path) -> bool {
    match (file.metadata(), unless_missing(fs::metadata(path))) {
        (Ok(held), Ok(named)) => {
            named.is_none_or(|named| (named.dev(), named.ino()) != (held.dev(), held.ino()))
        }
        _ => false,
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

const LEDGER: &str = "ledger";
