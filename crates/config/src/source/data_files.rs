//! The files that modules read while their zone is compiled.

use std::{collections::BTreeMap, fmt::Write, path::PathBuf, sync::Arc};

use aws_lc_rs::digest::{Context, SHA256};
use foldhash::HashMap;
use phasegate_config_reader::FileBytes;
use phasegate_config_reader::Reach;
use phasegate_engine::config::{Diagnostic, Source};

/// Reads data files for one load. A file that many zones name is read once, so they also agree on its text.
#[derive(Default)]
pub(crate) struct DataFiles {
    /// By whether a tenant asks, since the operator may follow links that a tenant may not.
    common: HashMap<(bool, PathBuf), Result<Arc<DataFile>, Diagnostic>>,
    /// The path that was last asked for, as written.
    pub(crate) last_read: Option<String>,
}

pub(crate) struct DataFile {
    pub(crate) contents: FileBytes,
    pub(crate) fingerprint: Fingerprint,
}

/// The files that one zone has read, by the paths that it wrote.
pub(crate) type Read = BTreeMap<String, Arc<DataFile>>;

/// What it takes to compile a zone again when one of its files changes.
pub(crate) struct Recipe {
    /// The zone's text, or the main file's.
    pub(crate) source: Arc<Source>,
    /// The files' contents, if there are several: one that turns wrong must not hold back the others.
    pub(crate) files: Read,
}

impl Recipe {
    /// `None` for a zone that has read no file.
    pub(crate) fn of(source: &Arc<Source>, read: &Read) -> Option<Box<Self>> {
        let files = if read.len() > 1 { read.clone() } else { Read::new() };
        (!read.is_empty()).then(|| Box::new(Self { source: source.clone(), files }))
    }
}

/// A SHA-256. It is the same in every process, and no tenant can match another's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fingerprint(pub(crate) [u8; 32]);

impl DataFiles {
    pub(crate) fn read(&mut self, reach: Reach<'_>, written: &str) -> Result<Arc<DataFile>, Diagnostic> {
        self.last_read = Some(written.into());
        let read = || reach.read(written).map(DataFile::new);
        let Some(path) = reach.common_path(written) else { return read() };
        self.common.entry((matches!(reach, Reach::Tenant { .. }), path)).or_insert_with(read).clone()
    }

    /// Whether each of `files` can still be read, and says what it said.
    pub(crate) fn are_unchanged(&mut self, reach: Reach<'_>, files: &[(String, Fingerprint)]) -> bool {
        files.iter().all(|(written, was)| self.read(reach, written).is_ok_and(|now| now.fingerprint == *was))
    }
}

impl DataFile {
    pub(crate) fn new(contents: FileBytes) -> Arc<Self> {
        Arc::new(Self { fingerprint: Fingerprint::of(&[&contents.bytes]), contents })
    }
}

/// A load holds a zone's files in memory, and the last good copy holds them on disk.
pub(crate) fn refuse_too_many(read: &Read) -> Result<(), Diagnostic> {
    if read.len() > 1000 || read.values().map(|file| file.contents.bytes.len()).sum::<usize>() > 256 << 20 {
        return Err(Diagnostic::new("a tenant's zone may read 1,000 files, of 256 MiB together"));
    }
    Ok(())
}

impl Fingerprint {
    pub(crate) fn of_zone(name: &str, source: &Source) -> Self {
        Self::of(&[name, source.text()])
    }

    pub(crate) fn of(parts: &[impl AsRef<[u8]>]) -> Self {
        let mut context = Context::new(&SHA256);
        for (position, part) in parts.iter().enumerate() {
            context.update(if position == 0 { b"" } else { b"\0" });
            context.update(part.as_ref());
        }
        Self(context.finish().as_ref().try_into().expect("a SHA-256 has 32 bytes"))
    }

    pub(crate) fn hex(&self) -> String {
        self.0.iter().fold(String::new(), |mut text, byte| {
            _ = write!(text, "{byte:02x}");
            text
        })
    }
}
