//! Reloads the config, and puts what has been loaded in force.

use std::{
    fs::File,
    sync::{Arc, PoisonError},
};

use phasegate_config::{Loaded, Loader, Settings, Summary};
use phasegate_net::uptime;
use phasegate_telemetry::{Family, log};
use phasegate_upstream::watch;
use rustix::process::{Signal, kill_process};
use tokio::task::JoinSet;

use crate::{Server, pid_file};

impl Server {
    /// Swaps in the config that is now on disk. After an error nothing has changed.
    pub(crate) async fn reload_config(&self, zone: Option<String>) -> Result<Summary, String> {
        let _loading = self.fleet.loading.lock().await;
        let outcome = self.try_reload(zone).await;
        self.join_fleet();
        let result = match &outcome {
            Ok(summary) => {
                let zones = if summary.zones == 1 { "zone" } else { "zones" };
                log::info(format_args!("reloaded {} {zones}, {} compiled", summary.zones, summary.compiled));
                if summary.zone_errors.is_empty() { "applied" } else { "partial" }
            }
            Err(error) => {
                log::report("error", &format!("{error}\nthe reload changed nothing"));
                "failed"
            }
        };
        self.own_samples.borrow_mut().add(Family::Reloads, &[("result", result)], 1);
        outcome
    }

    async fn try_reload(&self, zone: Option<String>) -> Result<Summary, String> {
        let (loaded, stats) =
            self.with_loader(move |loader| (loader.load(zone.as_deref()), loader.upstream_stats())).await?;
        let loaded = loaded.map_err(|errors| errors.to_string())?;
        if !Arc::ptr_eq(&self.settings(), &loaded.config.settings) {
            open_nginx_logs(&loaded.config.settings, &self.workers.shared.access_log)?;
            update_nginx_behind(loaded.config.settings.clone()).await?;
            self.workers.shared.access_log.switch(open_access_log(&loaded.config.settings)?);
        }
        self.upstream_stats.replace(stats);
        self.put_in_force(loaded).await
    }

    /// Serves and commits what a reload, etcd or a changed file has loaded. The caller holds the lock on loading.
    pub(crate) async fn put_in_force(&self, loaded: Loaded) -> Result<Summary, String> {
        let running = self.settings();
        if !Arc::ptr_eq(&running, &loaded.config.settings) {
            find_members(&loaded.config.settings, Some(&running)).await;
        }
        self.workers.shared.config.store(loaded.config.clone());
        self.take_note(&loaded);
        if !Arc::ptr_eq(&running, &loaded.config.settings) {
            self.watch_upstreams();
            // The new watchers begin with a wait, so frequent reloads would keep a name's old address for ever.
            for upstream in loaded.config.settings.upstreams.values() {
                if upstream.servers.iter().any(|server| server.url.fixed_address().is_none()) {
                    self.watchers.borrow_mut().spawn_local(upstream.clone().resolve());
                }
            }
        }
        let summary = loaded.summary.clone();
        self.with_loader(move |loader| loader.commit(loaded)).await?;
        self.fit_cache().await;
        Ok(summary)
    }

    /// Logs what a load found, and keeps what metrics and `status` show of it.
    pub(crate) fn take_note(&self, loaded: &Loaded) {
        loaded.summary.warnings.iter().for_each(|warning| log::report("warning", warning));
        loaded.summary.notices.iter().for_each(|notice| log::report("info", notice));
        loaded.summary.zone_errors.iter().for_each(|error| log::report("error", error));
        self.fleet.take_note(loaded);
        self.acme.follow_config();
        self.zones.set(loaded.summary.zones);
        self.broken_zones.replace(loaded.broken.clone());
    }

