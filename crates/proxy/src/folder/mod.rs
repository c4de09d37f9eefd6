//! A folder of static files as an upstream.
//!
//! [`Folder::find`] turns a path into an open file, by way of `beneath`, which no path can get out of. `answer`
//! writes the response's head, and `body` reads the file. Whatever would wait for the disk goes to the blocking pool.

mod answer;
mod beneath;
mod body;
mod types;

use std::{collections::BTreeMap, fs::File, os::unix::fs::MetadataExt, path::PathBuf};

pub(crate) use answer::{describe, plain};
pub(crate) use beneath::Patience;
use beneath::Root;
pub(crate) use body::Body;
use phasegate_module::{HeaderValue, output::Coding};
use rustix::io::Errno;

pub(crate) struct Folder {
    /// Opened anew for each request, so that a deploy can swap a link on the way to it.
    pub(crate) root: PathBuf,
    pub(crate) index: Vec<String>,
    /// Relative to the root.
    pub(crate) fallback_page: Option<String>,
    pub(crate) precompressed: bool,
    /// By extension, in lower case. They come before the built-in ones.
    pub(crate) types: BTreeMap<String, HeaderValue>,
}

/// What a request asks of a folder.
pub(crate) struct Wanted {
    /// In normal form.
    pub(crate) path: String,
    /// The codings that the client accepts, the best first.
    pub(crate) codings: Vec<Coding>,
}

pub(crate) enum Found {
    File(Selected),
    /// The index of a folder that was named without its closing slash.
    Index(Selected),
    Nothing,
    Forbidden,
}

/// An open regular file.
pub(crate) struct Selected {
    file: File,
    size: u64,
    /// In seconds since the Unix epoch.
    modified: i64,
    content_type: HeaderValue,
    coding: Option<Coding>,
}

enum Entry {
    File {
        file: File,
        size: u64,
        modified: i64,
    },
    Folder,
    /// Also what is there but never served, such as a pipe or a link that leads out.
    Absent,
}

impl Folder {
    /// The precompressed forms, from the one that is usually smallest.
    pub(crate) const CODINGS: [Coding; 3] = [Coding::Brotli, Coding::Zstd, Coding::Gzip];

    /// With [`Patience::None`], an error only means that it is worth trying with more.
    pub(crate) fn find(&self, wanted: &Wanted, patience: Patience) -> Result<Found, Errno> {
        if is_hidden(&wanted.path) {
            return Ok(Found::Nothing);
        }
        match self.find_in(&Root::open(&self.root, patience)?, wanted) {
            Err(Errno::ACCESS | Errno::PERM) if patience == Patience::Wait => Ok(Found::Forbidden),
            found => found,
        }
    }

    fn find_in(&self, root: &Root, wanted: &Wanted) -> Result<Found, Errno> {
        let name = wanted.path.trim_start_matches('/');
        let has_slash = wanted.path.ends_with('/');
        let entry = if has_slash { Entry::Folder } else { look_up(root, name)? };
        if let Entry::Folder = entry {
            for index in &self.index {
                let name = format!("{name}{}{index}", if has_slash { "" } else { "/" });
                if let Some(index) = self.select(root, &name, look_up(root, &name)?, wanted)? {
                    return Ok(if has_slash { Found::File(index) } else { Found::Index(index) });
                }
            }
        }
        let selected = match (self.select(root, name, entry, wanted)?, &self.fallback_page) {
            (None, Some(page)) => self.select(root, page, look_up(root, page)?, wanted)?,
            (selected, _) => selected,
        };
        Ok(selected.map_or(Found::Nothing, Found::File))
    }

    /// The best form of `entry`, if it is a file.
    fn select(
        &self,
        root: &Root,
        name: &str,
        entry: Entry,
        wanted: &Wanted,
    ) -> Result<Option<Selected>, Errno> {
        let Entry::File { file, size, modified } = entry else { return Ok(None) };
        let plain = Selected { file, size, modified, content_type: self.content_type(name), coding: None };
        for &coding in &wanted.codings {
            let extension = match coding {
                Coding::Gzip => "gz",
                Coding::Zstd => "zst",
                other => other.token(),
            };
            match look_up(root, &format!("{name}.{extension}")) {
                // An older one was made from an earlier version of the file.
                Ok(Entry::File { file, size, modified }) if modified >= plain.modified => {
                    return Ok(Some(Selected { file, size, modified, coding: Some(coding), ..plain }));
                }
                Ok(_) | Err(Errno::ACCESS) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(plain))
    }

    fn content_type(&self, name: &str) -> HeaderValue {
        let extension = std::path::Path::new(name).extension().and_then(|it| it.to_str());
        let extension = extension.unwrap_or("").to_ascii_lowercase();
        self.types.get(&extension).cloned().unwrap_or_else(|| HeaderValue::from_static(types::of(&extension)))
    }
}

/// It judges the open file and not its name, so nothing can be swapped in between.
fn look_up(root: &Root, name: &str) -> Result<Entry, Errno> {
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
        kind if kind.is_file() => Entry::File { file, size: metadata.len(), modified: metadata.mtime() },
        kind if kind.is_dir() => Entry::Folder,
        _ => Entry::Absent,
    })
}

/// `.well-known` is well known only at the top (RFC 8615), but a rewrite may have put a folder before it.
fn is_hidden(path: &str) -> bool {
    path.split('/').any(|segment| segment.starts_with('.') && segment != ".well-known")
}
