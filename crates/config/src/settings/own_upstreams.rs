//! A zone's own `[upstreams]`, and the origins that modules choose.

use std::{net::SocketAddr, sync::Arc};

use phasegate_config_reader::{Node, Shape};
use phasegate_engine::{Zone, own_upstream_name};
use phasegate_module::config::{ConfigError, Spanned, Url};
use phasegate_upstream::{ServerUrl, Upstream};

use super::{Settings, reach, upstream_keys::UpstreamProtocol, upstreams::UpstreamConfig};
use crate::source::ReadSecret;

/// What is behind `Zone::own_upstreams`.
struct OwnUpstreams(Box<[Arc<Upstream>]>);

/// Gives `zone` the upstreams in `table`, which has its keys. Returns the addresses of their servers that take no DNS to find.
pub(crate) fn attach(
    zone: &mut Zone,
    table: Node<'_>,
    workers: usize,
    files: &dyn ReadSecret,
) -> Result<Vec<Spanned<SocketAddr>>, ConfigError> {
    let Some(tables) = table.child("upstreams") else { return Ok(Vec::new()) };
    let mut upstreams = Vec::new();
    let mut addresses = Vec::new();
    for (name, table) in tables.entries()? {
        if upstreams.len() == MAX_UPSTREAMS {
            return Err(name.error(format!("a zone may have {MAX_UPSTREAMS} upstreams of its own")));
        }
        let config = read(table)?;
        for server in config.servers() {
            let known = reach::known_address(server.url.host(), server.url.port());
            addresses.extend(known.map(|address| Spanned::new(address, server.span())));
        }
        let upstream = config.build_on_demand(&own_upstream_name(&zone.name, &name), workers, files);
        upstreams.push(upstream.map_err(|error| error.at(&name))?.into());
    }
    zone.own_upstreams = Some(Arc::new(OwnUpstreams(upstreams.into())));
    Ok(addresses)
}

/// The shape of a zone's `upstreams`.
pub(crate) fn shape() -> Shape {
    Shape::Map(Shape::of::<UpstreamConfig>().keeping(|key| KEYS.contains(&key)).into())
}

fn read(table: Node<'_>) -> Result<UpstreamConfig, ConfigError> {
    let config: UpstreamConfig = table.read()?;
    if let Some((key, _)) =
        table.entries()?.find(|(key, _)| !KEYS.iter().any(|known| key.eq_ignore_ascii_case(known)))
    {
        return Err(key.error(format!("{:?} is only for the upstreams of the main file", *key)));
    }
    let protocol = table.child("protocol").map(Node::read::<Spanned<UpstreamProtocol>>).transpose()?;
    if let Some(other) =
        protocol.filter(|it| !matches!(**it, UpstreamProtocol::Http1 | UpstreamProtocol::Http2))
    {
        return Err(other.error(r#"a zone's own upstream speaks "http1" or "http2""#));
    }
    if let Some(other) = config.servers().iter().find(|server| !matches!(server.url, ServerUrl::Network(_))) {
        return Err(other.error("a zone's own server starts with http:// or https://"));
    }
    match config.servers().get(MAX_SERVERS) {
        Some(extra) => Err(extra.error(format!("a zone's own upstream may have {MAX_SERVERS} servers"))),
        None => Ok(config),
    }
}

impl Settings {
    /// The upstream that the plan of `zone` calls `name`: one of the main file's, or its own.
    #[inline]
    pub fn upstream<'a>(&'a self, zone: Option<&'a Zone>, name: &str) -> Option<&'a Arc<Upstream>> {
        self.upstreams
            .get(name)
            .or_else(|| own_upstreams(zone?).iter().find(|upstream| *upstream.name == *name))
    }

    /// An upstream with the defaults, for the `url` that a module has chosen and that a run calls `name`.
    pub fn chosen_origin(&self, name: &str, url: Url) -> Result<Upstream, ConfigError> {
        UpstreamConfig::of_one(ServerUrl::Network(url)).build_on_demand(name, self.fixed.workers, &NoFiles)
    }
}

/// Those that `zone` brings.
pub fn own_upstreams(zone: &Zone) -> &[Arc<Upstream>] {
    zone.own_upstreams.as_ref().and_then(|own| own.downcast_ref()).map_or(&[], |OwnUpstreams(all)| all)
}

/// For a zone that must do without files.
pub(crate) struct NoFiles;

impl ReadSecret for NoFiles {
    fn read(&self, written: &Spanned<String>) -> Result<bytes::Bytes, ConfigError> {
        Err(written.error("there are no files here"))
    }
}

/// The other keys reach this machine's files and addresses, or need a task for each upstream.
const KEYS: &[&str] = &[
    "servers",
    "protocol",
    "tls",
    "balance",
    "hash_by",
    "connect_timeout",
    "header_timeout",
    "idle_timeout",
    "keepalive_timeout",
    "keepalive_connections",
    "retries",
    "retry_budget",
    "retry_on",
    "buffer_requests",
    "buffer_responses",
    "max_rate",
    "max_rate_after",
    "dns_refresh",
    "passive_health",
];
const MAX_UPSTREAMS: usize = 32;
const MAX_SERVERS: usize = 32;
