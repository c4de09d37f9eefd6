//! A folder of static files as an upstream.
//!
//! `name` decodes a path. [`Folder::find`] opens that file by way of `beneath`, which no path can get out of, unless
//! `own_files` objects. `answer` writes the response's head, with `validators`, and `body` reads the file.
//! `recent` saves most of that for a file that is asked for often.
//! `listing` shows a folder, and `scripts` decides for a PHP site what runs. Whatever would wait for the disk goes to the blocking pool.

mod answer;
mod beneath;
mod body;
mod conditional;
mod listing;
mod look;
pub mod name;
mod own_files;
mod recent;
mod scripts;
mod selected;
mod types;
mod validators;

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{File, Metadata},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

pub use answer::{describe, plain};
pub use beneath::Patience;
use beneath::Root;
pub use body::FileBody;
pub use listing::{Listing, list};
pub use look::{Opened, look};
pub use own_files::{OwnFiles, Survey, Watch};
use phasegate_budget::descriptors;
use phasegate_module::{
    HeaderValue,
    effect::{Failed, FindFile},
    host::Reply,
    output::Coding,
};
use rustix::io::Errno;
pub use scripts::{NotRun, Script, ScriptPattern, Scripts, is_script};
use selected::{Bytes, Selected};
pub use validators::Digests;

pub struct Folder {
    /// Tells it from any other, also from the same in an older config.
    pub id: u64,
    /// Opened anew for each request, so that a deploy can swap a link on the way to it.
    pub root: PathBuf,
    /// The other folders into which its links may lead.
    pub linked: Vec<PathBuf>,
    pub index: Vec<String>,
    /// Relative to the root.
    pub fallback_page: Option<String>,
    pub precompressed: bool,
    /// Whether a folder without an index is listed.
    pub has_listings: bool,
    /// Set if it is a PHP site.
    pub scripts: Option<Scripts>,
    /// It is a PHP site, or shares files with one.
    pub hides_source: bool,
    /// By extension, in lower case. They come before the built-in ones.
    pub types: BTreeMap<String, HeaderValue>,
    pub watch: Watch,
    pub digests: Digests,
}

/// What a request asks of a folder.
pub struct Wanted {
    /// From [`name::decode`].
    pub path: Vec<u8>,
    /// The codings that the client accepts, the best first.
    pub codings: Vec<Coding>,
}

pub enum Found {
    File(Selected),
    /// The index of a folder that was named without its closing slash.
    Index(Selected),
    Listing(Listing),
    /// A folder that would be listed, and was named without its closing slash.
    Unlisted,
    Script(Script),
    /// Like [`Self::Index`].
    IndexScript(Script),
    NotRun(NotRun),
    Nothing,
    Forbidden,
}

enum Entry {
    File(File, Metadata),
    Folder,
    /// Also what is there but never served, such as a pipe or a link that leads out.
    Absent,
}

impl Folder {
    /// The precompressed forms, from the one that is usually smallest.
    pub const CODINGS: [Coding; 3] = [Coding::Brotli, Coding::Zstd, Coding::Gzip];

    /// Every folder from which it may serve a file.
    pub fn places(&self) -> impl Iterator<Item = &Path> {
        [&self.root].into_iter().chain(&self.linked).map(PathBuf::as_path)
    }

    /// With [`Patience::None`], an error only means that it is worth trying with more.
    pub fn find(&self, wanted: &Wanted, patience: Patience) -> io::Result<Found> {
        if patience == Patience::Wait {
            return self.find_anew(wanted, patience);
        }
        if let Some(found) = self.recall(wanted) {
            return Ok(found);
        }
        let mut found = self.find_anew(wanted, patience)?;
        self.remember(wanted, &mut found);
        Ok(found)
    }

    fn find_anew(&self, wanted: &Wanted, patience: Patience) -> io::Result<Found> {
        match &self.scripts {
            Some(scripts) => scripts::Search::run(self, scripts, wanted, patience),
            None => self.search(wanted, patience, |root| match self.find_file(root, wanted)? {
                Found::Nothing => self.find_stand_in(root, wanted),
                found => Ok(found),
            }),
        }
    }

    /// Performs a module's effect. An error is as for [`Self::find`].
    pub fn perform(&self, ask: &FindFile, patience: Patience) -> io::Result<Reply> {
        let Some(path) = name::decode(&ask.path) else { return Ok(FindFile::reply(None)) };
        let wanted = Wanted { path, codings: Vec::new() };
        let (Found::File(found) | Found::Index(found)) =
            self.search(&wanted, patience, |root| self.find_file(root, &wanted))?
        else {
            return Ok(FindFile::reply(None));
        };
        let mut bytes = Vec::new();
        match ask.max_size {
            None => {}
            Some(max_size) if found.about.size > max_size as u64 => {
                return Ok(Reply::Failed(Failed::TooLarge));
            }
            Some(_) if patience == Patience::None => return Err(io::ErrorKind::WouldBlock.into()),
            Some(_) => {
                bytes.resize(found.about.size as usize, 0);
                match &found.bytes {
                    Bytes::Open(file) => file.read_exact_at(&mut bytes, 0)?,
                    Bytes::Read(read) => bytes.copy_from_slice(read),
                }
            }
        }
        Ok(FindFile::reply(Some(bytes.into())))
    }

