//! From files to a [`Config`], which is swapped in whole. Everything is checked here, so that requests have
//! nothing left to check.

mod acme;
mod cache;
mod catch_all;
mod data_files;
mod drafter;
mod files;
mod fleet;
mod folder;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod hosts;
mod identity;
mod io;
mod journal;
mod last_good;
mod legacy;
mod limits;
mod listeners;
mod loader;
mod mirror;
mod packer;
mod servers;
mod settings;
mod tcp;
mod tenants;
mod tls;
mod tracing;
mod unread;
mod upstreams;
mod values;
mod version;
mod wildcards;
mod zones;

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use acme::{AcmeNames, AcmeSettings, ChallengeKind};
pub(crate) use fleet::{EtcdSettings, RedisSettings};
use hosts::Hosts;
pub(crate) use identity::IdentityHeaders;
pub(crate) use io::Io;
pub(crate) use legacy::RESERVED_PREFIX;
pub(crate) use listeners::{PLAIN_LISTENER, Protocols, TcpRoute};
pub(crate) use loader::{Loaded, Loader};
use phasegate_engine::{Registry, Zone, config::Diagnostic};
use phasegate_module::Text;
use serde::{Deserialize, Serialize};
pub(crate) use servers::{Server, ServerUrl};
pub(crate) use settings::Settings;
pub(crate) use tls::{ClientCa, Expiries, PROVIDER, TlsServer, system_tls, validity};
pub(crate) use upstreams::{HealthCheck, PassiveHealth};

/// All that is in force at one time.
#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) settings: Arc<Settings>,
    pub(crate) hosts: Hosts,
    pub(crate) identity_headers: Arc<IdentityHeaders>,
    /// By name, for the listeners that name their zone.
    pub(crate) tcp_zones: BTreeMap<Text, Arc<Zone>>,
    /// The names to hold certificates for.
    pub(crate) acme_names: Arc<AcmeNames>,
    /// Of the certificates that the settings and the zones name.
    pub(crate) expiries: Arc<Expiries>,
    /// A host that some zone serves, for the probe.
    pub(crate) sample_host: String,
    /// The zones that fall back for holding something unknown, with what that is.
    pub(crate) unknown: BTreeMap<String, String>,
}

/// What a host leads to.
#[derive(Clone)]
pub(crate) enum Site {
    Serving {
        zone: Arc<Zone>,
        client_ca: Option<Arc<ClientCa>>,
    },
    /// It takes connections and no requests.
    Tcp(Arc<Zone>),
    /// The named zone's file is wrong and never was right. Its hosts must not fall to another zone.
    Broken(Text),
}

impl Site {
    pub(crate) fn zone(&self) -> Option<&Zone> {
        match self {
            Self::Serving { zone, .. } => Some(zone),
            Self::Tcp(_) | Self::Broken(_) => None,
        }
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Serving { zone, .. } | Self::Tcp(zone) => &zone.name,
            Self::Broken(name) => name,
        }
    }
}

/// Where the main config comes from.
#[derive(Clone, Debug)]
pub enum ConfigSource {
    /// A file. Relative paths in it start at its folder.
    File(PathBuf),
    /// Text that the command line made.
    Text {
        /// What errors call it.
        name: String,
        /// The TOML.
        text: String,
    },
}

/// What a load found, when the main file was good.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Summary {
    /// How many zones there are.
    pub zones: usize,
    /// How many of them were compiled, because they were new or had changed.
    pub compiled: usize,
    /// What is wrong with zones in `zones_dir` or from etcd, each with what that means for its zone.
    pub zone_errors: Vec<String>,
    /// What is valid but probably not meant.
    pub warnings: Vec<String>,
    /// The limits of this machine that would hurt. Only [`check`] looks for them.
    #[serde(skip)]
    pub machine_warnings: Vec<String>,
}

/// The mistakes that keep a config from loading at all.
#[derive(Debug)]
pub struct ConfigErrors {
    errors: Vec<Diagnostic>,
    is_unreadable: bool,
}

impl ConfigErrors {
    /// Whether the main file could not even be read.
    pub fn is_unreadable(&self) -> bool {
        self.is_unreadable
    }
}

impl From<Vec<Diagnostic>> for ConfigErrors {
    fn from(errors: Vec<Diagnostic>) -> Self {
        Self { errors, is_unreadable: false }
    }
}

impl From<Diagnostic> for ConfigErrors {
    fn from(error: Diagnostic) -> Self {
        vec![error].into()
    }
}

/// Reads well after `error: `.
impl fmt::Display for ConfigErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.errors.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n\nerror: "))
    }
}

impl std::error::Error for ConfigErrors {}

/// Loads a config as [`run`](crate::run) would, but binds nothing, resolves no name and writes no file.
pub fn check(registry: Arc<Registry>, source: ConfigSource) -> Result<Summary, ConfigErrors> {
    let mut loaded = Loader::for_check(registry, source).load(None)?;
    loaded.summary.warnings.extend(loaded.config.expiries.warnings(crate::request::unix_time().as_secs()));
    Ok(Summary {
        machine_warnings: crate::server::machine_warnings(&loaded.config.settings),
        ..loaded.summary
    })
}

/// The control socket of the process that runs with `file`. It reads only `server.control`, so the rest of the
/// file may be wrong, even as TOML.
pub fn control_path(file: &Path) -> Result<PathBuf, ConfigErrors> {
    let files = files::Files::of(ConfigSource::File(file.into()));
    let source = files.read_main()?;
    let document = source.parse_what_can_be();
    let written = document.root().child("server").and_then(|server| server.child("control"));
    let written =
        written.map(|node| node.read::<String>()).transpose().map_err(|error| source.diagnose(&error))?;
    Ok(written.map_or_else(|| files.sibling("sock"), |path| files.path(&path)))
}
