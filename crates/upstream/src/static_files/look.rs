//! Looks at any path for nginx.conf, whose roots hide nothing and follow every link, as NGINX's do.
//!
//! A path that was looked at within the last second is in the kernel's memory, and a small file there costs one system call.

use std::{
    cell::RefCell,
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::{self, Read},
    ops::Range,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use foldhash::HashMap;
use phasegate_budget::descriptors;
use phasegate_module::host::{FileKind, Listed, Looked, Purpose};
use phasegate_net::{read_from_memory, unix_time};
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, openat, openat2},
    io::Errno,
};

use super::{FileBody, Patience, body::Part, selected::Bytes, validators::Revision};

/// A file that is to be sent.
pub struct Opened {
    file: Arc<File>,
    written: Option<SystemTime>,
}

impl Opened {
    /// Each of `parts` is a text, and then a range of the file.
    pub fn body(self, parts: Vec<(String, Range<u64>)>) -> FileBody {
        let mut parts = parts.into_iter().map(|(text, range)| Part { text, range });
        FileBody::of_file(
            Bytes::Open(self.file),
            self.written,
            parts.next().unwrap_or_default(),
            parts.collect(),
        )
    }
}

/// `None` if it would have to wait for the disk, and may not.
pub fn look(path: &[u8], purpose: Purpose, patience: Patience) -> Option<(Looked, Option<Opened>)> {
    let found = match patience {
        Patience::Wait => look_anew(path, purpose, Access::Waiting),
        Patience::None => RECENT.with_borrow_mut(|recent| look_quickly(recent, path, purpose)),
    };
    let kind = match found {
        Ok(found) => return Some(found),
        Err(error) => match Errno::from_io_error(&error) {
            Some(Errno::NOENT) => FileKind::Missing,
            Some(Errno::NOTDIR | Errno::NAMETOOLONG | Errno::INVAL) => FileKind::NotUnderFolder,
            _ if patience == Patience::None => return None,
            Some(Errno::ACCESS | Errno::LOOP) => FileKind::Forbidden,
            _ => FileKind::Unreadable,
        },
    };
    Some((Looked { kind, ..Looked::default() }, None))
}

pub(super) fn forget_recent() {
    RECENT.take();
}

/// By path, with a small file's bytes.
type Recent = HashMap<Vec<u8>, Option<(Revision, phasegate_module::Bytes)>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// It fails unless the kernel has the path in memory.
    Cached,
    /// The kernel has had it there within the last second.
    Warm,
    Waiting,
}

fn look_quickly(recent: &mut Recent, path: &[u8], purpose: Purpose) -> io::Result<(Looked, Option<Opened>)> {
    let Some(kept) = recent.get_mut(path) else {
        if recent.len() < MAX_RECENT {
            recent.insert(path.into(), None);
        }
        return look_anew(path, purpose, Access::Cached);
    };
    let reads = matches!(purpose, Purpose::Send | Purpose::Read);
    if let Some((revision, bytes)) = kept.as_ref().filter(|_| reads) {
        let metadata = fs::metadata(OsStr::from_bytes(path))?;
        if Revision::of(&metadata) == *revision {
            return Ok((Looked { bytes: Some(bytes.clone()), ..describe(&metadata) }, None));
        }
    }
    if !reads {
        return look_anew(path, purpose, Access::Warm);
    }
    let file = open(path, READING, Access::Warm)?;
    let metadata = file.metadata()?;
    let (found, opened) = take_file(file, &metadata, purpose, Access::Warm)?;
    // The kernel's clock is coarse, so a file that has just changed may change again and keep its time.
    let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    let is_settled = changed + Duration::from_millis(50) < unix_time();
    *kept = found.bytes.clone().filter(|_| is_settled).map(|bytes| (Revision::of(&metadata), bytes));
    Ok((found, opened))
}

