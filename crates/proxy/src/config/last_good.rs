use std::{
    collections::HashSet,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use phasegate_engine::config::Source;

use phasegate_files::read_source;

/// Copies of the zone files that last loaded, so that a broken one can be held back after a crash too.
pub(super) struct LastGood {
    dir: PathBuf,
}

impl LastGood {
    pub(super) fn under(state_dir: &Path) -> Self {
        Self { dir: state_dir.join("last-good") }
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn read(&self, zone: &str) -> Option<Source> {
        read_source(&self.path(zone)).ok()
    }

    /// Replaces the copy in one step: a crash leaves the old one or the new one.
    pub(super) fn write(&self, zone: &str, source: &Source) -> io::Result<()> {
        let partial = self.dir.join(format!(".{}.partial", std::process::id()));
        if fs::write(&partial, source.text()).is_err() {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
            fs::write(&partial, source.text())?;
        }
        fs::rename(partial, self.path(zone))
    }

    /// Removes the copies of all other zones, so that a later zone of the same name does not inherit one.
    pub(super) fn keep_only<'a>(&self, zones: impl Iterator<Item = &'a str>) -> io::Result<()> {
        let kept: HashSet<PathBuf> = zones.map(|zone| self.path(zone)).collect();
        let Ok(entries) = fs::read_dir(&self.dir) else { return Ok(()) };
        entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| !kept.contains(path))
            .try_for_each(fs::remove_file)
    }

    pub(super) fn forget(&self, zone: &str) -> io::Result<()> {
        fs::remove_file(self.path(zone))
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    fn path(&self, zone: &str) -> PathBuf {
        self.dir.join(format!("{zone}.toml"))
    }
}
