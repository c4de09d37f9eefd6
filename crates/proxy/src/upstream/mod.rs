//! Groups of servers: which one gets a request, and the connections to it.
//!
//! An [`Upstream`] has a [`Member`] for each address of each of its servers. A reload builds both anew, but
//! they keep their [`Endpoint`], so health outlives it, and their pool key, so connections do.

mod balance;
mod connect;
mod halves;
mod health;
mod http1;
mod http2;
mod members;
mod pool;
mod sources;
mod stats;
mod tcp;
mod watch;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
pub(crate) use balance::{Balance, HashKey};
pub(crate) use connect::{Address, TlsClient, exchange_once, resolve};
pub(crate) use halves::Halves;
pub(crate) use health::{Endpoint, Health};
pub(crate) use http1::Http1Upstream;
pub(crate) use members::Member;
use members::Members;
use phasegate_module::Text;
pub(crate) use pool::{Connection, Lease, Pools, Reuse};
use serde::Deserialize;
pub(crate) use sources::SourceAddresses;
pub(crate) use stats::UpstreamStats;
pub(crate) use tcp::{TcpLease, TcpUpstream};
pub(crate) use watch::watch;

use crate::{
    config::{HealthCheck, PassiveHealth, Server},
    observe::log,
};

/// One entry of `[upstreams]`, ready for requests.
pub(crate) struct Upstream {
    pub(crate) name: Text,
    pub(crate) servers: Vec<Server>,
    /// Set if it is static files, and has no servers.
    pub(crate) folder: Option<Arc<crate::folder::Folder>>,
    pub(crate) protocol: Protocol,
    /// Set if it takes TCP connections, and no requests.
    pub(crate) tcp: Option<TcpUpstream>,
    /// Set if any server is `https`.
    pub(crate) tls: Option<TlsClient>,
    pub(crate) sources: Option<SourceAddresses>,
    pub(crate) balance: Balance,
    pub(crate) connect_timeout: Duration,
    pub(crate) header_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) keepalive_timeout: Duration,
    pub(crate) keepalive_connections: usize,
    pub(crate) retries: usize,
    pub(crate) retry_budget: f64,
    pub(crate) dns_refresh: Duration,
    pub(crate) passive_health: PassiveHealth,
    pub(crate) health_check: Option<HealthCheck>,
    pub(crate) members: ArcSwap<Members>,
    pub(crate) stats: Arc<UpstreamStats>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protocol {
    #[default]
    Http1,
    Http2,
}

impl Upstream {
    /// Counts a request, which also earns a part of a retry.
    #[inline]
    pub(crate) fn count_request(&self, worker: usize) {
        self.stats.count_request(worker, self.retry_budget);
    }

    pub(crate) fn record_failure(&self, member: &Member) {
        self.stats.count_failure();
        if member.endpoint.failed(&self.passive_health) {
            let (name, server, time) = (&self.name, &member.endpoint.label, self.passive_health.eject_for.0);
            log::warn(format_args!(
                "upstream {name:?}: server {server} keeps failing, and is left out for {time:?}"
            ));
        }
    }

    /// Takes a retry from the budget, if there is another server to try.
    pub(crate) fn may_retry(&self, worker: usize, tried: &[Arc<Member>]) -> bool {
        let has_another = self.members.load().list.iter().any(|member| !member.is_among(tried));
        tried.len() <= self.retries && has_another && self.stats.take_retry(worker)
    }
}
