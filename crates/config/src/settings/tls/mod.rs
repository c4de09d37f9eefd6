//! Certificates and keys, from PEM files to rustls configs.

pub(crate) mod client;
pub(crate) mod expiry;

use std::sync::{Arc, Mutex, PoisonError};

use expiry::Expiries;
use foldhash::HashMap;
use phasegate_acme::Keyring;
use phasegate_engine::{ClientCertificates, HostMap, HostPattern, config::Source};
use phasegate_module::config::{ConfigError, Spanned};
use phasegate_net::{PROVIDER, describe_tls_error};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, pem::PemObject},
    server::{
        ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
        danger::ClientCertVerifier,
    },
    sign::CertifiedKey,
};
use serde::Deserialize;

use super::listeners::Protocols;
use crate::source::{Files, digest};

/// A listener's side of TLS.
pub struct TlsServer {
    certificates: Arc<Certificates>,
    /// The listener's `acme = true`, if it has that.
    pub(crate) acme: Option<Spanned<bool>>,
    protocols: Protocols,
    /// One for each way of checking clients.
    configs: Mutex<HashMap<Option<u128>, Arc<ServerConfig>>>,
}

#[derive(Deserialize)]
pub(crate) struct CertificateConfig {
    cert: Spanned<String>,
    key: Spanned<String>,
}

impl TlsServer {
    /// `None` for a listener that has no source of certificates, and so no TLS.
    pub(crate) fn new(
        list: Option<&Spanned<Vec<CertificateConfig>>>,
        acme: Option<Spanned<bool>>,
        protocols: Protocols,
        files: &Files,
    ) -> Result<Option<Self>, ConfigError> {
        if acme.is_none() && list.is_none_or(|list| list.is_empty()) {
            let advice = "list at least one certificate, or leave the key out for plain HTTP";
            return list.map_or(Ok(None), |empty| Err(empty.error(advice)));
        }
        let mut by_name = HashMap::<String, Vec<Arc<CertifiedKey>>>::default();
        let mut first = None;
        for config in list.into_iter().flat_map(|list| list.iter()) {
            let certified = Arc::new(certified_key(&config.cert, &config.key, files)?);
            let leaf = webpki::EndEntityCert::try_from(&certified.cert[0]);
            for name in leaf.iter().flat_map(|leaf| leaf.valid_dns_names()) {
                by_name.entry(name.to_ascii_lowercase()).or_default().push(certified.clone());
            }
            first.get_or_insert_with(|| certified.clone());
        }
        let mut certificates = Certificates { by_name: HostMap::default(), first };
        for (name, keys) in by_name {
            name.parse::<HostPattern>()
                .iter()
                .for_each(|pattern| _ = certificates.by_name.insert(pattern, keys.clone()));
        }
        Ok(Some(Self { certificates: Arc::new(certificates), acme, protocols, configs: Mutex::default() }))
    }

    /// Whether it would show a certificate from ACME for `name`. A configured one wins.
    pub(crate) fn needs_acme_for(&self, name: &str) -> bool {
        self.acme.is_some() && self.certificates.by_name.find_within(name, 1).is_none()
    }

    /// `keyring` is the process's, and so the same in every call.
    pub fn config(
        &self,
        client_ca: Option<&ClientCa>,
        keyring: &Arc<Keyring>,
    ) -> Result<Arc<ServerConfig>, rustls::Error> {
        let mut configs = self.configs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(config) = configs.get(&client_ca.map(|ca| ca.id)) {
            return Ok(config.clone());
        }
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(
                client_ca.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| ca.verifier.clone()),
            )
            .with_cert_resolver(Arc::new(Resolver {
                configured: self.certificates.clone(),
                obtained: self.acme.is_some().then(|| keyring.clone()),
            }));
        let offered = [
            (self.protocols.http2, "h2"),
            (self.protocols.http1, "http/1.1"),
            (self.protocols.http1, "http/1.0"),
        ];
        config.alpn_protocols =
            offered.into_iter().filter(|(is_on, _)| *is_on).map(|(_, name)| name.into()).collect();
        // Resuming skips the check of the certificate and earns new tickets, so it could outlast any expiry.
        if client_ca.is_none() {
            config.ticketer = aws_lc_rs::Ticketer::new()?;
        }
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(configs.entry(client_ca.map(|ca| ca.id)).or_insert(Arc::new(config)).clone())
    }
}

