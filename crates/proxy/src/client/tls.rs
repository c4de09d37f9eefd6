//! A client's TLS handshake.

use std::{cell::RefCell, fmt::Write, io, sync::Arc};

use phasegate_config::{ClientCa, Site, TlsServer};
use phasegate_http_head::host;
use phasegate_module::Text;
use phasegate_net::{Stream, Wire, describe_tls_error, tls_error, uptime};
use phasegate_peer::hello;
use phasegate_telemetry::log;
use rustls::{ServerConfig, pki_types::CertificateDer, server::ClientHello};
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
    if worker.with_config(|config| config.reads_hello) && hello::server_name(&mut wire).await.is_ok() {
        offered = hello::read(wire.input()).map(Arc::new);
    }
    let hello = LazyConfigAcceptor::new(Acceptor::default(), wire).await?;
    let server_name = server_name(&hello.client_hello());
    if let Some(proof) = worker.shared.keyring.tls_proof(&server_name, &hello.client_hello()) {
        // The authority may hang up as soon as it has seen the certificate.
        if let Ok(mut stream) = hello.into_stream(proof).await {
            _ = stream.shutdown().await;
        }
        return Ok(None);
    }
    let (config, mut session) =
        choose(worker, server, server_name, &hello.client_hello()).map_err(io::Error::other)?;
    let stream = hello
        .into_stream(config)
        .await
        .inspect_err(|error| log_refusal(error, client, &session.server_name))?;
    let connection = stream.get_ref().1;
    session.certificate = connection.peer_certificates().and_then(fingerprint);
    session.chose_http2 = connection.alpn_protocol() == Some(b"h2");
    session.hello = offered;
    Ok(Some((Wire::new(Stream::Tls(Box::new(stream.into()))), session)))
}

/// In normal form, and empty if there is none.
pub(super) fn server_name(hello: &ClientHello<'_>) -> String {
    let mut name = String::new();
    _ = host::normalize(hello.server_name().unwrap_or("").as_bytes(), &mut name);
    name
}

/// The config for the handshake that `hello` begins, and what that settles by itself.
pub(super) fn choose(
    worker: &Worker,
    server: &TlsServer,
    server_name: String,
    hello: &ClientHello<'_>,
) -> Result<(Arc<ServerConfig>, TlsSession), rustls::Error> {
    let client_ca: Option<Arc<ClientCa>> = match worker.find_for_handshake(&server_name) {
        Some(Site::Serving { client_ca, .. }) => client_ca,
        _ => None,
    };
    let config = server.config(client_ca.as_deref(), &worker.shared.keyring)?;
    let of_zone = worker.with_config(|config| config.hosts.certificates(&server_name));
    let config = of_zone.and_then(|own| own.in_place_of(&config, hello)).unwrap_or(config);
    let client_ca = client_ca.map(|ca| ca.id);
    Ok((config, TlsSession { server_name, client_ca, ..TlsSession::default() }))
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

/// The SHA-256 of the first of `chain`.
pub(super) fn fingerprint(chain: &[CertificateDer<'_>]) -> Option<Text> {
    let digest = TLS13_AES_128_GCM_SHA256.tls13()?.common.hash_provider.hash(chain.first()?);
    let mut hex = String::new();
    digest.as_ref().iter().for_each(|byte| _ = write!(hex, "{byte:02x}"));
    Some(hex.into())
}

thread_local! {
    /// With the second of each.
    static LOGGED_REFUSALS: RefCell<Vec<(String, u64)>> = const { RefCell::new(Vec::new()) };
}

const MAX_LOGGED_REFUSALS: usize = 20;
