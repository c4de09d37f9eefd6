//! Reads the main file, apart from its zones.

mod acme;
mod acme_dns;
mod cache;
mod cohorts;
mod fleet;
mod gateway;
mod io;
mod legacy;
mod limits;
mod listeners;
mod machine;
mod nginx;
pub(crate) mod own_upstreams;
mod paths;
pub mod reach;
mod schema;
mod spool;
mod static_files;
mod tcp;
mod tls;
mod tracing;
mod upstream_keys;
mod upstreams;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    num::NonZero,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use acme::AcmeConfig;
pub(crate) use acme::certifiable;
use cache::CacheSettings;
use cohorts::Cohort;
pub use cohorts::CohortShares;
use fleet::{EtcdConfig, RedisConfig};
use foldhash::HashMap;
use gateway::PhpSites;
pub use io::Io;
use legacy::{CohortConfig, LegacyConfig};
pub(crate) use legacy::{RESERVED_PREFIX, check_cohort};
use limits::Limits;
use listeners::{ADMIN, Listener, ListenerConfig, Tuning, claim_address};
pub use listeners::{PLAIN_LISTENER, Protocols, TcpRoute};
pub use machine::machine_warnings;
pub use nginx::{NginxFile, NginxSettings};
use paths::{refuse_blank_path, refuse_near_keyword};
use phasegate_acme::AcmeSettings;
use phasegate_budget::memory;
use phasegate_config_reader::{Bounded, Timeout, seconds};
use phasegate_engine::TopLevel;
use phasegate_engine::{
    config::{Grants, Node, Source},
    networks::{FetchDeny, TrustedProxies},
};
use phasegate_fleet::{EtcdSettings, RedisSettings};
use phasegate_module::stage::StageId;
use phasegate_module::{
    Text,
    config::{ConfigError, Spanned, TimeSpan, Url},
};
use phasegate_net::SpoolLimits;
use phasegate_telemetry::{LogFormat, LogTarget, Tracing};
use phasegate_upstream::{Legacy, OwnFiles, Upstream, UpstreamStats};
pub(crate) use reach::check_written;
use rustix::process::{Resource, getrlimit};
pub use schema::{main_schema, zone_schema};
use serde::{Deserialize, de::IgnoredAny};
pub(crate) use static_files::{refuse_own_files, refuse_served_data};
pub(crate) use tls::expiry::Expiries;
pub use tls::{ClientCa, TlsServer, certificates::Certificates, client::system_tls};
use tracing::TracingConfig;
use upstreams::UpstreamConfig;

use crate::source::{Files, NamedFiles};

/// The main file without its zones.
pub struct Settings {
    /// Tells this reading of the file from any other.
    pub id: u64,
    pub fixed: Fixed,
    /// The addresses that the listeners got. It is set at the start, and each reload takes it over.
    pub bound: Arc<OnceLock<Vec<SocketAddr>>>,
    /// What they were built from, to build them again when one of the files changes.
    pub(crate) main: Arc<Source>,
    pub(crate) named_files: NamedFiles,
    pub(crate) own_files: Arc<OwnFiles>,
    pub(crate) expiries: Expiries,
    pub limits: Limits,
    /// The process's budget, in bytes.
    pub memory: u64,
    pub cache: CacheSettings,
    pub spool: Arc<SpoolLimits>,
    /// Whether any upstream speaks FastCGI or uwsgi.
    pub has_gateway: bool,
    pub max_connections: u64,
    pub trusted_proxies: TrustedProxies,
    pub upstreams: HashMap<Text, Arc<Upstream>>,
    pub(crate) grants: Arc<Grants>,
    /// The modules that hold for every zone.
    pub top_level: Option<Arc<TopLevel>>,
    /// How many zones have metrics of their own.
    pub zone_metrics: usize,
    pub legacy: Option<Legacy>,
    pub nginx: Option<NginxSettings>,
    pub cohorts: BTreeMap<String, Cohort>,
    pub access_log: Option<AccessLogSettings>,
    pub tracing: Option<Arc<Tracing>>,
    pub drain_timeout: Option<Duration>,
    pub drain_grace: Duration,
    pub probe: Option<Url>,
    pub etcd: Option<Arc<EtcdSettings>>,
    /// The keys by which a purge reaches the fleet.
    pub fleet_purges: Option<Arc<EtcdSettings>>,
    pub redis: Option<Arc<RedisSettings>>,
    pub(crate) zones_dir: Option<Spanned<PathBuf>>,
    pub acme: Option<Arc<AcmeSettings>>,
    pub(crate) listeners: Vec<Listener>,
    pub fetch_deny: FetchDeny,
    /// In normal form.
    pub admin_hosts: Vec<String>,
}

