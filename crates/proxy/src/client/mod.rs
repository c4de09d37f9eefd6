//! A client's connection, from `accept` until it is known what it speaks.

pub(crate) mod accept;
mod dispatch;
mod http1;
mod http2;
pub(crate) mod http3;
pub(crate) mod nginx;
mod run;
mod tls;
pub(crate) mod tunnel;

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Poll, ready},
};

use phasegate_config::{PLAIN_LISTENER, Protocols};
use phasegate_module::Text;
use phasegate_net::{Deadline, Stream, Wire};
use phasegate_telemetry::log;
use proxy_header::{ParseConfig, ProxyHeader};
pub use run::run_worker;
use std::net::IpAddr;
use tokio::{net::UnixStream, time::Instant};

use crate::{
    peer::Peer,
    tcp,
    worker::{Accepted, Via, Worker},
};

/// An open connection. Dropping it ends the worker's count of it.
pub(crate) struct Connection {
    pub(crate) worker: Rc<Worker>,
    pub(crate) deadline: Deadline,
    /// In milliseconds, if its last request has said how long it may be idle.
    keepalive: Option<std::num::NonZero<u32>>,
    /// Its latest request came before the last response had left.
    is_pipelined: bool,
}

impl Connection {
    fn new(worker: &Rc<Worker>) -> Self {
        Self { worker: worker.clone(), deadline: Deadline::default(), keepalive: None, is_pipelined: false }
    }

    /// Counts one that no `accept` has counted, since it came on UDP.
    pub(crate) fn on_udp(worker: &Rc<Worker>) -> Self {
        worker.metrics().connection_opened();
        worker.metrics().connections.add(1);
        Self::new(worker)
    }

    /// Enters it among the holders. Call it from its own task.
    pub(crate) async fn hold(&mut self, client: IpAddr, is_overdrawn: bool) {
        let holding = poll_fn(|cx| Poll::Ready(self.worker.holds().hold(client, cx.waker().clone()))).await;
        if is_overdrawn {
            holding.overdraw();
        }
        self.deadline = Deadline::of(holding.into());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.worker.metrics().connection_closed();
        log::report_stray_panic();
    }
}

pub(crate) fn spawn(worker: &Rc<Worker>, accepted: Accepted) {
    let mut connection = Connection::new(worker);
    let client = accepted.address.map_or(Peer::NO_ADDRESS, |address| address.ip());
    let is_overdrawn = accepted.is_overdrawn;
    let mut opening = Some(boxed(|| open(worker.clone(), accepted)));
    // What stays in this future is what an idle connection costs, so the larger steps are boxed.
    tokio::task::spawn_local(async move {
        connection.hold(client, is_overdrawn).await;
        let first_head_by = Instant::now() + connection.worker.settings().limits.header_timeout.0;
        let Some(opening) = opening.take() else { return };
        let Some(Ok((mut wire, peer, speaks))) = connection.deadline.limit(first_head_by, opening).await
        else {
            return;
        };
        match speaks {
            Speaks::Http1 => http1::serve(&mut connection, &mut wire, &peer, first_head_by).await,
            Speaks::Http2 => Box::pin(http2::serve(&mut connection, wire, peer, first_head_by)).await,
            Speaks::Tcp(listener) => {
                let Connection { worker, deadline, .. } = &mut connection;
                Box::pin(tcp::serve(worker, deadline, wire, &peer, &listener, first_head_by)).await
            }
        }
    });
}

/// Like `Box::pin`, but it allocates first, so that a future of some kilobytes is built in its place and not copied there.
#[inline]
fn boxed<F>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::write(Box::new_uninit(), make()).into()
}

enum Speaks {
    Http1,
    Http2,
    /// With the listener's name, boxed so that HTTP connections do not carry room for it.
    Tcp(Box<Text>),
}

