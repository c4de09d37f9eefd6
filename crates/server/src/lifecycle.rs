//! What the proxy does at each step of a restart or a stop. `phasegate-restart` decides when.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use phasegate_engine::Debt;
use phasegate_net::uptime;
use phasegate_proxy::Inheritance;
use phasegate_proxy::{Command, MismatchLog};
use phasegate_restart::{Application, Report};
use phasegate_telemetry::{Samples, WorkerMetrics, log};
use phasegate_upstream::Health;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{os::fd::OwnedFd, sync::Arc};

use crate::{Server, reload::open_access_log, status::History};

/// What passes to the successor: one line of this as JSON, and then the exported counters. Older and newer
/// binaries read it, so a field is only ever added, with a default.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct State {
    /// By upstream and address.
    health: BTreeMap<String, BTreeMap<String, Health>>,
    inherited_samples: Samples,
    /// Zones whose file is wrong, and whether an older version serves.
    broken_zones: BTreeMap<String, bool>,
    mismatches: MismatchLog,
    history: History,
    busiest: crate::status::Busiest,
    /// In base64.
    shared_counters: String,
    /// The part of them that Redis has not heard of, because it is out of reach.
    owed_to_redis: Vec<Debt>,
    datagrams: Inheritance,
    cache: crate::cache::Offer,
}

impl Server {
    async fn listen(&self) {
        let sockets = self.sockets.borrow().tune_and_spread();
        self.workers.listen(sockets).await;
    }

    async fn read_datagrams(&self) {
        let ports = self.sockets.borrow().ports.clone();
        self.workers.read(&ports, self.inherited_flows.take()).await;
    }

    /// A tenant's mistake stops no start. But a process that takes over must serve every zone as its predecessor
    /// does, whatever rule it has that the predecessor lacks. `broken_before` is [`State::broken_zones`].
    ///
    /// Nothing has been written to `state_dir` yet, so a refusal leaves the predecessor's files as they are.
    fn refuse_to_serve_less(&self, broken_before: &BTreeMap<String, bool>) -> Result<(), String> {
        let broken = self.broken_zones.borrow();
        let mut worse_off = broken.iter().filter(|(name, (_, has_past))| {
            broken_before.get(*name).is_none_or(|&had_past| had_past && !has_past) && !self.has_moved_on(name)
        });
        let describe = |(name, (error, _)): (&String, &(String, bool))| {
            format!("the zone {name:?} would no longer load: {error}")
        };
        let mut causes: Vec<_> = worse_off.by_ref().take(MAX_ZONES_SHOWN).map(describe).collect();
        match worse_off.count() {
            0 => {}
            rest => causes.push(format!("and {rest} more zones would no longer load")),
        }
        if causes.is_empty() { Ok(()) } else { Err(causes.join("\n\n")) }
    }
}

impl Application for Server {
    async fn accept(&self) {
        self.has_passed_debts.set(false);
        self.acme.resume();
        self.open_cache();
        self.listen().await;
        self.read_datagrams().await;
        self.admin.accept();
        if let Some(loaded) = self.uncommitted.take() {
            self.watch_upstreams();
            if let Err(error) = crate::reload::update_nginx_behind(self.settings()).await {
                log::error(format_args!("{error}"));
            }
            // The lock is taken here, so that a reload that follows at once finds this load committed.
            let loader = self.loader.clone();
            let (locked, is_locked) = tokio::sync::oneshot::channel::<()>();
            tokio::task::spawn_blocking(move || {
                let mut loader = loader.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
                drop(locked);
                loader.commit(loaded);
            });
            _ = is_locked.await;
        }
        self.set_following(true).await;
        self.fit_cache_when_warm();
    }

    async fn sockets_added(&self) {
        self.listen().await;
    }

    async fn pause(&self) {
        self.set_following(false).await;
        self.acme.pause().await;
        self.admin.pause();
        self.workers.listen(Vec::new()).await;
        self.workers.read(&[], Vec::new()).await;
    }

    async fn export_state(&self) -> (Vec<u8>, Vec<Arc<OwnedFd>>) {
        let has_quic = self.sockets.borrow().ports.iter().any(|port| port.is_quic);
        let (datagrams, descriptors) =
            self.workers.shared.datagrams.bequeath(has_quic, self.workers.save_flows().await);
        let mut state = State {
            datagrams,
            inherited_samples: self.inherited_samples.borrow().clone(),
            mismatches: self.workers.shared.mismatches.snapshot(),
            history: self.history.borrow().clone(),
            busiest: self.busiest.borrow().clone(),
            shared_counters: BASE64_STANDARD
                .encode(self.workers.shared.shared_limits.counters.export(uptime())),
            owed_to_redis: self.workers.shared.shared_limits.counters.debts(uptime()),
            cache: self.offer_cache(),
            ..State::default()
        };
        self.has_passed_debts.set(!state.owed_to_redis.is_empty());
        state
            .broken_zones
            .extend(self.broken_zones.borrow().iter().map(|(name, (_, has_past))| (name.clone(), *has_past)));
        for (name, upstream) in &self.settings().upstreams {
            let members = upstream.members.load();
            let health =
                members.list.iter().map(|member| (member.endpoint.label.clone(), member.endpoint.export()));
            state.health.insert(name.to_string(), health.collect());
        }
        let line = serde_json::to_vec(&state).expect("the state has only strings as keys");
        ([line, b"\n".into(), self.workers.shared.counters.export(uptime())].concat(), descriptors)
    }