    /// Replaces the background tasks with those that the current config needs.
    pub(crate) fn watch_upstreams(&self) {
        let mut tasks = JoinSet::new();
        watch(self.settings().upstreams.values(), &mut tasks);
        let shared = self.workers.shared.clone();
        tasks.spawn_local(async move {
            loop {
                // By the clock, so that frequent reloads cannot put it off for ever.
                let wait = SWEEP_COUNTERS_EVERY - uptime().as_secs() % SWEEP_COUNTERS_EVERY;
                tokio::time::sleep(std::time::Duration::from_secs(wait)).await;
                shared.counters.sweep(uptime());
                shared.shared_limits.counters.sweep(uptime());
                let config = shared.config.load_full();
                tokio::task::spawn_blocking(move || config.hosts.rest_idle_zones(uptime()));
            }
        });
        tasks.spawn_local(crate::cache::sweep(self.workers.shared.cache.clone()));
        self.watchers.replace(tasks);
    }

    /// Loading reads files and compiles, so it runs apart from the thread that feeds the watchdog.
    pub(crate) async fn with_loader<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Loader) -> T + Send + 'static,
    ) -> Result<T, String> {
        let loader = self.loader.clone();
        let task = tokio::task::spawn_blocking(move || {
            work(&mut loader.lock().unwrap_or_else(PoisonError::into_inner))
        });
        task.await.map_err(|error| format!("loading failed: {error}"))
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.workers.shared.config.load().settings.clone()
    }
}

pub(crate) fn open_access_log(settings: &Settings) -> Result<Option<File>, String> {
    let opened =
        settings.access_log.as_ref().map(|log| log.target.open().map_err(|error| (&log.target, error)));
    opened.transpose().map_err(|(target, error)| format!("cannot open the access log {target}: {error}"))
}

/// Otherwise a new `deny` would not hold in a location that falls back.
pub(crate) async fn update_nginx_behind(settings: Arc<Settings>) -> Result<(), String> {
    let Some((file, copy)) =
        settings.nginx.as_ref().and_then(|it| Some((it.file.clone(), it.file.copy.clone()?)))
    else {
        return Ok(());
    };
    let name = copy.display().to_string();
    let writing = tokio::task::spawn_blocking(move || {
        phasegate_import::refresh_copy(&copy, &file.path, &file.conf.prefix)
    });
    let written = writing.await.unwrap_or_else(|error| Err(error.into()));
    if written.map_err(|error| format!("cannot bring {name} up to date: {error}"))? {
        match pid_file::nginx_behind(&settings).map(|nginx| kill_process(nginx, Signal::HUP)) {
            Some(Ok(())) => log::info(format_args!("{name} has changed, and its NGINX is told to reload")),
            _ => log::warn(format_args!("{name} has changed, but its NGINX cannot be reached; reload it")),
        }
    }
    Ok(())
}

/// Opens the logs of nginx.conf, or opens them anew.
pub(crate) fn open_nginx_logs(
    settings: &Settings,
    log: &phasegate_telemetry::AccessLog,
) -> Result<(), String> {
    let Some(nginx) = &settings.nginx else { return Ok(()) };
    let open = |target| log.open(&target).map_err(|error| format!("cannot open the log {target}: {error}"));
    // Each is tried, so that one that fails leaves no other writing to a file that has been rotated away.
    let opened: Vec<_> = nginx.file.log_targets().map(open).collect();
    _ = nginx.file.logs.set(opened.into_iter().collect::<Result<_, _>>()?);
    Ok(())
}

/// Gives each upstream its members. Servers that `running` has keep their addresses and their health; only a
/// name that has no address yet is waited for.
pub(crate) async fn find_members(settings: &Settings, running: Option<&Settings>) {
    let mut lookups = JoinSet::new();
    for (name, upstream) in &settings.upstreams {
        let previous = running.and_then(|running| running.upstreams.get(name)).unwrap_or(upstream);
        upstream.set_members(&previous.members.load(), |_| None);
        let members = upstream.members.load();
        if upstream
            .servers
            .iter()
            .any(|server| !members.list.iter().any(|member| member.server.url == server.url))
        {
            lookups.spawn_local(upstream.clone().resolve());
        }
    }
    lookups.join_all().await;
}

/// In seconds.
const SWEEP_COUNTERS_EVERY: u64 = 30;
