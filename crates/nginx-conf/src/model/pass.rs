//! `proxy_pass` and its kin: what is sent, where, and how.

use std::{
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use phasegate_module::{Text, output::UseCache};

use crate::{Line, NamedFile, Offer, Regex, Template};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    #[default]
    Http,
    FastCgi,
    Uwsgi,
    Grpc,
    Tcp,
}

/// One `proxy_pass`, `fastcgi_pass`, `uwsgi_pass` or `grpc_pass`, with the settings of the block in which it answers.
pub struct Pass {
    pub line: Line,
    pub protocol: Protocol,
    pub target: Target,
    pub settings: Arc<PassSettings>,
    /// One of [`Conf::transports`](crate::Conf::transports).
    pub transport: usize,
    /// With and without a bypass, if it has a cache.
    pub cache: Option<[UseCache; 2]>,
    /// Whether its headers or parameters need `$realpath_root`.
    pub needs_real_root: bool,
}

pub enum Target {
    Fixed {
        url: PassUrl,
        /// The same, as `proxy_redirect default` looks for it.
        written: Box<str>,
        /// The name of its [`Route`].
        upstream: Text,
        /// One of [`Conf::groups`](crate::Conf::groups).
        group: usize,
        /// The location's path, for which a URI in `url` stands.
        location: Box<str>,
    },
    /// It has variables.
    Chosen(Template),
}

/// The argument of a pass, in its parts.
#[derive(Clone, Debug, Default)]
pub struct PassUrl {
    pub is_secure: bool,
    /// A name, an address, or `unix:` with a path.
    pub host: String,
    pub port: Option<u16>,
    /// Empty if it has none.
    pub uri: String,
}

impl PassUrl {
    pub fn parse(text: &str, protocol: Protocol) -> Result<Self, &'static str> {
        let (scheme, rest) = text
            .split_once("://")
            .filter(|(scheme, _)| !scheme.contains([':', '/']) && *scheme != "unix")
            .unwrap_or(("", text));
        let is_secure = match (protocol, &*scheme.to_ascii_lowercase()) {
            (Protocol::Http, "http") | (Protocol::Grpc, "grpc") | (Protocol::Uwsgi, "uwsgi") => false,
            (Protocol::Http, "https") | (Protocol::Grpc, "grpcs") => true,
            (Protocol::Http, _) => return Err("it must start with http:// or https://"),
            (_, "") => false,
            _ => return Err("this scheme is not supported"),
        };
        if let Some(path) = rest.strip_prefix("unix:") {
            let (path, uri) =
                path.split_once(':').filter(|_| protocol == Protocol::Http).unwrap_or((path, ""));
            return Ok(Self { is_secure, host: format!("unix:{path}"), port: None, uri: uri.into() });
        }
        let (authority, uri) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
            Some((host, port)) => {
                (host, Some(port.parse().ok().filter(|&port| port != 0).ok_or("its port is wrong")?))
            }
            None => (authority, None),
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~[]:,".contains(&byte);
        if host.is_empty() || !host.bytes().all(is_plain) || (!uri.is_empty() && protocol != Protocol::Http) {
            return Err("it is not a host with an optional port");
        }
        Ok(Self { is_secure, host: host.into(), port, uri: uri.into() })
    }

    pub fn default_port(&self) -> u16 {
        if self.is_secure { 443 } else { 80 }
    }

    /// Appends `$proxy_host`.
    pub fn write_authority(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(if self.host.starts_with("unix:") {
            b"localhost"
        } else {
            self.host.as_bytes()
        });
        if let Some(port) = self.port.filter(|&port| port != self.default_port()) {
            out.extend_from_slice(format!(":{port}").as_bytes());
        }
    }
}

/// The directives of one family, such as those that start with `proxy_`.
#[derive(Clone, Default)]
pub struct PassSettings {
    pub transport: Transport,
    /// `proxy_set_header` or `fastcgi_param`.
    pub fields: Vec<Field>,
    pub method: Option<Template>,
    /// `proxy_set_body`
    pub body: Option<Template>,
    /// `proxy_ignore_client_abort`
    pub outlasts_client: bool,
    /// `proxy_ssl`, in a stream.
    pub is_secure: bool,
    pub is_http11: bool,
    pub omits_headers: bool,
    pub omits_body: bool,
    pub hidden: Vec<String>,
    pub passed: Vec<String>,
    pub ignored: Vec<String>,
    pub intercepts_errors: bool,
    /// `None` is `proxy_redirect default`, and an empty list is `off`.
    pub redirects: Option<Vec<Option<Replacement>>>,
    pub cookie_domains: Vec<Replacement>,
    pub cookie_paths: Vec<Replacement>,
    pub cookie_flags: Vec<(Pattern, Vec<Template>)>,
    pub tls_name: Option<Template>,
    pub script_index: Box<str>,
    pub path_splitter: Option<Arc<Regex>>,
    pub cache: CacheSettings,
}

impl PassSettings {
    /// Whether `ignore_headers` lists the header `name`.
    pub fn ignores(&self, name: &str) -> bool {
        self.ignored.iter().any(|it| it.eq_ignore_ascii_case(name))
    }
}

#[derive(Clone)]
pub struct Field {
    pub name: Box<str>,
    pub value: Template,
    /// `if_not_empty`
    pub skips_empty: bool,
    pub needs_real_root: bool,
}

/// One line of `proxy_redirect`, `proxy_cookie_path` or `proxy_cookie_domain`.
#[derive(Clone)]
pub struct Replacement {
    pub pattern: Pattern,
    pub with: Template,
}

