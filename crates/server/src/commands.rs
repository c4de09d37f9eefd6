//! The commands of the control socket.

use std::{collections::BTreeMap, sync::Arc};

use phasegate_config::CohortShares;
use phasegate_engine::Share;
use phasegate_module::config::ConfigError;
use phasegate_proxy::obey_capture;
use phasegate_telemetry::log;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Server;

/// What the command line asks of a running process, over the control socket.
#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "command", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ControlCommand {
    /// Read the config again. The answer is a [`Summary`](phasegate_config::Summary).
    Reload {
        /// Read only this zone.
        #[serde(default)]
        zone: Option<String>,
    },
    /// The answer maps each cohort's name to its [`CohortStatus`].
    Cohorts,
    /// Change a cohort's share until further notice. The answer is that of [`Self::Cohorts`].
    SetShare {
        /// Its name.
        cohort: String,
        /// `None` returns to the config's.
        share: Option<Share>,
    },
    /// Remove responses from the cache. The answer is how many.
    Purge(super::PurgeRequest),
    /// From a draining generation: unsafe requests have changed these.
    Invalidate {
        /// Each is a zone, a host and a target.
        urls: Vec<[String; 3]>,
    },
    /// The answer is a [`MismatchLog`](phasegate_proxy::MismatchLog).
    Mismatches {
        /// Whether to start the log afresh afterwards.
        #[serde(default)]
        clear: bool,
    },
    /// One step of `phasegate capture`.
    Capture(phasegate_proxy::CaptureCommand),
}

/// The share of one cohort.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct CohortStatus {
    /// The one in force.
    pub share: Share,
    /// The one in the config.
    pub configured: Share,
    /// Whether the former was set at run time.
    pub is_overridden: bool,
}

impl Server {
    pub(crate) async fn obey(&self, command: ControlCommand) -> Result<Value, String> {
        match command {
            ControlCommand::Reload { zone } => Ok(json!(self.reload_config(zone).await?)),
            ControlCommand::Capture(step) => obey_capture(&self.workers.shared.traps, step).await,
            ControlCommand::Cohorts => Ok(json!(self.cohorts())),
            ControlCommand::SetShare { cohort, share } => {
                self.set_share(cohort, share).await.map(|()| json!(self.cohorts()))
            }
            ControlCommand::Purge(request) => Ok(json!(self.purge(request).await?)),
            ControlCommand::Invalidate { urls } => {
                urls.iter().for_each(|[zone, host, target]| {
                    self.workers.shared.cache.invalidate(zone, host, target)
                });
                Ok(Value::Null)
            }
            ControlCommand::Mismatches { clear } => {
                let mismatches = &self.workers.shared.mismatches;
                Ok(json!(if clear { mismatches.take() } else { mismatches.snapshot() }))
            }
        }
    }

    /// Every cohort that the main file describes, or a command has set.
    pub(crate) fn cohorts(&self) -> BTreeMap<String, CohortStatus> {
        let config = self.workers.shared.config.load();
        let set = self.workers.shared.cohort_shares.load();
        let status = |name: &String| {
            let configured = config.settings.cohorts.get(name).map_or(Share::ALL, |cohort| cohort.share);
            let set = set.shares.get(name).copied();
            (
                name.clone(),
                CohortStatus { share: set.unwrap_or(configured), configured, is_overridden: set.is_some() },
            )
        };
        config.settings.cohorts.keys().chain(set.shares.keys()).map(status).collect()
    }

    /// The share is on disk before it is in force, so no crash can take it back.
    async fn set_share(&self, cohort: String, share: Option<Share>) -> Result<(), String> {
        let known = self.cohorts();
        let settings = self.settings();
        if !known.contains_key(&cohort) {
            return Err(ConfigError::unknown("cohort", &cohort, known.keys().map(String::as_str)).to_string());
        }
        if share.is_some() && settings.legacy.is_none() {
            return Err("the config has no [legacy] proxy to take the rest of the traffic".into());
        }
        let mut shares = CohortShares::clone(&self.workers.shared.cohort_shares.load());
        match share {
            Some(share) => shares.shares.insert(cohort.clone(), share),
            None => shares.shares.remove(&cohort),
        };
        let shares = Arc::new(shares);
        let dir = settings.fixed.state_dir.clone();
        let saved = shares.clone();
        let save = move || {
            saved.write(&dir).map_err(|error| {
                format!("cannot save the share in {}: {error}; set server.state_dir", dir.display())
            })
        };
        tokio::task::spawn_blocking(save).await.map_err(|error| error.to_string())??;
        self.workers.shared.cohort_shares.store(shares);
        let now =
            share.map_or("the config's share".into(), |share| format!("a share of {}%", f64::from(share)));
        log::info(format_args!("the cohort {cohort:?} now has {now}"));
        Ok(())
    }
}
