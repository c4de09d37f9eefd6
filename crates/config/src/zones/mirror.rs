//! The zones that etcd holds, in memory and on disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use phasegate_config_reader::{read, zone_files};
use phasegate_fleet::{Change, Changes, MAX_VALUE_SIZE};

use super::{
    last_good::{remove, replace},
    unread::{Misnamed, hosts_in_bytes},
};

/// What etcd held when it was last heard from, right or wrong. Loads read this and never etcd, and a copy on disk
/// gives it to the next process.
#[derive(Default)]
pub(crate) struct Mirror {
    has_looked_on_disk: bool,
    /// False until a listing has come, from etcd or from the disk.
    is_filled: bool,
    zones: BTreeMap<String, Value>,
    /// The keys that are passed over, as they may be shown.
    ignored: BTreeMap<String, Misnamed>,
    /// The zones whose copy on disk is behind.
    unsaved: BTreeSet<String>,
}

struct Value {
    bytes: Vec<u8>,
    /// 0 if it came from the disk.
    revision: u64,
}

impl Mirror {
    /// Fills it from the disk, the first time that it is called.
    pub(crate) fn open(&mut self, state_dir: &Path, warnings: &mut Vec<String>) {
        if std::mem::replace(&mut self.has_looked_on_disk, true) {
            return;
        }
        match Self::on_disk(state_dir) {
            Ok(copy) => {
                self.receive(copy);
                self.unsaved.clear();
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => warnings.push(format!(
                "cannot read the copy of etcd's zones in {}: {error}",
                dir(state_dir).display()
            )),
        }
    }

    /// The copy on disk, as a listing.
    pub(crate) fn on_disk(state_dir: &Path) -> io::Result<Changes> {
        let change = |(name, path): (String, PathBuf)| {
            Ok(Change { key: name.into_bytes(), value: Some(read(&path)?), revision: 0 })
        };
        let list = zone_files(&dir(state_dir), &mut Vec::new())?.into_iter().map(change);
        Ok(Changes { is_whole: true, list: list.collect::<io::Result<_>>()? })
    }

    /// Whether another process has changed this zone's copy on disk since it was read.
    pub(crate) fn is_behind_disk(&self, state_dir: &Path, name: &str) -> bool {
        let on_disk = || read(&path(state_dir, name)).ok();
        !self.unsaved.contains(name)
            && self.value(name).is_some_and(|value| on_disk().as_deref() != Some(value))
    }

    pub(crate) fn is_filled(&self) -> bool {
        self.is_filled
    }

    /// Returns the zones that were added, changed or removed.
    pub(crate) fn receive(&mut self, Changes { is_whole, list }: Changes) -> BTreeSet<String> {
        let mut changed = BTreeSet::new();
        if is_whole {
            let listed: BTreeSet<&[u8]> = list.iter().map(|change| &*change.key).collect();
            let gone = self.zones.extract_if(.., |name, _| !listed.contains(name.as_bytes()));
            changed.extend(gone.map(|(name, _)| name));
            self.ignored.clear();
            self.is_filled = true;
        }
        for Change { key, value, revision } in list {
            let shown = key[..key.len().min(MAX_NAME_LENGTH)].escape_ascii().to_string();
            self.ignored.remove(&shown);
            let has_room = |name: &str| self.zones.len() < MAX_ZONES || self.zones.contains_key(name);
            let name = zone_name(&key).and_then(|name| {
                if has_room(name) { Ok(name) } else { Err("there are 100,000 zones already") }
            });
            match (name, value) {
                (Ok(name), Some(bytes)) => {
                    if self.value(name) != Some(&bytes[..]) {
                        changed.insert(name.into());
                    }
                    self.zones.insert(name.into(), Value { bytes, revision });
                }
                (Ok(name), None) => changed.extend(self.zones.remove(name).map(|_| name.into())),
                (Err(why), Some(bytes)) if self.ignored.len() < MAX_IGNORED => {
                    let key = misnamed(&shown, why, &bytes);
                    self.ignored.insert(shown, key);
                }
                (Err(_), _) => {}
            }
        }
        self.unsaved.extend(changed.iter().cloned());
        changed
    }

    /// One byte longer than [`MAX_VALUE_SIZE`] if it was too large.
    pub(crate) fn value(&self, name: &str) -> Option<&[u8]> {
        self.zones.get(name).map(|value| &value.bytes[..value.bytes.len().min(MAX_VALUE_SIZE + 1)])
    }

    /// The zones in the order in which they were last written, so that the first to ask for a host gets it.
    pub(crate) fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.zones.iter().map(|(name, value)| (value.revision, &**name)).collect();
        names.sort_unstable();
        names.into_iter().map(|(_, name)| name).collect()
    }

    /// The keys that are no zones. `is_local` says whether the config has a zone of that name.
    pub(crate) fn ignored(&self, is_local: impl Fn(&str) -> bool) -> Vec<Misnamed> {
        let hidden = self.zones.iter().filter(|(name, _)| is_local(name));
        let hidden = hidden
            .map(|(name, value)| misnamed(name, "a zone in the config's files has that name", &value.bytes));
        self.ignored.values().cloned().chain(hidden).take(MAX_IGNORED).collect()
    }

    /// Brings the copy on disk up to date. What fails is tried again by the next call.
    pub(crate) fn save(&mut self, state_dir: &Path) -> io::Result<()> {
        if self.is_filled {
            DirBuilder::new().recursive(true).mode(0o700).create(dir(state_dir))?;
        }
        while let Some(name) = self.unsaved.first() {
            let path = path(state_dir, name);
            self.value(name).map_or_else(|| remove(&path), |bytes| replace(&path, bytes))?;
            self.unsaved.pop_first();
        }
        Ok(())
    }

    /// For a config without etcd: its zones must not come back with a later one.
    pub(crate) fn discard(&mut self, state_dir: &Path) -> io::Result<()> {
        *self = Self::default();
        let Ok(files) = zone_files(&dir(state_dir), &mut Vec::new()) else { return Ok(()) };
        files.iter().try_for_each(|(_, path)| remove(path))?;
        fs::remove_dir(dir(state_dir))
    }
}

fn misnamed(key: &str, why: &str, value: &[u8]) -> Misnamed {
    Misnamed {
        name: key.into(),
        why: format!("etcd's key \"{key}\" is ignored: {why}"),
        hosts: hosts_in_bytes(value),
    }
}

fn dir(state_dir: &Path) -> PathBuf {
    state_dir.join("etcd-zones")
}

fn path(state_dir: &Path, name: &str) -> PathBuf {
    dir(state_dir).join(format!("{name}.toml"))
}

/// The name becomes a file's, a folder's in `zones_dir`, and a word in logs.
fn zone_name(key: &[u8]) -> Result<&str, &'static str> {
    let is_plain = key.len() <= MAX_NAME_LENGTH
        && key.first().is_some_and(u8::is_ascii_alphanumeric)
        && key.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte));
    str::from_utf8(key).ok().filter(|_| is_plain).ok_or(
        "a zone's name starts with a letter or digit, and has up to 128 letters, digits, dots, hyphens or underscores",
    )
}

const MAX_NAME_LENGTH: usize = 128;
const MAX_ZONES: usize = 100_000;
/// How many are reported.
const MAX_IGNORED: usize = 100;
