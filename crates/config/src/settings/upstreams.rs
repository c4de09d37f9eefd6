//! The `[upstreams]` tables.

use std::{collections::BTreeMap, sync::Arc};

use phasegate_config_reader::{Bounded, Timeout, seconds};
use phasegate_module::{
    HeaderValue,
    config::{ConfigError, Spanned},
};
use phasegate_net::TlsClient;
use phasegate_upstream::{
    Balance, HashKey, HealthCheck, PassiveHealth, Protocol, Server, ServerUrl, SourceAddresses, Upstream,
    UpstreamStats,
};
use serde::{Deserialize, de::Error};

use super::{static_files::FolderConfig, tcp::UpstreamProtocol, tls::client::UpstreamTlsConfig};
use crate::source::Files;

/// The keys of `[upstreams.NAME]`.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct UpstreamConfig {
    servers: Option<Spanned<Vec<Spanned<Server>>>>,
    /// Read by `Grants`.
    #[serde(rename = "zones")]
    _zones: Option<serde::de::IgnoredAny>,
    protocol: UpstreamProtocol,
    #[serde(rename = "proxy_protocol")]
    _proxy_protocol: Option<serde::de::IgnoredAny>,
    tls: Option<Spanned<UpstreamTlsConfig>>,
    balance: BalanceKind,
    /// The client's address, unless given.
    hash_by: Option<Spanned<HashKey>>,
    /// Our own addresses to connect from, in turn. The kernel chooses one, unless given.
    source_addresses: Option<Spanned<Vec<Spanned<String>>>>,
    connect_timeout: Timeout,
    /// From the end of the request to the head of the response.
    header_timeout: Timeout,
    /// Without a byte moving, in the middle of either body.
    idle_timeout: Timeout,
    /// How long a connection waits in the pool. Node.js and Apache close theirs after 5 s, and a POST that meets
    /// a closing connection cannot be sent again, so ours close first.
    keepalive_timeout: Timeout,
    /// Idle connections for each server and worker.
    keepalive_connections: Bounded<0, 100_000>,
    /// Other servers to try for one request.
    retries: Bounded<0, 10>,
    /// Retries as a percentage of requests, beyond a small reserve.
    retry_budget: Bounded<0, 100>,
    dns_refresh: Timeout,
    passive_health: PassiveHealth,
    health_check: Option<HealthCheck>,
    /// Static files, in place of servers. The keys below go with it, and none above.
    folder: Option<Spanned<String>>,
    /// The files that stand for a folder; the first that exists. `index.html`, unless given.
    index: Option<Spanned<Vec<Spanned<String>>>>,
    /// What a path that matches no file gets, with 200.
    fallback_page: Option<Spanned<String>>,
    /// Whether `FILE.br`, `FILE.zst` and `FILE.gz` are sent for `FILE`.
    precompressed: bool,
    /// Media types by extension, beside the built-in ones.
    types: BTreeMap<Spanned<String>, Spanned<HeaderValue>>,
}

