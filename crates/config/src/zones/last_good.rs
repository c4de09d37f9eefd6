//! Keeps the last good version of each zone on disk.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use phasegate_config_reader::Reach;
use phasegate_config_reader::{Outlasts, read};

use super::{
    Proposal,
    journal::{Appender, Journal, Mark},
    version::Version,
};
use crate::source::{DataFile, Fingerprint, Read};

/// Copies of the zones that last loaded, so that a broken one can be held back after a crash too.
///
/// Their texts are in one [`Journal`]. In `data`, each file that a zone read is named by its fingerprint, so zones
/// share the copy. The list of those files is named by the fingerprint of the zone's name and text, so no text is
/// ever paired with the list of another.
pub(crate) struct LastGood {
    dir: PathBuf,
}

impl LastGood {
    pub(crate) fn under(state_dir: &Path) -> Self {
        Self { dir: state_dir.join("last-good") }
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn journal_path(&self) -> PathBuf {
        self.dir.join("zones")
    }

    /// The data files that were kept with the text that has this `digest`, as far as they are whole. `loaded`
    /// saves reading one for each zone that shares it.
    pub(super) fn read_data(
        &self,
        digest: &Fingerprint,
        loaded: &mut BTreeMap<String, Arc<DataFile>>,
    ) -> Read {
        let list = read(&self.list_path(digest)).unwrap_or_default();
        let list: BTreeMap<String, String> = serde_json::from_slice(&list).unwrap_or_default();
        let copy = |(written, name): (String, String)| {
            if !loaded.contains_key(&name) {
                let file = DataFile::new(Reach::Operator(&self.dir.join(DATA)).read(&name).ok()?);
                loaded.insert(file.fingerprint.hex(), file);
            }
            Some((written, loaded.get(&name)?.clone()))
        };
        list.into_iter().filter_map(copy).collect()
    }

    /// Keeps the versions that were `applied`. A crash leaves a zone's old version or its new one, each with its data.
    ///
    /// It forgets what `is_tenant` no longer, among the zones that a load has read: `only` those, or all. A later
    /// zone of the same name must not inherit a copy. `mark` is what the last call left there.
    pub(crate) fn update(
        &self,
        applied: &[Proposal],
        only: Option<&BTreeSet<String>>,
        is_tenant: impl Fn(&str) -> bool,
        mark: &mut Option<Mark>,
    ) -> io::Result<()> {
        let path = self.journal_path();
        let mut applied = applied.iter().filter(|it| is_tenant(it.version.name())).peekable();
        if applied.peek().is_none() && !path.exists() {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        // A successor may be writing too. Where the file system has no locks, go on without.
        let lock = File::open(&self.dir)?;
        _ = lock.lock();
        let resumed = mark.take().filter(|_| only.is_some()).and_then(|mark| Appender::resume(&path, mark));
        let (mut appender, journal) = match resumed {
            Some(appender) => (appender, None),
            None => Appender::open(&path).map(|(appender, journal)| (appender, Some(journal)))?,
        };
        let read: Vec<&str> = match only {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => journal.iter().flat_map(Journal::names).collect(),
        };
        read.into_iter().filter(|name| !is_tenant(name)).try_for_each(|name| appender.forget(name))?;

        // One zone's failure does not cost the others their copies.
        let mut outcome = Ok(());
        for proposal in applied {
            let name = proposal.version.name();
            let digest = proposal.version.digest;
            match self.write_data(proposal) {
                Err(error) => outcome = Err(error),
                Ok(()) if journal.as_ref().and_then(|journal| journal.digest(name)) == Some(digest) => {}
                Ok(()) => appender.keep(name, &digest, proposal.source().text())?,
            }
        }
        if journal.is_some_and(|journal| journal.names().next().is_none()) {
            appender.count_as_current()?;
        }
        *mark = Some(appender.finish()?);
        outcome
    }

    fn write_data(&self, proposal: &Proposal) -> io::Result<()> {
        for file in proposal.data.values() {
            let path = self.data_path(&file.fingerprint);
            let bytes = &file.contents.bytes;
            if !path.metadata().is_ok_and(|kept| kept.len() == bytes.len() as u64) {
                replace(&path, bytes)?;
            }
        }
        if !proposal.data.is_empty() {
            let list = proposal.data.iter().map(|(written, file)| (written, file.fingerprint.hex()));
            let list = serde_json::to_vec(&list.collect::<BTreeMap<_, _>>())?;
            update(&self.list_path(&proposal.version.digest), &list)?;
        }
        Ok(())
    }

    /// Removes the data that none of `versions` has read.
    pub(crate) fn keep_data_of<'a>(&self, versions: impl Iterator<Item = &'a Version>) -> io::Result<()> {
        let paths = versions.filter(|version| !version.data().is_empty()).flat_map(|version| {
            let files = version.data().iter().map(|(_, fingerprint)| self.data_path(fingerprint));
            files.chain([self.list_path(&version.digest)])
        });
        remove_all_but(&self.dir.join(DATA), &paths.collect())
    }

    fn data_path(&self, fingerprint: &Fingerprint) -> PathBuf {
        self.dir.join(DATA).join(fingerprint.hex())
    }

    fn list_path(&self, digest: &Fingerprint) -> PathBuf {
        self.data_path(digest).with_extension("json")
    }
}

/// Replaces a file in one step, making its folder if need be. It may hold a tenant's key, and is for its owner alone.
pub(super) fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    phasegate_config_reader::replace(path, 0o600, Outlasts::Crash, |file| file.write_all(contents))
}

/// Removes a file, if it is there.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn update(path: &Path, contents: &[u8]) -> io::Result<()> {
    if read(path).is_ok_and(|kept| kept == contents) { Ok(()) } else { replace(path, contents) }
}

fn remove_all_but(dir: &Path, kept: &HashSet<PathBuf>) -> io::Result<()> {
    let Ok(entries) = fs::read_dir(dir) else { return Ok(()) };
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| !kept.contains(path))
        .try_for_each(fs::remove_file)
}

const DATA: &str = "data";
