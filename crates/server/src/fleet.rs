//! Applies what comes from etcd, starts the sharing of limits, and reports on both.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    rc::Weak,
    sync::Arc,
    time::Duration,
};

use phasegate_config::{ConfigErrors, Loaded, Loader, Summary};
use phasegate_fleet::{Changes, EtcdSettings, Follower, start_sharing};
use phasegate_telemetry::{Family, Samples, log};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, oneshot},
    task::JoinSet,
};

use crate::{Server, workers::current};

pub(crate) struct Fleet {
    server: Weak<Server>,
    /// Held from a load to its commit, since reloads, etcd and changed files all make them.
    pub(crate) loading: Mutex<()>,
    /// Only the process that accepts follows etcd, so that one process writes the copy on disk.
    is_accepting: Cell<bool>,
    /// With the id of its settings.
    follower: RefCell<Option<(u128, JoinSet<()>)>>,
    /// It too runs only in the process that accepts, which writes the last good copies.
    file_watcher: RefCell<JoinSet<()>>,
    etcd: RefCell<EtcdStatus>,
    redis_thread: RefCell<Option<oneshot::Sender<Infallible>>>,
}

#[derive(Default, Serialize)]
struct EtcdStatus {
    connected: bool,
    endpoint: String,
    /// The last one that was applied.
    revision: Option<u64>,
    error: Option<String>,
    ignored_keys: Vec<String>,
}

impl Fleet {
    pub(crate) fn new(server: Weak<Server>) -> Self {
        Self {
            server,
            loading: Mutex::new(()),
            is_accepting: Cell::new(false),
            follower: RefCell::default(),
            file_watcher: RefCell::default(),
            etcd: RefCell::default(),
            redis_thread: RefCell::default(),
        }
    }

    /// Keeps the keys that a load passed over for `status`.
    pub(crate) fn take_note(&self, loaded: &Loaded) {
        self.etcd.borrow_mut().ignored_keys = loaded.ignored_keys();
    }
}

/// The first load. Without a copy of etcd's zones it waits a little for them, so that a new machine does not begin
/// by answering 404. If their hosts would reach a catch-all instead, past the zones' rules, it waits until they come.
pub(crate) async fn first_load(loader: &mut Loader) -> Result<Loaded, ConfigErrors> {
    let loaded = loader.load(None)?;
    let Some(etcd) = loaded.config.settings.etcd.clone().filter(|_| !loader.knows_etcd()) else {
        return Ok(loaded);
    };
    let mut follower = Follower::new(etcd.clone());
    let one_round = async {
        for _ in &etcd.endpoints {
            if let Ok(listing) = follower.next().await {
                return Some(listing);
            }
        }
        None
    };
    let has_catch_all =
        loaded.config.settings.legacy.is_some() || loaded.config.hosts.owner("unlisted.invalid").is_some();
    let listing = match tokio::time::timeout(FIRST_LISTING_WAIT, one_round).await {
        Ok(Some(listing)) => listing,
        _ if has_catch_all => wait_for_listing(&mut follower).await,
        _ => {
            log::warn(format_args!(
                "starting without etcd's zones: it does not answer, and there is no copy yet"
            ));
            return Ok(loaded);
        }
    };
    loader.receive(listing);
    loader.load(None)
}

async fn wait_for_listing(follower: &mut Follower) -> Changes {
    let mut has_logged = false;
    loop {
        match follower.next().await {
            Ok(listing) => return listing,
            Err(error) if !has_logged => log::warn(format_args!(
                "waiting for etcd at {}: {error}; there is no copy of its zones yet, and their hosts must not \
                 fall to \"*\" or the legacy proxy",
                follower.endpoint()
            )),
            Err(_) => {}
        }
        has_logged = true;
    }
}

impl Server {
    /// Starts or replaces what the current config needs. No load from etcd may be under way.
    pub(crate) fn join_fleet(&self) {
        let settings = self.settings();
        let fleet = &self.fleet;
        if settings.redis.is_some() && fleet.redis_thread.borrow().is_none() {
            let shared = &self.workers.shared;
            match start_sharing(
                shared.shared_limits.clone(),
                current(&shared.config, |it| it.settings.redis.clone()),
            ) {
                Ok(thread) => _ = fleet.redis_thread.replace(Some(thread)),
                Err(error) => log::error(format_args!("cannot start sharing limits: {error}")),
            }
        }
        self.follow_purges(settings.fleet_purges.as_ref().filter(|_| fleet.is_accepting.get()));
        let etcd = settings.etcd.as_ref().filter(|_| fleet.is_accepting.get());
        if etcd.map(|etcd| etcd.id) != fleet.follower.borrow().as_ref().map(|(id, _)| *id) {
            fleet.etcd.borrow_mut().connected = false;
            fleet.follower.replace(etcd.map(|etcd| {
                let mut task = JoinSet::new();
                task.spawn_local(follow(fleet.server.clone(), etcd.clone()));
                (etcd.id, task)
            }));
        }
    }

