//! Each server's side of TLS, and that of each `proxy_pass`.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use phasegate_module::config::{ConfigError, Spanned};
use phasegate_net::{PROVIDER, TlsClient};
use phasegate_nginx_conf::{ClientCheck, Conf, NamedFile, Offer, Tls, UpstreamTls};
use rustls::{
    CipherSuite, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme, SupportedProtocolVersion,
    client::danger::HandshakeSignatureValid,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{
        ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};

use super::NginxSettings;
use crate::{
    settings::tls::{TICKETER, certificates, certified_key, client::trusting, pem, roots},
    source::{Files, digest},
};

pub(super) struct ServerTls {
    settings: Arc<Tls>,
    keys: Arc<Keys>,
    /// With what stands for it.
    verifier: Option<(u128, Arc<dyn ClientCertVerifier>)>,
    /// By the position of the address.
    configs: Mutex<HashMap<usize, Arc<ServerConfig>>>,
}

impl NginxSettings {
    /// How to shake hands with a client that asks for `server_name` at the address at `at`, and what stands for the check of
    /// its certificate. `None` refuses it.
    pub fn handshake(&self, at: usize, server_name: &str) -> Option<(Arc<ServerConfig>, u128)> {
        let address = &self.conf().addresses[at];
        let named =
            Some(server_name).filter(|name| !name.is_empty()).and_then(|name| address.named_server(name));
        let default = self.tls[address.default_server].as_ref()?;
        let own = self.tls[named.unwrap_or(address.default_server)].as_ref()?;
        if own.settings.rejects_handshake {
            return None;
        }
        let mut configs = own.configs.lock().unwrap_or_else(PoisonError::into_inner);
        let config = match configs.get(&at) {
            Some(config) => config.clone(),
            None => configs.entry(at).or_insert(own.config(default, address.has_http2).ok()?.into()).clone(),
        };
        Some((config, own.verifier.as_ref().map_or(0, |(id, _)| *id)))
    }

    /// What stands for the check that the server at `server` demands.
    #[inline]
    pub fn client_check(&self, server: usize) -> u128 {
        self.tls[server].as_ref().and_then(|tls| tls.verifier.as_ref()).map_or(0, |(id, _)| *id)
    }

    /// OpenSSL's name for a suite that we have.
    pub fn suite_name(suite: CipherSuite) -> &'static str {
        match suite {
            CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 => "ECDHE-ECDSA-AES256-GCM-SHA384",
            CipherSuite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384 => "ECDHE-RSA-AES256-GCM-SHA384",
            CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 => "ECDHE-ECDSA-CHACHA20-POLY1305",
            CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256 => "ECDHE-RSA-CHACHA20-POLY1305",
            CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 => "ECDHE-ECDSA-AES128-GCM-SHA256",
            CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 => "ECDHE-RSA-AES128-GCM-SHA256",
            CipherSuite::TLS13_AES_256_GCM_SHA384 => "TLS_AES_256_GCM_SHA384",
            CipherSuite::TLS13_AES_128_GCM_SHA256 => "TLS_AES_128_GCM_SHA256",
            CipherSuite::TLS13_CHACHA20_POLY1305_SHA256 => "TLS_CHACHA20_POLY1305_SHA256",
            _ => "",
        }
    }
}

impl ServerTls {
    /// NGINX settles much of a handshake by the `default` server, before it knows the name. We offer what both allow, and
    /// where they have nothing in common, what that one does.
    fn config(&self, default: &Self, has_http2: bool) -> Result<ServerConfig, Error> {
        let (own, first) = (&self.settings.offer, &default.settings.offer);
        let common = |own: &Option<Vec<&'static str>>, first: &Option<Vec<&'static str>>| {
            let both =
                own.iter().flatten().filter(|name| first.as_ref().is_none_or(|first| first.contains(name)));
            Some(both.copied().collect::<Vec<_>>())
                .filter(|both| !both.is_empty() || own.as_ref().is_some_and(Vec::is_empty))
                .or(first.clone())
        };
        let mut offer = Offer {
            has_tls12: own.has_tls12 && first.has_tls12,
            has_tls13: own.has_tls13 && first.has_tls13,
            suites: common(&own.suites, &first.suites),
            groups: common(&own.groups, &first.groups),
        };
        offer.has_tls13 |= !offer.has_tls12;
        let (provider, versions) = narrowed(&offer);
        let verifier =
            self.verifier.as_ref().map_or_else(WebPkiClientVerifier::no_client_auth, |(_, it)| it.clone());
        let keys = if self.keys.0.is_empty() { &default.keys } else { &self.keys };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(keys.clone());
        config.ignore_client_order = self.settings.prefers_own_order;
        config.alpn_protocols = ["h2", "http/1.1", "http/1.0"]
            .into_iter()
            .skip(usize::from(!has_http2))
            .map(Into::into)
            .collect();
        // Resuming skips the check of a client's certificate.
        if self.settings.has_tickets && default.settings.has_tickets && self.verifier.is_none() {
            config.ticketer = TICKETER.clone()?;
        }
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(config)
    }
}

