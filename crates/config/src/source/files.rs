//! The main config, and the files that its settings name.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    hash::Hash,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use phasegate_config_reader::{Diagnostic, FileBytes, locate, read_named};
use phasegate_config_reader::{read, unreadable};
use phasegate_engine::config::ReadFile;
use phasegate_engine::config::Source;
use phasegate_module::config::{ConfigError, Spanned};
use phasegate_net::random;
use phasegate_upstream::OwnFiles;
use siphasher::sip128::{Hasher128, SipHasher};

use super::{ConfigErrors, ConfigSource};

/// The main config, and the files that it names.
pub(crate) struct Files {
    main: ConfigSource,
    /// Every path that the main file has named, so that none of them is served.
    own: Arc<OwnFiles>,
    /// What the settings that are being built have read so far, or are to take in place of what is on disk.
    named: RefCell<NamedFiles>,
    last_read: RefCell<Option<String>>,
}

/// The keys, certificates and passwords that settings were built from, by their paths as written.
pub(crate) type NamedFiles = BTreeMap<String, NamedFile>;

#[derive(Clone)]
pub(crate) struct NamedFile {
    pub(crate) file: FileBytes,
    pub(crate) digest: u128,
}

impl Files {
    pub(crate) fn of(main: ConfigSource) -> Self {
        Self { main, own: Arc::default(), named: RefCell::default(), last_read: RefCell::default() }
    }

    pub(crate) fn own_files(&self) -> Arc<OwnFiles> {
        self.own.clone()
    }

    pub(crate) fn is_on_disk(&self) -> bool {
        matches!(self.main, ConfigSource::File(_))
    }

    pub(crate) fn read_main(&self) -> Result<Source, ConfigErrors> {
        let path = match &self.main {
            ConfigSource::File(path) => path,
            ConfigSource::Text { name, text } => return Ok(Source::new(name, text)),
        };
        let bytes = read(path).map_err(|error| ConfigErrors {
            is_unreadable: error.kind() != io::ErrorKind::FileTooLarge,
            errors: vec![unreadable(path, &error)],
        })?;
        Ok(Source::decode(&path.display().to_string(), &bytes)?)
    }

    /// A path as the config wrote it, which from now on no folder may serve. The empty one is where paths start.
    pub(crate) fn path(&self, written: impl AsRef<Path>) -> PathBuf {
        let path = match &self.main {
            ConfigSource::File(main) => main.with_file_name("").join(&written),
            ConfigSource::Text { .. } => written.as_ref().into(),
        };
        if written.as_ref() != Path::new("") {
            self.own.add(&path);
        }
        path
    }

    pub(crate) fn main_file(&self) -> Option<&Path> {
        match &self.main {
            ConfigSource::File(main) => Some(main),
            ConfigSource::Text { .. } => None,
        }
    }

    /// The main file's path with another extension.
    pub(crate) fn sibling(&self, extension: &str) -> PathBuf {
        match &self.main {
            ConfigSource::File(main) => main.with_extension(extension),
            ConfigSource::Text { .. } => Path::new("phasegate").with_extension(extension),
        }
    }

    /// Where a file that the config names is on disk, if it is.
    pub(crate) fn locate(&self, written: &str) -> Option<PathBuf> {
        locate(&self.path(""), written)
    }

    /// Reads a file that the config names.
    pub(crate) fn read_named(&self, written: &str) -> Result<FileBytes, Diagnostic> {
        if let Some(known) = self.named.borrow().get(written) {
            return Ok(known.file.clone());
        }
        self.last_read.replace(Some(written.into()));
        let file = read_named(&self.path(""), written)?;
        self.named
            .borrow_mut()
            .insert(written.into(), NamedFile { digest: digest(&file.bytes), file: file.clone() });
        Ok(file)
    }

    /// Begins a build of the settings, in which `given` stands in for those files on disk.
    /// What it names is added to `own`.
    pub(crate) fn begin(&mut self, given: NamedFiles, own: Arc<OwnFiles>) {
        self.own = own;
        self.named.replace(given);
        self.last_read.take();
    }

    /// What the build has read.
    pub(crate) fn named(&self) -> NamedFiles {
        self.named.borrow().clone()
    }

    /// The last file that the build has asked the disk for.
    pub(crate) fn take_last_read(&self) -> Option<String> {
        self.last_read.take()
    }
}

/// Gives the keys, certificates and passwords that a config names.
pub(crate) trait ReadSecret {
    fn read(&self, written: &Spanned<String>) -> Result<Bytes, ConfigError>;
}

impl ReadSecret for Files {
    fn read(&self, written: &Spanned<String>) -> Result<Bytes, ConfigError> {
        self.locate(written).inspect(|path| self.own.add(path));
        self.read_named(written).map(|file| file.bytes).map_err(|error| written.error(error))
    }
}

/// A zone's, which go through the same checks as its modules' files.
impl ReadSecret for RefCell<ReadFile<'_>> {
    fn read(&self, written: &Spanned<String>) -> Result<Bytes, ConfigError> {
        self.borrow_mut()(written).map(|file| file.bytes).map_err(|error| written.error(error))
    }
}

/// Tells whether contents are the same, within one process.
pub(crate) fn digest(contents: impl Hash) -> u128 {
    static KEY: std::sync::LazyLock<[u8; 16]> = std::sync::LazyLock::new(random);
    let mut hasher = SipHasher::new_with_key(&KEY);
    contents.hash(&mut hasher);
    hasher.finish128().into()
}