    async fn import_state(&self, state: Vec<u8>, descriptors: Vec<OwnedFd>) -> Result<(), String> {
        let end = state.iter().position(|&byte| byte == b'\n').ok_or("it is cut short")?;
        let (
            State {
                health,
                inherited_samples,
                broken_zones,
                mismatches,
                history,
                busiest,
                shared_counters,
                owed_to_redis,
                datagrams,
                cache,
            },
            counters,
        ) = (serde_json::from_slice(&state[..end]).map_err(|error| error.to_string())?, &state[end + 1..]);
        self.refuse_to_serve_less(&broken_zones)?;
        self.workers.shared.counters.import(counters);
        self.workers
            .shared
            .shared_limits
            .counters
            .import(&BASE64_STANDARD.decode(shared_counters).unwrap_or_default());
        owed_to_redis.into_iter().for_each(|debt| self.workers.shared.shared_limits.counters.take_over(debt));
        self.inherited_samples.replace(inherited_samples);
        self.workers.shared.mismatches.replace(mismatches);
        self.history.replace(history);
        self.inherited_flows.replace(self.workers.shared.datagrams.inherit(datagrams, descriptors));
        self.inherit_cache(cache);
        self.busiest.replace(busiest);
        for (name, upstream) in &self.settings().upstreams {
            for member in &upstream.members.load().list {
                if let Some(health) =
                    health.get(&**name).and_then(|servers| servers.get(&member.endpoint.label))
                {
                    member.endpoint.import(health, upstream.health_check.is_some());
                }
            }
        }
        Ok(())
    }

    fn replaced(&self) {
        self.is_replaced.set(true);
        self.workers.tell(|_| Command::Retire);
    }

    async fn drain(&self) {
        let leaving = self.pass_cache_on();
        self.pause().await;
        if self.has_passed_debts.get() {
            self.workers.shared.shared_limits.counters.forgive_debts();
        }
        // With no successor to forward them, the packets of open connections must be read here.
        if !self.is_replaced.get() {
            self.read_datagrams().await;
            // NGINX does not start while the file of one of its sockets is there.
            for path in self.settings().nginx.iter().flat_map(|nginx| nginx.socket_files()) {
                _ = std::fs::remove_file(path);
            }
        }
        self.sockets.take();
        self.admin.close();
        let settings = self.settings();
        let bound = settings.drain_timeout.unwrap_or(Duration::MAX).min(settings.fixed.stop_timeout);
        self.workers.tell(|_| Command::Drain(settings.drain_grace.min(bound / 2)));

        let open = || self.workers.sum(WorkerMetrics::open_connections);
        let all_closed = async {
            let in_background =
                |metrics: &WorkerMetrics| metrics.background_tasks.load(std::sync::atomic::Ordering::Relaxed);
            while open() + self.workers.sum(in_background) > 0 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            self.admin.all_answered().await;
        };
        if tokio::time::timeout(settings.drain_timeout.unwrap_or(Duration::MAX), all_closed).await.is_err() {
            log::info(format_args!("drain_timeout has passed; closing {} connections", open()));
        }
        leaving.finish().await;
    }

    fn report(&self) -> Report {
        let broken = self.broken_zones.borrow();
        let (etcd, redis) = self.fleet_status();
        let holding = json!({
            "connections": self.workers.sum(WorkerMetrics::open_connections),
            "upgraded_connections": self.workers.sum(WorkerMetrics::open_tunnels),
            "zones": self.zones.get(),
            "broken_zones": broken.len(),
            "unknown_config": self.workers.shared.config.load().unknown.iter().take(100).collect::<BTreeMap<_, _>>(),
            "broken_zone_names": broken.keys().take(100).collect::<Vec<_>>(),
            "etcd": etcd,
            "redis": redis,
            "acme": self.acme.status(),
        });
        Report::new(holding, json!(self.additive_samples()))
    }

    fn generation_ended(&self, last: Report) {
        let samples: Samples = serde_json::from_value(last.counters).unwrap_or_default();
        self.inherited_samples.borrow_mut().merge(samples.without_gauges());
    }

    async fn command(&self, command: Value) -> Result<Value, String> {
        let unknown = |error| format!("the running process does not know this command: {error}");
        self.obey(serde_json::from_value(command).map_err(unknown)?).await
    }

    async fn reload(&self) {
        // It is logged, and a signal has nobody to answer to.
        _ = self.reload_config(None).await;
    }

    fn reopen_logs(&self) {
        if let Err(error) = crate::reload::open_nginx_logs(&self.settings(), &self.workers.shared.access_log)
        {
            log::error(format_args!("{error}"));
        }
        match open_access_log(&self.settings()) {
            Ok(output) => self.workers.shared.access_log.switch(output),
            Err(error) => log::error(format_args!("{error}")),
        }
    }

    fn alive(&self) -> bool {
        self.workers.shared.workers.iter().all(|worker| worker.metrics.is_alive())
    }

    fn log(&self, message: &str) {
        log::report("info", message);
    }

    fn pass_on(&self, output: &[u8]) {
        log::pass_on(output);
    }
}

/// The predecessor passes on only the last 8 KiB of what this process prints.
const MAX_ZONES_SHOWN: usize = 10;