fn look_anew(path: &[u8], purpose: Purpose, access: Access) -> io::Result<(Looked, Option<Opened>)> {
    let name = Path::new(OsStr::from_bytes(path));
    let found = match (purpose, access) {
        (Purpose::Send | Purpose::Read, _) => {
            let file = open(path, READING, access)?;
            let metadata = file.metadata()?;
            return take_file(file, &metadata, purpose, access);
        }
        (Purpose::Test, Access::Cached) => {
            describe(&open(path, OFlags::PATH | OFlags::CLOEXEC, access)?.metadata()?)
        }
        (Purpose::Test, _) => describe(&name.metadata()?),
        (Purpose::Resolve, Access::Warm | Access::Waiting) => {
            let real = name.canonicalize()?.into_os_string().into_vec();
            Looked { kind: FileKind::Folder, bytes: Some(real.into()), ..Looked::default() }
        }
        (Purpose::List, Access::Waiting) => {
            Looked { kind: FileKind::Folder, entries: list(name)?, ..Looked::default() }
        }
        (Purpose::Resolve | Purpose::List, _) => return Err(io::ErrorKind::WouldBlock.into()),
    };
    Ok((found, None))
}

fn open(path: &[u8], flags: OFlags, access: Access) -> io::Result<File> {
    if path.contains(&0) {
        return Err(Errno::INVAL.into());
    }
    Ok(File::from(match access {
        // A kernel without this flag says that it is invalid.
        Access::Cached => openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED)
            .map_err(|error| if error == Errno::INVAL { Errno::AGAIN } else { error })?,
        Access::Warm | Access::Waiting => openat(CWD, path, flags, Mode::empty())?,
    }))
}

fn take_file(
    file: File,
    metadata: &Metadata,
    purpose: Purpose,
    access: Access,
) -> io::Result<(Looked, Option<Opened>)> {
    let mut found = describe(metadata);
    if found.kind != FileKind::File {
        return Ok((found, None));
    }
    if found.size <= MAX_SMALL {
        let mut bytes = vec![0; found.size as usize];
        if bytes.is_empty() || read_from_memory(&file, &mut bytes, 0) == Some(bytes.len()) {
            found.bytes = Some(bytes.into());
            return Ok((found, None));
        }
    }
    if purpose == Purpose::Send {
        let opened = Opened { file: descriptors::admit(file)?.into(), written: metadata.modified().ok() };
        return Ok((found, Some(opened)));
    }
    if access != Access::Waiting || found.size > MAX_READ {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    let mut bytes = Vec::new();
    file.take(MAX_READ).read_to_end(&mut bytes)?;
    Ok((Looked { bytes: Some(bytes.into()), ..found }, None))
}

fn describe(metadata: &Metadata) -> Looked {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Folder,
        _ => FileKind::Other,
    };
    let modified = metadata.mtime().max(0) as u64;
    Looked {
        kind,
        size: metadata.len(),
        modified,
        is_executable: metadata.mode() & 0o100 != 0,
        ..Looked::default()
    }
}

fn list(folder: &Path) -> io::Result<Vec<Listed>> {
    let mut entries = Vec::new();
    for entry in folder.read_dir()? {
        if entries.len() == MAX_LISTED {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let entry = entry?;
        // A link that leads nowhere is listed as itself.
        let Ok(metadata) = entry.path().metadata().or_else(|_| entry.metadata()) else { continue };
        let Looked { kind, size, modified, .. } = describe(&metadata);
        entries.push(Listed {
            name: entry.file_name().into_vec(),
            is_folder: kind == FileKind::Folder,
            size,
            modified,
        });
    }
    Ok(entries)
}

thread_local! {
    static RECENT: RefCell<Recent> = RefCell::default();
}

/// Without `NONBLOCK`, opening a pipe would wait for its writer.
const READING: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
const MAX_RECENT: usize = 512;
const MAX_SMALL: u64 = 16 * 1024;
const MAX_READ: u64 = 16 << 20;
const MAX_LISTED: usize = 200_000;
