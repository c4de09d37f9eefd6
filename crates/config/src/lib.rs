//! From files to a [`Config`], which is swapped in whole. All is checked here, so that requests have nothing to check.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! ```
//! use phasegate_config::{ConfigSource, check};
//! use phasegate_engine::Modules;
//!
//! let text = "[[listeners]]\naddress = '127.0.0.1:8080'\n[zones.shop]\nhosts = ['*']\nupstream = 'app'";
//! let source = ConfigSource::Text { name: "inline.toml".into(), text: text.into() };
//! let errors = check(Modules::new().into_registry().unwrap(), source).unwrap_err();
//! assert!(errors.to_string().starts_with("unknown upstream \"app\""));
//! ```
//!
//! The parts, in the order of a load:
//!
//! - `source` reads the main file and the files that it names.
//! - `settings` has a file for each table of the main file. A new key goes there.
//! - `zones` compiles the zones, settles which one has each host, and keeps their last good versions.
//! - The [`Loader`] runs those steps, at the start and for each reload.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

mod loader;
mod settings;
mod source;
mod zones;

pub use loader::{Config, Loaded, Loader, Summary, check};
pub use settings::{
    Certificates, ClientCa, CohortShares, Io, NginxFile, NginxSettings, PLAIN_LISTENER, Protocols, Settings,
    TcpRoute, TlsServer, machine_warnings, main_schema, own_upstreams::own_upstreams, reach, system_tls,
    zone_schema,
};
pub use source::{ConfigErrors, ConfigSource, control_path};
pub use zones::{IdentityHeaders, Site};

#[cfg(feature = "fuzzing")]
pub use zones::fuzzing;
