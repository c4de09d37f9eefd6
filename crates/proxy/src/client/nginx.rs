//! Opens a connection to a listener of nginx.conf, whose address says whether a PROXY header and TLS come first.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use phasegate_config::{NginxSettings, Protocols, Settings};
use phasegate_http_head::host;
use phasegate_module::{
    Text,
    host::{Link, LinkTls},
};
use phasegate_net::{Stream, Wire};
use rustls::{HandshakeKind, ProtocolVersion, ServerConfig, server::Acceptor};
use tokio::io::AsyncWriteExt;
use tokio_rustls::LazyConfigAcceptor;

use super::{Speaks, fill, read_proxy_header, sniff};
use crate::{
    peer::{Peer, TlsSession},
    worker::Worker,
};

/// `peer` has the socket's addresses, and `remote` is its other end.
pub(super) async fn open(
    worker: &Worker,
    settings: &Settings,
    listener: &Text,
    mut wire: Wire,
    mut peer: Peer,
    remote: Option<SocketAddr>,
) -> io::Result<(Wire, Peer, Speaks)> {
    let mut link = new_link(listener, remote, peer.local);
    let nginx = settings.nginx.as_ref().ok_or(io::ErrorKind::NotFound)?;
    let at = nginx.address_of(&link).ok_or(io::ErrorKind::NotFound)?;
    let address = &nginx.conf().addresses[at];

    // A stream's server decides whether it comes to a handshake, and logs what fails.
    if address.is_stream {
        peer.link = Some(link.into());
        return Ok((wire, peer, Speaks::Tcp(listener.clone().into())));
    }

    if address.has_proxy_protocol
        && let Some((source, destination)) = read_proxy_header(&mut wire).await?
    {
        link.proxied = Some([source, destination]);
        if settings.trusted_proxies.contains(peer.socket_address) {
            peer = Peer { socket_address: peer.socket_address, ..Peer::at(Some(source), peer.local) };
        }
    }
    if address.has_tls && wire.input().is_empty() {
        fill(&mut wire).await?;
    }
    // A TLS record starts with its type, which is no letter. A request without TLS gets the server's page for that.
    let speaks = if address.has_tls && !wire.input().first().is_some_and(u8::is_ascii_uppercase) {
        let (secured, tls) = Box::pin(shake_hands(worker, nginx, at, wire)).await?;
        wire = secured;
        let chose_http2 = tls.protocol == b"h2";
        peer.tls = Some(
            TlsSession { server_name: normal(&tls.server_name), chose_http2, ..TlsSession::default() }.into(),
        );
        link.tls = Some(tls);
        if chose_http2 { Speaks::Http2 } else { Speaks::Http1 }
    } else {
        let has_http2 =
            address.has_http2 || nginx.conf().servers[address.default_server].scope().client.has_http2;
        sniff(&mut wire, Protocols { http1: true, http2: has_http2 && !address.has_tls, http3: false })
            .await?
    };
    peer.link = Some(Arc::new(link));
    peer.requests = Some(Arc::default());
    Ok((wire, peer, speaks))
}

fn new_link(listener: &Text, remote: Option<SocketAddr>, local: Option<SocketAddr>) -> Link {
    static CONNECTIONS: AtomicUsize = AtomicUsize::new(1);
    Link {
        listener: listener.clone(),
        remote,
        local,
        number: CONNECTIONS.fetch_add(1, Relaxed),
        ..Link::default()
    }
}

/// That of a UDP flow, or of a QUIC connection with its `session`. `None` unless the listener is nginx.conf's.
pub(crate) fn link_on_udp(
    settings: &Settings,
    listener: &Text,
    [remote, local]: [SocketAddr; 2],
    session: Option<&TlsSession>,
) -> Option<Arc<Link>> {
    settings.listener(listener)?.nginx?;
    let mut link = new_link(listener, Some(remote), Some(local));
    link.tls = session.map(|session| {
        let nginx = settings.nginx.as_ref();
        let handshake =
            nginx.and_then(|nginx| nginx.handshake(nginx.address_of(&link)?, &session.server_name));
        // quinn tells neither the suite nor whether the session was resumed.
        LinkTls {
            server_name: session.server_name.clone(),
            version: "TLSv1.3",
            client_check: handshake.as_ref().map_or(0, |it| it.client_check()),
            certificate: handshake.and_then(|it| it.judge(&session.chain)),
            protocol: b"h3".into(),
            ..LinkTls::default()
        }
    });
    Some(link.into())
}

/// How to shake hands with a QUIC client that asks for `server_name`. `None` refuses it.
pub(super) fn choose_for_quic(
    nginx: &NginxSettings,
    listener: &Text,
    local: SocketAddr,
    server_name: String,
) -> Option<(Arc<ServerConfig>, TlsSession)> {
    let at = nginx.address_of(&Link { listener: listener.clone(), local: Some(local), ..Link::default() })?;
    Some((nginx.handshake(at, &server_name)?.config, TlsSession { server_name, ..TlsSession::default() }))
}

/// With a client that has reached the address at `at`.
pub(crate) async fn shake_hands(
    worker: &Worker,
    nginx: &NginxSettings,
    at: usize,
    wire: Wire,
) -> io::Result<(Wire, LinkTls)> {
    const UNRECOGNIZED_NAME: &[u8] = &[21, 3, 3, 0, 2, 2, 112];
    let count_failure = |_: &io::Error| worker.metrics().tls_failures.add(1);
    let mut hello = LazyConfigAcceptor::new(Acceptor::default(), wire).await.inspect_err(count_failure)?;
    let server_name = hello.client_hello().server_name().unwrap_or_default().to_owned();
    let Some(handshake) = nginx.handshake(at, &normal(&server_name)) else {
        hello.io.write_all(UNRECOGNIZED_NAME).await?;
        return Err(io::ErrorKind::ConnectionRefused.into()).inspect_err(count_failure);
    };
    let stream = hello.into_stream(handshake.config.clone()).await.inspect_err(count_failure)?;
    let connection = stream.get_ref().1;
    let tls = LinkTls {
        server_name,
        version: if connection.protocol_version() == Some(ProtocolVersion::TLSv1_2) {
            "TLSv1.2"
        } else {
            "TLSv1.3"
        },
        suite: connection
            .negotiated_cipher_suite()
            .map_or("", |suite| NginxSettings::suite_name(suite.suite())),
        client_check: handshake.client_check(),
        certificate: connection.peer_certificates().and_then(|chain| handshake.judge(chain)),
        protocol: connection.alpn_protocol().unwrap_or_default().into(),
        is_resumed: Some(connection.handshake_kind() == Some(HandshakeKind::Resumed)),
    };
    Ok((Wire::new(Stream::Tls(Box::new(stream.into()))), tls))
}

/// Empty if `name` is no host's.
pub(crate) fn normal(name: impl AsRef<[u8]>) -> String {
    let mut normal = String::new();
    host::normalize(name.as_ref(), &mut normal).map(|()| normal).unwrap_or_default()
}
