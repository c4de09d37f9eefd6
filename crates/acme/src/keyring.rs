//! What workers need of ACME: the certificates, and the proofs for open challenges. All of it is in memory.

use std::sync::{
    Arc, PoisonError, RwLock,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use bytes::Bytes;
use foldhash::HashMap;
use phasegate_http_head::RequestHead;
use phasegate_module::Text;
use phasegate_net::PROVIDER;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::{
    ServerConfig,
    pki_types::PrivatePkcs8KeyDer,
    server::ClientHello,
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::{certificate::Certificate, failure::Failure, proof::Proof, settings::ChallengeKind};

#[derive(Default)]
pub struct Keyring {
    certificates: RwLock<HashMap<Text, Arc<Certificate>>>,
    /// By name. There are only as many as orders are open.
    answers: RwLock<HashMap<Text, Answer>>,
    /// All that a request reads while no order is open.
    has_answers: AtomicBool,
    pub(crate) issued: AtomicU64,
    pub(crate) failed: AtomicU64,
}

enum Answer {
    Http { token: String, body: Bytes },
    Tls(Arc<ServerConfig>),
}

impl Keyring {
    /// The certificate for an SNI. An expired one is still shown: no other would serve the client better.
    pub fn key_for(&self, server_name: &str) -> Option<Arc<CertifiedKey>> {
        let name = server_name.trim_end_matches('.');
        let by_wildcard = || self.certificate(&format!("*.{}", name.split_once('.')?.1));
        self.certificate(name).or_else(by_wildcard).map(|certificate| certificate.certified.clone())
    }

    /// The body for a request that fetches one of our own open challenges. Any other token is none of our business.
    #[inline]
    pub fn http_proof(&self, request: &RequestHead) -> Option<Bytes> {
        if self.has_answers.load(Relaxed) { self.find_http_proof(request) } else { None }
    }

    /// The config for a handshake that validates one of our own open challenges (RFC 8737 §3).
    pub fn tls_proof(&self, server_name: &str, hello: &ClientHello<'_>) -> Option<Arc<ServerConfig>> {
        if !hello.alpn()?.eq([ACME_TLS]) {
            return None;
        }
        match self.answers.read().unwrap_or_else(PoisonError::into_inner).get(server_name)? {
            Answer::Tls(config) => Some(config.clone()),
            Answer::Http { .. } => None,
        }
    }

    pub(crate) fn certificate(&self, name: &str) -> Option<Arc<Certificate>> {
        self.certificates.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    pub(crate) fn hold(&self, name: &Text, certificate: Arc<Certificate>) {
        self.certificates.write().unwrap_or_else(PoisonError::into_inner).insert(name.clone(), certificate);
    }

    /// Drops the certificates and proofs of all other names.
    pub(crate) fn keep_only(&self, is_kept: impl Fn(&str) -> bool) {
        self.certificates.write().unwrap_or_else(PoisonError::into_inner).retain(|name, _| is_kept(name));
        self.edit_answers(|answers| answers.retain(|name, _| is_kept(name)));
    }

    pub(crate) fn publish(&self, name: &str, proof: &Proof) -> Result<(), Failure> {
        let answer = match proof.challenge {
            ChallengeKind::Http => {
                Answer::Http { token: proof.token.clone(), body: proof.key_authorization.clone().into() }
            }
            ChallengeKind::Dns => return Ok(()),
            ChallengeKind::TlsAlpn => Answer::Tls(validation_config(name, &proof.digest)?),
        };
        self.edit_answers(|answers| _ = answers.insert(name.into(), answer));
        Ok(())
    }

    pub(crate) fn withdraw(&self, name: &str) {
        self.edit_answers(|answers| _ = answers.remove(name));
    }

    fn edit_answers(&self, edit: impl FnOnce(&mut HashMap<Text, Answer>)) {
        let mut answers = self.answers.write().unwrap_or_else(PoisonError::into_inner);
        edit(&mut answers);
        self.has_answers.store(!answers.is_empty(), Relaxed);
    }

    #[cold]
    fn find_http_proof(&self, request: &RequestHead) -> Option<Bytes> {
        let asked = request
            .target
            .strip_prefix("/.well-known/acme-challenge/")
            .filter(|_| request.method == "GET")?;
        self.answers.read().unwrap_or_else(PoisonError::into_inner).values().find_map(|answer| match answer {
            Answer::Http { token, body } if token == asked => Some(body.clone()),
            _ => None,
        })
    }
}

/// Shows a self-signed certificate that carries `digest`, and speaks nothing but the validation's protocol.
fn validation_config(name: &str, digest: &[u8; 32]) -> Result<Arc<ServerConfig>, Failure> {
    let key = KeyPair::generate()?;
    let mut params = CertificateParams::new([name.to_owned()])?;
    params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
    let chain = vec![params.self_signed(&key)?.der().clone()];
    let unusable = |error: rustls::Error| Failure::Unusable(error.to_string());
    // Not `CertifiedKey::from_der`, whose parser refuses the critical extension.
    let signer = PROVIDER.key_provider.load_private_key(PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    let certified = CertifiedKey::new(chain, signer.map_err(unusable)?);
    let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .map_err(unusable)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
    config.alpn_protocols = vec![ACME_TLS.into()];
    Ok(Arc::new(config))
}

const ACME_TLS: &[u8] = b"acme-tls/1";
