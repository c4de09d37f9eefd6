//! Certificates and keys, from PEM files to rustls configs.

pub(crate) mod certificates;
pub(crate) mod client;
pub(crate) mod expiry;

use std::sync::{Arc, Mutex, PoisonError};

use crate::source::ReadSecret;
use certificates::{CertificateConfig, Certificates};
use expiry::Expiries;
use foldhash::HashMap;
use phasegate_acme::Keyring;
use phasegate_engine::{ClientCertificates, config::Source};
use phasegate_module::config::{ConfigError, Spanned};
use phasegate_net::{PROVIDER, describe_tls_error};
use rustls::server::ProducesTickets;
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
use std::sync::LazyLock;

use super::listeners::Protocols;
use crate::source::digest;

/// A listener's side of TLS.
pub struct TlsServer {
    certificates: Arc<Certificates>,
    /// The listener's `acme = true`, if it has that.
    pub(crate) acme: Option<Spanned<bool>>,
    protocols: Protocols,
    /// One for each way of checking clients.
    configs: Mutex<HashMap<Option<u128>, Arc<ServerConfig>>>,
}

impl TlsServer {
    /// `None` for a listener without TLS. `is_asked` is its key `tls`.
    pub(crate) fn new(
        list: Option<&Spanned<Vec<CertificateConfig>>>,
        acme: Option<Spanned<bool>>,
        is_asked: Option<&Spanned<bool>>,
        protocols: Protocols,
        files: &dyn ReadSecret,
    ) -> Result<Option<Self>, ConfigError> {
        let has_certificates = acme.is_some() || list.is_some_and(|list| !list.is_empty());
        match is_asked {
            Some(off) if !**off && has_certificates => {
                return Err(off.error("a listener with certificates always speaks TLS"));
            }
            Some(on) if **on => {}
            _ if has_certificates => {}
            _ => {
                let advice = "list at least one certificate, or leave the key out for plain HTTP";
                return list.map_or(Ok(None), |empty| Err(empty.error(advice)));
            }
        }
        let certificates = Certificates::new(list.map_or(&[], |list| list), files)?;
        Ok(Some(Self { certificates: Arc::new(certificates), acme, protocols, configs: Mutex::default() }))
    }

    /// Whether it would show a certificate from ACME for `name`. A configured one wins.
    pub(crate) fn needs_acme_for(&self, name: &str) -> bool {
        self.acme.is_some() && !self.certificates.covers(name)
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
            config.ticketer = TICKETER.clone()?;
        }
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(configs.entry(client_ca.map(|ca| ca.id)).or_insert(Arc::new(config)).clone())
    }
}

/// One for the process, so that sessions resume whatever a reload changes. It turns its keys over by itself.
pub(super) static TICKETER: LazyLock<Result<Arc<dyn ProducesTickets>, rustls::Error>> =
    LazyLock::new(aws_lc_rs::Ticketer::new);

struct Resolver {
    configured: Arc<Certificates>,
    obtained: Option<Arc<Keyring>>,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let named = self.configured.for_client(&hello);
        let obtained = || self.obtained.as_ref()?.key_for(hello.server_name()?);
        named.or_else(obtained).or_else(|| self.configured.first.clone())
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

pub(super) fn certified_key(
    cert: &Spanned<String>,
    key: &Spanned<String>,
    files: &dyn ReadSecret,
) -> Result<CertifiedKey, ConfigError> {
    let chain = certificates(cert, files)?;
    let private = PrivateKeyDer::from_pem_slice(&pem(key, files)?)
        .map_err(|_| key.error(format!("{} holds no unencrypted private key in PEM form", shown(key))))?;
    CertifiedKey::from_der(chain, private, &PROVIDER).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) if is_inline(key) => {
            key.error(r#"this is not the key of the first certificate in "cert""#)
        }
        rustls::Error::InconsistentKeys(_) => {
            key.error(format!("{} is not the key of the first certificate in {}", shown(key), shown(cert)))
        }
        error => cert.error(format!(
            "cannot use {} with {}: {}",
            shown(cert),
            shown(key),
            describe_tls_error(&error)
        )),
    })
}

pub(super) fn certificates(
    file: &Spanned<String>,
    files: &dyn ReadSecret,
) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    parse_certificates(file, &pem(file, files)?)
}

fn parse_certificates(
    file: &Spanned<String>,
    pem: &[u8],
) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    if CertificateRevocationListDer::from_pem_slice(pem).is_ok() {
        return Err(file.error(format!(
            "{} holds a revocation list, which would not be obeyed; remove it",
            shown(file)
        )));
    }
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Ok(_) => Err(file.error(format!("{} holds no certificate in PEM form", shown(file)))),
        Err(error) => Err(file.error(format!("{} is not valid PEM: {error}", shown(file)))),
    }
}

pub(super) fn pem(file: &Spanned<String>, files: &dyn ReadSecret) -> Result<Vec<u8>, ConfigError> {
    if is_inline(file) {
        // TOML keeps the indentation of a string's lines, which PEM does not allow.
        return Ok(file.lines().flat_map(|line| [line.trim(), "\n"]).collect::<String>().into());
    }
    Ok(pem_text(&files.read(file)?).into())
}

/// Whether the config has the PEM itself in place of a path, as a value in etcd must.
fn is_inline(written: &str) -> bool {
    written.contains("-----BEGIN")
}

/// For a message, which must not quote a key.
fn shown(written: &str) -> String {
    if is_inline(written) { "the PEM written here".into() } else { format!("{written:?}") }
}

/// Tools write names in any encoding between the sections, and a key must not be quoted in an error.
fn pem_text(bytes: &[u8]) -> String {
    Source::decode_lossily("", bytes).0.text().into()
}

pub(super) fn roots(
    file: &Spanned<String>,
    authorities: Vec<CertificateDer<'static>>,
) -> Result<RootCertStore, ConfigError> {
    let mut roots = RootCertStore::empty();
    let added = authorities.into_iter().try_for_each(|authority| roots.add(authority));
    added
        .map(|()| roots)
        .map_err(|error| file.error(format!("{} holds an unusable certificate: {error}", shown(file))))
}