    fn search(
        &self,
        wanted: &Wanted,
        patience: Patience,
        find: impl FnOnce(&Root) -> io::Result<Found>,
    ) -> io::Result<Found> {
        if is_hidden(&wanted.path) {
            return Ok(Found::Nothing);
        }
        let root = Root::open(&self.root, &self.linked, patience)?;
        self.watch.check(&self.root, root.id()?, patience)?;
        match find(&root) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && patience == Patience::Wait => {
                Ok(Found::Forbidden)
            }
            found => found,
        }
    }

    fn find_file(&self, root: &Root, wanted: &Wanted) -> io::Result<Found> {
        let name = wanted.path.strip_prefix(b"/").unwrap_or(&wanted.path);
        let has_slash = wanted.path.ends_with(b"/");
        let entry = match () {
            () if has_slash => Entry::Folder,
            () if self.is_form_of_another(root, name)? => Entry::Absent,
            () => look_up(root, name)?,
        };
        if let Entry::Folder = entry {
            for index in &self.index {
                let name = [name, if has_slash { b"" } else { b"/" }, index.as_bytes()].concat();
                if let Some(index) = self.select(root, &name, look_up(root, &name)?, wanted)? {
                    return Ok(if has_slash { Found::File(index) } else { Found::Index(index) });
                }
            }
        }
        Ok(self.select(root, name, entry, wanted)?.map_or(Found::Nothing, Found::File))
    }

    /// What answers for a path that names no file.
    fn find_stand_in(&self, root: &Root, wanted: &Wanted) -> io::Result<Found> {
        let name = wanted.path.strip_prefix(b"/").unwrap_or(&wanted.path);
        if self.has_listings && wanted.path.ends_with(b"/") {
            if root.patience == Patience::None {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            if let Some(listing) = self.read_listing(root, name)? {
                return Ok(Found::Listing(listing));
            }
        } else if self.has_listings && matches!(look_up(root, name)?, Entry::Folder) {
            return Ok(Found::Unlisted);
        }
        let Some(page) = self.fallback_page.as_ref().map(String::as_bytes) else { return Ok(Found::Nothing) };
        Ok(self.select(root, page, look_up(root, page)?, wanted)?.map_or(Found::Nothing, Found::File))
    }

    /// Whether the file that was `opened` at `name` is one of the proxy's own, or a site's source. It waits for the disk.
    fn is_withheld(&self, name: &[u8], opened: &Metadata) -> bool {
        self.hides_script(name) || self.watch.is_hard_link(opened) || self.leads_to_source(name, opened)
    }

    /// Served under its own name, `report.pdf.gz` would be a way round a rule that guards `report.pdf`.
    fn is_form_of_another(&self, root: &Root, name: &[u8]) -> Result<bool, Errno> {
        let plain_name = || Self::CODINGS.into_iter().find_map(|coding| name.strip_suffix(extension(coding)));
        match self.precompressed.then(plain_name).flatten() {
            Some(plain_name) => Ok(matches!(look_up(root, plain_name)?, Entry::File(..))),
            None => Ok(false),
        }
    }

    /// The best form of `entry`, if it is a file.
    fn select(
        &self,
        root: &Root,
        name: &[u8],
        entry: Entry,
        wanted: &Wanted,
    ) -> io::Result<Option<Selected>> {
        let Entry::File(file, plain) = entry else { return Ok(None) };
        if self.hides_script(name) {
            return Ok(None);
        }
        for &coding in &wanted.codings {
            match look_up(root, &[name, extension(coding)].concat()) {
                // An older one was made from an earlier version of the file.
                Ok(Entry::File(file, metadata)) if metadata.mtime() >= plain.mtime() => {
                    return self.identify(root, name, file, metadata, Some(coding));
                }
                Ok(_) | Err(Errno::ACCESS) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.identify(root, name, file, plain, None)
    }

    /// `None` if it is withheld. Only a file that is served gets a digest, so a known one needs no second look.
    fn identify(
        &self,
        root: &Root,
        name: &[u8],
        file: File,
        metadata: Metadata,
        coding: Option<Coding>,
    ) -> io::Result<Option<Selected>> {
        let digest = match self.digests.known(&metadata) {
            Some(digest) => digest,
            None if root.patience == Patience::None => return Err(io::ErrorKind::WouldBlock.into()),
            None if self.is_withheld(&[name, coding.map_or(&[][..], extension)].concat(), &metadata) => {
                return Ok(None);
            }
            None => self.digests.compute(&file, &metadata)?,
        };
        let file = descriptors::admit(file)?;
        Ok(Some(Selected::new(name, file, &metadata, digest, self.content_type(name), coding)))
    }

    fn content_type(&self, name: &[u8]) -> HeaderValue {
        let extension = Path::new(OsStr::from_bytes(name)).extension().and_then(|it| it.to_str());
        let extension = extension.unwrap_or("").to_ascii_lowercase();
        self.types.get(&extension).cloned().unwrap_or_else(|| HeaderValue::from_static(types::of(&extension)))
    }
}

/// Of one of [`Folder::CODINGS`].
fn extension(coding: Coding) -> &'static [u8] {
    match coding {
        Coding::Brotli => b".br",
        Coding::Zstd => b".zst",
        _ => b".gz",
    }
}

/// It judges the open file and not its name, so nothing can be swapped in between.
fn look_up(root: &Root, name: &[u8]) -> Result<Entry, Errno> {
    let file = match root.open_beneath(name) {
        Ok(file) => File::from(file),
        Err(
            Errno::NOENT
            | Errno::NOTDIR
            | Errno::XDEV
            | Errno::LOOP
            | Errno::NAMETOOLONG
            | Errno::NXIO
            | Errno::NODEV,
        ) => return Ok(Entry::Absent),
        Err(error) => return Err(error),
    };
    let metadata = file.metadata().map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    Ok(match metadata.file_type() {
        kind if kind.is_file() => Entry::File(file, metadata),
        kind if kind.is_dir() => Entry::Folder,
        _ => Entry::Absent,
    })
}

/// `.well-known` is well known only at the top (RFC 8615), but a rewrite may have put a folder before it.
fn is_hidden(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/').any(|segment| segment.starts_with(b".") && segment != b".well-known")
}
