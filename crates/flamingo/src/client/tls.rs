//! TLS toward a target: its authority, and a client certificate.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use phasegate_net::{PROVIDER, Trust};
use quinn::crypto::rustls::QuicClientConfig;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::{Fatal, wire::Stream};

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct TlsFiles {
    /// Trust the authorities in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub(crate) ca: Option<PathBuf>,
    /// Show this client certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    pub(crate) cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub(crate) key: Option<PathBuf>,
}

pub(crate) struct Tls {
    http1: TlsConnector,
    http2: TlsConnector,
    pub(super) http3: quinn::ClientConfig,
}

impl Tls {
    pub(super) fn new(files: &TlsFiles) -> Result<Self, Fatal> {
        let trust = match &files.ca {
            Some(ca) => {
                let (mut roots, authorities) = (RootCertStore::empty(), certificates(ca)?);
                authorities.iter().try_for_each(|it| roots.add(it.clone())).map_err(at(ca))?;
                Some(Trust::own(roots, authorities).map_err(at(ca))?)
            }
            None => Trust::system(),
        };
        let builder = match trust {
            Some(trust) => trust.verifying(),
            // Plain HTTP works all the same.
            None => ClientConfig::builder_with_provider(PROVIDER.clone())
                .with_safe_default_protocol_versions()
                .map_err(|error| Fatal::new(error.to_string()))?
                .with_root_certificates(RootCertStore::empty()),
        };
        let config = match files.cert.as_ref().zip(files.key.as_ref()) {
            Some((cert, key)) => {
                let secret = PrivateKeyDer::from_pem_file(key).map_err(at(key))?;
                builder.with_client_auth_cert(certificates(cert)?, secret).map_err(at(key))?
            }
            None => builder.with_no_client_auth(),
        };
        let offering = |protocol: &str| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config)
        };
        let http3 =
            QuicClientConfig::try_from(offering("h3")).map_err(|error| Fatal::new(error.to_string()))?;
        Ok(Self {
            http1: offering("http/1.1").into(),
            http2: offering("h2").into(),
            http3: quinn::ClientConfig::new(Arc::new(http3)),
        })
    }

    pub(super) async fn connect(
        &self,
        tcp: TcpStream,
        host: &str,
        is_http2: bool,
    ) -> Result<Box<dyn Stream>, String> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_string());
        let name = name.map_err(|_| format!("{host:?} cannot be asked for in TLS"))?;
        let connector = if is_http2 { &self.http2 } else { &self.http1 };
        let stream = connector.connect(name, tcp).await.map_err(|error| {
            let advice = if error.to_string().contains("UnknownIssuer") {
                "; name its authority with --ca"
            } else {
                ""
            };
            format!("TLS for {host}: {error}{advice}")
        })?;
        if is_http2 && stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            return Err("the target does not offer HTTP/2".into());
        }
        Ok(Box::new(stream))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Fatal> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(at(path))?;
    if found.is_empty() { Err(at(path)("there is no PEM certificate in it")) } else { Ok(found) }
}

fn at<E: Display>(path: &Path) -> impl Fn(E) -> Fatal {
    move |error| crate::in_file(path, error)
}
