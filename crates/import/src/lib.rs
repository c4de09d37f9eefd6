//! Writes the configs for moving from NGINX: a short one for Phasegate that names nginx.conf, and a copy of nginx.conf
//! for an NGINX that stands behind Phasegate.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! ```no_run
//! use phasegate_import::{Options, import};
//!
//! let imported = import("/etc/nginx/nginx.conf".as_ref(), &Options::default())?;
//! print!("{}", imported.config);
//! eprint!("{}", imported.report);
//! # Ok::<(), phasegate_import::Error>(())
//! ```
//!
//! Nothing is translated. `moves` settles where each proxy listens, `config` and `behind` write the two files, and `report` says
//! what needs NGINX, with the shares of an access log from `traffic`.
#![forbid(unsafe_code)]

mod behind;
mod config;
mod copy;
mod moves;
mod report;
mod traffic;

use std::path::{Path, PathBuf};

use phasegate_nginx_conf::{Conf, syntax::Reader};

pub use crate::copy::{refresh_copy, write_copy};
use crate::{moves::Moves, traffic::Traffic};

/// Where the two proxies will listen.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// NGINX's `-p`.
    pub prefix: Option<PathBuf>,
    /// Phasegate's address for NGINX's main plain port. Without this and the next, it takes over every address.
    pub listen: Option<String>,
    /// The same for the main TLS port.
    pub listen_tls: Option<String>,
    /// Whether the `stream` block's addresses are taken over beside those two.
    pub streams: bool,
    /// NGINX's new address for plain HTTP. Further addresses get the ports after it.
    pub legacy: Option<String>,
    /// The same for TLS.
    pub legacy_tls: Option<String>,
    /// Where the copy will be. NGINX then stays behind Phasegate even if nothing needs it.
    pub copy: Option<PathBuf>,
    /// A log by which to rank what stays on NGINX.
    pub access_log: Option<PathBuf>,
}

/// The result of [`import`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The text of a `phasegate.toml`.
    pub config: String,
    /// The config for NGINX behind Phasegate, in one file. `None` if there is to be none.
    pub behind: Option<String>,
    /// For the operator.
    pub report: String,
}

/// Why there is no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The config or the log cannot be read, or the config is wrong.
    #[error(transparent)]
    Conf(#[from] phasegate_nginx_conf::Error),
    /// An address in the [`Options`] is not one.
    #[error(r#"{0:?} is not an address; write it like "127.0.0.1:8081", ":80" or "unix:/run/nginx.sock""#)]
    Address(String),
    /// The config does not have what the [`Options`] are for.
    #[error("{0}")]
    Unfit(&'static str),
    /// No line of the access log has a request.
    #[error("{}: this log has no request that can be read; {}", .0.display(), phasegate_recordings::FORMATS)]
    NotALog(PathBuf),
}

impl Error {
    /// Whether the command could not run, as opposed to having found a mistake.
    pub fn is_of_arguments(&self) -> bool {
        matches!(self, Self::Address(_) | Self::Conf(phasegate_nginx_conf::Error::Unreadable { .. }))
    }
}

/// Reads the nginx.conf at `path`.
pub fn import(path: &Path, options: &Options) -> Result<Imported, Error> {
    let conf = Conf::load(path, options.prefix.as_deref())?;
    let moves = Moves::plan(&conf, options)?;
    let traffic = options.access_log.as_ref().map(|log| Traffic::read(log, &conf)).transpose()?;
    let behind = moves.has_legacy().then(|| Reader::new(path).read(path)).transpose()?;
    Ok(Imported {
        config: config::write(path, &conf, &moves, options),
        behind: behind.map(|tree| behind::write(tree, &conf, &moves)),
        report: report::write(&conf, &moves, traffic.as_ref()),
    })
}
