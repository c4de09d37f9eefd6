//! Notices that an access log has been rotated. Debian's rule for NGINX signals only a program of that name.

use std::{collections::HashMap, os::unix::fs::MetadataExt, path::PathBuf};

use phasegate_config::Settings;
use phasegate_telemetry::LogTarget;

/// The device and inode of each log at the last look, or `None` if it was missing.
#[derive(Default)]
pub(crate) struct Logs(HashMap<PathBuf, Option<(u64, u64)>>);

impl Logs {
    /// Whether any must be opened anew. One that is missing is left until the next look, since logrotate makes the new
    /// file itself, with the right owner. It may wait for the disk.
    pub(crate) fn have_moved(&mut self, settings: &Settings) -> bool {
        let own = settings.access_log.iter().map(|log| log.target.clone());
        let targets = own.chain(settings.nginx.iter().flat_map(|nginx| nginx.file.log_targets()));
        let paths =
            targets.filter_map(|target| if let LogTarget::File(path) = target { Some(path) } else { None });
        let identity = |path: PathBuf| (path.clone(), path.metadata().ok().map(|it| (it.dev(), it.ino())));
        let before = std::mem::replace(&mut self.0, paths.map(identity).collect());
        self.0.iter().any(|(path, now)| match (before.get(path), now) {
            (Some(before), Some(_)) => before != now,
            (Some(None), None) => path.parent().is_some_and(|folder| folder.is_dir()),
            _ => false,
        })
    }
}
