//! The settings that a block inherits from the one around it.
//!
//! A block that has any line of a list, such as `add_header`, inherits none of that list.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use ipnet::IpNet;

use crate::{AccessLog, ErrorLog, Level, Line, PassSettings, Regex, Resolver, Template, Tls};

pub type List<T> = Arc<Vec<T>>;

#[derive(Clone, Default)]
pub struct Scope {
    /// It has a directive that only NGINX can honour.
    pub is_unsupported: bool,
    pub is_internal: bool,
    /// `slice`
    pub has_slices: bool,
    pub client: Client,
    pub files: Arc<Files>,
    pub access: Arc<Access>,
    pub output: Arc<Output>,
    pub error_pages: List<ErrorPage>,
    pub has_recursive_error_pages: bool,
    /// By [`Protocol`](crate::Protocol).
    pub passes: [Arc<PassSettings>; 5],
    pub resolver: Option<Arc<Resolver>>,
    pub logs: List<AccessLog>,
    pub error_logs: List<ErrorLog>,
    pub tls: Arc<Tls>,
    pub stream: Arc<Stream>,
}

/// What only the `stream` block has.
#[derive(Clone)]
pub struct Stream {
    /// `ssl_preread`
    pub reads_hello: bool,
    /// `proxy_half_close`
    pub outlasts_one_side: bool,
    /// `preread_buffer_size`
    pub max_hello: usize,
    /// In bytes a second.
    pub download_rate: Option<Template>,
    pub upload_rate: Option<Template>,
}

impl Default for Stream {
    fn default() -> Self {
        Self {
            reads_hello: false,
            outlasts_one_side: false,
            max_hello: 16 * 1024,
            download_rate: None,
            upload_rate: None,
        }
    }
}

/// How a client's request is read, and how it is told where to go.
#[derive(Clone)]
pub struct Client {
    /// Zero is no limit.
    pub max_body_size: u64,
    /// `$request_body` is empty for a larger one.
    pub body_buffer_size: usize,
    /// Of the request line, and of each header.
    pub max_line: usize,
    pub body_timeout: Duration,
    pub send_timeout: Duration,
    pub keepalive_timeout: Duration,
    pub merges_slashes: bool,
    pub allows_underscores: bool,
    pub ignores_invalid_headers: bool,
    pub redirects_absolutely: bool,
    pub redirects_with_port: bool,
    pub redirects_with_server_name: bool,
    pub has_http2: bool,
}

impl Default for Client {
    fn default() -> Self {
        Self {
            max_body_size: 1 << 20,
            body_buffer_size: 16 * 1024,
            max_line: 8192,
            body_timeout: Duration::from_secs(60),
            send_timeout: Duration::from_secs(60),
            keepalive_timeout: Duration::from_secs(75),
            merges_slashes: true,
            allows_underscores: false,
            ignores_invalid_headers: true,
            redirects_absolutely: true,
            redirects_with_port: true,
            redirects_with_server_name: false,
            has_http2: false,
        }
    }
}

#[derive(Clone, Default)]
pub struct Files {
    /// `root` or `alias`. It is absolute unless it has variables.
    pub root: Template,
    pub alias: Option<Alias>,
    pub index: List<Template>,
    /// By extension, in lower case.
    pub types: Arc<HashMap<Box<[u8]>, Box<str>>>,
    pub default_type: Box<str>,
    pub omits_etag: bool,
    pub if_modified_since: IfModifiedSince,
    pub max_ranges: Option<usize>,
    pub gzip_static: GzipStatic,
    pub listing: Listing,
    /// `log_not_found off`
    pub hides_missing: bool,
}

