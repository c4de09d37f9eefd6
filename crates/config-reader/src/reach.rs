//! Keeps a tenant's zone to the files in its own folder and the shared one.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    path::{Component, Path, PathBuf},
};

use crate::{FileBytes, read_named};
use rustix::fs::{Mode, OFlags, open, openat};

use crate::{Diagnostic, files::read_opened, unreadable};

/// The files that one zone's modules may read.
///
/// A module can serve what it reads, so a tenant who could name any path could fetch our private keys.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    /// The operator's own zone, in the main file. It reads any file; relative paths start in this folder.
    Operator(&'a Path),
    /// A tenant's zone. It reads what is under `NAME/` and `shared/` in `zones_dir`.
    Tenant {
        /// The zone's name.
        name: &'a str,
        /// Where its paths start, if the config has a `zones_dir`.
        zones_dir: Option<&'a Path>,
    },
}

impl Reach<'_> {
    /// Reads the file that the zone names as `written`.
    pub fn read(self, written: &str) -> Result<FileBytes, Diagnostic> {
        let (name, dir) = match self {
            Self::Operator(base) => return read_named(base, written),
            Self::Tenant { name, zones_dir: Some(dir) } => (name, dir),
            Self::Tenant { zones_dir: None, .. } => {
                return Err(Diagnostic::new("this zone's files are in server.zones_dir, which is not set"));
            }
        };
        let Some(folder) = folder_of(written).filter(|&folder| folder == name || folder == SHARED) else {
            let dir = dir.display();
            return Err(Diagnostic::new(format!(
                "{written:?} is out of this zone's reach; it reads {name}/… and shared/… in {dir}"
            )));
        };
        // A tenant who uploads files may upload a link.
        let path = dir.join(written);
        let folder = dir.join(folder);
        let real = |place: &Path| place.canonicalize().map_err(|error| unreadable(&path, &error));
        let real_path = real(&path)?;
        let real_folder = real(&folder)?;
        let Ok(inside) = real_path.strip_prefix(&real_folder) else {
            let folder = folder.display();
            return Err(Diagnostic::new(format!(
                "{written:?} is out of this zone's reach; a link leads out of {folder}"
            )));
        };
        let bytes = open_without_links(&real_folder, inside).and_then(read_opened);
        let bytes = bytes.map_err(|error| unreadable(&path, &error))?;
        Ok(FileBytes { name: path.display().to_string(), bytes: bytes.into() })
    }

    /// One spelling of `written`, if [`Self::read`] gives every zone of this kind the same for it.
    pub fn common_path(self, written: &str) -> Option<PathBuf> {
        let is_common =
            matches!(self, Self::Operator(_)) || folder_of(written).is_some_and(|folder| folder == SHARED);
        is_common.then(|| parts(written).collect())
    }
}

/// The first part of a path that only leads downwards.
fn folder_of(written: &str) -> Option<&OsStr> {
    let leads_down = parts(written).all(|part| matches!(part, Component::Normal(_)));
    parts(written).next().filter(|_| leads_down).map(Component::as_os_str)
}

fn parts(written: &str) -> impl Iterator<Item = Component<'_>> {
    Path::new(written).components().filter(|part| *part != Component::CurDir)
}

/// The links in `inside` have been resolved, so one that is met now was put there since the check.
fn open_without_links(folder: &Path, inside: &Path) -> io::Result<File> {
    let flags = OFlags::CLOEXEC | OFlags::NOFOLLOW;
    let mut parent = open(folder, flags | OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
    for part in inside.parent().into_iter().flatten() {
        parent = openat(&parent, part, flags | OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
    }
    let name = inside.file_name().unwrap_or(".".as_ref());
    Ok(openat(&parent, name, flags | OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?.into())
}

const SHARED: &str = "shared";

#[cfg(test)]
mod tests;
