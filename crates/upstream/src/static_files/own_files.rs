//! Keeps the proxy's own files out of every folder: its config, keys, data files, logs and state.
//!
//! There is one rule. A folder holds none of them, and is not inside a folder of them. No path leaves a folder, so
//! that also covers links in it, and files that appear later beside ours, as rotated logs do. A load checks the rule,
//! and so do requests, since a deploy can make the same path another folder.

use std::{
    collections::BTreeSet,
    fs::{self, Metadata},
    io,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, RwLock},
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};

use super::beneath::{MAX_LINKS, Patience};

/// The files and folders that one config names or implies. They need not exist yet.
#[derive(Default)]
pub struct OwnFiles(Mutex<Known>);

#[derive(Default)]
struct Known {
    places: BTreeSet<PathBuf>,
    /// The last one, and until when it is believed.
    survey: Option<(Arc<Survey>, Instant)>,
}

/// Where some of the proxy's own files really are.
#[derive(Default)]
pub struct Survey {
    /// Each folder that has one of them somewhere below, and that one.
    holders: HashMap<FileId, Arc<Path>>,
    /// The folders that are wholly the proxy's.
    folders: HashMap<FileId, Arc<Path>>,
    files: HashSet<FileId>,
}

/// One folder's watch on the rule.
pub struct Watch {
    pub own_files: Arc<OwnFiles>,
    /// What the folder's path led to when it last kept the rule, and when that was.
    passed: RwLock<Option<(FileId, Instant)>>,
}

/// How a folder breaks the rule.
#[derive(Debug, thiserror::Error)]
pub enum Exposure {
    #[error("it holds {}, which clients could then download", .0.display())]
    Holds(Arc<Path>),
    #[error("it is inside {}, whose files clients could then download", .0.display())]
    Inside(Arc<Path>),
}

/// Unlike a path, it is the same through every link and mount.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FileId {
    pub(crate) device: u64,
    pub(crate) inode: u64,
}

impl OwnFiles {
    pub fn add(&self, place: &Path) {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.places.insert(place.into()) {
            known.survey = None;
        }
    }

    /// A recent one. It waits for the disk.
    pub fn survey(&self) -> Arc<Survey> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let began = Instant::now();
        if let Some((survey, _)) = known.survey.as_ref().filter(|(_, until)| began < *until) {
            return survey.clone();
        }
        let survey = Arc::new(Survey::of(known.places.iter().map(Path::new)));
        // Listing the zones of a large fleet must stay a small part of the work.
        known.survey = Some((survey.clone(), began + BELIEVED_FOR.max(began.elapsed() * 100)));
        survey
    }
}

impl Survey {
    pub fn of<'a>(places: impl IntoIterator<Item = &'a Path>) -> Self {
        let mut survey = Self::default();
        for place in places {
            let Some(id) = survey.note(place) else { continue };
            for entry in fs::read_dir(place).into_iter().flatten().flatten() {
                // A zone's file, or the folder of its data, may be a link.
                if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    survey.note(&entry.path());
                }
                survey.files.insert(FileId { inode: entry.ino(), ..id });
            }
        }
        survey
    }

    /// Whether the folder at `root` keeps the rule. One that has gone does.
    pub fn check(&self, root: &Path) -> Result<(), Exposure> {
        FileId::at(root).map_or(Ok(()), |id| self.check_opened(root, id))
    }

    fn check_opened(&self, root: &Path, id: FileId) -> Result<(), Exposure> {
        if let Some(held) = self.holders.get(&id) {
            return Err(Exposure::Holds(held.clone()));
        }
        let around = real_path(root).ancestors().find_map(|it| self.folders.get(&FileId::at(it)?));
        around.map_or(Ok(()), |folder| Err(Exposure::Inside(folder.clone())))
    }

    fn note(&mut self, place: &Path) -> Option<FileId> {
        let real: Arc<Path> = real_path(place).into();
        for holder in real.ancestors().filter_map(FileId::at) {
            self.holders.entry(holder).or_insert_with(|| real.clone());
        }
        let metadata = real.metadata().ok()?;
        let id = FileId::of(&metadata);
        if metadata.is_dir() {
            self.folders.insert(id, real);
        } else {
            self.files.insert(id);
        }
        Some(id)
    }
}

impl Watch {
    pub fn new(own_files: Arc<OwnFiles>) -> Self {
        Self { own_files, passed: RwLock::default() }
    }

    /// Fails if the folder at `root`, which a request has opened as `id`, breaks the rule by now.
    pub(crate) fn check(&self, root: &Path, id: FileId, patience: Patience) -> io::Result<()> {
        let passed = *self.passed.read().unwrap_or_else(PoisonError::into_inner);
        if passed.is_some_and(|(known, at)| known == id && at.elapsed() < BELIEVED_FOR) {
            return Ok(());
        }
        if patience == Patience::None {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let outcome = self.own_files.survey().check_opened(root, id);
        *self.passed.write().unwrap_or_else(PoisonError::into_inner) =
            outcome.is_ok().then(|| (id, Instant::now()));
        outcome.map_err(io::Error::other)
    }

    /// Whether a file is one of the proxy's own under another name. It waits for the disk.
    pub(super) fn is_hard_link(&self, file: &Metadata) -> bool {
        file.nlink() > 1 && self.own_files.survey().files.contains(&FileId::of(file))
    }
}

impl FileId {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }

    fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }
}

/// Where `path` leads, or will once it is created.
fn real_path(path: &Path) -> PathBuf {
    let mut path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { break };
        path = path.with_file_name("").join(target);
    }
    let resolve = |start: &Path| {
        let missing = path.strip_prefix(start).ok()?;
        Some(start.canonicalize().ok()?.components().chain(missing.components()).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.clone())
}

/// A link on the way to one of our files may change, as it does when a certificate is renewed.
const BELIEVED_FOR: Duration = Duration::from_secs(1);
