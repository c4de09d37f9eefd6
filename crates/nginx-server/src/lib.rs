//! Carries out one `server` of an nginx.conf. It leaves all IO to the host, as a module does. But it needs std, so
//! `scripts/check-no-io` cannot prove that.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it. A config turns it on with
//!
//! ```toml
//! [nginx]
//! conf = "/etc/nginx/nginx.conf"
//! ```
//!
//! NGINX is a loop: what it does next depends on the disk and on the upstream's answer. So a request has one [`Visit`], which
//! each phase takes further. A zone's own modules run between them.
//!
//! | Phase | Stage | Work |
//! |---|---|---|
//! | `Admit` | answer | `script`, the search for the location, and `access` |
//! | `Serve` | forward | `files`, or the request that `pass` writes |
//! | `Review` | error | The upstream's response in `received`, or a `page` for its failure |
//! | `Encode` | response | `sub_filter` and gzip |
//!
//! `walk` is the loop, `variables` and `maps` evaluate strings, `cache` deals with the host's cache, `filters` finishes every response, and `ssi`
//! fills in a page's includes. `error_log` leaves its lines in the draft. The host calls `log` and `stream` itself.
#![forbid(unsafe_code)]

mod access;
mod address;
mod begin;
mod cache;
mod conditional;
mod error_log;
mod files;
mod filters;
mod listing;
mod log;
mod maps;
mod page;
mod pass;
mod phases;
mod received;
mod referers;
mod script;
mod signed_links;
mod ssi;
mod stream;
mod substitute;
mod tls_variables;
mod uri;
mod variables;
mod walk;

use std::sync::Arc;

pub use log::Totals;
use phasegate_module::{
    Fail, Module,
    config::{ConfigError, Setup},
};
use phasegate_nginx_conf::{Conf, Server};
pub use phases::Visit;
pub use stream::{Relayed, Routed};

/// One server of a config.
#[derive(Clone)]
pub struct Nginx {
    conf: Arc<Conf>,
    server: usize,
    is_stream: bool,
    is_tracked: bool,
}

impl Nginx {
    /// The list under which it reports the lines that a request meets. Their positions are those of [`Conf::lines`].
    pub const RULE_LIST: usize = usize::MAX;

    /// The server at this position of [`Conf::servers`]. `is_tracked` makes it report its lines.
    pub fn http(conf: Arc<Conf>, server: usize, is_tracked: bool) -> Self {
        Self { conf, server, is_stream: false, is_tracked }
    }

    /// The server at this position of [`Conf::streams`].
    pub fn stream(conf: Arc<Conf>, server: usize) -> Self {
        Self { conf, server, is_stream: true, is_tracked: false }
    }

    fn server(&self) -> &Server {
        if self.is_stream { &self.conf.streams[self.server] } else { &self.conf.servers[self.server] }
    }
}

impl Module for Nginx {
    const NAME: &str = "nginx";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = serde::de::IgnoredAny;
    type Phases = (phases::Admit, phases::Serve, phases::Review, phases::Encode);

    fn compile(_: Self::Config, _: &mut Setup) -> Result<Self, ConfigError> {
        Err(ConfigError::new(
            "this module has no table; name the file under [nginx], and a server with nginx_server",
        ))
    }
}
