//! Opens a worker's connection to one address of a server.

mod servers;
mod sources;

use std::{fmt, io, net::SocketAddr, path::PathBuf};

use phasegate_budget::descriptors;
use phasegate_net::{Stream, TlsClient, Wire, dial, tune};
pub use servers::{Server, ServerUrl};
pub use sources::SourceAddresses;
use tokio::net::TcpSocket;

use crate::protocol::Protocol;

/// Where a connection goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// Connects, from one of `sources` if there are any, and shakes hands with the named host if `tls` is given.
    pub(crate) async fn connect_from(
        &self,
        sources: Option<&SourceAddresses>,
        tls: Option<(&TlsClient, &str)>,
        protocol: Protocol,
    ) -> io::Result<Wire> {
        let wire = Wire::new(match self {
            Self::Tcp(address) => {
                let stream = match sources {
                    Some(sources) => sources.connect(*address).await?,
                    None => new_socket(*address)?.connect(*address).await?,
                };
                tune((&stream).into())?;
                Stream::tcp(stream.into_std()?.into())?
            }
            Self::Unix(path) => Stream::connect_unix(path)?,
        });
        match tls {
            Some((tls, host)) => handshake(tls, wire, host, protocol).await,
            None => Ok(wire),
        }
    }

    /// Connects to whichever of a name's `addresses` answers first, preferring the earlier ones.
    pub async fn connect_to_any(addresses: &[Self], sources: Option<&SourceAddresses>) -> io::Result<Wire> {
        dial::race(addresses.iter().map(|it| it.connect_from(sources, None, Protocol::Http1)).collect()).await
    }

    /// The same machine at `port`, if that is given.
    pub(crate) fn with_port(&self, port: Option<u16>) -> Self {
        match (self, port) {
            (Self::Tcp(address), Some(port)) => Self::Tcp((address.ip(), port).into()),
            _ => self.clone(),
        }
    }

    pub fn is_at(&self, ip: std::net::IpAddr) -> bool {
        matches!(self, Self::Tcp(address) if address.ip() == ip)
    }
}

/// For a connection to `address`. It fails rather than take a descriptor from the reserve.
fn new_socket(address: SocketAddr) -> io::Result<TcpSocket> {
    descriptors::admit(if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?)
}

/// Shakes hands with `host`, which must agree to `protocol`.
pub async fn handshake(tls: &TlsClient, wire: Wire, host: &str, protocol: Protocol) -> io::Result<Wire> {
    let offered = if protocol == Protocol::Http2 { "h2" } else { "http/1.1" };
    let stream = tls.connect(wire, host, Some(offered)).await?;
    if protocol == Protocol::Http2 && stream.get_ref().1.alpn_protocol() != Some(b"h2") {
        return Err(io::Error::other("the server does not offer HTTP/2"));
    }
    Ok(Wire::new(Stream::Tls(Box::new(stream.into()))))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// Asks the system's resolver. The answer is sorted, so that a rotating one does not look like a change.
pub(crate) async fn resolve(host: &str, port: u16) -> io::Result<Vec<Address>> {
    let mut addresses: Vec<_> = dial::resolve(host, port).await?.into_iter().map(Address::Tcp).collect();
    addresses.sort();
    addresses.dedup();
    addresses.truncate(MAX_ADDRESSES);
    Ok(addresses)
}

const MAX_ADDRESSES: usize = 256;