/// What only a restart can change.
#[derive(Clone)]
pub struct Fixed {
    pub workers: usize,
    pub io: Io,
    pub pin_workers: bool,
    pub steer_by_cpu: bool,
    pub busy_poll: Option<Duration>,
    /// `None` if the config is not a file.
    pub control: Option<PathBuf>,
    pub is_control_named: bool,
    /// Sorted by name, with the admin port's.
    pub sockets: Vec<phasegate_restart::Listener>,
    /// By the listener's name. The admin port has none.
    pub tuning: BTreeMap<String, Tuning>,
    pub max_counters: usize,
    pub restart_timeout: Duration,
    pub stop_timeout: Duration,
    pub keep_first_pid: Option<bool>,
    pub state_dir: PathBuf,
    /// With an nginx.conf, the workers' user, and perhaps their group.
    pub user: Option<(String, Option<String>)>,
    cache_folder: Option<PathBuf>,
}

pub struct AccessLogSettings {
    pub target: LogTarget,
    pub format: LogFormat,
}

#[derive(Deserialize)]
struct MainFile {
    #[serde(rename = "version")]
    _version: Option<IgnoredAny>,
    #[serde(default)]
    server: ServerConfig,
    #[serde(default)]
    limits: Limits,
    #[serde(rename = "cache")]
    _cache: Option<IgnoredAny>,
    #[serde(rename = "spool")]
    _spool: Option<IgnoredAny>,
    #[serde(default)]
    listeners: Vec<ListenerConfig>,
    acme: Option<Spanned<AcmeConfig>>,
    #[serde(default)]
    upstreams: BTreeMap<Spanned<String>, UpstreamConfig>,
    legacy: Option<LegacyConfig>,
    nginx: Option<nginx::NginxConfig>,
    tracing: Option<Spanned<TracingConfig>>,
    #[serde(default)]
    cohorts: BTreeMap<Spanned<String>, CohortConfig>,
    etcd: Option<EtcdConfig>,
    redis: Option<RedisConfig>,
    #[serde(rename = "tenants")]
    _tenants: Option<IgnoredAny>,
    #[serde(rename = "zones")]
    _zones: Option<IgnoredAny>,
    #[serde(rename = "modules")]
    _modules: Option<IgnoredAny>,
    #[serde(rename = "lists")]
    _lists: Option<IgnoredAny>,
}

/// The keys of `[server]`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ServerConfig {
    workers: Option<Bounded<1, 1024>>,
    io: Option<Io>,
    /// Keeps each worker on one of the CPUs that the process may use.
    pin_workers: bool,
    /// Gives a connection to the worker on the CPU that received its packets.
    steer_by_cpu: Option<Spanned<bool>>,
    /// How long a worker that has woken keeps looking for work before it sleeps again.
    busy_poll: Option<Spanned<TimeSpan>>,
    control: Option<Spanned<String>>,
    admin: Option<Spanned<String>>,
    /// Public names under which a browser may read the admin port.
    admin_hosts: Vec<Spanned<String>>,
    access_log: Option<Spanned<String>>,
    access_log_format: LogFormat,
    /// The busiest zones get metrics of their own: 100, unless given.
    zone_metrics: Option<Bounded<0, 1000>>,
    zones_dir: Option<Spanned<String>>,
    state_dir: Option<Spanned<String>>,
    trusted_proxies: TrustedProxies,
    fetch_deny: FetchDeny,
    probe: Option<Url>,
    restart_timeout: Option<Timeout>,
    drain_timeout: Option<Timeout>,
    drain_grace: Option<TimeSpan>,
    stop_timeout: Option<Timeout>,
    keep_first_pid: Option<bool>,
}

