//! The process, its addresses, and the servers behind each.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use crate::{Groups, Line, Location, Names, Place, Scope, Step};

/// What the directives outside of any block say.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// `user`: a name, and perhaps a group.
    pub user: Option<(String, Option<String>)>,
    pub pid: Option<PathBuf>,
    /// `worker_processes`, unless it is `auto` or missing.
    pub workers: Option<usize>,
    /// `worker_shutdown_timeout`, unless it is zero or missing.
    pub shutdown_timeout: Option<Duration>,
}

/// What `proxy_cache_path`, its kin and `slice` ask of the one cache that we have.
#[derive(Debug, Default)]
pub struct DiskCache {
    /// Beside the first path that is named. NGINX deletes strange files inside it.
    pub folder: Option<PathBuf>,
    /// The sum of all `max_size`, if any is given.
    pub size: Option<u64>,
    pub slice_size: Option<u64>,
}

impl Process {
    /// The pid file of an NGINX that stands behind Phasegate. For a while it runs beside the first.
    pub fn pid_behind(&self) -> Option<PathBuf> {
        self.pid.as_ref().map(|pid| pid.with_extension("behind.pid"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Socket {
    Tcp(SocketAddr),
    /// Of `quic`, or in a stream of `udp`.
    Udp(SocketAddr),
    Unix(PathBuf),
}

impl Socket {
    pub fn on_ip(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) | Self::Udp(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }

    pub fn is_udp(&self) -> bool {
        matches!(self, Self::Udp(_))
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Udp(address) => write!(f, "{address} (UDP)"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// One address of `listen`, with all servers that name it.
pub struct ListenAddress {
    pub socket: Socket,
    /// The position of the address whose socket takes its connections: its own, or that of the port's wildcard.
    pub bound_by: usize,
    /// If it is such a wildcard, those other addresses.
    pub narrower: Vec<(IpAddr, usize)>,
    pub has_tls: bool,
    /// For all its servers. One of them may also have `http2 on`.
    pub has_http2: bool,
    pub has_proxy_protocol: bool,
    pub reuses_port: bool,
    /// `ipv6only=off`
    pub takes_ipv4: bool,
    /// Its default server is then one of [`Conf::streams`](crate::Conf::streams).
    pub is_stream: bool,
    pub default_server: usize,
    pub names: Names<usize>,
    pub place: Place,
}

impl ListenAddress {
    /// The server that has `host` among its names.
    #[inline]
    pub fn named_server(&self, host: &str) -> Option<usize> {
        let by_regex = || {
            let mut regexes = self.names.regexes.iter().filter(|_| !host.is_empty());
            regexes.find(|(regex, _)| regex.find(host.as_bytes(), &mut Groups::new()).unwrap_or(false))
        };
        self.names.find(host.as_bytes()).or_else(|| Some(&by_regex()?.1)).copied()
    }
}

pub struct Server {
    /// As written. The first is `$server_name`.
    pub names: Vec<String>,
    pub line: Line,
    /// Its own `set`, `if`, `rewrite` and `return`.
    pub script: Vec<Step>,
    /// The first stands for the server itself, and has the others within it.
    pub locations: Vec<Location>,
    /// Positions in `locations`, by their names with the `@`.
    pub named: Vec<(Box<str>, usize)>,
    /// Whether any of its names is a regex with groups.
    pub captures_host: bool,
    /// Whether any of its addresses has TLS.
    pub has_tls: bool,
    /// Positions in [`Conf::addresses`](crate::Conf::addresses).
    pub addresses: Vec<usize>,
}

impl Server {
    #[inline]
    pub fn scope(&self) -> &Scope {
        &self.locations[0].scope
    }
}

/// A server's side of TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    pub certificates: Vec<NamedFile>,
    pub keys: Vec<NamedFile>,
    /// `ssl_password_file`
    pub passwords: Option<NamedFile>,
    pub offer: Offer,
    /// `ssl_alpn`
    pub protocols: Vec<String>,
    /// `ssl_prefer_server_ciphers`
    pub prefers_own_order: bool,
    pub has_tickets: bool,
    pub has_session_cache: bool,
    pub session_timeout: std::time::Duration,
    pub rejects_handshake: bool,
    pub client_check: ClientCheck,
    pub client_authorities: Option<NamedFile>,
    pub trusted_authorities: Option<NamedFile>,
    /// `ssl_crl`
    pub revoked: Option<NamedFile>,
    pub verify_depth: usize,
}

impl Tls {
    pub(crate) fn as_in_nginx() -> Self {
        let session_timeout = std::time::Duration::from_secs(300);
        Self { has_tickets: true, session_timeout, verify_depth: 1, ..Self::default() }
    }
}

/// What we may agree to in a handshake. Suites and groups have OpenSSL's names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Offer {
    pub has_tls12: bool,
    pub has_tls13: bool,
    /// For TLS 1.2, in order. `None` is all that we have.
    pub suites: Option<Vec<&'static str>>,
    pub groups: Option<Vec<&'static str>>,
}

impl Default for Offer {
    fn default() -> Self {
        Self { has_tls12: true, has_tls13: true, suites: None, groups: None }
    }
}

/// `ssl_verify_client`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ClientCheck {
    #[default]
    Off,
    Optional,
    /// `optional_no_ca`: the application checks who has signed it.
    OfAnyone,
    Required,
}

/// A file that the host must read, and the line that names it.
#[derive(Clone, Debug)]
pub struct NamedFile {
    pub path: PathBuf,
    pub place: Place,
}

impl PartialEq for NamedFile {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl Eq for NamedFile {}

impl std::hash::Hash for NamedFile {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}
