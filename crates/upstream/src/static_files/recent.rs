//! The small files and the scripts that a worker has found within the last second.
//!
//! Finding a file takes seven system calls. Asking whether its name still leads to the same state of the same file takes
//! one, so a change shows at once. The other checks are made again each second.

use std::{cell::RefCell, ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

use foldhash::HashMap;

use super::{Folder, Found, Script, Selected, Wanted, validators::Revision};

/// By folder, and then by the path that was asked for.
#[derive(Default)]
struct Recent {
    folders: HashMap<u64, HashMap<Vec<u8>, Entry>>,
    count: usize,
}

struct Entry {
    file: PathBuf,
    revision: Revision,
    kept: Kept,
}

enum Kept {
    File(Selected),
    Script(Script),
}

impl Folder {
    /// Call it once a second on each worker.
    pub fn forget_recent() {
        RECENT.take();
        super::look::forget_recent();
    }

    pub(super) fn recall(&self, wanted: &Wanted) -> Option<Found> {
        RECENT.with_borrow(|recent| {
            let entry = recent.folders.get(&self.id)?.get(&wanted.path)?;
            if !wanted.codings.is_empty() || Revision::of(&entry.file.metadata().ok()?) != entry.revision {
                return None;
            }
            match &entry.kept {
                Kept::File(selected) => selected.shared().map(Found::File),
                Kept::Script(script) => Some(Found::Script(script.clone())),
            }
        })
    }

    /// `found` must have come from the kernel's memory, so that asking for its name again does not wait for the disk.
    pub(super) fn remember(&self, wanted: &Wanted, found: &mut Found) {
        RECENT.with_borrow_mut(|recent| {
            if recent.count < MAX_ENTRIES
                && wanted.codings.is_empty()
                && let Some(entry) = self.entry_for(&wanted.path, found)
            {
                recent.folders.entry(self.id).or_default().insert(wanted.path.clone(), entry);
                recent.count += 1;
            }
        });
    }

    /// `None` unless it is the first that `path` could name. Otherwise, another file could appear before it unnoticed.
    fn entry_for(&self, path: &[u8], found: &mut Found) -> Option<Entry> {
        let index = if path.ends_with(b"/") { self.index.first()? } else { "" };
        let name = [path, index.as_bytes()].concat();
        let file = |name: &[u8]| self.root.join(OsStr::from_bytes(&name[1..]));
        match found {
            Found::File(selected) if selected.name == name[1..] && selected.about.size <= MAX_SIZE => {
                let revision = selected.read_into_memory()?;
                Some(Entry { file: file(&name), revision, kept: Kept::File(selected.shared()?) })
            }
            Found::Script(script)
                if name == script.name() && !self.scripts.as_ref()?.is_front_controller(&name) =>
            {
                let file = file(&name);
                Some(Entry {
                    revision: Revision::of(&file.metadata().ok()?),
                    file,
                    kept: Kept::Script(script.clone()),
                })
            }
            _ => None,
        }
    }
}

thread_local! {
    static RECENT: RefCell<Recent> = RefCell::default();
}

const MAX_ENTRIES: usize = 512;
const MAX_SIZE: u64 = 16 * 1024;
