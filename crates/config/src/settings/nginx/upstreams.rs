//! The upstreams of an nginx.conf: one for each way in which a pass reaches a group of servers.

use std::{sync::Arc, time::Duration};

use phasegate_module::{
    Text,
    config::ConfigError,
    host::{Chosen, Destination},
};
use phasegate_net::TlsClient;
use phasegate_nginx_conf::{self as conf, Group, Member, MemberAddress, PassUrl};
use phasegate_upstream::{
    Balance, Lifetime, NginxBalance, NginxMethod, NginxServer, PassiveHealth, Protocol, ProxyVersion,
    RetryOn, Server, ServerUrl, SourceAddresses, TcpUpstream, Upstream, UpstreamStats,
};

use super::NginxSettings;
use crate::source::digest;

/// What all upstreams that are made of one group have in common.
pub(super) struct SharedGroup {
    name: String,
    method: NginxMethod,
    members: Vec<(Member, Arc<NginxServer>)>,
    keepalive: usize,
    keepalive_timeout: Duration,
    lifetime: Lifetime,
}

impl SharedGroup {
    pub(super) fn of(group: &Group) -> Self {
        let with_state = |(position, member): (usize, &Member)| {
            let shared = NginxServer {
                position,
                written: member.written.clone(),
                is_down: member.is_down,
                max_connections: member.max_connections,
                health: PassiveHealth::new(member.max_fails, member.fail_timeout),
                endpoints: Default::default(),
            };
            (member.clone(), shared.into())
        };
        Self {
            name: group.name.clone(),
            method: match group.balance {
                conf::Balance::RoundRobin => NginxMethod::RoundRobin,
                conf::Balance::LeastLoaded => NginxMethod::LeastLoaded,
                conf::Balance::Random => NginxMethod::Random,
                conf::Balance::RandomTwo => NginxMethod::RandomTwo,
                conf::Balance::ByAddress => NginxMethod::ByAddress,
                conf::Balance::ByKey { is_consistent: false, .. } => NginxMethod::ByKey,
                conf::Balance::ByKey { is_consistent: true, .. } => NginxMethod::ByConsistentKey,
            },
            members: group.members.iter().enumerate().map(with_state).collect(),
            keepalive: group.keepalive,
            keepalive_timeout: group.keepalive_timeout,
            lifetime: Lifetime { requests: group.keepalive_requests, time: group.keepalive_time },
        }
    }
}

impl NginxSettings {
    /// Those that the file names. They have no members yet.
    pub(in crate::settings) fn upstreams(
        &self,
        stats_for: &mut dyn FnMut(&str) -> Arc<UpstreamStats>,
    ) -> Result<Vec<Upstream>, ConfigError> {
        let build = |route: &conf::Route| {
            let group = &self.groups[route.group];
            self.upstream(
                route.name.clone(),
                group,
                route.transport,
                route.tls_name.as_deref(),
                stats_for(&route.name),
            )
        };
        self.conf().routes.iter().map(build).collect()
    }

    /// The one that variables have chosen.
    pub fn chosen_upstream(&self, chosen: &Chosen) -> Result<Upstream, ConfigError> {
        let url = PassUrl { host: chosen.host.to_string(), ..PassUrl::default() };
        // NGINX remembers no failure of such a server.
        let member = Member { max_fails: 0, ..Member::at(url.member_address(chosen.port)) };
        let alone = Group::new(chosen.host.to_string(), vec![member]);
        let alone = SharedGroup::of(&alone);
        let group = chosen.group.map_or(&alone, |at| &self.groups[at]);
        let name = Destination::Chosen(chosen.clone().into()).name();
        self.upstream(
            name,
            group,
            chosen.transport,
            chosen.tls_name.as_deref(),
            UpstreamStats::new(self.workers).into(),
        )
    }

