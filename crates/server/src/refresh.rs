//! Once a second, puts changed keys, certificates and data files in force, and tells of expired certificates.
//! It also follows rotated logs and NGINX's pid file.

use std::{collections::BTreeSet, rc::Weak, time::Duration};

use phasegate_config::Loader;
use phasegate_net::unix_time;
use phasegate_restart::Application;
use phasegate_telemetry::log;
use rustix::process::{Signal, kill_process};

use crate::{Server, pid_file, rotation};

pub(crate) async fn keep_files_fresh(server: Weak<Server>) {
    let mut warned = BTreeSet::new();
    let mut claim = pid_file::Claim::default();
    let mut logs = rotation::Logs::default();
    while let Some(server) = server.upgrade() {
        claim.look(&server.settings());
        logs = server.follow_rotation(logs).await;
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
    async fn follow_rotation(&self, mut logs: rotation::Logs) -> rotation::Logs {
        let settings = self.settings();
        let looking = tokio::task::spawn_blocking(move || (logs.have_moved(&settings), logs));
        let (have_moved, logs) = looking.await.unwrap_or_default();
        if have_moved {
            self.reopen_logs();
            if let Some(nginx) = pid_file::nginx_behind(&self.settings()) {
                _ = kill_process(nginx, Signal::USR1);
            }
        }
        logs
    }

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