    /// Begins or ends following etcd and the files on disk, between two loads.
    pub(crate) async fn set_following(&self, is_accepting: bool) {
        let _loading = self.fleet.loading.lock().await;
        self.fleet.is_accepting.set(is_accepting);
        let mut watcher = JoinSet::new();
        if is_accepting {
            watcher.spawn_local(super::refresh::keep_files_fresh(self.fleet.server.clone()));
        }
        self.fleet.file_watcher.replace(watcher);
        self.join_fleet();
    }

    /// Whether what is wrong with a zone is old news. A tenant who writes during a restart must not fail it.
    pub(crate) fn has_moved_on(&self, zone: &str) -> bool {
        self.loader.try_lock().is_ok_and(|loader| loader.is_behind_on(zone, &self.settings()))
    }

    async fn apply_from_etcd(&self, changes: Changes) {
        let _loading = self.fleet.loading.lock().await;
        let outcome = async {
            let loaded = self.with_loader(move |loader| loader.load_changes(changes)).await?;
            let Some(loaded) = loaded.map_err(|errors| errors.to_string())? else { return Ok(()) };
            let Summary { zones, compiled, zone_errors, .. } = self.put_in_force(loaded).await?;
            let result = if zone_errors.is_empty() { "applied" } else { "partial" };
            self.own_samples.borrow_mut().add(Family::EtcdUpdates, &[("result", result)], 1);
            log::info(format_args!("applied changes from etcd: {compiled} compiled, {zones} in all"));
            Ok::<_, String>(())
        };
        if let Err(error) = outcome.await {
            self.own_samples.borrow_mut().add(Family::EtcdUpdates, &[("result", "failed")], 1);
            log::report("error", &format!("{error}\nthe changes from etcd wait for a reload"));
        }
    }

    /// What `status` shows of etcd and of Redis; null for one that is not in use.
    pub(crate) fn fleet_status(&self) -> (Value, Value) {
        let settings = self.settings();
        let limits = &self.workers.shared.shared_limits;
        let redis = settings.redis.as_ref().map(|redis| {
            let instances = limits.counters.instances();
            let endpoint = redis.peer.to_string();
            json!({ "connected": instances > 0, "endpoint": endpoint, "instances": instances, "error": limits.error() })
        });
        (json!(settings.etcd.as_ref().map(|_| json!(*self.fleet.etcd.borrow()))), json!(redis))
    }

    pub(crate) fn add_fleet_gauges(&self, samples: &mut Samples) {
        let settings = self.settings();
        let etcd = self.fleet.etcd.borrow();
        if settings.etcd.is_some() {
            samples.add(Family::EtcdUp, &[], etcd.connected.into());
            samples.add(Family::EtcdIgnoredKeys, &[], etcd.ignored_keys.len() as u64);
            etcd.revision.into_iter().for_each(|revision| samples.add(Family::EtcdRevision, &[], revision));
        }
        if settings.redis.is_some() {
            let instances = self.workers.shared.shared_limits.counters.instances();
            samples.add(Family::RedisUp, &[], (instances > 0).into());
            samples.add(Family::RedisInstances, &[], instances);
        }
    }

    pub(crate) fn add_fleet_counters(&self, samples: &mut Samples) {
        if self.settings().etcd.is_some() {
            for result in ["applied", "partial", "failed"] {
                samples.add(Family::EtcdUpdates, &[("result", result)], 0);
            }
        }
        if self.fleet.redis_thread.borrow().is_some() {
            samples.add(Family::RedisFailures, &[], self.workers.shared.shared_limits.failures());
        }
    }
}

async fn follow(server: Weak<Server>, settings: Arc<EtcdSettings>) {
    // The predecessor went on following while this process loaded, and etcd may be down by now.
    if let Some(server) = server.upgrade().filter(|server| server.generation > 1)
        && let Ok(Some(copy)) = server.with_loader(|loader| loader.etcd_copy()).await
    {
        server.apply_from_etcd(copy).await;
    }
    let mut follower = Follower::new(settings);
    let mut logged = Vec::new();
    loop {
        let news = follower.next().await;
        let Some(server) = server.upgrade() else { return };
        let endpoint = follower.endpoint().to_string();
        let error = match news {
            Ok(changes) => {
                server.apply_from_etcd(changes).await;
                logged.clear();
                None
            }
            Err(error) => Some(error.to_string()),
        };
        let mut status = server.fleet.etcd.borrow_mut();
        match &error {
            None if !status.connected => log::info(format_args!("following etcd at {endpoint}")),
            Some(error) if !logged.contains(&(endpoint.clone(), error.clone())) => {
                log::warn(format_args!(
                    "cannot follow etcd at {endpoint}: {error}; its zones stay as they are"
                ));
                logged.truncate(MAX_REMEMBERED_ERRORS);
                logged.push((endpoint.clone(), error.clone()));
            }
            _ => {}
        }
        status.revision = follower.revision().or(status.revision);
        status.connected = error.is_none();
        status.endpoint = endpoint;
        status.error = error;
    }
}

const FIRST_LISTING_WAIT: Duration = Duration::from_secs(10);
/// An outage is logged once for each endpoint and cause.
const MAX_REMEMBERED_ERRORS: usize = 64;
