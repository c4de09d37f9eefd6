//! Opens a worker's connection to one address of a server.

use std::{fmt, future::poll_fn, io, net::SocketAddr, path::PathBuf};

use phasegate_http_head::{Length, RequestHead, ResponseHead};
use phasegate_http1::Limits;
use tokio::net::{TcpStream, UnixStream};

use super::{Protocol, SourceAddresses, http1::Http1Upstream, http2::Http2Connection};
pub(crate) use crate::dial::TlsClient;
use crate::{
    dial,
    net::{self, Stream, Wire},
    request::Fault,
    side::{Piece, UpstreamSide},
};

/// Where a connection goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Address {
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
                    None => TcpStream::connect(address).await?,
                };
                net::tune((&stream).into())?;
                Stream::tcp(stream.into_std()?.into())?
            }
            Self::Unix(path) => Stream::Unix(UnixStream::connect(path).await?),
        });
        match tls {
            Some((tls, host)) => tls.handshake(wire, host, protocol).await,
            None => Ok(wire),
        }
    }

    /// Connects to whichever of a name's `addresses` answers first, preferring the earlier ones.
    pub(crate) async fn connect_to_any(
        addresses: &[Self],
        sources: Option<&SourceAddresses>,
    ) -> io::Result<Wire> {
        dial::race(addresses.iter().map(|it| it.connect_from(sources, None, Protocol::Http1)).collect()).await
    }

    pub(crate) fn is_at(&self, ip: std::net::IpAddr) -> bool {
        matches!(self, Self::Tcp(address) if address.ip() == ip)
    }
}

impl TlsClient {
    pub(crate) async fn handshake(&self, wire: Wire, host: &str, protocol: Protocol) -> io::Result<Wire> {
        let offered = if protocol == Protocol::Http2 { "h2" } else { "http/1.1" };
        let stream = self.connect(wire, host, Some(offered)).await?;
        if protocol == Protocol::Http2 && stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            return Err(io::Error::other("the server does not offer HTTP/2"));
        }
        Ok(Wire::new(Stream::Tls(Box::new(stream.into()))))
    }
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

/// Sends one request without a body on a connection of its own, and returns the head of the response. With a
/// `max_body` it also reads the body, and fails if that is larger.
pub(crate) async fn exchange_once(
    wire: Wire,
    (protocol, is_secure): (Protocol, bool),
    request: &RequestHead,
    max_body: Option<usize>,
) -> Result<(ResponseHead, Vec<u8>), Fault> {
    let mut upstream: Box<dyn UpstreamSide> = match protocol {
        Protocol::Http1 => Box::new(Http1Upstream::new(wire, request, Length::Empty, Limits::default())),
        Protocol::Http2 => {
            let connection = Http2Connection::open(wire, is_secure).await.map_err(Fault::Connect)?;
            Box::new(connection.send(request, Length::Empty)?)
        }
    };
    poll_fn(|cx| upstream.poll_flush(cx)).await.map_err(Fault::Upstream)?;
    let (mut head, mut body) = (ResponseHead::default(), Vec::new());
    while head.status < 200 {
        poll_fn(|cx| upstream.poll_head(cx, &mut head)).await.map_err(Fault::Upstream)?;
    }
    let Some(max_body) = max_body else { return Ok((head, body)) };
    loop {
        let mut is_end = |piece: Piece<'_>| match piece {
            Piece::Data(data) => {
                body.extend_from_slice(data);
                false
            }
            Piece::End(_) => true,
        };
        if poll_fn(|cx| upstream.poll_piece(cx).map_ok(&mut is_end)).await.map_err(Fault::Upstream)? {
            return Ok((head, body));
        }
        if body.len() > max_body {
            return Err(Fault::BodyTooLarge);
        }
    }
}

const MAX_ADDRESSES: usize = 256;
