//! `phasegate check`.

use std::sync::Arc;

use phasegate_engine::{Registry, config::Diagnostic};
use phasegate_net::unix_time;

use super::{Loader, snapshot::Summary};
use crate::{
    settings::machine_warnings,
    source::{ConfigErrors, ConfigSource},
};

/// Loads a config as a running proxy would, but binds nothing, resolves no name and writes no file.
pub fn check(registry: Arc<Registry>, source: ConfigSource) -> Result<Summary, ConfigErrors> {
    let mut loaded = Loader::for_check(registry, source).load(None)?;
    let mut logs = loaded.config.settings.nginx.iter().flat_map(|nginx| &nginx.conf().logs_without_folder);
    if let Some(message) = logs.next() {
        return Err(Diagnostic::new(message).into());
    }
    loaded.summary.warnings.extend(loaded.config.expiries.warnings(unix_time().as_secs()));
    Ok(Summary { machine_warnings: machine_warnings(&loaded.config.settings), ..loaded.summary })
}