impl Settings {
    /// The name of the admin port among `Fixed::sockets`.
    pub const ADMIN: &str = ADMIN;

    /// `stats_for` gives an upstream's counters, by its name and the number of workers.
    pub(crate) fn build(
        main: &Arc<Source>,
        root: Node<'_>,
        files: &Files,
        nginx_file: Option<Arc<NginxFile>>,
        stats_for: &mut dyn FnMut(&str, usize) -> Arc<UpstreamStats>,
        warn: &mut dyn FnMut(ConfigError),
    ) -> Result<Self, ConfigError> {
        // A newer format may have keys that this build would call mistakes.
        let version = root.child("version").map(Node::read::<Spanned<i64>>).transpose()?;
        if let Some(version) = version.filter(|version| **version != 1) {
            return Err(version.error(format!("this build reads version 1 of the config, not {}", *version)));
        }
        upstream_keys::refuse_nginx_words(root)?;
        let MainFile {
            mut server,
            nginx,
            limits,
            listeners,
            acme,
            upstreams,
            legacy,
            cohorts,
            tracing,
            etcd,
            redis,
            ..
        } = root.read()?;
        upstream_keys::refuse_misplaced(root)?;
        if listeners.is_empty() && nginx.is_none() {
            return Err(ConfigError::new(
                r#"there is no listener; add [[listeners]] with address = "127.0.0.1:8080""#,
            ));
        }
        let paths = [&server.control, &server.access_log, &server.zones_dir, &server.state_dir];
        paths.into_iter().flatten().try_for_each(refuse_blank_path)?;
        server.access_log.iter().try_for_each(refuse_near_keyword)?;
        let steer_by_cpu = server.steer_by_cpu()?;
        let tuning = listeners.iter().map(|listener| listener.tuning(steer_by_cpu));
        let mut tuning = tuning.collect::<Result<_, _>>()?;
        let mut sockets = Vec::new();
        let listeners = listeners
            .into_iter()
            .map(|listener| listener.build(files, &server.trusted_proxies, &mut sockets));
        let mut listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        if let Some((config, file)) = nginx.zip(nginx_file.as_ref()) {
            config.listeners(&file.conf, files, &mut listeners, &mut sockets, &mut tuning)?;
            server.workers = server.workers.or(file.conf.process.workers.map(|count| Bounded(count as u32)));
        }
        let (etcd, fleet_purges) = etcd.map(|etcd| etcd.build(files)).transpose()?.unzip();
        let acme = AcmeConfig::settings(acme, &listeners, etcd.as_deref(), files)?;
        let user =
            nginx_file.as_ref().map(|file| file.conf.process.user.clone().unwrap_or(("nobody".into(), None)));
        let fixed = Fixed { user, ..server.fixed(files, &limits, sockets, tuning)? };

        let mut built = HashMap::default();
        let legacy = legacy
            .map(|legacy| {
                legacy.build(
                    files,
                    &fixed.sockets,
                    nginx_file.as_ref().map(|file| &*file.conf),
                    &mut |name| stats_for(name, fixed.workers),
                )
            })
            .transpose()?;
        let addresses = legacy.iter().flat_map(|legacy| {
            legacy
                .secure
                .iter()
                .chain([&legacy.plain])
                .chain(legacy.by_address.iter().map(|(_, upstream)| upstream))
        });
        built.extend(addresses.map(|upstream| (upstream.name.clone(), upstream.clone())));
        if let Some(name) = cohorts.keys().next().filter(|_| legacy.is_none()) {
            return Err(name.error("a cohort needs a legacy proxy for the rest of its traffic; add [legacy]"));
        }
        let cohorts = cohorts.into_iter().map(|(name, cohort)| Ok((name.into_inner(), cohort.build()?)));
        let cohorts = cohorts.collect::<Result<_, ConfigError>>()?;
        let php_sites = PhpSites::new(upstreams.values().filter_map(|config| config.php_site(files)));
        let nginx = nginx_file.map(|file| NginxSettings::new(file, &listeners, &fixed, files)).transpose()?;
        if let Some(nginx) = &nginx {
            let upstreams = nginx.upstreams(&mut |name| stats_for(name, fixed.workers))?;
            built.extend(upstreams.into_iter().map(|upstream| (upstream.name.clone(), Arc::new(upstream))));
        }
        let mut needs_spool = nginx.is_some();
        let tables = root.child("upstreams").map(Node::entries).transpose()?.into_iter().flatten();
        let tables: HashMap<_, _> = tables.map(|(name, table)| (name.into_inner(), table)).collect();
        for (name, config) in upstreams {
            if name.starts_with(RESERVED_PREFIX) {
                return Err(name.error(format!("an upstream's name cannot start with {RESERVED_PREFIX}")));
            }
            let upstream = config
                .build(&name, stats_for(&name, fixed.workers), &php_sites, files, warn)
                .map_err(|error| error.at(&name))?;
            let upstream = Upstream { tcp: tcp::upstream(tables[name.as_str()], &upstream)?, ..upstream };
            needs_spool |= upstream.tcp.is_none() && !upstream.servers.is_empty();
            built.insert(upstream.name.clone(), Arc::new(upstream));
        }
        let target = server.access_log.and_then(|written| match &*written.to_ascii_lowercase() {
            "off" => None,
            "stdout" => Some(LogTarget::Stdout),
            _ => Some(LogTarget::File(files.path(&*written))),
        });
        let memory = limits.memory(warn)?;
        let to_share_out = memory.unwrap_or_else(memory::default_limit);
        let mut cache = CacheSettings::build(root, files, to_share_out)?;
        cache.disk = cache.disk.or_else(|| {
            let asked = &nginx.as_ref()?.conf().disk_cache;
            Some(cache::DiskSettings::new(asked.folder.clone()?, asked.size, asked.slice_size))
        });
        let fixed = Fixed { cache_folder: cache.disk.as_ref().map(|disk| disk.folder.clone()), ..fixed };
        // An operator who has sized the cache for the machine has left room for the rest.
        let for_large_cache = (cache.size * 2).min(memory::highest_limit());
        let nginx_drain_timeout = nginx.as_ref().and_then(|nginx| nginx.process().shutdown_timeout);
        Ok(Self {
            memory: memory.unwrap_or(to_share_out.max(for_large_cache)),
            id: fastrand::u64(..),
            fixed,
            bound: Arc::default(),
            max_connections: limits
                .max_connections
                .map_or_else(connections_that_fit, |limit| limit.get().into()),
            limits,
            cache,
            spool: spool::build(root, files, needs_spool, to_share_out)?.into(),
            has_gateway: built.values().any(|upstream| upstream.protocol.is_gateway()),
            trusted_proxies: server.trusted_proxies,
            upstreams: built,
            grants: Grants::read(root)?.into(),
            top_level: None,
            zone_metrics: server.zone_metrics.map_or(100, |count| count.get() as usize),
            legacy,
            nginx,
            cohorts,
            access_log: target.map(|target| AccessLogSettings { target, format: server.access_log_format }),
            tracing: tracing.map(|it| TracingConfig::build(it, files, warn)).transpose()?,
            drain_timeout: server.drain_timeout.map(|timeout| timeout.0).or(nginx_drain_timeout),
            drain_grace: server.drain_grace.map_or(Duration::from_secs(5), |grace| grace.0),
            probe: server.probe,
            admin_hosts: server.admin_hosts.iter().map(admin_host).collect::<Result<_, _>>()?,
            etcd,
            fleet_purges: fleet_purges.flatten(),
            redis: redis.map(|redis| redis.build(files)).transpose()?,
            zones_dir: server.zones_dir.map(|dir| Spanned::new(files.path(&*dir), dir.span())),
            acme,
            listeners,
            fetch_deny: server.fetch_deny,
            main: main.clone(),
            own_files: files.own_files(),
            // Last, when every file has been read.
            expiries: Expiries::of(&files.named()),
            named_files: files.named(),
        })
    }

