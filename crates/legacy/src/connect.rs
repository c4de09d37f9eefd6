//! The connections to the legacy proxy, and how each request tells it the client's address.

use std::{
    future::poll_fn,
    hash::{Hash, Hasher},
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use phasegate_net::Wire;
use phasegate_upstream::{Address, ClientAddress, Legacy, Member, Protocol, Slot, Upstream, handshake};
use siphasher::sip::SipHasher13;

use phasegate_peer::Peer;

/// One request's way to the legacy proxy.
pub struct Route<'a> {
    legacy: &'a Legacy,
    upstream: &'a Upstream,
    member: &'a Member,
    peer: &'a Peer,
    client: IpAddr,
    /// Equal for routes whose connections are interchangeable.
    key: u64,
}

impl<'a> Route<'a> {
    #[inline]
    pub fn new(
        legacy: &'a Legacy,
        upstream: &'a Upstream,
        member: &'a Member,
        peer: &'a Peer,
        client: IpAddr,
    ) -> Route<'a> {
        let mut route = Route { legacy, upstream, member, peer, client, key: member.pool_key };
        if route.is_private() || upstream.tls.is_some() {
            let mut hasher = SipHasher13::new();
            (route.key, route.server_name(), route.is_private().then_some(client)).hash(&mut hasher);
            route.key = hasher.finish();
        }
        route
    }

    #[inline]
    pub fn slot(&self) -> Slot {
        Slot { key: self.key, owner: self.is_private().then(|| self.peer.private.clone()) }
    }

    pub async fn connect(&self) -> io::Result<Wire> {
        // The legacy proxy is one server, so the other members are further addresses of its name.
        let members = self.upstream.members.load_full();
        let mut addresses: Vec<_> = members.list.iter().map(|it| it.endpoint.address.clone()).collect();
        addresses.retain(|address| *address != self.member.endpoint.address);
        addresses.insert(0, self.member.endpoint.address.clone());
        let mut wire = Address::connect_to_any(&addresses, self.upstream.sources.as_ref()).await?;
        if self.has_proxy_header() {
            wire.output().extend_from_slice(self.proxy_header().as_bytes());
        }
        let Some(tls) = &self.upstream.tls else { return Ok(wire) };
        poll_fn(|cx| wire.poll_send(cx)).await?;
        handshake(tls, wire, self.server_name(), Protocol::Http1).await
    }

    fn is_private(&self) -> bool {
        self.has_proxy_header() || self.peer.private.is_signed_in()
    }

    fn has_proxy_header(&self) -> bool {
        matches!(self.legacy.client_address, ClientAddress::ProxyProtocol)
    }

    /// The client's own SNI, by which the legacy proxy chooses its certificate and settings.
    fn server_name(&self) -> &str {
        let asked = self.peer.tls.as_ref().map(|tls| &*tls.server_name).filter(|name| !name.is_empty());
        asked.unwrap_or(self.member.server.url.host())
    }

    /// Version 1, which every proxy that knows the protocol reads.
    fn proxy_header(&self) -> String {
        let port = if self.peer.address == Some(self.client) { self.peer.port } else { 0 };
        let local = self.peer.local.unwrap_or(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)));

        // Both addresses must be of one family, and the client's is the one that matters.
        let addresses = match (self.client, local.ip().to_canonical()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => format!("TCP4 {from} {to}"),
            (IpAddr::V4(from), IpAddr::V6(_)) => format!("TCP4 {from} 0.0.0.0"),
            (from, IpAddr::V4(_)) => format!("TCP6 {from} ::"),
            (from, to) => format!("TCP6 {from} {to}"),
        };
        format!("PROXY {addresses} {port} {}\r\n", local.port())
    }
}
