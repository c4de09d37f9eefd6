//! Notices that a file which the config names may have changed. It looks at the files' metadata and reads none.
//!
//! Looking by path sees a rename, a swapped link anywhere along the path, and a write from another machine, which
//! inotify does not; and it needs no watch for each of a large fleet's folders.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use phasegate_config_reader::locate;
use phasegate_module::Text;

use super::snapshot::Config;
use crate::{
    source::{Files, digest},
    zones::{Version, Zones},
};

/// What has been seen of the files of the settings, and of each zone that has any.
#[derive(Default)]
pub(super) struct Watch {
    /// The one that `zones` was listed for.
    config: Weak<Config>,
    pub(crate) settings: Seen,
    pub(crate) zones: Vec<WatchedZone>,
    /// How many looks it takes to see all tenants' files.
    turns: usize,
    looks: usize,
    /// The files that were reported as wrong, as they were then.
    reported: HashMap<PathBuf, Stamp>,
}

pub(super) struct WatchedZone {
    pub(crate) version: Arc<Version>,
    /// The look of each round at which it is seen to. `None` for the operator's zones, which always are.
    turn: Option<usize>,
    pub(crate) seen: Seen,
}

/// What has been seen of the files that are built into one thing.
#[derive(Default)]
pub(super) struct Seen {
    /// They are to be read now.
    pub(super) is_due: bool,
    /// One of them could not be used when they were last read.
    pub(super) was_refused: bool,
    at_last_look: Stamp,
    at_last_read: Stamp,
    /// The looks since they began to change.
    waits: u8,
}

/// A digest of metadata, which any write or replacement changes.
type Stamp = u128;

impl Watch {
    /// Sets [`Seen::is_due`] wherever files have changed and then come to rest. What is new here is due once, since
    /// its files may have changed after they were loaded.
    pub(super) fn look(&mut self, config: &Arc<Config>, zones: &Zones, files: &Files) {
        if !Weak::ptr_eq(&self.config, &Arc::downgrade(config)) {
            self.config = Arc::downgrade(config);
            self.list(zones);
        }
        self.looks += 1;
        let tries_again = (self.looks / self.turns).is_multiple_of(ROUNDS_TO_RETRY);

        // What is in force goes into each stamp, since a reload may have read the files between two looks.
        let named = &config.settings.named_files;
        let stamps: Vec<_> = named
            .iter()
            .map(|(path, file)| (files.locate(path).map(|path| stamp(&path)), file.digest))
            .collect();
        self.settings.note(digest(stamps), tries_again);

        for WatchedZone { version, turn, seen } in &mut self.zones {
            if turn.is_some_and(|turn| turn != self.looks % self.turns) && seen.waits == 0 {
                continue;
            }
            let folder = match (turn, &config.settings.zones_dir) {
                (Some(_), Some(zones_dir)) => zones_dir.to_path_buf(),
                _ => files.path(""),
            };
            let stamps = version
                .data()
                .iter()
                .map(|(path, in_force)| (locate(&folder, path).map(|path| stamp(&path)), in_force.0));
            seen.note(digest(stamps.collect::<Vec<_>>()), tries_again);
        }
    }

    /// Whether the file at `path` has yet to be reported as it is now. Many zones may share it.
    pub(crate) fn is_news(&mut self, path: PathBuf) -> bool {
        let now = stamp(&path);
        self.reported.insert(path, now) != Some(now)
    }

    fn list(&mut self, zones: &Zones) {
        let mut known: HashMap<Text, Seen> =
            self.zones.drain(..).map(|zone| (zone.version.name().clone(), zone.seen)).collect();
        let mut tenants_files = 0;
        for (name, entry) in zones {
            let Some(version) = entry.version.as_ref().filter(|it| !it.data().is_empty()) else { continue };
            let turn = (!entry.is_in_main_file).then_some(tenants_files / FILES_IN_A_LOOK);
            if turn.is_some() {
                tenants_files += version.data().len();
            }
            let seen = known.remove(name).unwrap_or_default();
            self.zones.push(WatchedZone { version: version.clone(), turn, seen });
        }
        self.turns = tenants_files.div_ceil(FILES_IN_A_LOOK).max(1);
    }
}

impl WatchedZone {
    pub(crate) fn is_in_main_file(&self) -> bool {
        self.turn.is_none()
    }
}

impl Seen {
    /// A file that is being written may be empty or cut short, so a change is due only once a look finds no further
    /// one, or when the changes never end.
    fn note(&mut self, now: Stamp, tries_again: bool) {
        let is_at_rest = now == self.at_last_look;
        self.at_last_look = now;
        if !is_at_rest && self.waits < MAX_WAITS {
            self.waits += 1;
            return;
        }
        self.waits = 0;
        self.is_due = now != self.at_last_read || (self.was_refused && tries_again);
        self.at_last_read = now;
    }
}

fn stamp(path: &Path) -> Stamp {
    let found = path.metadata().ok();
    digest(found.map(|it| (it.dev(), it.ino(), it.len(), it.mtime(), it.ctime(), it.ctime_nsec())))
}

/// Of tenants. It bounds what a look costs in a large fleet.
const FILES_IN_A_LOOK: usize = 10_000;
const MAX_WAITS: u8 = 4;
/// A file may have been refused for what the process lacked, such as a descriptor.
const ROUNDS_TO_RETRY: usize = 60;

#[cfg(test)]
mod tests {
    use super::*;

    fn due_at(stamps: &[Stamp]) -> Vec<usize> {
        let mut seen = Seen::default();
        let is_due = |&at: &usize| {
            seen.note(stamps[at], false);
            std::mem::take(&mut seen.is_due)
        };
        (0..stamps.len()).filter(is_due).collect()
    }

    #[test]
    fn a_change_is_due_once_it_has_come_to_rest_or_never_does() {
        assert_eq!(due_at(&[1, 1, 1, 2, 3, 3, 3]), [1, 5]);
        assert_eq!(due_at(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 10]), [4, 9]);
    }
}
