//! Where a config comes from, the files that it names, and the errors that keep it from loading.

mod data_files;
mod files;

use std::{
    fmt,
    path::{Path, PathBuf},
};

pub(crate) use data_files::{DataFile, DataFiles, Fingerprint, Read, Recipe, refuse_too_many};
pub(crate) use files::{Files, NamedFiles, ReadSecret, digest};
use phasegate_engine::config::Diagnostic;

/// Where the main config comes from.
#[derive(Clone, Debug)]
pub enum ConfigSource {
    /// A file. Relative paths in it start at its folder.
    File(PathBuf),
    /// Text that the command line made.
    Text {
        /// What errors call it.
        name: String,
        /// The TOML.
        text: String,
    },
}

/// The mistakes that keep a config from loading at all.
#[derive(Debug)]
pub struct ConfigErrors {
    pub errors: Vec<Diagnostic>,
    pub(crate) is_unreadable: bool,
}

impl ConfigErrors {
    /// Whether the main file could not even be read.
    pub fn is_unreadable(&self) -> bool {
        self.is_unreadable
    }
}

impl From<Vec<Diagnostic>> for ConfigErrors {
    fn from(errors: Vec<Diagnostic>) -> Self {
        Self { errors, is_unreadable: false }
    }
}

impl From<Diagnostic> for ConfigErrors {
    fn from(error: Diagnostic) -> Self {
        vec![error].into()
    }
}

/// Reads well after `error: `.
impl fmt::Display for ConfigErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.errors.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n\nerror: "))
    }
}

impl std::error::Error for ConfigErrors {}

/// The control socket of the process that runs with `file`. It reads only `server.control`, so the rest of the
/// file may be wrong, even as TOML.
pub fn control_path(file: &Path) -> Result<PathBuf, ConfigErrors> {
    let files = Files::of(ConfigSource::File(file.into()));
    let source = files.read_main()?;
    let document = source.parse_what_can_be();
    let written = document.root().child("server").and_then(|server| server.child("control"));
    let written =
        written.map(|node| node.read::<String>()).transpose().map_err(|error| source.diagnose(&error))?;
    Ok(written.map_or_else(|| files.sibling("sock"), |path| files.path(&path)))
}
