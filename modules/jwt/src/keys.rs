//! Verifying keys: which are strong enough, and which may have signed a token.

use phasegate_module::{
    effect::{Algorithm, VerifyingKey},
    prelude::*,
};

use crate::token::Token;

/// Where a rule's keys are.
#[expect(clippy::large_enum_variant, reason = "most rules fetch")]
pub(crate) enum Keys {
    Fixed(Vec<Key>),
    /// One page at two ages. `recent` is for a token whose key is not in `usual`.
    Fetched {
        usual: Fetch,
        recent: Fetch,
    },
}

pub(crate) struct Key {
    pub(crate) id: Option<String>,
    /// The only one that it may be used with, if it names one.
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) material: VerifyingKey,
}

impl Key {
    pub(crate) fn bare(material: VerifyingKey) -> Self {
        Self { id: None, algorithm: None, material }
    }

    pub(crate) fn allows(&self, algorithm: Algorithm) -> bool {
        self.material.fits(algorithm) && self.algorithm.is_none_or(|only| only == algorithm)
    }
}

/// The keys that may have signed `token`, the first one last.
pub(crate) fn candidates(keys: &[Key], token: &Token) -> Vec<VerifyingKey> {
    let fits =
        |key: &&Key| key.allows(token.algorithm) && ids_agree(key.id.as_deref(), token.key_id.as_deref());
    let mut found: Vec<_> =
        keys.iter().filter(fits).take(MAX_TRIES).map(|key| key.material.clone()).collect();
    found.reverse();
    found
}

pub(crate) fn ids_agree(of_key: Option<&str>, of_token: Option<&str>) -> bool {
    of_key.is_none() || of_token.is_none() || of_key == of_token
}

/// RFC 7518 §3.2 asks for 256 bits: anyone who has one token can try secrets without asking us.
pub(crate) fn secret(bytes: &[u8]) -> Result<VerifyingKey, &'static str> {
    match bytes.len() {
        ..32 => Err("a secret must have at least 32 bytes; make one with `openssl rand -hex 32`"),
        _ => Ok(VerifyingKey::Secret(Bytes::copy_from_slice(bytes))),
    }
}

pub(crate) fn rsa(modulus: &[u8], exponent: &[u8]) -> Result<VerifyingKey, &'static str> {
    let trimmed = |number: &[u8]| number.iter().copied().skip_while(|&byte| byte == 0).collect::<Bytes>();
    let modulus = trimmed(modulus);
    let exponent = trimmed(exponent);
    let bits = modulus.first().map_or(0, |first| 8 * modulus.len() - first.leading_zeros() as usize);
    match (bits, exponent.len()) {
        (2048..=8192, 1..=4) => Ok(VerifyingKey::Rsa { modulus, exponent }),
        _ => Err("an RSA key must have 2048 to 8192 bits, and an exponent of at most 32"),
    }
}

/// `curve` is named as in a JWK.
pub(crate) fn point(curve: &str, point: Bytes) -> Result<VerifyingKey, &'static str> {
    match (curve, point.len()) {
        ("P-256", 65) => Ok(VerifyingKey::P256(point)),
        ("P-384", 97) => Ok(VerifyingKey::P384(point)),
        ("P-521", 133) => Ok(VerifyingKey::P521(point)),
        ("Ed25519", 32) => Ok(VerifyingKey::Ed25519(point)),
        _ => Err(UNSUPPORTED),
    }
}

pub(crate) const UNSUPPORTED: &str = "it is not an RSA, P-256, P-384, P-521 or Ed25519 key, or it is damaged";
/// Each try is a signature check, which anyone can ask for.
pub(crate) const MAX_TRIES: usize = 8;
