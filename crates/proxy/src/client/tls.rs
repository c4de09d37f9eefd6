use std::{fmt::Write, io, sync::Arc};

use phasegate_head::host;
use phasegate_module::Text;
use rustls::{crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256, server::Acceptor};
use tokio::io::AsyncWriteExt;
use tokio_rustls::LazyConfigAcceptor;

use crate::{
    config::{ClientCa, Site, TlsServer},
    net::{Stream, Wire},
    worker::Worker,
};

/// What a client's handshake settled.
pub(crate) struct TlsSession {
    /// The name that it asked for, in normal form. Empty if it gave none.
    pub(crate) server_name: String,
    /// Whose certificates it was asked for.
    client_ca: Option<u128>,
    /// The SHA-256 of the certificate that it proved to hold.
    pub(crate) certificate: Option<Text>,
    pub(super) chose_http2: bool,
}

impl TlsSession {
    /// What [`accept`] would settle with the authority of the zone for `server_name`, unless it would fail.
    pub(crate) fn assumed(
        server_name: String,
        ca: Option<&ClientCa>,
        certificate: Option<Text>,
    ) -> Option<Self> {
        let certificate = certificate.filter(|_| ca.is_some());
        let is_let_in = certificate.is_some() || ca.is_none_or(|ca| ca.is_optional);
        is_let_in.then(|| Self {
            server_name,
            client_ca: ca.map(|ca| ca.id),
            certificate,
            chose_http2: false,
        })
    }

    /// The client's certificate, if the handshake checked it the way that the zone for `host` demands. A
    /// handshake for another name did not: the client must connect again (RFC 9110 §15.5.20).
    pub(crate) fn certificate_for(&self, host: &str, ca: &ClientCa) -> Result<Option<Text>, u16> {
        let is_same_name = self.server_name.is_empty() || self.server_name == host;
        if is_same_name && self.client_ca == Some(ca.id) { Ok(self.certificate.clone()) } else { Err(421) }
    }
}

/// Shakes hands with the certificate for the client's SNI, and asks for its own if that name's zone does.
/// Gives `None` if the client was a certificate authority that came for a proof, and is done.
pub(super) async fn accept(
    worker: &Worker,
    server: &TlsServer,
    wire: Wire,
) -> io::Result<Option<(Wire, TlsSession)>> {
    let hello = LazyConfigAcceptor::new(Acceptor::default(), wire).await?;
    let mut server_name = String::new();
    _ = host::normalize(hello.client_hello().server_name().unwrap_or("").as_bytes(), &mut server_name);
    let keyring = &worker.shared.keyring;
    if let Some(proof) = keyring.tls_proof(&server_name, &hello.client_hello()) {
        // The authority may hang up as soon as it has seen the certificate.
        if let Ok(mut stream) = hello.into_stream(proof).await {
            _ = stream.shutdown().await;
        }
        return Ok(None);
    }
    let client_ca: Option<Arc<ClientCa>> = match worker.find_for_handshake(&server_name) {
        Some(Site::Serving { client_ca, .. }) => client_ca,
        _ => None,
    };
    let stream =
        hello.into_stream(server.config(client_ca.as_deref(), keyring).map_err(io::Error::other)?).await?;

    let connection = stream.get_ref().1;
    let session = TlsSession {
        server_name,
        client_ca: client_ca.map(|ca| ca.id),
        certificate: connection.peer_certificates().and_then(<[_]>::first).and_then(|leaf| sha256(leaf)),
        chose_http2: connection.alpn_protocol() == Some(b"h2"),
    };
    Ok(Some((Wire::new(Stream::Tls(Box::new(stream.into()))), session)))
}

fn sha256(bytes: &[u8]) -> Option<Text> {
    let digest = TLS13_AES_128_GCM_SHA256.tls13()?.common.hash_provider.hash(bytes);
    let mut hex = String::new();
    digest.as_ref().iter().for_each(|byte| _ = write!(hex, "{byte:02x}"));
    Some(hex.into())
}
