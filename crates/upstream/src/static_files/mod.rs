//! A folder of static files as an upstream.
//!
//! `name` decodes a path. [`Folder::find`] opens that file by way of `beneath`, which no path can get out of, unless
//! `own_files` objects. `answer` writes the response's head, with `validators`, and `body` reads the file.
//! Whatever would wait for the disk goes to the blocking pool.

mod answer;
mod beneath;
mod body;
mod conditional;
pub mod name;
mod own_files;
mod types;
mod validators;

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

pub use answer::{describe, plain};
pub use beneath::Patience;
use beneath::Root;
pub use body::FileBody;
pub use own_files::{OwnFiles, Survey, Watch};
use phasegate_module::{HeaderValue, output::Coding};
use rustix::io::Errno;
pub use validators::Digests;

pub struct Folder {
    /// Opened anew for each request, so that a deploy can swap a link on the way to it.
    pub root: PathBuf,
    pub index: Vec<String>,
    /// Relative to the root.
    pub fallback_page: Option<String>,
    pub precompressed: bool,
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
    Nothing,
    Forbidden,
}

/// An open regular file.
pub struct Selected {
    file: File,
    metadata: Metadata,
    digest: u128,
    content_type: HeaderValue,
    coding: Option<Coding>,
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

    /// With [`Patience::None`], an error only means that it is worth trying with more.
    pub fn find(&self, wanted: &Wanted, patience: Patience) -> io::Result<Found> {
        if is_hidden(&wanted.path) {
            return Ok(Found::Nothing);
        }
        let root = Root::open(&self.root, patience)?;
        self.watch.check(&self.root, root.id()?, patience)?;
        match self.find_in(&root, wanted) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && patience == Patience::Wait => {
                Ok(Found::Forbidden)
            }
            found => found,
        }
    }

    fn find_in(&self, root: &Root, wanted: &Wanted) -> io::Result<Found> {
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
        let fallback_page = self.fallback_page.as_ref().map(String::as_bytes);
        let selected = match (self.select(root, name, entry, wanted)?, fallback_page) {
            (None, Some(page)) => self.select(root, page, look_up(root, page)?, wanted)?,
            (selected, _) => selected,
        };
        Ok(selected.map_or(Found::Nothing, Found::File))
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

    /// `None` if it is one of the proxy's own files.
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
            None if self.watch.is_hard_link(&metadata) => return Ok(None),
            None => self.digests.compute(&file, &metadata)?,
        };
        Ok(Some(Selected { file, metadata, digest, content_type: self.content_type(name), coding }))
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