    pub fn listener(&self, name: &str) -> Option<&Listener> {
        self.listeners.iter().find(|listener| *listener.name == *name)
    }

    /// Whether there is an upstream of this name and kind.
    pub(crate) fn has_upstream(&self, name: &str, is_tcp: bool) -> bool {
        self.upstreams.get(name).is_some_and(|upstream| upstream.tcp.is_some() == is_tcp)
    }

    /// Whether the upstream of this name is a folder without scripts.
    pub fn is_folder(&self, name: &str) -> bool {
        self.upstreams.get(name).is_some_and(|upstream| upstream.servers.is_empty())
    }

    /// Whether a zone may name this cohort. Without a legacy proxy, every zone is served in full and none is described.
    pub(crate) fn has_cohort(&self, name: &str) -> bool {
        self.legacy.is_none() || self.cohorts.contains_key(name)
    }

    /// Whether a zone that was right under `older` could name an upstream or a cohort that is missing here.
    pub(crate) fn has_less_than(&self, older: &Self) -> bool {
        older.upstreams.iter().any(|(name, old)| !self.has_upstream(name, old.tcp.is_some()))
            || older.upstreams.keys().any(|name| older.is_folder(name) && !self.is_folder(name))
            || older.cohorts.keys().any(|name| !self.has_cohort(name))
            || (older.legacy.is_none() && self.legacy.is_some())
            || older.top_level_fields().any(|field| !self.top_level_fields().any(|it| it == field))
    }

