use std::{
    hash::Hash,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use phasegate_engine::config::Source;
use phasegate_files::{read, unreadable};
use phasegate_module::config::{ConfigError, Spanned};
use siphasher::sip128::{Hasher128, SipHasher};

use super::{ConfigErrors, ConfigSource};
use crate::folder::OwnFiles;

/// The main config, and the files that it names.
pub(super) struct Files {
    main: ConfigSource,
    /// Every path that the main file has named, so that none of them is served.
    own: Arc<OwnFiles>,
}

impl Files {
    pub(super) fn of(main: ConfigSource) -> Self {
        Self { main, own: Arc::default() }
    }

    /// Forgets what an earlier text of the main file named.
    pub(super) fn begin_anew(&mut self) {
        self.own = Arc::default();
    }

    pub(super) fn own_files(&self) -> Arc<OwnFiles> {
        self.own.clone()
    }

    pub(super) fn is_on_disk(&self) -> bool {
        matches!(self.main, ConfigSource::File(_))
    }

    pub(super) fn read_main(&self) -> Result<Source, ConfigErrors> {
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
    pub(super) fn path(&self, written: impl AsRef<Path>) -> PathBuf {
        let path = match &self.main {
            ConfigSource::File(main) => main.with_file_name("").join(&written),
            ConfigSource::Text { .. } => written.as_ref().into(),
        };
        if written.as_ref() != Path::new("") {
            self.own.add(&path);
        }
        path
    }

    pub(super) fn main_file(&self) -> Option<&Path> {
        match &self.main {
            ConfigSource::File(main) => Some(main),
            ConfigSource::Text { .. } => None,
        }
    }

    /// The main file's path with another extension.
    pub(super) fn sibling(&self, extension: &str) -> PathBuf {
        match &self.main {
            ConfigSource::File(main) => main.with_extension(extension),
            ConfigSource::Text { .. } => Path::new("phasegate").with_extension(extension),
        }
    }

    /// Reads a file that the config names.
    pub(super) fn read(&self, written: &Spanned<String>) -> Result<Vec<u8>, ConfigError> {
        let path = self.path(&**written);
        read(&path).map_err(|error| written.error(unreadable(&path, &error)))
    }
}

/// Tells whether contents are the same, within one process.
pub(super) fn digest(contents: impl Hash) -> u128 {
    static KEY: std::sync::LazyLock<[u8; 16]> = std::sync::LazyLock::new(crate::worker::random);
    let mut hasher = SipHasher::new_with_key(&KEY);
    contents.hash(&mut hasher);
    hasher.finish128().into()
}
