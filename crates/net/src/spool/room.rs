//! The memory and the disk space that all spools share.

use std::{
    fs::File,
    io,
    path::PathBuf,
    sync::{Arc, LazyLock, mpsc},
};

use phasegate_budget::{Claim, Usage};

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
/// Closing frees the file's pages, which takes a while if it is large. One thread does it for all, since a client that leaves
/// can end a hundred spools at once.
pub(super) fn close_apart(file: Arc<File>, claim: Claim) {
    static CLOSER: LazyLock<mpsc::Sender<(Arc<File>, Claim)>> = LazyLock::new(|| {
        let (sender, files) = mpsc::channel();
        _ = std::thread::Builder::new().name("spool".into()).spawn(move || {
            crate::unpin();
            files.into_iter().for_each(drop);
        });
        sender
    });
    _ = CLOSER.send((file, claim));
}