    /// Whether a top-level module may refuse requests that the legacy proxy would answer.
    pub(crate) fn protects_from_top_level(&self) -> bool {
        self.legacy.is_some() && self.top_level.as_ref().is_some_and(|it| it.plan.protects())
    }

    fn top_level_fields(&self) -> impl Iterator<Item = (&'static str, StageId)> {
        self.top_level.iter().flat_map(|it| it.plan.fields())
    }

    /// The main file's text.
    pub fn source(&self) -> &Arc<Source> {
        &self.main
    }

    /// Where the listeners and the admin port take TCP connections.
    pub(crate) fn own_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        let written = self.fixed.sockets.iter().filter_map(|socket| match socket.address {
            phasegate_restart::Address::Tcp(address) => Some(address),
            _ => None,
        });
        written.chain(self.bound.get().into_iter().flatten().copied())
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.listeners.iter().any(|listener| listener.tls.is_some())
    }
}

fn admin_host(written: &Spanned<String>) -> Result<String, ConfigError> {
    let mut name = String::new();
    match phasegate_http_head::host::normalize(written.trim().as_bytes(), &mut name) {
        Ok(()) if !name.is_empty() => Ok(name),
        _ => Err(written.error(r#"write one whole name, without a scheme or a *, like "edge-3.example""#)),
    }
}

impl ServerConfig {
    fn fixed(
        &self,
        files: &Files,
        limits: &Limits,
        mut sockets: Vec<phasegate_restart::Listener>,
        tuning: BTreeMap<String, Tuning>,
    ) -> Result<Fixed, ConfigError> {
        if let Some(admin) = &self.admin {
            sockets
                .push(phasegate_restart::Listener::new(ADMIN, claim_address(admin, false, files, &sockets)?));
        }
        sockets.sort_by(|a, b| a.name.cmp(&b.name));
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let of_systemd = || std::env::var_os("STATE_DIRECTORY").map(PathBuf::from);
        let workers = self.workers.map_or_else(cores, |workers| workers.get() as usize);
        for socket in &mut sockets {
            let Tuning { reuse_port, multipath, .. } = tuning.get(&socket.name).copied().unwrap_or_default();
            socket.sockets = if reuse_port || socket.address.is_udp() { workers } else { 1 };
            socket.multipath = multipath && !socket.address.is_udp();
        }
        Ok(Fixed {
            workers,
            io: self.io.map_or_else(Io::from_environment, Ok)?,
            pin_workers: self.pin_workers,
            steer_by_cpu: self.steer_by_cpu()?,
            busy_poll: self.busy_poll()?,
            control: self
                .control
                .as_ref()
                .map(|path| files.path(&**path))
                .or(files.is_on_disk().then(|| files.sibling("sock"))),
            is_control_named: self.control.is_some(),
            sockets,
            tuning,
            max_counters: limits.max_counters(),
            restart_timeout: self.restart_timeout.unwrap_or(seconds(60)).0,
            stop_timeout: self.stop_timeout.unwrap_or(seconds(30)).0,
            keep_first_pid: self.keep_first_pid,
            user: None,
            cache_folder: None,
            state_dir: self
                .state_dir
                .as_ref()
                .map(|dir| files.path(&**dir))
                .or_else(of_systemd)
                .unwrap_or_else(|| files.sibling("state")),
        })
    }

    fn steer_by_cpu(&self) -> Result<bool, ConfigError> {
        match self.steer_by_cpu.as_ref().filter(|is_on| ***is_on) {
            Some(key) if !self.pin_workers => Err(key.error("this needs pin_workers = true")),
            key => Ok(key.is_some()),
        }
    }

    fn busy_poll(&self) -> Result<Option<Duration>, ConfigError> {
        let checked = self.busy_poll.as_ref().map(|span| match span.0.as_millis() {
            1..=100 => Ok(span.0),
            _ => Err(span.error("expected a duration from 1ms to 100ms; to turn it off, leave the key out")),
        });
        checked.transpose()
    }
}

impl Fixed {
    /// The keys in which `new` differs.
    pub(crate) fn differences(&self, new: &Self) -> Vec<&'static str> {
        let part = |fixed: &Self, is_admin: bool| {
            fixed
                .sockets
                .iter()
                .filter(|socket| (socket.name == ADMIN) == is_admin)
                .map(|socket| (socket.name.clone(), socket.address.clone()))
                .collect::<Vec<_>>()
        };
        let any_listener = |differs: fn(&Tuning, &Tuning) -> bool| {
            self.tuning.iter().any(|(name, old)| new.tuning.get(name).is_some_and(|new| differs(old, new)))
        };
        let keys = [
            ("server.workers", self.workers != new.workers),
            ("server.io", self.io != new.io),
            ("nginx.conf's user", self.user != new.user),
            ("server.pin_workers", self.pin_workers != new.pin_workers),
            ("server.steer_by_cpu", self.steer_by_cpu != new.steer_by_cpu),
            ("server.busy_poll", self.busy_poll != new.busy_poll),
            ("server.control", self.control != new.control),
            ("server.admin", part(self, true) != part(new, true)),
            (
                "the names or addresses of listeners, or their use of UDP",
                part(self, false) != part(new, false),
            ),
            ("a listener's reuse_port", any_listener(|old, new| old.reuse_port != new.reuse_port)),
            ("a listener's multipath", any_listener(|old, new| old.multipath != new.multipath)),
            ("a listener's max_unsent", any_listener(|old, new| old.max_unsent != new.max_unsent)),
            ("server.state_dir", self.state_dir != new.state_dir),
            ("cache.folder", self.cache_folder != new.cache_folder),
            ("server.restart_timeout", self.restart_timeout != new.restart_timeout),
            ("server.stop_timeout", self.stop_timeout != new.stop_timeout),
            ("server.keep_first_pid", self.keep_first_pid != new.keep_first_pid),
            ("limits.max_counters", self.max_counters != new.max_counters),
        ];
        keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect()
    }
}

/// A client's connection may need another to its upstream, and the process some of its own.
fn connections_that_fit() -> u64 {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(64) / 2).max(1)
}