#[derive(Clone)]
pub enum Pattern {
    Text(Template),
    Regex(Arc<Regex>),
}

#[derive(Clone, Default)]
pub struct CacheSettings {
    pub is_on: bool,
    pub key: Option<Template>,
    pub lifetimes: Vec<(RangeInclusive<u16>, Duration)>,
    pub bypass: Vec<Template>,
    pub no_store: Vec<Template>,
    pub is_stale_on_error: bool,
    /// The upstream's statuses that count as such an error.
    pub stale_statuses: Vec<u16>,
    pub updates_in_background: bool,
    pub is_stale_while_updating: bool,
    pub has_lock: bool,
    pub revalidates: bool,
    pub lock_timeout: Option<Duration>,
    pub min_uses: u8,
    pub max_range_offset: Option<u64>,
}

/// The settings of a pass that concern its connections.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transport {
    pub protocol: Protocol,
    pub connect_timeout: Duration,
    pub read_timeout: Duration,
    pub send_timeout: Duration,
    pub buffers_requests: bool,
    pub buffers_responses: bool,
    pub retries_errors: bool,
    pub retries_timeouts: bool,
    pub retries_invalid_heads: bool,
    pub retries_any_method: bool,
    pub retried_statuses: Vec<u16>,
    /// `proxy_next_upstream_timeout`. Zero is no limit.
    pub retries_within: Duration,
    /// Zero is no limit.
    pub tries: usize,
    /// `fastcgi_keep_conn`
    pub keeps_gateway: bool,
    pub source: Option<IpAddr>,
    pub sends_proxy_header: bool,
    /// `proxy_responses`: after so many for each datagram, a UDP flow ends.
    pub responses: Option<u32>,
    pub tls: UpstreamTls,
    /// Only of a [`Target::Chosen`].
    pub resolver: Option<Resolver>,
}

impl Default for Transport {
    fn default() -> Self {
        let minute = Duration::from_secs(60);
        Self {
            protocol: Protocol::Http,
            connect_timeout: minute,
            read_timeout: minute,
            send_timeout: minute,
            buffers_requests: true,
            buffers_responses: true,
            retries_errors: true,
            retries_timeouts: true,
            retries_invalid_heads: false,
            retries_any_method: false,
            retried_statuses: Vec::new(),
            retries_within: Duration::ZERO,
            tries: 0,
            keeps_gateway: false,
            source: None,
            sends_proxy_header: false,
            responses: None,
            tls: UpstreamTls::default(),
            resolver: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct UpstreamTls {
    pub forgets_sessions: bool,
    pub sends_name: bool,
    pub verifies: bool,
    pub authorities: Option<NamedFile>,
    pub revoked: Option<NamedFile>,
    /// One, unless given.
    pub verify_depth: Option<usize>,
    pub certificate: Option<NamedFile>,
    pub key: Option<NamedFile>,
    pub passwords: Option<NamedFile>,
    pub offer: Offer,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resolver {
    pub servers: Vec<SocketAddr>,
    pub asks_ipv4: bool,
    pub asks_ipv6: bool,
    /// In place of what the answers say.
    pub valid_for: Option<Duration>,
}

/// An `upstream` block, or the one server that a pass names.
pub struct Group {
    pub name: String,
    /// Whether it is a block, which a pass with variables may choose by its name.
    pub is_block: bool,
    pub is_stream: bool,
    pub members: Vec<Member>,
    pub balance: Balance,
    pub keepalive: usize,
    pub keepalive_timeout: Duration,
    pub keepalive_requests: u32,
    pub keepalive_time: Duration,
    pub(crate) is_unsupported: bool,
}

impl Group {
    pub fn new(name: String, members: Vec<Member>) -> Self {
        Self {
            name,
            is_block: false,
            is_stream: false,
            members,
            balance: Balance::RoundRobin,
            keepalive: 0,
            keepalive_timeout: Duration::from_secs(60),
            keepalive_requests: 1000,
            keepalive_time: Duration::from_secs(3600),
            is_unsupported: false,
        }
    }

    /// Whether only NGINX can send a request there.
    pub fn is_unsupported(&self) -> bool {
        self.is_unsupported
    }
}

#[derive(Clone)]
pub struct Member {
    pub address: MemberAddress,
    pub weight: u32,
    pub is_backup: bool,
    /// As in the file, which decides its place in a consistent hash.
    pub written: String,
    /// It gets no requests, but keeps its place in a hash.
    pub is_down: bool,
    /// Zero is no limit, here and in `max_fails`.
    pub max_connections: u64,
    pub max_fails: u32,
    pub fail_timeout: Duration,
}

impl Member {
    pub fn at(address: MemberAddress) -> Self {
        Self {
            address,
            weight: 1,
            is_backup: false,
            written: String::new(),
            is_down: false,
            max_connections: 0,
            max_fails: 1,
            fail_timeout: Duration::from_secs(10),
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum MemberAddress {
    Host(String, u16),
    Unix(PathBuf),
}

pub enum Balance {
    RoundRobin,
    LeastLoaded,
    /// By the client's network.
    ByAddress,
    ByKey {
        key: Template,
        is_consistent: bool,
    },
    Random,
    /// The less loaded of two at random.
    RandomTwo,
}

/// A group as one transport reaches it. The host makes an upstream of each.
pub struct Route {
    pub name: Text,
    pub group: usize,
    pub transport: usize,
    /// Set if it speaks TLS.
    pub tls_name: Option<String>,
}