    fn upstream(
        &self,
        name: Text,
        group: &SharedGroup,
        at: usize,
        tls_name: Option<&str>,
        stats: Arc<UpstreamStats>,
    ) -> Result<Upstream, ConfigError> {
        let transport = &self.conf().transports[at];
        let server = |(member, shared): &(Member, Arc<NginxServer>)| {
            let url = match (&member.address, tls_name) {
                (MemberAddress::Unix(_), Some(_)) => {
                    return Err(ConfigError::new(format!("{name}: TLS to a Unix socket is not supported")));
                }
                (MemberAddress::Unix(path), None) => ServerUrl::Unix(self.conf().prefix.join(path)),
                (MemberAddress::Host(host, port), Some(_)) => {
                    ServerUrl::Network(format!("https://{host}:{port}").parse()?)
                }
                (MemberAddress::Host(host, port), None) => {
                    let url = format!("http://{host}:{port}").parse()?;
                    if matches!(transport.protocol, conf::Protocol::Http | conf::Protocol::Grpc) {
                        ServerUrl::Network(url)
                    } else {
                        ServerUrl::Tcp(url)
                    }
                }
            };
            Ok(Server {
                url,
                weight: member.weight,
                is_backup: member.is_backup,
                nginx: Some(shared.clone()),
            })
        };
        let tls = |tls_name: &str| {
            let shared = &self.tls_clients[at];
            let host = tls_name
                .rsplit_once(':')
                .filter(|(_, port)| !port.contains(']'))
                .map_or(tls_name, |(host, _)| host);
            let server_name = host.trim_matches(['[', ']']).to_owned().try_into().ok();
            if server_name.is_none() && transport.tls.verifies {
                return Err(ConfigError::new(format!(
                    "{name}: no certificate can be for the name {tls_name:?}"
                )));
            }
            Ok(TlsClient { config: shared.config.clone(), server_name, id: digest((shared.id, tls_name)) })
        };
        let has_retries = transport.retries_errors
            || transport.retries_timeouts
            || transport.retries_invalid_heads
            || !transport.retried_statuses.is_empty();
        Ok(Upstream {
            servers: group.members.iter().map(server).collect::<Result<_, _>>()?,
            folder: None,
            protocol: match transport.protocol {
                conf::Protocol::Http | conf::Protocol::Tcp => Protocol::Http1,
                conf::Protocol::Grpc => Protocol::Http2,
                conf::Protocol::FastCgi => Protocol::FastCgi,
                conf::Protocol::Uwsgi => Protocol::Uwsgi,
            },
            tcp: (transport.protocol == conf::Protocol::Tcp).then(|| TcpUpstream {
                proxy_protocol: transport.sends_proxy_header.then_some(ProxyVersion::V1),
                idle_timeout: transport.read_timeout,
                is_udp: false,
                responses: transport.responses,
            }),
            tls: tls_name.map(tls).transpose()?,
            sources: transport.source.map(SourceAddresses::of_one),
            balance: Balance::AsNginx(NginxBalance {
                group: group.name.clone(),
                method: group.method,
                retries_errors: transport.retries_errors,
                retries_invalid_heads: transport.retries_invalid_heads,
                retries_any_method: transport.retries_any_method,
                retries_within: transport.retries_within,
            }),
            connect_timeout: transport.connect_timeout,
            header_timeout: transport.read_timeout,
            idle_timeout: transport.read_timeout,
            keepalive_timeout: group.keepalive_timeout,
            lifetime: Some(group.lifetime),
            keepalive_connections: if transport.protocol == conf::Protocol::FastCgi
                && !transport.keeps_gateway
            {
                0
            } else {
                group.keepalive
            },
            retries: if has_retries { transport.tries.wrapping_sub(1).min(MAX_RETRIES) } else { 0 },
            // NGINX has no budget.
            retry_budget: MAX_RETRIES as f64,
            retry_on: RetryOn {
                statuses: transport.retried_statuses.clone(),
                timeout: transport.retries_timeouts,
            },
            buffers_requests: transport.buffers_requests,
            // Each response's draft says whether it is.
            buffers_responses: true,
            max_rate: 0,
            max_rate_after: 0,
            variables: Vec::new(),
            dns_refresh: Duration::from_secs(10),
            passive_health: PassiveHealth::default(),
            health_check: None,
            on_demand: None,
            members: Default::default(),
            stats,
            name,
        })
    }
}

const MAX_RETRIES: usize = 100;
