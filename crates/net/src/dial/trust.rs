//! Which servers' certificates a client accepts.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
    client::{
        VerifierBuilderError, WantsClientCert, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use crate::PROVIDER;

/// Whose certificates are accepted.
#[derive(Debug)]
pub enum Trust {
    System(Arc<WebPkiServerVerifier>),
    /// Those that the listed authorities signed, and those authorities' own.
    Own(Arc<WebPkiServerVerifier>, Vec<CertificateDer<'static>>),
    /// For `verify = false`: the connection is encrypted, to whoever answers.
    Anyone,
}

impl Trust {
    /// `roots` is made of `authorities`.
    pub fn own(
        roots: RootCertStore,
        authorities: Vec<CertificateDer<'static>>,
    ) -> Result<Self, VerifierBuilderError> {
        let chained = WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build()?;
        Ok(Self::Own(chained, authorities))
    }

    /// `None` if the system has no authorities. They are read once: a restart picks up changes.
    pub fn system() -> Option<Self> {
        static VERIFIER: LazyLock<Option<Arc<WebPkiServerVerifier>>> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build().ok()
        });
        VERIFIER.clone().map(Self::System)
    }

    /// The start of a client's config.
    pub fn verifying(self) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        let builder =
            ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
        let builder = builder.expect("the default provider supports the default versions");
        builder.dangerous().with_custom_certificate_verifier(Arc::new(self))
    }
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
