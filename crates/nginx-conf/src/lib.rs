//! Reads an `nginx.conf` into a [`Conf`]: its servers and locations, each with all that it inherits.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! It reads the config's files and opens no socket. The module `phasegate-nginx-server` carries a `Conf` out. Every directive is
//! honoured, or is tuning that changes no answer, or is a [`Finding`].
//!
//! ```
//! use phasegate_nginx_conf::Conf;
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("nginx.conf");
//! std::fs::write(&path, "http { server { listen 8080; location /a { perl a::handler; } } }")?;
//! let conf = Conf::load(&path, None)?;
//! assert_eq!(conf.unsupported().next().unwrap().to_string(), "nginx.conf:1: perl a::handler: this directive is not supported");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The parts, in order: [`syntax`] makes a tree of the files, `build` walks it, and `model` has what results. `template`,
//! `regex` and `names` have the strings with variables, the patterns and the tables of host names that all of it uses.
#![forbid(unsafe_code)]
#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

mod build;
mod model;
mod names;
mod regex;
pub mod syntax;
mod template;
pub mod units;

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

pub use model::*;
pub use names::Names;
pub use regex::{Groups, Regex, TooCostly};
pub use syntax::Place;
pub use template::{Builtin, Part, Template, Variable};

/// A whole config. Its parts name each other by their positions in these lists.
pub struct Conf {
    /// Where relative roots and logs start: NGINX's `-p`.
    pub prefix: PathBuf,
    /// Where relative includes, keys and password files start.
    pub folder: PathBuf,
    pub process: Process,
    pub disk_cache: DiskCache,
    pub addresses: Vec<ListenAddress>,
    pub servers: Vec<Server>,
    /// Those of the `stream` block. Each has one location, with its pass.
    pub streams: Vec<Server>,
    pub variables: Vec<Defined>,
    pub groups: Vec<Group>,
    /// Positions in `groups`, by whether it is of the `stream` block and by its name in lower case.
    pub group_names: foldhash::HashMap<(bool, String), usize>,
    pub transports: Vec<Transport>,
    pub routes: Vec<Route>,
    pub logs: Vec<LogPlace>,
    /// A message for each that cannot be opened on this machine. Only who is to serve must mind.
    pub logs_without_folder: Vec<String>,
    /// Sorted by place.
    pub findings: Vec<Finding>,
    /// The directives that `explain` can cite, by [`Line`].
    pub lines: Vec<(Place, Box<str>)>,
    /// Whether anything needs an upstream's headers after its response, or the times of its servers.
    pub reads_upstream: bool,
    /// Whether anything needs `$request_body`.
    pub reads_request_body: bool,
    /// Whether anything needs the figures of `stub_status`.
    pub reads_connections: bool,
    /// The variables that `http` defines, by their names in lower case.
    variable_names: foldhash::HashMap<String, usize>,
    pub time_zone: jiff::tz::TimeZone,
    pub host_name: String,
}

impl Conf {
    /// Reads the config at `path`. `prefix` is NGINX's `-p`.
    pub fn load(path: &Path, prefix: Option<&Path>) -> Result<Self, Error> {
        let mut reader = syntax::Reader::new(path);
        let main = reader.read(path)?;
        let prefix = prefix.map_or_else(|| default_prefix(&reader.folder), Path::to_path_buf);
        build::conf(&main, std::path::absolute(&prefix).unwrap_or(prefix), reader.folder)
    }

    /// For a page with `ssi`. `name` is in lower case.
    pub fn variable_named(&self, name: &str) -> Option<Variable> {
        self.variable_names
            .get(name)
            .map(|&at| Variable::Defined(at))
            .or_else(|| Variable::built_in(name, false))
    }

    /// All that needs NGINX.
    pub fn unsupported(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.kind != Kind::Notice)
    }

    /// Where we are stricter than NGINX, or reach the same answers in another way.
    pub fn notices(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.kind == Kind::Notice)
    }
}

/// NGINX has its prefix compiled in. Debian's packages keep it apart from the config.
fn default_prefix(folder: &Path) -> PathBuf {
    let of_debian = Path::new("/usr/share/nginx");
    match folder.parent() {
        _ if folder == Path::new("/etc/nginx") && of_debian.join("modules").exists() => of_debian.into(),
        Some(parent) if folder.ends_with("conf") => parent.into(),
        _ => folder.into(),
    }
}

/// A directive that the operator should hear of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub place: Place,
    pub directive: String,
    pub why: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Notice,
    /// NGINX must see to it, behind us or beside us.
    NeedsNginx,
    /// It concerns the connection, so an NGINX behind us could not honour it either.
    Blocks,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.place, self.directive, self.why)
    }
}

/// Why there is no [`Conf`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    /// The config is wrong, or over a limit. The text starts with the file and line.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn at(place: &Place, message: impl fmt::Display) -> Self {
        Self::Invalid(format!("{place}: {message}"))
    }
}
