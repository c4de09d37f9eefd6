//! The TLS of a pass, toward its servers.

use std::sync::Arc;

use phasegate_module::config::ConfigError;
use phasegate_net::{PROVIDER, TlsClient};
use phasegate_nginx_conf::UpstreamTls;
use phasegate_x509::{Authorities, Certificate, Role};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    sign::SingleCertAndKey,
};

use super::{
    keys::key_pair,
    offer::narrowed,
    trust::{authorities, check_tls12_signature, check_tls13_signature, read_certificates},
};
use crate::source::{Files, digest};

pub(in crate::settings::nginx) fn of_transport(
    settings: &UpstreamTls,
    files: &Files,
) -> Result<TlsClient, ConfigError> {
    let mut trusted = None;
    if settings.verifies {
        let named = settings
            .authorities
            .as_ref()
            .ok_or_else(|| ConfigError::new("proxy_ssl_verify needs proxy_ssl_trusted_certificate"))?;
        let all = read_certificates(Some(named), files)?;
        trusted =
            Some(authorities(&all, settings.revoked.as_ref(), settings.verify_depth.unwrap_or(1), files)?);
    }
    let pair = settings.certificate.as_ref().zip(settings.key.as_ref());
    let own = pair.map(|(cert, key)| key_pair(cert, key, settings.passwords.as_ref(), files)).transpose()?;
    let id = digest((settings, trusted.as_ref().map(|(id, _)| id), own.as_ref().map(|own| &own.cert)));

    let (provider, versions) = narrowed(&settings.offer);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(ConfigError::new)?;
    let verifier = ServerTrust(trusted.map(|(_, authorities)| authorities));
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match own {
        Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = settings.sends_name;
    if settings.forgets_sessions {
        config.resumption = Resumption::disabled();
    }
    Ok(TlsClient { config: config.into(), server_name: None, id })
}

/// Without authorities it accepts every certificate, which is NGINX's default.
struct ServerTrust(Option<Authorities>);

impl std::fmt::Debug for ServerTrust {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ServerTrust")
    }
}

impl ServerCertVerifier for ServerTrust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(authorities) = &self.0 {
            let chain = Vec::from_iter([own].into_iter().chain(others));
            let verdict = authorities.verify(&chain, Role::Server);
            verdict.map_err(|distrust| {
                Error::General(format!("the certificate is not trusted: {}", distrust.reason))
            })?;
            if !Certificate::parse(own).is_some_and(|own| own.is_for(&name.to_str())) {
                return Err(CertificateError::NotValidForName.into());
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        check_tls12_signature(message, cert, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        check_tls13_signature(message, cert, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
