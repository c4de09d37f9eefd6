//! The process around the workers: starting them, reloading, the admin port, and handing over to a successor.
//! All of it runs on the main thread, which serves no client.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! [`run`] binds the `sockets`, starts the `workers`, and sends itself a `probe`. Then it obeys `commands`: `reload`,
//! purges of the `cache`, and the steps of its `lifecycle`. `admin` answers with a `scrape` or the `status` page. The
//! `gauge` keeps memory within its budget.

mod account;
mod admin;
mod busy_poll;
mod cache;
mod commands;
mod cpus;
mod fleet;
mod gauge;
mod lifecycle;
mod pid_file;
mod probe;
mod refresh;
mod reload;
mod rotation;
mod scrape;
mod sockets;
mod status;
mod steering;
mod workers;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    rc::Rc,
    sync::{Arc, Mutex},
};

pub use cache::PurgeRequest;
pub use commands::{CohortStatus, ControlCommand};
use phasegate_acme::{Acme, Demand};
use phasegate_config::{ConfigErrors, ConfigSource, Loaded, Loader, Settings, machine_warnings};
use phasegate_engine::Registry;
use phasegate_module::Text;
use phasegate_net::random;
use phasegate_proxy::Extensions;
use phasegate_proxy::SavedFlow;
use phasegate_restart::{Generations, Options, Startup};
use phasegate_telemetry::{Samples, log};
use phasegate_upstream::UpstreamStats;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::os::fd::OwnedFd;
use tokio::{
    runtime::LocalOptions,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use crate::{
    sockets::Sockets,
    status::History,
    workers::{Workers, current},
};

/// Serves until it is stopped, or replaced and drained. Returns the code to exit with.
///
/// `share_with` is the pid file of a process whose listening sockets we use too.
/// `on_ready` is given each listener's name and bound address, just before the first `accept`.
pub fn run(
    registry: Arc<Registry>,
    extensions: Extensions,
    source: ConfigSource,
    share_with: Option<PathBuf>,
    on_ready: impl FnOnce(&[(String, String)]),
) -> Result<u8, RunError> {
    // The soft limit is low for the sake of `select`, which nothing here uses.
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    phasegate_budget::descriptors::follow_rlimit();
    log::catch_panic_reports();

    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let outcome = runtime.block_on(serve(registry, extensions, source, share_with, on_ready));
    runtime.shutdown_background();
    log::flush();
    outcome
}

/// Why the proxy could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The config is wrong.
    #[error(transparent)]
    Config(#[from] ConfigErrors),
    /// A socket could not be had, or the hand-over failed.
    #[error(transparent)]
    Sockets(#[from] phasegate_restart::Error),
    /// The new process could not serve its own request.
    #[error("the probe failed: {0}")]
    Probe(String),
    /// The system refused something.
    #[error(transparent)]
    System(#[from] io::Error),
}

struct Server {
    workers: Workers,
    gauge: gauge::Gauge,
    /// The successor has been told of the counts that Redis is owed.
    has_passed_debts: Cell<bool>,
    is_replaced: Cell<bool>,
    /// The predecessor's, until the workers take them on.
    inherited_flows: RefCell<Vec<(SavedFlow, Arc<OwnedFd>)>>,
    generation: u64,
    generations: Generations,
    /// Emptied when draining starts.
    sockets: RefCell<Sockets>,
    admin: Rc<admin::Admin>,
    acme: Acme,
    loader: Arc<Mutex<Loader>>,
    /// The first load, until this process is known to be the one that serves.
    uncommitted: RefCell<Option<Loaded>>,
    /// Name resolution and health checks for the current upstreams.
    watchers: RefCell<JoinSet<()>>,
    upstream_stats: RefCell<Vec<(Text, Arc<UpstreamStats>)>>,
    zones: Cell<usize>,
    /// See [`Loaded::broken`].
    broken_zones: RefCell<BTreeMap<String, (String, bool)>>,
    /// This process's counts of what the main thread does.
    own_samples: RefCell<Samples>,
    /// The counters of generations that have ended.
    inherited_samples: RefCell<Samples>,
    history: RefCell<History>,
    busiest: RefCell<status::Busiest>,
    fleet: fleet::Fleet,
    cache: cache::Cache,
}

async fn serve(
    registry: Arc<Registry>,
    extensions: Extensions,
    source: ConfigSource,
    share_with: Option<PathBuf>,
    on_ready: impl FnOnce(&[(String, String)]),
) -> Result<u8, RunError> {
    // A large config takes a while to load, and by default these would end the process meanwhile.
    let _caught = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined1())?);
    let mut loader = Loader::new(registry, source.clone());
    let loaded = fleet::first_load(&mut loader).await?;
    let settings = loaded.config.settings.clone();
    machine_warnings(&settings).iter().for_each(|warning| log::report("warning", warning));
    let mut options = restart_options(&source, &settings);
    options.share_with = share_with;
    let mut startup = Startup::new(options, &settings.fixed.sockets).await?;
    let cpus = cpus::choose(&settings)?;
    let (sockets, admin_sockets, addresses) = Sockets::take(&mut startup, &settings, cpus.as_ref())?;
    settings.bound.get_or_init(|| addresses.iter().filter_map(|(_, address)| address.parse().ok()).collect());

    let access_log = reload::open_access_log(&settings).map_err(io::Error::other)?;
    reload::find_members(&settings, None).await;
    let workers = Workers::start(loaded.config.clone(), extensions, cpus.as_deref(), startup.generation())?;
    workers.shared.access_log.switch(access_log);
    reload::open_nginx_logs(&settings, &workers.shared.access_log).map_err(io::Error::other)?;
    match probe::probe(&workers.shared).await {
        // After a fresh start or a crash there is no older process to leave the traffic with.
        Err(why) if startup.generation() == 1 => log::warn(format_args!("{}", RunError::Probe(why))),
        outcome => outcome.map_err(RunError::Probe)?,
    }
    // The probe's request must not use up a limit.
    workers.shared.counters.clear();
    workers.shared.shared_limits.counters.clear();

    let demand = current(&workers.shared.config, |config| Demand {
        settings: config.settings.acme.clone(),
        names: config.acme_names.clone(),
    });
    let acme = Acme::new(demand, &settings.fixed.state_dir, workers.shared.keyring.clone());
    let gauge = gauge::Gauge::start(&workers.shared)?;
    let server = Rc::new_cyclic(|server| Server {
        workers,
        gauge,
        has_passed_debts: Cell::default(),
        is_replaced: Cell::default(),
        inherited_flows: RefCell::default(),
        generation: startup.generation(),
        generations: startup.generations(),
        sockets: sockets.into(),
        acme,
        admin: Rc::new(admin::Admin::new(admin_sockets, server.clone())),
        upstream_stats: loader.upstream_stats().into(),
        loader: Arc::new(loader.into()),
        uncommitted: RefCell::default(),
        fleet: fleet::Fleet::new(server.clone()),
        cache: cache::Cache::new(server.clone(), &settings),
        watchers: RefCell::default(),
        zones: Cell::default(),
        broken_zones: RefCell::default(),
        own_samples: RefCell::default(),
        inherited_samples: RefCell::default(),
        busiest: RefCell::default(),
        history: RefCell::new(if startup.generation() == 1 { History::fresh() } else { History::default() }),
    });
    server.take_note(&loaded);
    server.uncommitted.replace(Some(loaded));
    server.join_fleet();
    drop(settings);
    on_ready(&addresses);
    for (name, address) in addresses {
        log::info(format_args!("listening on {address} ({name})"));
    }

    let exit = startup.serve(&*server).await?;
    pid_file::give_up(&server.settings());
    drop(server);
    log::flush();
    Ok(exit.code().await)
}

fn restart_options(source: &ConfigSource, settings: &Settings) -> Options {
    let fixed = &settings.fixed;
    let is_writable = |path: &Path| {
        rustix::fs::access(path.with_file_name("").join("."), rustix::fs::Access::WRITE_OK).is_ok()
    };
    let control = match &fixed.control {
        Some(path) if fixed.is_control_named || is_writable(path) => path.clone(),
        unusable => {
            if let Some(path) = unusable {
                let advice = "set server.control to use reload, restart and status";
                log::warn(format_args!("cannot create {}; {advice}", path.display()));
            }
            private_socket_path()
        }
    };
    let mut options = Options::new(control);
    options.check_args = match source {
        ConfigSource::File(path) => vec!["check".into(), "--main-only".into(), "-c".into(), path.into()],
        ConfigSource::Text { .. } => vec!["--version".into()],
    };
    options.restart_timeout = fixed.restart_timeout;
    options.stop_timeout = fixed.stop_timeout;
    options.anchor = fixed.keep_first_pid;
    options
}

/// For a process that no command can find, and that only signals control.
fn private_socket_path() -> PathBuf {
    let places = [std::env::temp_dir(), "/dev/shm".into()];
    let dir = places
        .iter()
        .find(|dir| rustix::fs::access(*dir, rustix::fs::Access::WRITE_OK).is_ok())
        .unwrap_or(&places[0]);
    dir.join(format!("phasegate-{:016x}.sock", u64::from_le_bytes(random())))
}