/// Gets through the PROXY header and TLS, where the listener has them.
async fn open(worker: Rc<Worker>, accepted: Accepted) -> io::Result<(Wire, Peer, Speaks)> {
    let Accepted { socket, mut address, via, .. } = accepted;
    let settings = worker.settings();
    let (listener, probe) = match via {
        Via::Listener(name) => (settings.listener(&name).ok_or(io::ErrorKind::NotFound)?, None),
        Via::Probe(probe) => (&PLAIN_LISTENER, Some(probe)),
    };
    let needs_local = settings.legacy.is_some()
        || settings.has_gateway
        || listener.tcp.is_some()
        || listener.nginx.is_some();
    let mut local = needs_local.then(|| rustix::net::getsockname(&socket).ok()?.try_into().ok()).flatten();
    let mut wire = Wire::new(match address {
        Some(_) => Stream::tcp(socket)?,
        None => Stream::Unix(UnixStream::from_std(socket.into())?),
    });
    let socket_address = address.map(|address| address.ip().to_canonical());
    if listener.proxy_protocol
        && settings.trusted_proxies.contains(socket_address)
        && let Some((source, destination)) = read_proxy_header(&mut wire).await?
    {
        address = Some(source);
        local = Some(destination);
    }
    let mut peer = Peer { socket_address, probe, ..Peer::at(address, local) };
    if listener.nginx.is_some() {
        return nginx::open(&worker, &settings, &listener.name, wire, peer, address).await;
    }

    if listener.tcp.is_some() {
        return Ok((wire, peer, Speaks::Tcp(Box::new(listener.name.clone()))));
    }
    let Some(server) = &listener.tls else {
        let speaks = sniff(&mut wire, listener.protocols).await?;
        return Ok((wire, peer, speaks));
    };
    if wire.input().is_empty() {
        fill(&mut wire).await?;
    }
    // A TLS record starts with its type, which is no letter.
    if wire.input().first().is_some_and(u8::is_ascii_uppercase) {
        worker.metrics().tls_failures.add(1);
        wire.output().extend_from_slice(NOT_TLS);
        poll_fn(|cx| wire.poll_send(cx)).await?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    let handshake = Box::pin(tls::accept(&worker, server, wire, &peer.address_text)).await;
    let handshake = handshake.inspect_err(|_| worker.metrics().tls_failures.add(1))?;
    let (wire, mut session) = handshake.ok_or(io::ErrorKind::ConnectionAborted)?;
    let speaks = if session.chose_http2 || !listener.protocols.http1 { Speaks::Http2 } else { Speaks::Http1 };
    session.could_use_http3 = listener.protocols.http3;
    peer.tls = Some(Arc::new(session));
    Ok((wire, peer, speaks))
}

/// Returns the client's address and the one that it connected to, unless the proxy before us speaks for itself.
pub(crate) async fn read_proxy_header(wire: &mut Wire) -> io::Result<Option<(SocketAddr, SocketAddr)>> {
    loop {
        fill(wire).await?;
        let start = &wire.input()[..wire.input().len().min(MAX_PROXY_HEADER)];
        match ProxyHeader::parse(start, ParseConfig { include_tlvs: false, ..ParseConfig::default() }) {
            Ok((header, length)) => {
                let address =
                    header.proxied_address().map(|addresses| (addresses.source, addresses.destination));
                wire.consume(length);
                return Ok(address);
            }
            Err(proxy_header::Error::BufferTooShort) if wire.input().len() < MAX_PROXY_HEADER => {}
            Err(error) => {
                log::warn(format_args!("a trusted peer sent no valid PROXY header: {error}"));
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
    }
}

/// Without TLS, an HTTP/2 client is known by its first bytes (RFC 9113 §3.3).
async fn sniff(wire: &mut Wire, protocols: Protocols) -> io::Result<Speaks> {
    const PREFACE: &[u8] = b"PRI * HTTP/2";
    if !(protocols.http1 && protocols.http2) {
        return Ok(if protocols.http1 { Speaks::Http1 } else { Speaks::Http2 });
    }
    while wire.input().len() < PREFACE.len() && PREFACE.starts_with(wire.input()) {
        fill(wire).await?;
    }
    Ok(if wire.input().starts_with(PREFACE) { Speaks::Http2 } else { Speaks::Http1 })
}

pub(crate) async fn fill(wire: &mut Wire) -> io::Result<()> {
    poll_fn(|cx| match ready!(wire.poll_fill(cx))? {
        0 => Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
        _ => Poll::Ready(Ok(())),
    })
    .await
}

const MAX_PROXY_HEADER: usize = 4096;
const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: 35\r\nConnection: close\r\n\r\n\
                         This port speaks TLS; use https://\n";
