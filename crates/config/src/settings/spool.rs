//! The `[spool]` table.

use std::path::PathBuf;

use phasegate_engine::config::Node;
use phasegate_module::config::{ByteSize, ConfigError, Spanned};
use phasegate_net::SpoolLimits;
use serde::Deserialize;

use super::paths::refuse_blank_path;
use crate::source::Files;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SpoolConfig {
    /// `TMPDIR` or else `/var/tmp`, unless given. Unlike `/tmp`, that is on a disk.
    folder: Option<Spanned<String>>,
    memory_size: Option<ByteSize>,
    /// Half of the folder's free space, unless given.
    disk_size: Option<ByteSize>,
}

/// `is_needed` if any upstream has servers. It makes a file, so that a folder that cannot take one is found now.
pub(super) fn build(
    root: Node<'_>,
    files: &Files,
    is_needed: bool,
    memory: u64,
) -> Result<SpoolLimits, ConfigError> {
    let config: SpoolConfig = root.child("spool").map(Node::read).transpose()?.unwrap_or_default();
    config.folder.iter().try_for_each(refuse_blank_path)?;
    let of_system =
        || std::env::var_os("TMPDIR").filter(|it| !it.is_empty()).map_or("/var/tmp".into(), PathBuf::from);
    let folder = config.folder.as_ref().map_or_else(of_system, |folder| files.path("").join(&**folder));
    let half_free = || {
        rustix::fs::statvfs(&folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize) / 2)
    };
    let limits = SpoolLimits {
        memory: config.memory_size.map_or((memory / 8).min(64 << 20), |size| size.0),
        disk: config.disk_size.map_or_else(half_free, |size| size.0),
        folder,
    };
    if is_needed
        && limits.disk > 0
        && let Err(error) = limits.create_file()
        && !phasegate_net::is_exhaustion(&error)
        && error.kind() != std::io::ErrorKind::StorageFull
    {
        let message = format!(
            "large bodies cannot be spooled in {}: {error}; under [spool], write folder = \"PATH\" with a folder that \
             this user can write to, or disk_size = 0",
            limits.folder.display()
        );
        return Err(config
            .folder
            .map_or_else(|| ConfigError::new(&message), |folder| folder.error(&message)));
    }
    Ok(limits)
}
