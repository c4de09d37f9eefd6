//! The addresses of an upstream's servers.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use phasegate_telemetry::ServerUsed;
use siphasher::sip::SipHasher13;

use super::{
    Upstream,
    as_nginx::{self, NginxMethod},
    balance,
    health::Endpoint,
};
use crate::address::{Address, Server};

/// One address of one server.
pub struct Member {
    pub endpoint: Arc<Endpoint>,
    pub server: Server,
    /// The `Host` for a request that has none.
    pub authority: String,
    /// The same on every machine, for rendezvous hashing.
    pub(crate) identity: u64,
    /// Equal for members whose connections are interchangeable, across reloads too.
    pub pool_key: u64,
}

impl Member {
    /// What logs and traces say of it.
    pub fn describe(&self) -> ServerUsed<'_> {
        let address = match self.endpoint.address {
            Address::Tcp(address) => Some(address),
            Address::Unix(_) => None,
        };
        ServerUsed { label: &self.endpoint.label, url: self.server.url.network(), address }
    }

    /// It has answered, with any status. NGINX forgives failures only once `fail_timeout` has passed without one.
    #[inline]
    pub fn succeeded(&self) {
        self.endpoint
            .succeeded(self.server.nginx.as_ref().map_or(Duration::ZERO, |it| it.health.eject_for.0));
    }

    pub(super) fn is_among(&self, others: &[Arc<Self>]) -> bool {
        others.iter().any(|other| other.pool_key == self.pool_key)
    }
}

#[derive(Default)]
pub struct Members {
    pub list: Vec<Arc<Member>>,
    /// Indices into `list`, each as often as its weight and evenly spread.
    pub(crate) turns: Vec<u32>,
    /// For nginx.conf's consistent hash.
    pub(super) ring: Vec<(u32, u32)>,
}

impl Upstream {
    /// Builds the members, keeping the health of those that `previous` had. A server for which `resolved` has no
    /// answer keeps the addresses that it had.
    pub fn set_members(&self, previous: &Members, resolved: impl Fn(&Server) -> Option<Vec<Address>>) {
        let position = |server: &Server| server.nginx.as_ref().map(|it| it.position);
        let mut list = Vec::new();
        for server in &self.servers {
            let known: Vec<_> = previous
                .list
                .iter()
                .filter(|member| {
                    member.server.url == server.url && position(&member.server) == position(server)
                })
                .collect();
            let addresses =
                resolved(server).or_else(|| server.url.fixed_address().map(|address| vec![address]));
            for address in
                addresses.unwrap_or_else(|| known.iter().map(|m| m.endpoint.address.clone()).collect())
            {
                let kept = known.iter().find(|member| member.endpoint.address == address);
                let mut endpoint =
                    kept.map_or_else(|| Arc::new(Endpoint::new(address)), |kept| kept.endpoint.clone());
                if let Some(nginx) = &server.nginx {
                    endpoint = nginx.share(endpoint);
                }
                if self.health_check.is_none() {
                    endpoint.forget_checks();
                }
                list.push(Arc::new(self.member(server, endpoint)));
            }
        }
        let turns = balance::turns(&list.iter().map(|member| member.server.weight).collect::<Vec<_>>());
        let has_ring = self.as_nginx().is_some_and(|it| it.method == NginxMethod::ByConsistentKey);
        let ring = if has_ring { as_nginx::ring(&list) } else { Vec::new() };
        self.members.store(Arc::new(Members { list, turns, ring }));
    }

    fn member(&self, server: &Server, endpoint: Arc<Endpoint>) -> Member {
        let mut hasher = SipHasher13::new();
        hasher.write(endpoint.label.as_bytes());
        let identity = hasher.finish();
        // The routes of one block of nginx.conf share its `keepalive`.
        let name = self.as_nginx().map_or(&*self.name, |nginx| &nginx.group);
        (name, server.url.to_string(), self.tls.as_ref().map(|tls| tls.id), self.protocol as u8)
            .hash(&mut hasher);
        self.sources.as_ref().map(|sources| &sources.addresses).hash(&mut hasher);
        server.nginx.iter().for_each(|nginx| nginx.position.hash(&mut hasher));
        Member {
            authority: server.url.authority().into(),
            server: server.clone(),
            endpoint,
            identity,
            pool_key: hasher.finish(),
        }
    }
}
