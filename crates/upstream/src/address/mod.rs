//! Opens a worker's connection to one address of a server.

mod servers;
mod sources;

use std::{fmt, io, net::SocketAddr, path::PathBuf};

use phasegate_budget::descriptors;
use phasegate_net::{Stream, TlsClient, Wire, dial, hold_acknowledgements, tune};
use rustix::io::Errno;
pub use servers::{Server, ServerUrl};
use socket2::{Domain, Socket, Type};
pub use sources::SourceAddresses;
use tokio::net::TcpStream;

use crate::protocol::Protocol;

/// Where a connection goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// Who is sure to send first on a new connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FirstWord {
    /// A request follows at once, and ends the TCP handshake too. That saves a packet.
    Ours,
    Unknown,
}

impl Address {
    /// Connects, from one of `sources` if there are any.
    pub(crate) async fn connect_from(
        &self,
        sources: Option<&SourceAddresses>,
        first_word: FirstWord,
    ) -> io::Result<Wire> {
        let address = match self {
            Self::Tcp(address) => *address,
            Self::Unix(path) => return Stream::connect_unix(path).map(Wire::new),
        };
        let socket = match sources {
            Some(sources) => sources.connect(address, first_word).await?,
            None => connect(new_socket(address, first_word)?, address).await?,
        };
        let stream = Stream::tcp(socket.into())?;
        Ok(match first_word {
            FirstWord::Ours => Wire::holding_acknowledgements(stream),
            FirstWord::Unknown => Wire::new(stream),
        })
    }

    /// Connects to whichever of a name's `addresses` answers first, preferring the earlier ones.
    pub async fn connect_to_any(addresses: &[Self], sources: Option<&SourceAddresses>) -> io::Result<Wire> {
        dial::race(addresses.iter().map(|it| it.connect_from(sources, FirstWord::Unknown)).collect()).await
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
fn new_socket(address: SocketAddr, first_word: FirstWord) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    let socket = descriptors::admit(socket)?;
    tune((&socket).into())?;
    if first_word == FirstWord::Ours {
        hold_acknowledgements(&socket, true);
    }
    Ok(socket)
}

async fn connect(socket: Socket, address: SocketAddr) -> io::Result<Socket> {
    match socket.connect(&address.into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => return Err(error),
        // A server on this machine has answered by the time that the call returns.
        _ if socket.peer_addr().is_ok() => return Ok(socket),
        _ => {}
    }
    let stream = TcpStream::from_std(socket.into())?;
    stream.writable().await?;
    stream.take_error()?.map_or_else(|| stream.into_std().map(Socket::from), Err)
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
