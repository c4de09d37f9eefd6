//! Replaces a file in one step.

use std::{
    fs::{DirBuilder, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

/// What a new file must outlast.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outlasts {
    /// A crash of the process. For copies that come by the thousand, and can be made again.
    Crash,
    /// A power cut too: the file and its folder are synced.
    PowerCut,
}

/// Gives `path` what `write` writes, so that a reader finds all of the old contents or all of the new.
///
/// The file gets `mode`, less the umask. A missing folder is made for its owner alone.
pub fn replace(
    path: &Path,
    mode: u32,
    outlasts: Outlasts,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let folder = path.with_file_name(".");
    let mut builder = tempfile::Builder::new();
    builder.prefix(".partial").permissions(Permissions::from_mode(mode));
    let partial = builder.tempfile_in(&folder).or_else(|_| {
        DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
        builder.tempfile_in(&folder)
    })?;
    let mut output = BufWriter::new(partial);
    write(&mut output)?;
    let partial = output.into_inner()?;
    let sync = |file: &File| if outlasts == Outlasts::PowerCut { file.sync_all() } else { Ok(()) };
    sync(partial.as_file())?;
    partial.persist(path)?;
    sync(&File::open(folder)?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new/key");
        replace(&path, 0o600, Outlasts::PowerCut, |file| file.write_all(b"old")).unwrap();
        let fail = |file: &mut dyn Write| file.write_all(b"half").and(Err(io::Error::other("disk full")));
        assert!(replace(&path, 0o600, Outlasts::Crash, fail).is_err());

        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(dir.path().join("new")).unwrap().count(), 1);
        let mode = |name| dir.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(["new", "new/key"].map(mode), [0o700, 0o600]);
    }
}
