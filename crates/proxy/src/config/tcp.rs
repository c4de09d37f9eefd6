//! The config of TCP upstreams, and how TCP listeners and zones must fit together.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use phasegate_engine::{
    Zone,
    config::{Node, Source},
};
use phasegate_module::{
    Text,
    config::{ConfigError, Url},
};
use serde::Deserialize;

use super::{
    Settings,
    drafter::{Draft, MAX_ERRORS},
    servers::ServerUrl,
    zones::Zones,
};
use crate::upstream::{Balance, HashKey, TcpUpstream, Upstream};

/// An upstream's `protocol`.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(super) enum UpstreamProtocol {
    Http1,
    Http2,
    /// A `tcp://` server implies it; Unix sockets need it said.
    Tcp,
}

/// The address in `tcp://HOST:PORT`. `None` if `text` has another scheme.
pub(super) fn server_address(text: &str) -> Option<Result<Url, ConfigError>> {
    let (_, address) =
        text.trim().split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("tcp"))?;
    let has_port = |url: &Url| url.authority().rsplit_once(':').is_some_and(|(_, port)| !port.contains(']'));
    let url =
        format!("http://{address}").parse().ok().filter(|url: &Url| has_port(url) && url.target() == "/");
    let advice = r#"write a host and a port, like "tcp://10.0.0.7:5432""#;
    Some(url.ok_or_else(|| ConfigError::new(format!("{text:?} is not a valid address; {advice}"))))
}

/// What only a TCP upstream has, if `upstream` is one. `root` is the top table of the main file.
pub(super) fn upstream(root: Node<'_>, upstream: &Upstream) -> Result<Option<TcpUpstream>, ConfigError> {
    let mut tables = root.child("upstreams").map(Node::entries).transpose()?.into_iter().flatten();
    let Some((_, table)) = tables.find(|(name, _)| ***name == *upstream.name) else { return Ok(None) };
    let error_at = |key, message: &str| table.child(key).unwrap_or(table).spot().error(message);
    let has = |fits: fn(&ServerUrl) -> bool| upstream.servers.iter().any(|server| fits(&server.url));

    let protocol = table.child("protocol").map(Node::read::<UpstreamProtocol>).transpose()?;
    if protocol != Some(UpstreamProtocol::Tcp) && !has(|url| matches!(url, ServerUrl::Tcp(_))) {
        return match table.child("proxy_protocol") {
            Some(unused) => {
                Err(unused.spot().error("only an upstream with tcp:// servers gets a PROXY header"))
            }
            None => Ok(None),
        };
    }
    if protocol.is_some_and(|protocol| protocol != UpstreamProtocol::Tcp) {
        return Err(error_at(
            "protocol",
            r#"tcp:// servers get bytes as they come; write "tcp" or leave this out"#,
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
    refuse_other_keys(table, UPSTREAM_KEYS)?;
    table.child("health_check").map_or(Ok(()), |check| refuse_other_keys(check, HEALTH_CHECK_KEYS))?;
    Ok(Some(TcpUpstream {
        proxy_protocol: table.child("proxy_protocol").map(Node::read).transpose()?,
        idle_timeout: table.child("idle_timeout").map_or(IDLE_TIMEOUT, |_| upstream.idle_timeout),
    }))
}

fn refuse_other_keys(table: Node<'_>, keys: &[&str]) -> Result<(), ConfigError> {
    match table.entries()?.find(|(key, _)| !keys.iter().any(|known| key.eq_ignore_ascii_case(known))) {
        Some((key, _)) => Err(key.error(format!("{:?} has no use in a TCP upstream", *key))),
        None => Ok(()),
    }
}

/// The TCP zones that serve, by name.
pub(super) fn zones(zones: &Zones) -> BTreeMap<Text, Arc<Zone>> {
    let serving = super::zones::versions(zones).filter_map(|version| version.tcp_zone());
    serving.map(|zone| (zone.name.clone(), zone.clone())).collect()
}

/// A listener must name a TCP zone. Where that zone is a tenant's to write, a miss is only a warning: removing or
/// changing it must not block every other zone's reload.
pub(super) fn check_listeners(
    settings: &Settings,
    main: &Source,
    draft: &mut Draft,
    warnings: &mut Vec<String>,
) {
    let routes = || settings.listeners.iter().filter_map(|listener| listener.tcp.as_ref());
    let proposed = || draft.proposals.iter().map(|proposal| &proposal.version);
    for name in routes().filter_map(|route| route.zone.as_ref()) {
        let entry = draft.zones.get(name.as_str());
        let kept = || entry?.version.as_ref();
        let problem = match (entry, proposed().find(|zone| **zone.name() == ***name).or_else(kept)) {
            (None, _) => ConfigError::unknown("zone", name, draft.zones.keys().map(|name| &**name)).at(name),
            (_, Some(zone)) if !zone.is_tcp() => name.error(format!(
                r#"the zone {:?} serves HTTP; a listener like this one needs a zone with protocol = "tcp""#,
                **name
            )),
            _ => continue,
        };
        match entry
            .map_or(settings.zones_dir.is_none() && settings.etcd.is_none(), |entry| entry.is_in_main_file)
        {
            true => draft.fatal.push(main.diagnose(&problem)),
            false => warnings.push(format!("{}\nso its connections are closed", main.diagnose(&problem))),
        }
    }
    let is_reached = |zone: &Zone| {
        routes().any(|route| {
            (route.reads_sni && !zone.hosts.is_empty())
                || route.zone.as_ref().is_some_and(|it| ***it == *zone.name)
        })
    };
    let unreached =
        proposed().filter_map(|it| it.tcp_zone()).filter(|zone| !is_reached(zone)).take(MAX_ERRORS);
    warnings.extend(unreached.map(|zone| format!("no listener leads to the TCP zone {:?}", zone.name)));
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
const HEALTH_CHECK_KEYS: &[&str] = &["interval", "timeout", "failures", "passes"];
