//! `[legacy]` and `[cohorts]`.

use std::{net::SocketAddr, sync::Arc};

use phasegate_config_reader::Timeout;
use phasegate_engine::{Share, Zone, config::Node, networks::Network};
use phasegate_http_head::Known;
use phasegate_module::{
    HeaderName,
    config::{ConfigError, Spanned},
};
use phasegate_upstream::{
    Address, ClientAddress, Legacy, Server, ServerUrl, SourceAddresses, Upstream, UpstreamStats,
};
use serde::Deserialize;

use super::{
    Settings,
    cohorts::{Cohort, CohortMembers},
    tls::client::UpstreamTlsConfig,
    upstreams::UpstreamConfig,
};
use crate::source::Files;

/// The keys of `[legacy]`.
#[derive(Deserialize)]
pub(super) struct LegacyConfig {
    address: Spanned<String>,
    tls_address: Option<Spanned<String>>,
    /// In place of those two, by the addresses of nginx.conf.
    #[serde(default)]
    addresses: std::collections::BTreeMap<Spanned<String>, Spanned<String>>,
    tls: Option<Spanned<UpstreamTlsConfig>>,
    /// Required: each choice needs its own lines in the legacy proxy's config, so no default can be right.
    client_address: Option<Carrier>,
    client_address_header: Option<Spanned<HeaderName>>,
    upstream_status_header: Option<HeaderName>,
    connect_timeout: Option<Timeout>,
    /// For the head, and between two bytes. A day unless given: the legacy proxy keeps its own timeouts.
    timeout: Option<Timeout>,
    keepalive_timeout: Option<Timeout>,
    source_addresses: Option<Spanned<Vec<Spanned<String>>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Carrier {
    None,
    ProxyProtocol,
    Header,
}

/// What the legacy proxy's addresses are called among the upstreams, whose pools, name resolution and metrics
/// they share. No zone can name them.
pub(crate) const RESERVED_PREFIX: char = '@';

impl LegacyConfig {
    pub(crate) fn build(
        self,
        files: &Files,
        listeners: &[phasegate_restart::Listener],
        nginx: Option<&phasegate_nginx_conf::Conf>,
        stats_for: &mut dyn FnMut(&str) -> Arc<UpstreamStats>,
    ) -> Result<Legacy, ConfigError> {
        let mut upstream = |name: &str, written: &Spanned<String>| -> Result<Arc<Upstream>, ConfigError> {
            let text = match written.trim() {
                text if text.contains("://") || text.starts_with("unix:") => text.into(),
                port if port.starts_with(':') => format!("http://127.0.0.1{port}"),
                authority => format!("http://{authority}"),
            };
            let url = ServerUrl::try_from(text).map_err(|error| error.at(written))?;
            if let ServerUrl::Tcp(_) | ServerUrl::Udp(_) = url {
                return Err(written.error("the legacy proxy gets requests; write http:// or https://"));
            }
            let tls = url
                .is_secure()
                .then(|| self.tls.as_deref().unwrap_or(&UpstreamTlsConfig::default()).build(files));
            let timeouts = [self.connect_timeout, self.timeout, self.keepalive_timeout];
            let config = UpstreamConfig::for_legacy(Spanned::new(Server::at(url), written.span()), timeouts);
            let upstream = config.build_with(
                name,
                stats_for(name),
                &|path| files.path(path),
                tls.transpose().map_err(|error| error.at(written))?,
            )?;
            let sources = SourceAddresses::build(self.source_addresses.as_ref(), &upstream.servers)?;
            let upstream = Upstream { sources, ..upstream };
            let address = upstream.servers[0].url.fixed_address();
            match listeners
                .iter()
                .find(|listener| address.as_ref().is_some_and(|it| reaches(it, &listener.address)))
            {
                Some(own) => {
                    Err(written
                        .error(format!("this is our own listener {:?}, so requests would loop", own.name)))
                }
                None => Ok(Arc::new(upstream)),
            }
        };
        let plain = upstream("@legacy", &self.address)?;
        let secure = self.tls_address.as_ref().map(|address| upstream("@legacy_tls", address)).transpose()?;
        let mut by_address = Vec::new();
        for (name, address) in &self.addresses {
            let at = nginx
                .and_then(|conf| super::nginx::address_in(conf, name))
                .ok_or_else(|| name.error("no server of nginx.conf listens there"))?;
            by_address.push((at, upstream(&format!("@legacy:{}", **name), address)?));
        }
        let others = by_address.iter().map(|(_, upstream)| upstream);
        let has_tls = secure.iter().chain([&plain]).chain(others).any(|it| it.tls.is_some());
        if let Some(unused) = self.tls.as_ref().filter(|_| !has_tls) {
            return Err(unused.error("tls has no use here: neither address starts with https://"));
        }
        let carrier = self.client_address.ok_or_else(|| no_carrier(files).at(&self.address))?;
        let client_address = match (carrier, self.client_address_header) {
            (Carrier::Header, Some(name)) if has_another_use(&name) => {
                return Err(name.error(format!("{} cannot carry the client's address", name.as_str())));
            }
            (Carrier::Header, name) => ClientAddress::Header(
                name.map_or(HeaderName::from_static("X-Forwarded-For"), Spanned::into_inner),
            ),
            (_, Some(unused)) => return Err(unused.error(r#"this needs client_address = "header""#)),
            (Carrier::ProxyProtocol, None) => ClientAddress::ProxyProtocol,
            (Carrier::None, None) => ClientAddress::Untold,
        };
        Ok(Legacy {
            plain,
            secure,
            by_address,
            client_address,
            upstream_status_header: self.upstream_status_header,
        })
    }
}

fn no_carrier(files: &Files) -> ConfigError {
    let (place, [proxy_protocol, header, none]) = match files.is_on_disk() {
        true => ("under [legacy]", CARRIERS.map(|carrier| format!("client_address = {carrier:?}"))),
        false => ("to the command", CARRIERS.map(|carrier| format!("--client-address {carrier}"))),
    };
    ConfigError::new(format!(
        "say how the legacy proxy learns each client's address, by adding one of these {place}:\n\
         {proxy_protocol}: NGINX needs `proxy_protocol` on its `listen` line, `set_real_ip_from` with our address, \
         and `real_ip_header proxy_protocol`\n\
         {header}: NGINX needs `set_real_ip_from` with our address, and `real_ip_header X-Forwarded-For`\n\
         {none}: NGINX needs nothing, but takes every client for us, so `allow 127.0.0.1` admits everyone"
    ))
}

const CARRIERS: [&str; 3] = ["proxy_protocol", "header", "none"];

/// Whether replacing this header would change where a request goes or ends.
fn has_another_use(name: &HeaderName) -> bool {
    use Known::{Connection, ContentLength, Host, TransferEncoding, XForwardedProto};
    let known = Known::find(name.as_str().replace('_', "-").as_bytes());
    matches!(known, Some(Connection | ContentLength | Host | TransferEncoding | XForwardedProto))
}

fn reaches(address: &Address, listener: &phasegate_restart::Address) -> bool {
    let covers = |own: &SocketAddr, to: &SocketAddr| {
        let takes_any = own.ip().is_unspecified() && (own.is_ipv6() || to.is_ipv4());
        own.port() == to.port() && (own.ip() == to.ip() || (takes_any && to.ip().is_loopback()))
    };
    match (address, listener) {
        (Address::Tcp(to), phasegate_restart::Address::Tcp(own)) => covers(own, to),
        (Address::Unix(to), phasegate_restart::Address::Unix(own)) => to == own,
        _ => false,
    }
}

/// The keys of `[cohorts.NAME]`.
#[derive(Deserialize)]
pub(super) struct CohortConfig {
    /// The percentage that Phasegate takes.
    share: Share,
    #[serde(default)]
    by: Unit,
    /// Zones and client addresses that it always takes, and that it never does. The latter wins.
    #[serde(default)]
    opt_in: Vec<Spanned<String>>,
    #[serde(default)]
    opt_out: Vec<Spanned<String>>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Unit {
    #[default]
    Zone,
    Client,
}

impl CohortConfig {
    pub(crate) fn build(self) -> Result<Cohort, ConfigError> {
        let opt_in = members(self.opt_in)?;
        let opt_out = members(self.opt_out)?;
        Ok(Cohort { share: self.share, is_by_client: self.by == Unit::Client, opt_in, opt_out })
    }
}

/// A zone's cohort must be described: a misspelt one would otherwise take all of the zone's traffic.
pub(crate) fn check_cohort(zone: &Zone, table: Node<'_>, settings: &Settings) -> Result<(), ConfigError> {
    let named = zone.migration.as_ref().and_then(|migration| migration.cohort.as_ref());
    let Some(name) = named.filter(|name| !settings.has_cohort(name)) else { return Ok(()) };
    let unknown = ConfigError::unknown("cohort", name, settings.cohorts.keys().map(String::as_str));
    Err(table.child("cohort").unwrap_or(table).spot().error(format!(
        "{unknown}\nif the name is right, write share = 100 under [cohorts.{name}] in the main file; a share that \
         `phasegate cohort` has set still counts over that"
    )))
}

fn members(list: Vec<Spanned<String>>) -> Result<CohortMembers, ConfigError> {
    let mut members = CohortMembers::default();
    for entry in list {
        let is_meant_as_address =
            entry.contains(['/', ':']) || entry.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        match Network::try_from(entry.to_string()) {
            Ok(_) if members.networks.len() >= MAX_NETWORKS => {
                return Err(entry.error(format!("a list may have {MAX_NETWORKS} addresses")));
            }
            Ok(network) => members.networks.push(network.0),
            Err(why) if is_meant_as_address && entry.contains(['.', '/', ':']) => {
                return Err(entry.error(why));
            }
            Err(_) => _ = members.zones.insert(entry.into_inner()),
        }
    }
    Ok(members)
}

/// They are tried one by one.
const MAX_NETWORKS: usize = 1000;
