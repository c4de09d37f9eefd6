//! Groups of servers: which one gets a request, and the connections to it.
//!
//! An [`Upstream`] has a [`Member`] for each address of each of its servers. A reload builds both anew, but
//! they keep their `Endpoint`, so health outlives it, and their pool key, so connections do.

mod as_nginx;
mod balance;
mod health;
mod lease;
mod members;
mod on_demand;
mod policy;
mod pool;
mod stats;
mod tcp;
mod udp;
mod watch;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
pub use as_nginx::{NginxBalance, NginxMethod, NginxServer};
pub use balance::{Balance, HashKey};
pub use health::Health;
pub use lease::{Begun, Lease, Load};
pub use members::Member;
use members::Members;
pub use on_demand::OnDemand;
use phasegate_module::Text;
use phasegate_net::{Fault, TlsClient};
use phasegate_telemetry::log;
pub use policy::{HealthCheck, PassiveHealth, RetryOn};
pub use pool::{Connection, Lifetime, Pools, Reuse, Slot};
pub use stats::UpstreamStats;
pub use tcp::{ProxyVersion, TcpLease, TcpUpstream};
pub use udp::UdpLease;
pub use watch::watch;

use crate::{
    address::{Server, SourceAddresses},
    protocol::Protocol,
    static_files::Folder,
};

/// One entry of `[upstreams]`, ready for requests.
pub struct Upstream {
    pub name: Text,
    pub servers: Vec<Server>,
    /// Set if it is static files, and has no servers, or if it is a PHP site.
    pub folder: Option<Arc<Folder>>,
    pub protocol: Protocol,
    /// Set if it takes TCP connections, and no requests.
    pub tcp: Option<TcpUpstream>,
    /// Set if any server is `https`.
    pub tls: Option<TlsClient>,
    pub sources: Option<SourceAddresses>,
    pub balance: Balance,
    pub connect_timeout: Duration,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    pub keepalive_timeout: Duration,
    pub keepalive_connections: usize,
    pub lifetime: Option<Lifetime>,
    pub retries: usize,
    pub retry_budget: f64,
    pub retry_on: RetryOn,
    /// Whether a request is collected before a server is asked.
    pub buffers_requests: bool,
    /// Whether a response is read ahead of a slow client.
    pub buffers_responses: bool,
    /// For each response, in bytes a second. Zero is no limit.
    pub max_rate: u64,
    /// How many bytes of a response pass before that limit holds.
    pub max_rate_after: u64,
    /// The operator's variables for a [gateway](Protocol::is_gateway).
    pub variables: Vec<(String, String)>,
    pub dns_refresh: Duration,
    pub passive_health: PassiveHealth,
    pub health_check: Option<HealthCheck>,
    /// Set if no task keeps its members current.
    pub on_demand: Option<OnDemand>,
    pub members: ArcSwap<Members>,
    pub stats: Arc<UpstreamStats>,
}

impl Upstream {
    /// Counts a request, which also earns a part of a retry.
    #[inline]
    pub fn count_request(&self, worker: usize) {
        self.stats.count_request(worker, self.retry_budget);
    }

    /// Set if it is one of nginx.conf's.
    #[inline]
    pub fn as_nginx(&self) -> Option<&NginxBalance> {
        if let Balance::AsNginx(nginx) = &self.balance { Some(nginx) } else { None }
    }

    /// Why [`Self::choose`] has given no member.
    pub fn lack_of_members(&self) -> Fault {
        if self.members.load().list.is_empty() { Fault::NoAddress } else { Fault::NoLiveServer }
    }

    pub fn record_failure(&self, member: &Member) {
        self.stats.count_failure();
        let health = member.server.nginx.as_ref().map_or(&self.passive_health, |it| &it.health);
        if member.endpoint.failed(health) {
            let name = &self.name;
            let server = &member.endpoint.label;
            let time = health.eject_for.0;
            log::warn(format_args!(
                "upstream {name:?}: server {server} keeps failing, and is left out for {time:?}"
            ));
        }
    }

    /// Whether another server may be asked after `fault` at the last of `tried`. If so, the retry is taken from the
    /// budget, and logged.
    pub fn try_another(&self, worker: usize, tried: &[Arc<Member>], fault: &Fault) -> bool {
        let has_another = self.members.load().list.iter().any(|member| self.may_try(member, tried));
        let may_retry = has_another && self.stats.take_retry(worker);
        if may_retry && let Some(failed) = tried.last() {
            let name = &self.name;
            let server = &failed.endpoint.label;
            log::warn(format_args!("upstream {name:?}, server {server}: {fault}; trying another"));
        }
        may_retry
    }

    /// One backup may follow the last retry, or a few dead servers would keep a request from it.
    fn may_try(&self, member: &Member, tried: &[Arc<Member>]) -> bool {
        if let Some(nginx) = &member.server.nginx {
            return !nginx.is_down && !member.is_among(tried) && tried.len() <= self.retries;
        }
        let is_first_backup = || member.server.is_backup && !tried.iter().any(|it| it.server.is_backup);
        !member.is_among(tried) && (tried.len() <= self.retries || (self.retries > 0 && is_first_backup()))
    }
}