/// Our cryptography, without what `offer` rules out.
fn narrowed(offer: &Offer) -> (Arc<CryptoProvider>, Vec<&'static SupportedProtocolVersion>) {
    let mut provider = CryptoProvider::clone(&PROVIDER);
    if let Some(names) = &offer.suites {
        let rank = |suite: &rustls::SupportedCipherSuite| {
            names.iter().position(|name| *name == NginxSettings::suite_name(suite.suite()))
        };
        provider.cipher_suites.retain(|suite| suite.tls13().is_some() || rank(suite).is_some());
        provider.cipher_suites.sort_by_key(rank);
    }
    if let Some(names) = &offer.groups {
        provider.kx_groups.retain(|group| group.name().as_str().is_some_and(|name| names.contains(&name)));
    }
    let has_tls12 = offer.has_tls12 && offer.suites.as_ref().is_none_or(|suites| !suites.is_empty());
    let versions = [(has_tls12, &TLS12), (offer.has_tls13 || !has_tls12, &TLS13)];
    (provider.into(), versions.into_iter().filter(|(is_on, _)| *is_on).map(|(_, version)| version).collect())
}

/// Servers with equal settings share one.
pub(super) fn of_servers(conf: &Conf, files: &Files) -> Result<Vec<Option<Arc<ServerTls>>>, ConfigError> {
    let mut by_settings = HashMap::<&Tls, Arc<ServerTls>>::default();
    let mut by_files = HashMap::<(&NamedFile, &NamedFile), Arc<CertifiedKey>>::default();
    let mut all = Vec::new();
    for server in &conf.servers {
        let settings = &server.scope().tls;
        if !server.has_tls || by_settings.contains_key(&**settings) {
            all.push(by_settings.get(&**settings).filter(|_| server.has_tls).cloned());
            continue;
        }
        if let Some(alone) = settings.certificates.get(settings.keys.len()) {
            return Err(ConfigError::new(format!(
                "{}: this certificate has no ssl_certificate_key",
                alone.place
            )));
        }
        let mut keys = Vec::new();
        for (cert, key) in settings.certificates.iter().zip(&settings.keys) {
            keys.push(match by_files.get(&(cert, key)) {
                Some(known) => known.clone(),
                None => by_files.entry((cert, key)).or_insert(key_pair(cert, key, files)?.into()).clone(),
            });
        }
        let place = &conf.lines[server.line].0;
        let verifier =
            verifier(settings, files).map_err(|error| ConfigError::new(format!("{place}: {error}")))?;
        let tls = Arc::new(ServerTls {
            settings: settings.clone(),
            keys: Keys(keys).into(),
            verifier,
            configs: Mutex::default(),
        });
        by_settings.insert(settings, tls.clone());
        all.push(Some(tls));
    }
    for address in conf.addresses.iter().filter(|address| address.has_tls) {
        if all[address.default_server]
            .as_ref()
            .is_none_or(|tls| tls.keys.0.is_empty() && !tls.settings.rejects_handshake)
        {
            return Err(ConfigError::new(format!(
                "{}: the default server of this address has no ssl_certificate",
                address.place
            )));
        }
    }
    Ok(all)
}

fn written(file: &NamedFile) -> Spanned<String> {
    Spanned::new(file.path.to_string_lossy().into(), 0..0)
}

