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
use rustls::{ProtocolVersion, ServerConfig, server::Acceptor};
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

    if address.has_proxy_protocol
        && let Some((source, destination)) = read_proxy_header(&mut wire).await?
    {
        link.proxied = Some([source, destination]);
        if settings.trusted_proxies.contains(peer.socket_address) {
            peer.address = Some(source.ip().to_canonical());
            peer.address_text = source.ip().to_canonical().to_string().into();
            peer.port = source.port();
        }
    }
    if address.has_tls && wire.input().is_empty() {
        fill(&mut wire).await?;
    }
    // A TLS record starts with its type, which is no letter. A request without TLS gets the server's page for that.
    let speaks = if address.is_stream {
        Speaks::Tcp(listener.clone().into())
    } else if address.has_tls && !wire.input().first().is_some_and(u8::is_ascii_uppercase) {
        let handshake = Box::pin(shake_hands(nginx, at, wire)).await;
        let (secured, session, tls) = handshake.inspect_err(|_| worker.metrics().tls_failures.add(1))?;
        wire = secured;
        link.tls = Some(tls);
        if peer.tls.insert(session.into()).chose_http2 { Speaks::Http2 } else { Speaks::Http1 }
    } else {
        sniff(
            &mut wire,
            Protocols { http1: true, http2: address.has_http2 && !address.has_tls, http3: false },
        )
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
    let tls = session.map(|session| LinkTls {
        server_name: session.server_name.clone(),
        version: "TLSv1.3",
        // quinn does not tell.
        suite: "",
        client_check: session.client_ca.unwrap_or_default(),
        has_certificate: session.certificate.is_some(),
    });
    Some(Arc::new(Link { tls, ..new_link(listener, Some(remote), Some(local)) }))
}

/// How to shake hands with a QUIC client that asks for `server_name`. `None` refuses it.
pub(super) fn choose_for_quic(
    nginx: &NginxSettings,
    listener: &Text,
    local: SocketAddr,
    server_name: String,
) -> Option<(Arc<ServerConfig>, TlsSession)> {
    let at = nginx.address_of(&Link { listener: listener.clone(), local: Some(local), ..Link::default() })?;
    let (config, client_check) = nginx.handshake(at, &server_name)?;
    Some((config, TlsSession { server_name, client_ca: Some(client_check), ..TlsSession::default() }))
}

async fn shake_hands(
    nginx: &NginxSettings,
    address: usize,
    wire: Wire,
) -> io::Result<(Wire, TlsSession, LinkTls)> {
    let hello = LazyConfigAcceptor::new(Acceptor::default(), wire).await?;
    let written = hello.client_hello().server_name().unwrap_or_default().to_owned();
    let mut server_name = String::new();
    _ = host::normalize(written.as_bytes(), &mut server_name);
    let (config, client_check) =
        nginx.handshake(address, &server_name).ok_or(io::ErrorKind::ConnectionRefused)?;
    let stream = hello.into_stream(config).await?;
    let connection = stream.get_ref().1;
    let tls = LinkTls {
        server_name: written,
        version: if connection.protocol_version() == Some(ProtocolVersion::TLSv1_2) {
            "TLSv1.2"
        } else {
            "TLSv1.3"
        },
        suite: connection
            .negotiated_cipher_suite()
            .map_or("", |suite| NginxSettings::suite_name(suite.suite())),
        client_check,
        has_certificate: connection.peer_certificates().is_some(),
    };
    let chose_http2 = connection.alpn_protocol() == Some(b"h2");
    let session = TlsSession { server_name, chose_http2, ..TlsSession::default() };
    Ok((Wire::new(Stream::Tls(Box::new(stream.into()))), session, tls))
}
