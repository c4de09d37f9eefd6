//! The client's side of a TLS handshake, and plain words for why one failed.

use std::{io, sync::Arc};

use rustls::{CertificateError, ClientConfig, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};

/// How to speak TLS to a server.
#[derive(Clone)]
pub struct TlsClient {
    /// It offers no protocol by ALPN.
    pub config: Arc<ClientConfig>,
    /// For SNI and verification, in place of the URL's host.
    pub server_name: Option<ServerName<'static>>,
    /// A digest of the settings and their files. Connections made under other settings are not reused.
    pub id: u128,
}

impl TlsClient {
    /// Shakes hands with `host` over `stream`, offering `protocol` by ALPN.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        host: &str,
        protocol: Option<&str>,
    ) -> io::Result<TlsStream<S>> {
        let name = self.server_name.clone().map_or_else(|| host.to_owned().try_into(), Ok);
        let offered = protocol.into_iter().map(Into::into).collect();
        let connector = TlsConnector::from(self.config.clone());
        let handshake = connector.with_alpn(offered).connect(name.map_err(io::Error::other)?, stream);
        handshake.await.map_err(|error| match tls_error(&error) {
            Some(cause) if webpki_error(cause).is_some() => {
                io::Error::new(error.kind(), describe_tls_error(cause))
            }
            _ => error,
        })
    }
}

/// What rustls said, if it is behind `error`.
pub fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// Like `to_string`, with advice where rustls gives only the name of a variant.
pub fn describe_tls_error(error: &rustls::Error) -> String {
    let advice = match webpki_error(error) {
        Some(webpki::Error::UnsupportedCertVersion) => {
            "the certificate is X.509 version 1, and only version 3 can be read, whether it is verified or not; issue it \
             again with an extension, such as subjectAltName"
        }
        Some(webpki::Error::CaUsedAsEndEntity) => {
            "the certificate is an authority's own; use one that the authority has signed"
        }
        _ => return error.to_string(),
    };
    advice.into()
}

fn webpki_error(error: &rustls::Error) -> Option<&webpki::Error> {
    let rustls::Error::InvalidCertificate(CertificateError::Other(why)) = error else { return None };
    why.0.downcast_ref()
}
