//! All of Phasegate's IO: it carries requests between sockets and the engine.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! The command line lives in the `phasegate` crate, which calls [`check`] and [`run`]:
//!
//! ```
//! use phasegate_engine::Modules;
//! use phasegate_proxy::{ConfigSource, check};
//!
//! let text = "[[listeners]]\naddress = '127.0.0.1:8080'\n[zones.shop]\nhosts = ['*']\nupstream = 'app'";
//! let source = ConfigSource::Text { name: "inline.toml".into(), text: text.into() };
//! let errors = check(Modules::new().into_registry().unwrap(), source).unwrap_err();
//! assert!(errors.to_string().starts_with("unknown upstream \"app\""));
//! ```
//!
//! The parts, in the order that a request meets them:
//!
//! - `config` loads the files, and `server` starts one `worker` thread for each core and the admin port.
//! - `client` accepts a connection and speaks PROXY, TLS, HTTP/1 or HTTP/2 on it, over the sockets of `net`.
//! - Either protocol becomes a `side`: a source and a sink of body pieces. So does an upstream connection.
//! - `request` runs the phases, performs their effects (`fetch`, `verifier`), and relays between the two sides.
//! - `cache` stands between `request` and the upstream in zones that turn it on.
//! - `upstream` chooses a server, keeps connections to it, and tracks its health and addresses.
//! - `folder` is an upstream of static files, and `conditional` judges validators and ranges for it.
//! - `legacy` stands for the proxy that we replace: its connections, cohorts and shadow comparison.
//! - `trace` passes trace context on, and exports spans.
//! - `tcp` screens and relays the connections of listeners that do not speak HTTP.
//! - `acme` obtains and renews certificates, on a thread of its own.
//! - In a fleet, `etcd` brings zones and `shared_limits` adds up counts in Redis, both over `dial`.
//! - `observe` counts and logs. `layers` lets a user's tower stack stand around `request`.
//! - [`explain`] takes a request through the same steps without IO, and captures live ones.

mod acme;
mod cache;
mod client;
mod conditional;
mod config;
mod convert;
mod dial;
mod etcd;
pub mod explain;
mod fetch;
mod folder;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod layers;
mod legacy;
mod net;
mod observe;
mod per_zone;
mod request;
mod server;
mod shared_limits;
mod side;
mod tcp;
mod trace;
mod upstream;
mod verifier;
mod worker;

pub use config::{ConfigErrors, ConfigSource, Summary, check, control_path};
pub use layers::{Body, ClientAddress, Layers, RequestService};
pub use legacy::MismatchLog;
pub use server::PurgeRequest;
pub use server::{CohortStatus, ControlCommand, RunError, run};
