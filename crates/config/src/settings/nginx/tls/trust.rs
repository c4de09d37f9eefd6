//! Whose certificates a server trusts, and the proof that a peer holds the key of the one that it has sent.

use phasegate_module::{config::ConfigError, host::ClientCertificate};
use phasegate_net::PROVIDER;
use phasegate_nginx_conf::{ClientCheck, NamedFile, Tls};
use phasegate_x509::{Authorities, Certificate, Role};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::verify_tls13_signature_with_raw_key,
    pki_types::{
        CertificateDer, CertificateRevocationListDer, SubjectPublicKeyInfoDer, UnixTime, pem::PemObject,
    },
    server::danger::{ClientCertVerified, ClientCertVerifier},
};

use super::keys::{at, written};
use crate::{
    settings::tls::{certificates, pem},
    source::{Files, digest},
};

/// `ssl_verify_client` and its kin.
pub(super) struct ClientTrust {
    /// A digest of all that the verdict depends on.
    pub(super) id: u128,
    authorities: Authorities,
    /// Of the authorities that clients are told of.
    subjects: Vec<DistinguishedName>,
}

impl ClientTrust {
    /// `None` if clients are asked for no certificate.
    pub(super) fn of(settings: &Tls, files: &Files) -> Result<Option<Self>, ConfigError> {
        if settings.client_check == ClientCheck::Off {
            return Ok(None);
        }
        let named = read_certificates(settings.client_authorities.as_ref(), files)?;
        let all = [&named[..], &read_certificates(settings.trusted_authorities.as_ref(), files)?].concat();
        if all.is_empty()
            && settings.client_check != ClientCheck::OfAnyone
            && !settings.certificates.is_empty()
        {
            return Err(ConfigError::new("ssl_verify_client needs ssl_client_certificate"));
        }
        let (id, authorities) = authorities(&all, settings.revoked.as_ref(), settings.verify_depth, files)?;
        let mut subjects: Vec<_> =
            named.iter().filter_map(|der| Some(Certificate::parse(der)?.subject_der())).collect();
        subjects.sort();
        subjects.dedup();
        Ok(Some(Self { id, authorities, subjects: subjects.into_iter().map(Into::into).collect() }))
    }

    pub(super) fn judge(&self, chain: &[impl AsRef<[u8]>]) -> Option<ClientCertificate> {
        let der = chain.first()?.as_ref();
        let own = Certificate::parse(der)?;
        let distrust = self.authorities.verify(chain, Role::Client).err();
        Some(ClientCertificate {
            der: der.into(),
            subject: own.subject(),
            issuer: own.issuer(),
            serial: own.serial(),
            validity: own.validity(),
            distrust: distrust.map(|it| it.reason),
            lacks_authority: distrust.is_some_and(|it| it.lacks_authority),
        })
    }
}

impl std::fmt::Debug for ClientTrust {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ClientTrust")
    }
}

impl ClientCertVerifier for ClientTrust {
    /// A client without a certificate gets a page that says so.
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    /// That is left to [`Self::judge`].
    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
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

pub(super) fn read_certificates(
    file: Option<&NamedFile>,
    files: &Files,
) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    file.map_or(Ok(Vec::new()), |file| certificates(&written(file), files).map_err(at(file)))
}

/// With a digest of them.
pub(super) fn authorities(
    trusted: &[CertificateDer<'_>],
    revoked: Option<&NamedFile>,
    depth: usize,
    files: &Files,
) -> Result<(u128, Authorities), ConfigError> {
    let mut lists = Vec::new();
    if let Some(file) = revoked {
        let text = pem(&written(file), files).map_err(at(file))?;
        let read = CertificateRevocationListDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>().ok();
        let lacks_any = || at(file)(ConfigError::new("it holds no list of revoked certificates in PEM"));
        lists = read.filter(|lists| !lists.is_empty()).ok_or_else(lacks_any)?;
    }
    let lists: Vec<&[u8]> = lists.iter().map(AsRef::as_ref).collect();
    Ok((
        digest((trusted, &lists, depth)),
        Authorities::new(trusted, &lists, depth).map_err(ConfigError::new)?,
    ))
}

/// rustls's own checks read the key only from a certificate of version 3.
pub(super) fn check_tls12_signature(
    message: &[u8],
    cert: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = public_key(cert)?;
    let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
    let of_scheme = PROVIDER
        .signature_verification_algorithms
        .mapping
        .iter()
        .filter(|(scheme, _)| *scheme == signed.scheme);
    let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
    let holds =
        algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
    if holds { Ok(HandshakeSignatureValid::assertion()) } else { Err(CertificateError::BadSignature.into()) }
}

pub(super) fn check_tls13_signature(
    message: &[u8],
    cert: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    verify_tls13_signature_with_raw_key(
        message,
        &public_key(cert)?,
        signed,
        &PROVIDER.signature_verification_algorithms,
    )
}

fn public_key(cert: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(Certificate::parse(cert).ok_or(CertificateError::BadEncoding)?.public_key().into())
}
