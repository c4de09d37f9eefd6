//! A client's TLS handshake.

use std::{cell::RefCell, fmt::Write, io, sync::Arc};

use phasegate_config::{ClientCa, Site, TlsServer};
use phasegate_http_head::host;
use phasegate_module::Text;
use phasegate_net::{Stream, Wire, describe_tls_error, tls_error, uptime};
use phasegate_telemetry::log;
use rustls::{crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256, server::Acceptor};
use tokio::io::AsyncWriteExt;
use tokio_rustls::LazyConfigAcceptor;

use crate::{peer::TlsSession, worker::Worker};

/// Shakes hands with the certificate for the client's SNI, and asks for its own if that name's zone does.
/// Gives `None` if the client was a certificate authority that came for a proof, and is done.
pub(super) async fn accept(
    worker: &Worker,
    server: &TlsServer,
    mut wire: Wire,
    client: &str,
) -> io::Result<Option<(Wire, TlsSession)>> {
    let mut offered = None;
    // If it is no ClientHello, the handshake fails below, with the alert that fits.
    if worker.with_config(|config| config.reads_hello) && crate::tcp::server_name(&mut wire).await.is_ok() {
        offered = super::hello::read(wire.input()).map(Arc::new);
    }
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
    let config = server.config(client_ca.as_deref(), keyring).map_err(io::Error::other)?;
    let of_zone = worker.with_config(|config| config.hosts.certificates(&server_name));
    let config = of_zone.and_then(|own| own.in_place_of(&config, &hello.client_hello())).unwrap_or(config);
    let stream =
        hello.into_stream(config).await.inspect_err(|error| log_refusal(error, client, &server_name))?;

    let connection = stream.get_ref().1;
    let session = TlsSession {
        server_name,
        client_ca: client_ca.map(|ca| ca.id),
        certificate: connection.peer_certificates().and_then(<[_]>::first).and_then(|leaf| sha256(leaf)),
        chose_http2: connection.alpn_protocol() == Some(b"h2"),
        hello: offered,
    };
    Ok(Some((Wire::new(Stream::Tls(Box::new(stream.into()))), session)))
}

/// Says why a client's certificate was refused. Anyone can cause that, so each name and cause is logged once in
/// ten seconds, and only so many of them.
fn log_refusal(error: &io::Error, client: &str, server_name: &str) {
    use rustls::Error::{InvalidCertificate, NoCertificatesPresented};
    let Some(cause @ (InvalidCertificate(_) | NoCertificatesPresented)) = tls_error(error) else { return };
    let refusal = format!("for {server_name:?}: {}", describe_tls_error(cause));
    LOGGED_REFUSALS.with_borrow_mut(|logged| {
        let now = uptime().as_secs();
        logged.retain(|(_, at)| now < at + 10);
        if logged.len() < MAX_LOGGED_REFUSALS && logged.iter().all(|(said, _)| *said != refusal) {
            log::warn(format_args!("refused the client certificate of {client} {refusal}"));
            logged.push((refusal, now));
        }
    });
}

fn sha256(bytes: &[u8]) -> Option<Text> {
    let digest = TLS13_AES_128_GCM_SHA256.tls13()?.common.hash_provider.hash(bytes);
    let mut hex = String::new();
    digest.as_ref().iter().for_each(|byte| _ = write!(hex, "{byte:02x}"));
    Some(hex.into())
}

thread_local! {
    /// With the second of each.
    static LOGGED_REFUSALS: RefCell<Vec<(String, u64)>> = const { RefCell::new(Vec::new()) };
}

const MAX_LOGGED_REFUSALS: usize = 20;
