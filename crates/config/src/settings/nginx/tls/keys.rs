//! Certificates with their private keys.

use std::sync::Arc;

use phasegate_module::config::{ConfigError, Spanned};
use phasegate_net::PROVIDER;
use phasegate_nginx_conf::NamedFile;
use phasegate_x509::{Certificate, decrypt_key};
use rustls::{
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::{
    settings::tls::{certificates, certified_key, pem},
    source::Files,
};

/// A server's certificates differ in their kind of key. The first that the client can use is taken.
#[derive(Debug)]
pub(super) struct Keys(pub(super) Vec<Arc<CertifiedKey>>);

impl ResolvesServerCert for Keys {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.iter().find(|it| it.key.choose_scheme(hello.signature_schemes()).is_some()).cloned()
    }
}

/// `passwords` has one in each line, of which any may open the key.
pub(super) fn key_pair(
    cert: &NamedFile,
    key: &NamedFile,
    passwords: Option<&NamedFile>,
    files: &Files,
) -> Result<CertifiedKey, ConfigError> {
    let chain = written(cert);
    let mut private = written(key);
    let text = pem(&private, files).map_err(at(key))?;
    if String::from_utf8_lossy(&text).contains("ENCRYPTED") {
        let refusal = |why| at(key)(ConfigError::new(why));
        let passwords = passwords.ok_or_else(|| {
            refusal("the key has a password; name a file that has it with ssl_password_file")
        })?;
        let lines = pem(&written(passwords), files).map_err(at(passwords))?;
        let opened =
            lines.split(|byte| b"\r\n".contains(byte)).find_map(|password| decrypt_key(&text, password));
        let opened = opened.ok_or_else(|| refusal("no line of the password file opens the key"))?;
        private = Spanned::new(String::from_utf8_lossy(&opened).into(), 0..0);
    }
    certified_key(&chain, &private, files)
        .or_else(|error| unparsed_pair(&chain, &private, files).ok_or(error))
        .map_err(at(cert))
}

/// NGINX also presents a certificate of version 1, which rustls can send but not parse.
fn unparsed_pair(cert: &Spanned<String>, key: &Spanned<String>, files: &Files) -> Option<CertifiedKey> {
    let chain = certificates(cert, files).ok()?;
    let private = PrivateKeyDer::from_pem_slice(&pem(key, files).ok()?).ok()?;
    let key = PROVIDER.key_provider.load_private_key(private).ok()?;
    let is_its_own = Certificate::parse(chain.first()?)?.public_key() == *key.public_key()?;
    is_its_own.then(|| CertifiedKey::new(chain, key))
}

pub(super) fn written(file: &NamedFile) -> Spanned<String> {
    Spanned::new(file.path.to_string_lossy().into(), 0..0)
}

pub(super) fn at(file: &NamedFile) -> impl Fn(ConfigError) -> ConfigError {
    move |error| ConfigError::new(format!("{}: {error}", file.place))
}
