//! Who the client is, by `set_real_ip_from` and its kin.

use std::net::{IpAddr, SocketAddr};

use phasegate_module::host::Exchange;
use phasegate_nginx_conf::{Peers, RealIp};

use crate::Nginx;

#[derive(Clone, Copy, Default)]
pub(crate) struct Client {
    /// `None` on a Unix socket. A port of zero is not known.
    pub(crate) address: Option<SocketAddr>,
    /// A trusted proxy has named it.
    is_vouched: bool,
}

impl Nginx {
    /// The client's address, if a proxy that this server trusts has named it.
    pub fn vouched_client(&self, exchange: &Exchange) -> Option<IpAddr> {
        let mut client = Client::of(exchange);
        client.see_through(&self.server().scope().access.real_ip, exchange);
        client.ip().filter(|_| client.is_vouched)
    }
}

impl Client {
    pub(crate) fn of(exchange: &Exchange) -> Self {
        Self { address: exchange.link.as_ref().and_then(|link| link.remote), is_vouched: false }
    }

    pub(crate) fn ip(&self) -> Option<IpAddr> {
        self.address.map(|address| address.ip().to_canonical())
    }

    #[inline]
    pub(crate) fn see_through(&mut self, settings: &RealIp, exchange: &Exchange) {
        let is_trusted = |ip| settings.trusted.iter().any(|peers| has(peers, ip));
        if self.is_vouched || !is_trusted(self.ip()) {
            return;
        }
        let headers = &exchange.request.headers;
        let named = match settings.header.as_deref().unwrap_or("X-Real-IP") {
            "proxy_protocol" => exchange.link.as_ref().and_then(|link| Some(link.proxied?[0])),
            name => {
                let most = if name.eq_ignore_ascii_case("X-Forwarded-For") { usize::MAX } else { 1 };
                forwarded(headers.all(name).take(most), |ip| settings.is_recursive && is_trusted(Some(ip)))
            }
        };
        if named.is_some() {
            *self = Self { address: named, is_vouched: true };
        }
    }
}

/// The last address in `lines`, or the one before it for as long as `looks_past` holds.
pub(crate) fn forwarded<'a>(
    lines: impl Iterator<Item = &'a [u8]>,
    looks_past: impl Fn(IpAddr) -> bool,
) -> Option<SocketAddr> {
    let items: Vec<_> = lines
        .flat_map(|line| line.split(|byte| b", ".contains(byte)))
        .filter(|item| !item.is_empty())
        .collect();
    let mut found = None;
    for address in items.into_iter().rev().map_while(parse) {
        found = Some(address);
        if !looks_past(address.ip().to_canonical()) {
            break;
        }
    }
    found
}

fn parse(item: &[u8]) -> Option<SocketAddr> {
    let text = str::from_utf8(item).ok()?;
    text.parse::<IpAddr>().map(|ip| (ip, 0).into()).or_else(|_| text.parse()).ok()
}

/// `ip` is `None` for a Unix socket.
pub(crate) fn has(peers: &Peers, ip: Option<IpAddr>) -> bool {
    match peers {
        Peers::All => true,
        Peers::Unix => ip.is_none(),
        Peers::Network(network) => ip.is_some_and(|ip| network.contains(&ip)),
    }
}