struct Certificates {
    /// Several for one name differ in their kind of key; the first that the client can use is taken.
    by_name: HostMap<Vec<Arc<CertifiedKey>>>,
    /// For a client that names nothing that we have.
    first: Option<Arc<CertifiedKey>>,
}

struct Resolver {
    configured: Arc<Certificates>,
    obtained: Option<Arc<Keyring>>,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let named = hello.server_name().and_then(|name| self.configured.by_name.find_within(name, 1));
        let mut usable = named
            .into_iter()
            .flatten()
            .filter(|it| it.key.choose_scheme(hello.signature_schemes()).is_some());
        let obtained = || self.obtained.as_ref()?.key_for(hello.server_name()?);
        usable.next().cloned().or_else(obtained).or_else(|| self.configured.first.clone())
    }
}

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Resolver").finish_non_exhaustive()
    }
}

/// How a zone checks client certificates.
pub struct ClientCa {
    /// Equal for zones that check alike.
    pub id: u128,
    pub is_optional: bool,
    pub(crate) expiries: Expiries,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl ClientCa {
    /// `pem` is the text of the file that `config` names.
    pub(crate) fn new(config: &ClientCertificates, pem: &str) -> Result<Self, ConfigError> {
        let authorities = parse_certificates(&config.ca, pem.as_bytes())?;
        let id = digest((&authorities, config.optional));
        let builder = WebPkiClientVerifier::builder_with_provider(
            roots(&config.ca, authorities)?.into(),
            PROVIDER.clone(),
        );
        let builder = if config.optional { builder.allow_unauthenticated() } else { builder };
        let mut expiries = Expiries::default();
        expiries.add_file(&config.ca, pem);
        Ok(Self {
            id,
            expiries,
            is_optional: config.optional,
            verifier: builder.build().map_err(|error| config.ca.error(error))?,
        })
    }
}

fn certified_key(
    cert: &Spanned<String>,
    key: &Spanned<String>,
    files: &Files,
) -> Result<CertifiedKey, ConfigError> {
    let chain = certificates(cert, files)?;
    let private = PrivateKeyDer::from_pem_slice(&pem(key, files)?)
        .map_err(|_| key.error(format!("{:?} holds no unencrypted private key in PEM form", **key)))?;
    CertifiedKey::from_der(chain, private, &PROVIDER).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            key.error(format!("{:?} is not the key of the first certificate in {:?}", **key, **cert))
        }
        error => {
            cert.error(format!("cannot use {:?} with {:?}: {}", **cert, **key, describe_tls_error(&error)))
        }
    })
}

fn certificates(file: &Spanned<String>, files: &Files) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    parse_certificates(file, &pem(file, files)?)
}

fn parse_certificates(
    file: &Spanned<String>,
    pem: &[u8],
) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    if CertificateRevocationListDer::from_pem_slice(pem).is_ok() {
        return Err(
            file.error(format!("{:?} holds a revocation list, which would not be obeyed; remove it", **file))
        );
    }
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Ok(_) => Err(file.error(format!("{:?} holds no certificate in PEM form", **file))),
        Err(error) => Err(file.error(format!("{:?} is not valid PEM: {error}", **file))),
    }
}

fn pem(file: &Spanned<String>, files: &Files) -> Result<Vec<u8>, ConfigError> {
    Ok(pem_text(&files.read(file)?).into())
}

/// Tools write names in any encoding between the sections, and a key must not be quoted in an error.
fn pem_text(bytes: &[u8]) -> String {
    Source::decode_lossily("", bytes).0.text().into()
}

fn roots(
    file: &Spanned<String>,
    authorities: Vec<CertificateDer<'static>>,
) -> Result<RootCertStore, ConfigError> {
    let mut roots = RootCertStore::empty();
    let added = authorities.into_iter().try_for_each(|authority| roots.add(authority));
    added
        .map(|()| roots)
        .map_err(|error| file.error(format!("{:?} holds an unusable certificate: {error}", **file)))
}
