//! The memory and the disk space that all spools share.

use std::{fs::File, io, path::PathBuf};

use phasegate_budget::Usage;

/// `[spool]`, ready for requests.
pub struct SpoolLimits {
    pub folder: PathBuf,
    pub memory: u64,
    pub disk: u64,
}

impl SpoolLimits {
    /// A file without a name, which the kernel frees when it is closed, also by a crash.
    pub fn create_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.folder)
    }
}

/// What the spools of a process hold. It outlives reloads, which change only the limits.
#[derive(Default)]
pub struct SpoolUsage {
    pub memory: Usage,
    pub disk: Usage,
}
