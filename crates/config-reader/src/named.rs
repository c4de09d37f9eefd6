//! Reads what the main file names as a file: a path, a variable of the environment, or one of systemd's credentials.

use std::{
    env,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;

use crate::{Diagnostic, Source, read, unreadable};

/// The contents of a file that a config names.
#[derive(Clone, Debug)]
pub struct FileBytes {
    /// What messages call it.
    pub name: String,
    /// As they are on disk.
    pub bytes: Bytes,
}

impl FileBytes {
    /// The same as text.
    pub fn decode(&self) -> Result<Source, Diagnostic> {
        Source::decode(&self.name, &self.bytes)
    }
}

/// Reads `written`. A relative path starts at `base`.
pub fn read_named(base: &Path, written: &str) -> Result<FileBytes, Diagnostic> {
    if let Some(path) = locate(base, written) {
        let bytes = read(&path).map_err(|error| unreadable(&path, &error))?;
        return Ok(FileBytes { name: path.display().to_string(), bytes: bytes.into() });
    }
    let variable = written.strip_prefix(ENVIRONMENT);
    let Some(value) = variable.and_then(env::var_os) else {
        let missing = variable.unwrap_or(CREDENTIALS);
        let advice =
            if variable.is_some() { "" } else { "; systemd sets it for a unit with LoadCredential=" };
        return Err(Diagnostic::new(format!(
            "the variable {missing} is not set in this process's environment{advice}"
        )));
    };
    Ok(FileBytes { name: written.into(), bytes: value.into_vec().into() })
}

/// Where `written` is on disk, if it is.
pub fn locate(base: &Path, written: &str) -> Option<PathBuf> {
    match written.strip_prefix("credential:") {
        Some(name) => Some(Path::new(&env::var_os(CREDENTIALS)?).join(name)),
        None => (!written.starts_with(ENVIRONMENT)).then(|| base.join(written)),
    }
}

const ENVIRONMENT: &str = "env:";
const CREDENTIALS: &str = "CREDENTIALS_DIRECTORY";