#[derive(Clone, Copy)]
pub enum Alias {
    /// It stands for this many bytes at the start of the URI.
    OfPrefix(usize),
    /// It is in a location with a regex, and stands for the whole URI.
    OfAll,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum IfModifiedSince {
    Off,
    #[default]
    Exact,
    Before,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum GzipStatic {
    #[default]
    Off,
    On,
    Always,
}

/// `autoindex` and its kin.
#[derive(Clone, Copy, Default)]
pub struct Listing {
    pub is_on: bool,
    pub rounds_sizes: bool,
    pub has_local_time: bool,
    pub is_json: bool,
}

#[derive(Clone, Default)]
pub struct Access {
    pub real_ip: RealIp,
    pub rules: List<AccessRule>,
    pub satisfies_any: bool,
    pub realm: Option<(Line, Template)>,
    pub user_file: Option<Template>,
    pub auth_request: Option<(Line, Box<str>)>,
    /// `auth_request_set`
    pub auth_variables: List<(crate::Settable, Template)>,
    pub request_limits: Limits<RequestLimit>,
    pub connection_limits: Limits<ConnectionLimit>,
    pub referers: Option<Arc<Referers>>,
    pub signed_links: SignedLinks,
}

/// `secure_link` and its kin.
#[derive(Clone, Default)]
pub struct SignedLinks {
    /// The checksum that the client sent, and after a comma perhaps when it expires.
    pub sent: Option<Template>,
    /// What the checksum must be of.
    pub signed: Option<Template>,
    /// For the older form, which has the checksum in the path.
    pub secret: Option<Box<str>>,
}

#[derive(Clone, Default)]
pub struct RealIp {
    pub trusted: List<Peers>,
    /// `None` is `X-Real-IP`.
    pub header: Option<Box<str>>,
    pub is_recursive: bool,
}

#[derive(Clone, Copy)]
pub enum Peers {
    All,
    Unix,
    Network(IpNet),
}

#[derive(Clone)]
pub struct AccessRule {
    pub line: Line,
    pub peers: Peers,
    pub allows: bool,
}

#[derive(Clone)]
pub struct Limits<T> {
    pub list: List<T>,
    /// 503, unless given.
    pub status: Option<u16>,
    pub is_dry_run: bool,
    /// Of a refusal.
    pub log_level: Level,
}

impl<T> Default for Limits<T> {
    fn default() -> Self {
        Self { list: List::default(), status: None, is_dry_run: false, log_level: Level::Error }
    }
}

/// A `limit_req_zone` or `limit_conn_zone`.
pub struct LimitZone {
    pub name: Box<str>,
    pub key: Template,
    /// In thousandths of a request a second.
    pub rate: u64,
}

#[derive(Clone)]
pub struct RequestLimit {
    pub line: Line,
    pub zone: Arc<LimitZone>,
    pub burst: u64,
    /// So many of the burst pass without a delay.
    pub undelayed: u64,
}

#[derive(Clone)]
pub struct ConnectionLimit {
    pub line: Line,
    pub zone: Arc<LimitZone>,
    pub most: u64,
}

/// `valid_referers`
#[derive(Clone, Default)]
pub struct Referers {
    pub allows_none: bool,
    pub allows_blocked: bool,
    pub allows_server_names: bool,
    /// Each name, perhaps a wildcard, with the start of the path.
    pub hosts: Vec<(String, String)>,
    pub regexes: Vec<Arc<Regex>>,
}

/// What is done to a response on its way out.
#[derive(Clone, Default)]
pub struct Output {
    pub headers: List<AddedHeader>,
    /// With whether it counts from the file's date.
    pub expires: Option<(Template, bool)>,
    pub charset: Option<Template>,
    pub charset_types: Types,
    pub gzip: Gzip,
    pub substitutions: Substitutions,
    pub includes: Includes,
    pub limit_rate: Option<Template>,
    pub limit_rate_after: Option<Template>,
}

#[derive(Clone)]
pub struct AddedHeader {
    pub name: Box<str>,
    pub value: Template,
    pub is_always: bool,
}

/// Media types in lower case, or `*`.
#[derive(Clone, Default)]
pub struct Types(pub List<String>);

impl Types {
    pub fn has(&self, media_type: &[u8]) -> bool {
        self.0.iter().any(|it| it == "*" || it.as_bytes().eq_ignore_ascii_case(media_type))
    }
}

#[derive(Clone, Default)]
pub struct Gzip {
    pub is_on: bool,
    pub level: u8,
    pub min_length: u64,
    pub types: Types,
    pub varies: bool,
    pub takes_http10: bool,
    /// The words of `gzip_proxied`.
    pub proxied: List<String>,
    pub disabled: List<Arc<Regex>>,
}

/// `sub_filter` and its kin.
#[derive(Clone, Default)]
pub struct Substitutions {
    pub list: List<(Template, Template)>,
    pub types: Types,
    pub repeats: bool,
    pub keeps_last_modified: bool,
}

/// `ssi` and its kin.
#[derive(Clone, Default)]
pub struct Includes {
    pub is_on: bool,
    pub types: Types,
    pub hides_errors: bool,
    pub keeps_last_modified: bool,
    /// `subrequest_output_buffer_size`: of a response that is put in a variable.
    pub max_value: usize,
}

#[derive(Clone)]
pub struct ErrorPage {
    pub line: Line,
    pub status: u16,
    /// What `=` makes of the status. Zero is that of the page.
    pub becomes: Option<u16>,
    pub target: Template,
}

/// The value of `expires`.
#[derive(Clone, Copy)]
pub enum Expiry {
    Off,
    Epoch,
    Max,
    /// In seconds.
    After(i64),
    /// At this second of each day.
    Daily(i64),
}

impl Expiry {
    pub fn parse(text: &str) -> Option<Self> {
        let seconds = |text| Some(crate::units::time(text)?.as_secs() as i64);
        Some(match (text, text.as_bytes().first()?) {
            ("off", _) => Self::Off,
            ("epoch", _) => Self::Epoch,
            ("max", _) => Self::Max,
            (_, b'@') => Self::Daily(seconds(&text[1..]).filter(|&second| second <= 86_400)?),
            (_, b'-') => Self::After(-seconds(&text[1..])?),
            _ => Self::After(seconds(text.strip_prefix('+').unwrap_or(text))?),
        })
    }
}
