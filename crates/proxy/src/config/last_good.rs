use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use phasegate_engine::config::Source;
use phasegate_files::{read, read_source};

use super::{
    data_files::{DataFile, Fingerprint, Read},
    zones::{Proposal, Version},
};

/// Copies of the zones that last loaded, so that a broken one can be held back after a crash too.
///
/// `NAME.toml` is a zone's text. In `data`, each file that it read is named by its fingerprint, so zones share the
/// copy. The list of those files is named by the fingerprint of the zone's name and text, so no text is ever
/// paired with the list of another.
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
                let file = DataFile::new(read_source(&self.dir.join(DATA).join(&name)).ok()?);
                loaded.insert(file.fingerprint.hex(), file);
            }
            Some((written, loaded.get(&name)?.clone()))
        };
        list.into_iter().filter_map(copy).collect()
    }

    /// Writes what differs. A crash leaves the old version or the new one, each with its data.
    pub(super) fn write(&self, proposal: &Proposal) -> io::Result<()> {
        for file in proposal.data.values() {
            let (path, text) = (self.data_path(&file.fingerprint), file.source.text());
            if !path.metadata().is_ok_and(|kept| kept.len() == text.len() as u64) {
                replace(&path, text.as_bytes())?;
            }
        }
        if !proposal.data.is_empty() {
            let list = proposal.data.iter().map(|(written, file)| (written, file.fingerprint.hex()));
            let list = serde_json::to_vec(&list.collect::<BTreeMap<_, _>>())?;
            update(&self.list_path(&proposal.version.digest), &list)?;
        }
        update(&self.path(&proposal.name), proposal.source.text().as_bytes())
    }

    /// Removes the copies of all other zones, so that a later zone of the same name does not inherit one.
    pub(super) fn keep_only<'a>(&self, zones: impl Iterator<Item = &'a str>) -> io::Result<()> {
        remove_all_but(&self.dir, &zones.map(|zone| self.path(zone)).chain([self.dir.join(DATA)]).collect())
    }

    /// Removes the data that none of `versions` has read.
    pub(super) fn keep_data_of<'a>(&self, versions: impl Iterator<Item = &'a Version>) -> io::Result<()> {
        let paths = versions.filter(|version| !version.data.is_empty()).flat_map(|version| {
            let files = version.data.iter().map(|(_, fingerprint)| self.data_path(fingerprint));
            files.chain([self.list_path(&version.digest)])
        });
        remove_all_but(&self.dir.join(DATA), &paths.collect())
    }

    pub(super) fn forget(&self, zone: &str) -> io::Result<()> {
        remove(&self.path(zone))
    }

    fn path(&self, zone: &str) -> PathBuf {
        self.dir.join(format!("{zone}.toml"))
    }

    fn data_path(&self, fingerprint: &Fingerprint) -> PathBuf {
        self.dir.join(DATA).join(fingerprint.hex())
    }

    fn list_path(&self, digest: &Fingerprint) -> PathBuf {
        self.data_path(digest).with_extension("json")
    }
}

/// Replaces a file in one step, making its folder if need be.
pub(super) fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let partial = path.with_file_name(format!(".{}.partial", std::process::id()));
    if fs::write(&partial, contents).is_err() {
        DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
        fs::write(&partial, contents)?;
    }
    fs::rename(partial, path)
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
