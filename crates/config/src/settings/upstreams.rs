//! The `[upstreams]` tables.

use std::{collections::BTreeMap, mem, path::PathBuf, sync::Arc, time::Duration};

use crate::source::ReadSecret;
use phasegate_config_reader::{Bounded, Timeout, seconds};
use phasegate_module::{
    HeaderValue,
    config::{ByteSize, ConfigError, Spanned},
};
use phasegate_net::TlsClient;
use phasegate_upstream::OnDemand;
use phasegate_upstream::{
    Balance, Folder, HashKey, HealthCheck, PassiveHealth, Protocol, RetryOn, ScriptPattern, Server,
    ServerUrl, SourceAddresses, Upstream, UpstreamStats,
};
use serde::{Deserialize, de::Error};
use std::path::Path;

use super::{
    gateway::{self, PhpSites, ScriptsConfig},
    static_files::FolderConfig,
    tls::client::UpstreamTlsConfig,
    upstream_keys::UpstreamProtocol,
};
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
    #[serde(rename = "responses")]
    _responses: Option<serde::de::IgnoredAny>,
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
    /// How long a connection waits in the pool. gunicorn closes its own after 2 s, and a POST that meets a closing
    /// connection cannot be sent again, so ours close first.
    keepalive_timeout: Timeout,
    /// Idle connections for each server and worker. Each holds a worker of a FastCGI server, so there it is 0, and else 1024.
    keepalive_connections: Option<Bounded<0, 100_000>>,
    /// Other servers to try for one request.
    retries: Bounded<0, 10>,
    /// Retries as a percentage of requests, beyond a small reserve.
    retry_budget: Bounded<0, 100>,
    /// Statuses, and `"timeout"`, after which an idempotent request goes to another server.
    retry_on: RetryOn,
    /// Whether a request's body is collected before a server is asked. Unless given, it is but for HTTP/2, whose
    /// servers hold no worker for a stream and may answer before its end.
    buffer_requests: Option<bool>,
    /// Whether a response is read ahead of a slow client, with the same default.
    buffer_responses: Option<bool>,
    /// For each response, in bytes a second.
    max_rate: Option<Spanned<ByteSize>>,
    /// How much of a response passes before that limit holds.
    max_rate_after: Option<ByteSize>,
    dns_refresh: Timeout,
    passive_health: PassiveHealth,
    health_check: Option<Spanned<HealthCheck>>,
    /// More variables for a FastCGI or uwsgi server.
    variables: BTreeMap<Spanned<String>, Spanned<String>>,
    /// Static files in place of servers, or the files of a PHP site. The keys below go with it.
    folder: Option<Spanned<String>>,
    /// Other folders, into which its links may lead.
    linked_folders: Vec<Spanned<String>>,
    /// The files that stand for a folder; the first that exists. `index.html`, unless given.
    index: Option<Spanned<Vec<Spanned<String>>>>,
    /// What a path that matches no file gets, with 200.
    fallback_page: Option<Spanned<String>>,
    /// Whether `FILE.br`, `FILE.zst` and `FILE.gz` are sent for `FILE`.
    precompressed: bool,
    /// Whether a folder without an index is listed.
    listing: bool,
    /// The script for the paths of a PHP site that match nothing.
    front_controller: Option<Spanned<String>>,
    /// The only other scripts that run. Unless given, all do that cannot be taken for uploads.
    scripts: Option<Spanned<Vec<ScriptPattern>>>,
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
            _responses: None,
            tls: None,
            balance: BalanceKind::RoundRobin,
            hash_by: None,
            source_addresses: None,
            connect_timeout: seconds(5),
            header_timeout: seconds(60),
            idle_timeout: seconds(60),
            keepalive_timeout: Timeout(Duration::from_millis(1500)),
            keepalive_connections: None,
            retries: Bounded(2),
            retry_budget: Bounded(20),
            retry_on: RetryOn::default(),
            buffer_requests: None,
            buffer_responses: None,
            max_rate: None,
            max_rate_after: None,
            dns_refresh: seconds(10),
            passive_health: PassiveHealth::default(),
            health_check: None,
            variables: BTreeMap::new(),
            listing: false,
            front_controller: None,
            scripts: None,
            folder: None,
            linked_folders: Vec::new(),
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
            keepalive_timeout: keepalive.unwrap_or(seconds(3)),
            ..defaults
        }
    }

    /// Where its files are, if it is a PHP site. Without a folder, they may be anywhere.
    pub(super) fn php_site(&self, files: &Files) -> Option<PathBuf> {
        let folder = self.folder.as_ref().map_or("/", |folder| folder.as_str());
        (self.protocol == UpstreamProtocol::FastCgi).then(|| files.path("").join(folder))
    }

    /// The upstream has no members yet.
    pub(crate) fn build(
        mut self,
        name: &str,
        stats: Arc<UpstreamStats>,
        php_sites: &PhpSites,
        files: &Files,
        warn: &mut dyn FnMut(ConfigError),
    ) -> Result<Upstream, ConfigError> {
        let variables = gateway::variables(mem::take(&mut self.variables))?;
        let folder = self.build_folder(&variables, php_sites, files, warn)?.map(Arc::new);
        if self.protocol().is_gateway() {
            self.check_gateway(folder.is_some(), &variables)?;
        } else if folder.is_some() {
            return Ok(Upstream { folder, ..self.assemble(name, stats, Vec::new(), None)? });
        }
        let tls = self.build_tls(files, warn)?;
        Ok(Upstream { folder, variables, ..self.build_with(name, stats, &|path| files.path(path), tls)? })
    }

    /// One that finds its members when a request needs them. Its servers are all `http` or `https`.
    pub(super) fn build_on_demand(
        mut self,
        name: &str,
        workers: usize,
        files: &dyn ReadSecret,
    ) -> Result<Upstream, ConfigError> {
        let tls = self.build_tls(files, &mut |_| {})?;
        let upstream = self.build_with(name, UpstreamStats::new(workers).into(), &Path::to_path_buf, tls)?;
        Ok(Upstream { on_demand: Some(OnDemand::default()), ..upstream })
    }

    /// One with the defaults and this server.
    pub(super) fn of_one(url: ServerUrl) -> Self {
        let server = Spanned::new(Server::at(url), 0..0);
        Self { servers: Some(Spanned::new(vec![server], 0..0)), ..Self::default() }
    }

    pub(super) fn servers(&self) -> &[Spanned<Server>] {
        self.servers.as_ref().map_or(&[], |servers| servers)
    }

    fn build_tls(
        &mut self,
        files: &dyn ReadSecret,
        warn: &mut dyn FnMut(ConfigError),
    ) -> Result<Option<TlsClient>, ConfigError> {
        match (self.servers().iter().any(|server| server.url.is_secure()), self.tls.take()) {
            (false, Some(unused)) => Err(unused.error("tls has no use here: no server starts with https://")),
            (false, None) => Ok(None),
            (true, None) => UpstreamTlsConfig::shared_default().map(Some),
            (true, Some(tls)) => {
                if !tls.verifies() {
                    warn(tls.error("with verify = false, anyone on the way can pose as this upstream"));
                }
                tls.build(files).map(Some)
            }
        }
    }

    fn protocol(&self) -> Protocol {
        match self.protocol {
            UpstreamProtocol::Http1 | UpstreamProtocol::Tcp => Protocol::Http1,
            UpstreamProtocol::Http2 => Protocol::Http2,
            UpstreamProtocol::FastCgi => Protocol::FastCgi,
            UpstreamProtocol::Uwsgi => Protocol::Uwsgi,
        }
    }

    fn build_folder(
        &mut self,
        variables: &[(String, String)],
        php_sites: &PhpSites,
        files: &Files,
        warn: &mut dyn FnMut(ConfigError),
    ) -> Result<Option<Folder>, ConfigError> {
        let php_site = self.php_site(files);
        let Some(folder) = self.folder.take() else { return Ok(None) };
        let scripts =
            ScriptsConfig { front_controller: self.front_controller.take(), scripts: self.scripts.take() };
        let scripts = php_site.map(|root| scripts.build(&folder, &root, variables, warn)).transpose()?;
        let config = FolderConfig {
            folder,
            linked_folders: mem::take(&mut self.linked_folders),
            index: self.index.take(),
            fallback_page: self.fallback_page.take(),
            precompressed: self.precompressed,
            listing: self.listing,
            types: mem::take(&mut self.types),
        };
        config.build(scripts, php_sites, files, warn).map(Some)
    }

    fn check_gateway(&self, has_folder: bool, variables: &[(String, String)]) -> Result<(), ConfigError> {
        let mut servers = self.servers.iter().flat_map(|servers| servers.iter());
        if let Some(server) =
            servers.find(|server| matches!(server.url, ServerUrl::Network(_) | ServerUrl::Udp(_)))
        {
            return Err(server.error("a FastCGI or uwsgi server must start with tcp:// or unix:"));
        }
        let names_script = variables.iter().any(|(name, _)| name == "SCRIPT_FILENAME");
        if self.protocol == UpstreamProtocol::FastCgi && !has_folder && !names_script {
            return Err(ConfigError::new(
                r#"a FastCGI upstream needs the site's folder, as in folder = "/var/www/site", or SCRIPT_FILENAME among its variables"#,
            ));
        }
        Ok(())
    }

    pub(super) fn build_with(
        mut self,
        name: &str,
        stats: Arc<UpstreamStats>,
        locate: &dyn Fn(&Path) -> PathBuf,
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
                *path = locate(path);
            }
            if servers.iter().any(|earlier| earlier.url == server.url) {
                return Err(written.error("this server is listed twice; give it a weight instead"));
            }
            servers.push(server);
        }
        if servers.iter().all(|server| server.is_backup) {
            return Err(listed.error("every server is a backup; at least one must not be"));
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
        let protocol = self.protocol();
        if let Some(rate) = self.max_rate.as_ref().filter(|rate| rate.0 < 1024) {
            return Err(
                rate.error(r#"write at least "1KiB", for bytes a second; for no limit, leave the key out"#)
            );
        }
        let has_socket = servers.iter().any(|server| matches!(server.url, ServerUrl::Unix(_)));
        if let Some(check) = self.health_check.as_ref().filter(|check| check.port().is_some() && has_socket) {
            return Err(check.error("a unix: server has no port to check; leave port out"));
        }
        let buffers = protocol != Protocol::Http2;
        let kept_by_default = if protocol.is_gateway() { 0 } else { 1024 };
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
            protocol,
            tcp: None,
            tls,
            balance,
            connect_timeout: self.connect_timeout.0,
            header_timeout: self.header_timeout.0,
            idle_timeout: self.idle_timeout.0,
            keepalive_timeout: self.keepalive_timeout.0,
            lifetime: None,
            keepalive_connections: self
                .keepalive_connections
                .map_or(kept_by_default, |count| count.get() as usize),
            retries: self.retries.get() as usize,
            retry_budget: f64::from(self.retry_budget.get()) / 100.0,
            retry_on: self.retry_on,
            buffers_requests: self.buffer_requests.unwrap_or(buffers),
            buffers_responses: self.buffer_responses.unwrap_or(buffers),
            max_rate: self.max_rate.map_or(0, |rate| rate.0),
            max_rate_after: self.max_rate_after.map_or(0, |size| size.0),
            variables: Vec::new(),
            dns_refresh: self.dns_refresh.0,
            passive_health: self.passive_health,
            health_check: self.health_check.map(Spanned::into_inner),
            on_demand: None,
            members: Default::default(),
            stats,
        })
    }
}

const MAX_SERVERS: usize = 1000;
