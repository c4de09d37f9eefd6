use std::{
    hash::Hash,
    io,
    path::{Path, PathBuf},
};

use phasegate_engine::config::Source;
use phasegate_files::{read, unreadable};
use phasegate_module::config::{ConfigError, Spanned};
use siphasher::sip128::{Hasher128, SipHasher};

use super::{ConfigErrors, ConfigSource};

/// The main config, and the files that it names.
pub(super) struct Files {
    main: ConfigSource,
}

impl Files {
    pub(super) fn of(main: ConfigSource) -> Self {
        Self { main }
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

    /// A path as the config wrote it.
    pub(super) fn path(&self, written: impl AsRef<Path>) -> PathBuf {
        match &self.main {
            ConfigSource::File(main) => main.with_file_name("").join(written),
            ConfigSource::Text { .. } => written.as_ref().into(),
        }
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