impl Default for UpstreamConfig {
    fn default() -> Self {
        Self {
            servers: None,
            _zones: None,
            protocol: UpstreamProtocol::Http1,
            _proxy_protocol: None,
            tls: None,
            balance: BalanceKind::RoundRobin,
            hash_by: None,
            source_addresses: None,
            connect_timeout: seconds(5),
            header_timeout: seconds(60),
            idle_timeout: seconds(60),
            keepalive_timeout: seconds(3),
            keepalive_connections: Bounded(1024),
            retries: Bounded(2),
            retry_budget: Bounded(20),
            dns_refresh: seconds(10),
            passive_health: PassiveHealth::default(),
            health_check: None,
            folder: None,
            index: None,
            fallback_page: None,
            precompressed: false,
            types: BTreeMap::new(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum BalanceKind {
    RoundRobin,
    LeastLoaded,
    Rendezvous,
}

impl UpstreamConfig {
    /// For one of the legacy proxy's addresses. `timeouts` are those for connecting, waiting and keeping alive.
    pub(crate) fn for_legacy(
        server: Spanned<Server>,
        [connect, wait, keepalive]: [Option<Timeout>; 3],
    ) -> Self {
        let defaults = Self::default();
        let wait = wait.unwrap_or(seconds(86_400));
        let span = server.span();
        Self {
            servers: Some(Spanned::new(vec![server], span)),
            connect_timeout: connect.unwrap_or(defaults.connect_timeout),
            header_timeout: wait,
            idle_timeout: wait,
            keepalive_timeout: keepalive.unwrap_or(defaults.keepalive_timeout),
            ..defaults
        }
    }

    /// The upstream has no members yet.
    pub(crate) fn build(
        mut self,
        name: &str,
        stats: Arc<UpstreamStats>,
        files: &Files,
        warn: &mut dyn FnMut(ConfigError),
    ) -> Result<Upstream, ConfigError> {
        if let Some(folder) = self.folder.take() {
            let Self { index, fallback_page, precompressed, types, .. } = self;
            let folder =
                FolderConfig { folder, index, fallback_page, precompressed, types }.build(files, warn)?;
            let without_servers = Self::default().assemble(name, stats, Vec::new(), None)?;
            return Ok(Upstream { folder: Some(folder.into()), ..without_servers });
        }
        let mut servers = self.servers.iter().flat_map(|servers| servers.iter());
        let tls = match (servers.any(|server| server.url.is_secure()), self.tls.take()) {
            (false, Some(unused)) => {
                return Err(unused.error("tls has no use here: no server starts with https://"));
            }
            (false, None) => None,
            (true, None) => Some(UpstreamTlsConfig::default().build(files)?),
            (true, Some(tls)) => {
                if !tls.verifies() {
                    warn(tls.error("with verify = false, anyone on the way can pose as this upstream"));
                }
                Some(tls.build(files)?)
            }
        };
        self.build_with(name, stats, files, tls)
    }

    pub(super) fn build_with(
        mut self,
        name: &str,
        stats: Arc<UpstreamStats>,
        files: &Files,
        tls: Option<TlsClient>,
    ) -> Result<Upstream, ConfigError> {
        let listed = self.servers.take().ok_or_else(|| ConfigError::missing_field("servers"))?;
        if !(1..=MAX_SERVERS).contains(&listed.len()) {
            return Err(listed.error(format!("an upstream needs from 1 to {MAX_SERVERS} servers")));
        }
        let mut servers: Vec<Server> = Vec::new();
        for written in listed.iter() {
            let mut server = Server::clone(written);
            if let ServerUrl::Unix(path) = &mut server.url {
                *path = files.path(&path);
            }
            if servers.iter().any(|earlier| earlier.url == server.url) {
                return Err(written.error("this server is listed twice; give it a weight instead"));
            }
            servers.push(server);
        }
        self.assemble(name, stats, servers, tls)
    }

    fn assemble(
        self,
        name: &str,
        stats: Arc<UpstreamStats>,
        servers: Vec<Server>,
        tls: Option<TlsClient>,
    ) -> Result<Upstream, ConfigError> {
        let balance = match (self.balance, self.hash_by) {
            (BalanceKind::Rendezvous, key) => {
                Balance::Rendezvous(key.map_or(HashKey::Ip, Spanned::into_inner))
            }
            (_, Some(unused)) => return Err(unused.error(r#"hash_by needs balance = "rendezvous""#)),
            (BalanceKind::RoundRobin, None) => Balance::RoundRobin,
            (BalanceKind::LeastLoaded, None) => Balance::LeastLoaded,
        };
        Ok(Upstream {
            name: name.into(),
            sources: SourceAddresses::build(self.source_addresses.as_ref(), &servers)?,
            servers,
            folder: None,
            protocol: if self.protocol == UpstreamProtocol::Http2 {
                Protocol::Http2
            } else {
                Protocol::Http1
            },
            tcp: None,
            tls,
            balance,
            connect_timeout: self.connect_timeout.0,
            header_timeout: self.header_timeout.0,
            idle_timeout: self.idle_timeout.0,
            keepalive_timeout: self.keepalive_timeout.0,
            keepalive_connections: self.keepalive_connections.get() as usize,
            retries: self.retries.get() as usize,
            retry_budget: f64::from(self.retry_budget.get()) / 100.0,
            dns_refresh: self.dns_refresh.0,
            passive_health: self.passive_health,
            health_check: self.health_check,
            members: Default::default(),
            stats,
        })
    }
}

const MAX_SERVERS: usize = 1000;
