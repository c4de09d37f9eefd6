//! Once a second, puts changed keys, certificates and data files in force, and tells of expired certificates.

use std::{collections::BTreeSet, rc::Weak, time::Duration};

use phasegate_config::Loader;
use phasegate_net::unix_time;
use phasegate_telemetry::log;

use crate::Server;

pub(crate) async fn keep_files_fresh(server: Weak<Server>) {
    let mut warned = BTreeSet::new();
    while let Some(server) = server.upgrade() {
        let expiries = server.workers.shared.config.load().expiries.clone();
        let expired: BTreeSet<_> = expiries.warnings(unix_time().as_secs()).collect();
        expired.difference(&warned).for_each(|warning| log::warn(format_args!("{warning}")));
        warned = expired;
        if let Err(error) = server.refresh_files().await {
            log::report("error", &error);
        }
        drop(server);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Server {
    async fn refresh_files(&self) -> Result<(), String> {
        let _loading = self.fleet.loading.lock().await;
        let refreshed = self.with_loader(Loader::refresh).await?;
        refreshed.errors.iter().for_each(|error| log::report("error", error));
        let Some(loaded) = refreshed.loaded else { return Ok(()) };
        let compiled = loaded.summary.compiled;
        self.put_in_force(loaded).await?;
        self.join_fleet();
        log::info(format_args!("applied changed files: {compiled} compiled"));
        Ok(())
    }
}
