//! The config of TCP and UDP upstreams.

use std::time::Duration;

use phasegate_config_reader::Bounded;
use phasegate_engine::config::Node;
use phasegate_module::config::ConfigError;
use phasegate_upstream::{Balance, HashKey, ServerUrl, TcpUpstream, Upstream};

use super::upstream_keys::UpstreamProtocol;

/// What only a TCP upstream has, if `upstream` is one. `table` is its own.
pub(super) fn upstream(table: Node<'_>, upstream: &Upstream) -> Result<Option<TcpUpstream>, ConfigError> {
    let error_at = |key, message: &str| table.child(key).unwrap_or(table).spot().error(message);
    let has = |fits: fn(&ServerUrl) -> bool| upstream.servers.iter().any(|server| fits(&server.url));

    let protocol = table.child("protocol").map(Node::read::<UpstreamProtocol>).transpose()?;
    if has(|url| matches!(url, ServerUrl::Udp(_))) {
        return udp_upstream(table, upstream).map(Some);
    }
    if table.child("responses").is_some() {
        return Err(error_at("responses", "only an upstream with udp:// servers counts responses"));
    }
    let is_tcp = protocol == Some(UpstreamProtocol::Tcp) || has(|url| matches!(url, ServerUrl::Tcp(_)));
    if !is_tcp || upstream.protocol.is_gateway() {
        return match table.child("proxy_protocol") {
            Some(unused) => Err(unused
                .spot()
                .error("only an upstream with tcp:// servers and no other protocol gets a PROXY header")),
            None => Ok(None),
        };
    }
    if protocol.is_some_and(|protocol| protocol != UpstreamProtocol::Tcp) {
        return Err(error_at(
            "protocol",
            r#"tcp:// servers get bytes as they come; write "tcp", "fastcgi" or "uwsgi", or leave this out"#,
        ));
    }
    if has(|url| !matches!(url, ServerUrl::Tcp(_) | ServerUrl::Unix(_))) {
        return Err(error_at("servers", "every server of a TCP upstream must start with tcp:// or unix:"));
    }
    if matches!(&upstream.balance, Balance::Rendezvous(key) if !matches!(key, HashKey::Ip | HashKey::Host)) {
        return Err(error_at(
            "hash_by",
            r#"a TCP connection can be hashed by "ip", or by "host" for its SNI"#,
        ));
    }
    refuse_other_keys(table, UPSTREAM_KEYS, "TCP")?;
    table.child("health_check").map_or(Ok(()), |check| refuse_other_keys(check, HEALTH_CHECK_KEYS, "TCP"))?;
    Ok(Some(TcpUpstream {
        proxy_protocol: table.child("proxy_protocol").map(Node::read).transpose()?,
        idle_timeout: table.child("idle_timeout").map_or(IDLE_TIMEOUT, |_| upstream.idle_timeout),
        is_udp: false,
        responses: None,
    }))
}

fn udp_upstream(table: Node<'_>, upstream: &Upstream) -> Result<TcpUpstream, ConfigError> {
    let error_at = |key, message: &str| Err(table.child(key).unwrap_or(table).spot().error(message));
    refuse_other_keys(table, UDP_KEYS, "UDP")?;
    if !upstream.servers.iter().all(|server| matches!(server.url, ServerUrl::Udp(_))) {
        return error_at("servers", "every server of a UDP upstream must start with udp://");
    }
    if matches!(&upstream.balance, Balance::Rendezvous(key) if !matches!(key, HashKey::Ip)) {
        return error_at("hash_by", r#"a UDP flow can only be hashed by "ip""#);
    }
    if let Some(check) = table.child("health_check") {
        refuse_other_keys(check, HEALTH_CHECK_KEYS, "UDP")?;
        if check.child("port").is_none() {
            return error_at("health_check", r#"a check connects by TCP; say to which "port""#);
        }
    }
    let responses = table.child("responses").map(Node::read::<Bounded<1, 1000>>).transpose()?;
    Ok(TcpUpstream {
        proxy_protocol: None,
        idle_timeout: table.child("idle_timeout").map_or(UDP_IDLE_TIMEOUT, |_| upstream.idle_timeout),
        is_udp: true,
        responses: responses.map(Bounded::get),
    })
}

fn refuse_other_keys(table: Node<'_>, keys: &[&str], kind: &str) -> Result<(), ConfigError> {
    match table.entries()?.find(|(key, _)| !keys.iter().any(|known| key.eq_ignore_ascii_case(known))) {
        Some((key, _)) => Err(key.error(format!("{:?} has no use in a {kind} upstream", *key))),
        None => Ok(()),
    }
}

/// Pooled database connections and shells sit idle for long, and TCP keepalive finds the peers that vanish.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
const UPSTREAM_KEYS: &[&str] = &[
    "servers",
    "zones",
    "protocol",
    "proxy_protocol",
    "balance",
    "hash_by",
    "source_addresses",
    "connect_timeout",
    "idle_timeout",
    "retries",
    "retry_budget",
    "dns_refresh",
    "passive_health",
    "health_check",
];
/// Clients that keep a flow open through a NAT send more often than this.
const UDP_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const UDP_KEYS: &[&str] = &[
    "servers",
    "zones",
    "balance",
    "hash_by",
    "idle_timeout",
    "responses",
    "retries",
    "retry_budget",
    "dns_refresh",
    "passive_health",
    "health_check",
];
const HEALTH_CHECK_KEYS: &[&str] = &["port", "interval", "timeout", "failures", "passes"];
