//! Opens files under a folder, and never outside of it, whatever links it holds and whoever changes it meanwhile.

use std::{
    ffi::OsStr,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, fstat, openat, openat2, readlinkat},
    io::Errno,
};

use super::{is_hidden, own_files::FileId};

/// Whether a lookup may wait for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It fails unless the kernel has the answer in memory.
    None,
    Wait,
}

pub(super) struct Root<'a> {
    folder: OwnedFd,
    path: &'a Path,
    /// The other folders into which a link may lead.
    linked: &'a [PathBuf],
    pub(crate) patience: Patience,
}

impl<'a> Root<'a> {
    /// Links on the way to the folder itself are the operator's, and are followed.
    pub(crate) fn open(path: &'a Path, linked: &'a [PathBuf], patience: Patience) -> Result<Self, Errno> {
        let folder = match patience {
            Patience::None => openat2(CWD, path, FOLDER, Mode::empty(), ResolveFlags::CACHED),
            Patience::Wait => openat(CWD, path, FOLDER, Mode::empty()),
        };
        Ok(Self { folder: folder?, path, linked, patience })
    }

    pub(crate) fn id(&self) -> Result<FileId, Errno> {
        fstat(&self.folder).map(|status| FileId { device: status.st_dev, inode: status.st_ino })
    }

    /// Fails with `EXDEV` for a link that is absolute or that leads out, unless it ends in a linked folder.
    pub(super) fn open_beneath(&self, name: &[u8]) -> Result<OwnedFd, Errno> {
        match self.open_inside(name) {
            Err(Errno::XDEV) if !self.linked.is_empty() => self.open_linked(name),
            opened => opened,
        }
    }

    /// Names only choose the folder. The file is opened beneath that, so a link that changes meanwhile leads nowhere else.
    fn open_linked(&self, name: &[u8]) -> Result<OwnedFd, Errno> {
        if self.patience == Patience::None {
            return Err(Errno::AGAIN);
        }
        let real = self.path.join(OsStr::from_bytes(name)).canonicalize().map_err(|_| Errno::XDEV)?;
        let places = self.linked.iter().map(PathBuf::as_path).chain([self.path]);
        let (folder, inner) = split_at_folder(&real, places).ok_or(Errno::XDEV)?;
        if is_hidden(&inner) {
            return Err(Errno::XDEV);
        }
        Root::open(folder, &[], self.patience)?.open_inside(&[b".", &inner[..]].concat())
    }

    fn open_inside(&self, name: &[u8]) -> Result<OwnedFd, Errno> {
        let open = |also| {
            let rules = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS | also;
            openat2(&self.folder, name, FILE, Mode::empty(), rules)
        };
        match self.patience {
            Patience::None => open(ResolveFlags::CACHED),
            Patience::Wait => match open(ResolveFlags::empty()) {
                // An old kernel, a seccomp filter, or a rename that made the kernel unsure of a `..`.
                Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => self.walk(name),
                opened => opened,
            },
        }
    }

    /// A handle that needs no right to read. It fails at a link, and wherever the kernel would have to wait.
    pub(super) fn find_without_links(&self, name: &[u8]) -> Result<OwnedFd, Errno> {
        let rules = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::CACHED;
        openat2(&self.folder, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), rules)
    }

    /// Like [`Self::open_beneath`], one segment at a time. The kernel never follows a link or a `..` for us: a link's text takes its
    /// place in the path, and `..` returns to a folder that we hold.
    fn walk(&self, name: &[u8]) -> Result<OwnedFd, Errno> {
        let mut ahead = segments(name)?;
        let mut entered = Vec::<OwnedFd>::new();
        let mut links = 0;
        loop {
            let here = entered.last().unwrap_or(&self.folder).as_fd();
            let Some(segment) = ahead.pop() else { return openat(here, ".", FILE, Mode::empty()) };
            match &segment[..] {
                b"" | b"." => continue,
                b".." => {
                    entered.pop().ok_or(Errno::XDEV)?;
                    continue;
                }
                _ => {}
            }
            let flags = if ahead.is_empty() { FILE } else { FOLDER };
            match openat(here, &segment[..], flags | OFlags::NOFOLLOW, Mode::empty()) {
                Ok(file) if ahead.is_empty() => return Ok(file),
                Ok(folder) => entered.push(folder),
                Err(error @ (Errno::LOOP | Errno::NOTDIR)) if links < MAX_LINKS => {
                    let target = readlinkat(here, &segment[..], Vec::new()).map_err(|_| error)?;
                    ahead.extend(segments(target.as_bytes())?);
                    links += 1;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// The first of `folders` that holds the path `real`, which has no links, and the rest of that path from its slash on.
pub(super) fn split_at_folder<'a>(
    real: &Path,
    mut folders: impl Iterator<Item = &'a Path>,
) -> Option<(&'a Path, Vec<u8>)> {
    folders.find_map(|folder| {
        let inner = real.strip_prefix(folder.canonicalize().ok()?).ok()?;
        Some((folder, [b"/", inner.as_os_str().as_bytes()].concat()))
    })
}

/// The last one first.
fn segments(path: &[u8]) -> Result<Vec<Vec<u8>>, Errno> {
    if path.starts_with(b"/") {
        return Err(Errno::XDEV);
    }
    Ok(path.rsplit(|&byte| byte == b'/').map(<[u8]>::to_vec).collect())
}

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// Without `NONBLOCK`, opening a pipe would wait for its writer.
const FILE: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
/// As in Linux.
pub(super) const MAX_LINKS: u32 = 40;

#[cfg(test)]
mod tests {
    use std::{fs, io::read_to_string, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn the_walk_opens_what_the_kernel_would() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("root");
        fs::create_dir_all(root.join("a/b")).unwrap();
        fs::write(root.join("a/file"), "inside").unwrap();
        fs::write(dir.path().join("secret"), "outside").unwrap();
        for (link, target) in [
            ("near", "a/file"),
            ("deep", "a/b/"),
            ("a/b/up", "../file"),
            ("out", "../secret"),
            ("parent", ".."),
            ("around", "../root/a/file"),
            ("ring", "ring"),
        ] {
            symlink(target, root.join(link)).unwrap();
        }
        symlink(root.join("a/file"), root.join("absolute")).unwrap();

        let root = Root::open(&root, &[], Patience::Wait).unwrap();
        let read = |opened: Result<OwnedFd, Errno>| {
            read_to_string(fs::File::from(opened?)).map_err(|error| Errno::from_io_error(&error).unwrap())
        };
        for (names, outcome) in [
            (&["a/file", "near", "deep/up", "deep/../file"][..], Ok("inside".to_owned())),
            (
                &["out", "parent/secret", "around", "absolute", "../secret", "deep/../../../secret"],
                Err(Errno::XDEV),
            ),
            (&["a", "deep"], Err(Errno::ISDIR)),
            (&["a/file/", "near/x"], Err(Errno::NOTDIR)),
            (&["ring"], Err(Errno::LOOP)),
            (&["a/none"], Err(Errno::NOENT)),
        ] {
            for name in names {
                assert_eq!(read(root.walk(name.as_bytes())), outcome, "{name}");
                assert_eq!(read(root.open_beneath(name.as_bytes())), outcome, "{name}");
            }
        }
    }
}
