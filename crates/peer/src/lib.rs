//! Who is at the other end of a connection, and what its TLS handshake settled.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

pub mod hello;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use phasegate_config::ClientCa;
use phasegate_module::Text;
use phasegate_module::input::Hello;
use phasegate_upstream::PrivateConnections;

/// Who is at the other end of a connection.
#[derive(Clone)]
pub struct Peer {
    /// From the socket or the PROXY header. `None` on a Unix socket.
    pub address: Option<IpAddr>,
    /// The same as text, made once for all its requests.
    pub address_text: Text,
    pub port: u16,
    /// The socket's own peer, whatever a PROXY header says.
    pub socket_address: Option<IpAddr>,
    /// The address that the client connected to. Only looked up for a legacy proxy, a gateway or a TCP listener.
    pub local: Option<SocketAddr>,
    pub private: PrivateConnections,
    pub tls: Option<Arc<TlsSession>>,
    pub probe: Option<Probe>,
    /// Set on a listener of nginx.conf.
    pub link: Option<Arc<phasegate_module::host::Link>>,
    /// With a link, how many requests it has sent. The link cannot count them, as modules may see no atomics.
    pub requests: Option<Arc<std::sync::atomic::AtomicUsize>>,
}

impl Peer {
    /// A peer on a Unix socket has no address, and must not pass for loopback.
    pub const NO_ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::UNSPECIFIED);

    /// One without TLS, that no proxy speaks for.
    pub fn at(remote: Option<SocketAddr>, local: Option<SocketAddr>) -> Self {
        let address = remote.map(|it| it.ip().to_canonical());
        Self {
            address,
            address_text: address.unwrap_or(Self::NO_ADDRESS).to_string().into(),
            port: remote.map_or(0, |it| it.port()),
            socket_address: address,
            local,
            private: PrivateConnections::default(),
            tls: None,
            probe: None,
            link: None,
            requests: None,
        }
    }

    /// Whether `address` is the one that it connected to, and so this machine's.
    pub fn is_local(&self, address: IpAddr) -> bool {
        self.local.is_some_and(|local| local.ip().to_canonical() == address)
    }
}

/// A process's request to itself, before it takes traffic. It is not logged or counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    /// Runs the phases, and pretends that the upstream answered.
    Phases,
    /// Goes all the way.
    Upstream,
}

/// What a client's handshake settled.
#[derive(Clone, Default)]
pub struct TlsSession {
    /// The name that it asked for, in normal form. Empty if it gave none.
    pub server_name: String,
    /// Whose certificates it was asked for.
    pub client_ca: Option<u128>,
    /// The SHA-256 of the certificate that it proved to hold.
    pub certificate: Option<Text>,
    /// Over QUIC, all that it sent. On a listener of nginx.conf, nobody has judged them yet.
    pub chain: Vec<Vec<u8>>,
    pub chose_http2: bool,
    /// It came by TCP, to a listener that also speaks HTTP/3.
    pub could_use_http3: bool,
    /// Set if any zone reads it.
    pub hello: Option<Arc<Hello>>,
}

impl TlsSession {
    /// What a handshake would settle with the authority of the zone for `server_name`, unless it would fail.
    pub fn assumed(server_name: String, ca: Option<&ClientCa>, certificate: Option<Text>) -> Option<Self> {
        let certificate = certificate.filter(|_| ca.is_some());
        let is_let_in = certificate.is_some() || ca.is_none_or(|ca| ca.is_optional);
        is_let_in.then(|| Self { server_name, client_ca: ca.map(|ca| ca.id), certificate, ..Self::default() })
    }

    /// The client's certificate, if the handshake checked it the way that the zone for `host` demands. A
    /// handshake for another name did not: the client must connect again (RFC 9110 §15.5.20).
    pub fn certificate_for(&self, host: &str, ca: &ClientCa) -> Result<Option<Text>, u16> {
        let is_same_name = self.server_name.is_empty() || self.server_name == host;
        if is_same_name && self.client_ca == Some(ca.id) { Ok(self.certificate.clone()) } else { Err(421) }
    }
}