fn at(file: &NamedFile) -> impl Fn(ConfigError) -> ConfigError {
    move |error| ConfigError::new(format!("{}: {error}", file.place))
}

fn key_pair(cert: &NamedFile, key: &NamedFile, files: &Files) -> Result<CertifiedKey, ConfigError> {
    let (chain, key) = (written(cert), written(key));
    certified_key(&chain, &key, files)
        .or_else(|error| unparsed_pair(&chain, &key, files).ok_or(error))
        .map_err(at(cert))
}

/// NGINX also presents a certificate of version 1, which rustls can send but not parse. The key is its own if the
/// certificate has the public half.
fn unparsed_pair(cert: &Spanned<String>, key: &Spanned<String>, files: &Files) -> Option<CertifiedKey> {
    let chain = certificates(cert, files).ok()?;
    let private = PrivateKeyDer::from_pem_slice(&pem(key, files).ok()?).ok()?;
    let key = PROVIDER.key_provider.load_private_key(private).ok()?;
    let public = key.public_key()?.to_vec();
    chain.first()?.windows(public.len()).any(|part| part == public).then(|| CertifiedKey::new(chain, key))
}

/// With a digest of the authorities that it trusts.
type Verifier = (u128, Arc<dyn ClientCertVerifier>);

fn verifier(settings: &Tls, files: &Files) -> Result<Option<Verifier>, ConfigError> {
    if settings.client_check == ClientCheck::Off {
        return Ok(None);
    }
    let mut named =
        [&settings.client_authorities, &settings.trusted_authorities].into_iter().flatten().peekable();
    let first = written(
        named.peek().ok_or_else(|| ConfigError::new("ssl_verify_client needs ssl_client_certificate"))?,
    );
    let authorities =
        named.map(|file| certificates(&written(file), files)).collect::<Result<Vec<_>, _>>()?.concat();
    let id = digest((&authorities, settings.verify_depth));
    // A client without a certificate gets a page that says so.
    let builder =
        WebPkiClientVerifier::builder_with_provider(roots(&first, authorities)?.into(), PROVIDER.clone())
            .allow_unauthenticated();
    let inner = builder.build().map_err(ConfigError::new)?;
    Ok(Some((id, Arc::new(UpToDepth { inner, depth: settings.verify_depth }))))
}

pub(super) fn of_transport(settings: &UpstreamTls, files: &Files) -> Result<TlsClient, ConfigError> {
    let named = settings.authorities.as_ref().filter(|_| settings.verifies);
    if settings.verifies && named.is_none() {
        return Err(ConfigError::new("proxy_ssl_verify needs proxy_ssl_trusted_certificate"));
    }
    let authorities = named.map(|file| certificates(&written(file), files).map_err(at(file))).transpose()?;
    let own = settings
        .certificate
        .as_ref()
        .zip(settings.key.as_ref())
        .map(|(cert, key)| key_pair(cert, key, files))
        .transpose()?;
    let id = digest((settings, &authorities, own.as_ref().map(|own| &own.cert)));
    let verifier = trusting(named.map(written).as_ref().zip(authorities))?;
    let (provider, versions) = narrowed(&settings.offer);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(ConfigError::new)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = match own {
        Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = settings.sends_name;
    Ok(TlsClient { config: config.into(), server_name: None, id })
}

/// A server's certificates differ in their kind of key. The first that the client can use is taken.
#[derive(Debug)]
struct Keys(Vec<Arc<CertifiedKey>>);

impl ResolvesServerCert for Keys {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.iter().find(|it| it.key.choose_scheme(hello.signature_schemes()).is_some()).cloned()
    }
}

/// `ssl_verify_depth`: no more than so many of the authorities that a client sends may link it to a trusted one.
#[derive(Debug)]
struct UpToDepth {
    inner: Arc<dyn ClientCertVerifier>,
    depth: usize,
}

impl ClientCertVerifier for UpToDepth {
    fn client_auth_mandatory(&self) -> bool {
        self.inner.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.inner.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.inner.verify_client_cert(leaf, &chain[..chain.len().min(self.depth)], now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls12_signature(message, cert, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls13_signature(message, cert, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}
