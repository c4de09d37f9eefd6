//! The `tls` table of an upstream or a service, and whose certificates it trusts.

use std::sync::{Arc, LazyLock};

use crate::source::ReadSecret;
use phasegate_module::config::{ConfigError, Spanned};
use phasegate_net::{PROVIDER, TlsClient};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WantsClientCert, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    sign::SingleCertAndKey,
};
use serde::Deserialize;

use super::{certificates, certified_key, roots};
use crate::source::digest;

/// An upstream's `tls` table.
#[derive(Default, Deserialize)]
pub(crate) struct UpstreamTlsConfig {
    /// In place of the system's authorities.
    ca: Option<Spanned<String>>,
    server_name: Option<Spanned<String>>,
    /// On unless turned off.
    verify: Option<Spanned<bool>>,
    cert: Option<Spanned<String>>,
    key: Option<Spanned<String>>,
}

impl UpstreamTlsConfig {
    /// Trusts `ca`, or else the system's authorities.
    pub(crate) fn trusting(ca: Option<Spanned<String>>) -> Self {
        Self { ca, ..Self::default() }
    }

    /// The default, of which thousands of zones share one.
    pub(crate) fn shared_default() -> Result<TlsClient, ConfigError> {
        static SHARED: LazyLock<Result<TlsClient, &'static str>> = LazyLock::new(system_tls);
        SHARED.clone().map_err(ConfigError::new)
    }

    pub(crate) fn verifies(&self) -> bool {
        self.verify.as_deref() != Some(&false)
    }

    pub(crate) fn build(&self, files: &dyn ReadSecret) -> Result<TlsClient, ConfigError> {
        let authorities = self.ca.as_ref().map(|ca| certificates(ca, files)).transpose()?;
        let own = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Some(certified_key(cert, key, files)?),
            (Some(alone), None) | (None, Some(alone)) => {
                return Err(alone.error("give both cert and key, or neither"));
            }
            (None, None) => None,
        };
        let parse = |name: &Spanned<String>| {
            name.to_string().try_into().map_err(|_| name.error("this is not a host name"))
        };
        let server_name = self.server_name.as_ref().map(parse).transpose()?;
        let id = digest((&authorities, own.as_ref().map(|own| &own.cert), &server_name, self.verifies()));

        let builder = match self.ca.as_ref().zip(authorities) {
            Some((ca, _)) if !self.verifies() => return Err(ca.error("a ca has no use with verify = false")),
            Some((ca, authorities)) => {
                let chained = WebPkiServerVerifier::builder_with_provider(
                    roots(ca, authorities.clone())?.into(),
                    PROVIDER.clone(),
                );
                let chained = chained.build().map_err(|error| ca.error(error))?;
                verifying(Trust::Own(chained, authorities))
            }
            None if self.verifies() => verifying(Trust::System(system_roots().map_err(ConfigError::new)?)),
            None => verifying(Trust::Anyone),
        };
        let config = match own {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        };
        Ok(TlsClient { config: config.into(), server_name, id })
    }
}

/// TLS that trusts the system's authorities, for fetches.
pub fn system_tls() -> Result<TlsClient, &'static str> {
    let config = verifying(Trust::System(system_roots()?)).with_no_client_auth();
    Ok(TlsClient { config: config.into(), server_name: None, id: 0 })
}

/// Read once: a restart picks up changes.
fn system_roots() -> Result<Arc<WebPkiServerVerifier>, &'static str> {
    static VERIFIER: LazyLock<Option<Arc<WebPkiServerVerifier>>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build().ok()
    });
    VERIFIER
        .clone()
        .ok_or("the system has no certificate authorities; install ca-certificates, or set tls.ca")
}

fn verifying(trust: Trust) -> rustls::ConfigBuilder<ClientConfig, WantsClientCert> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
    let builder = builder.expect("the default provider supports the default versions");
    builder.dangerous().with_custom_certificate_verifier(Arc::new(trust))
}

/// Whose certificates are accepted.
#[derive(Debug)]
enum Trust {
    System(Arc<WebPkiServerVerifier>),
    /// Those that the authorities of `tls.ca` signed, and those authorities' own.
    Own(Arc<WebPkiServerVerifier>, Vec<CertificateDer<'static>>),
    /// For `verify = false`: the connection is encrypted, to whoever answers.
    Anyone,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (verifier, listed) = match self {
            Self::System(verifier) => (verifier, &[][..]),
            Self::Own(verifier, listed) => (verifier, &listed[..]),
            Self::Anyone => return Ok(ServerCertVerified::assertion()),
        };
        match verifier.verify_server_cert(leaf, chain, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as an authority, which webpki refuses for a
            // server. It has checked the dates by then; the name is left to us.
            Err(Error::InvalidCertificate(CertificateError::Other(why)))
                if matches!(why.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
                    && listed.contains(leaf) =>
            {
                verify_server_name(&leaf.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, cert, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, cert, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
