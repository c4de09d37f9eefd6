//! Digests, signatures and random bytes.

use aws_lc_rs::{
    digest::{self, SHA256, SHA512},
    hmac,
    rand::{self, SystemRandom},
    signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair},
};
use phasegate_module::{
    effect::{Algorithm, Failed},
    host::{Compute, Reply},
};

/// Performs a `Digest`, a `Sign` or a `Random`.
pub fn compute(ask: &Compute) -> Reply {
    let bytes = match ask {
        Compute::Sha256(message) => Ok(digest::digest(&SHA256, message).as_ref().into()),
        Compute::Sha512(message) => Ok(digest::digest(&SHA512, message).as_ref().into()),
        Compute::Sign(ask) => ask
            .messages
            .iter()
            .try_fold(ask.key.to_vec(), |key, message| sign(ask.algorithm, &key, message))
            .ok_or(Failed::Refused),
        Compute::Random(count) => random(*count),
    };
    bytes.map_or_else(Reply::Failed, |bytes| Reply::Computed(bytes.into()))
}

fn random(count: usize) -> Result<Vec<u8>, Failed> {
    if count > MAX_RANDOM {
        return Err(Failed::TooLarge);
    }
    let mut bytes = vec![0; count];
    rand::fill(&mut bytes).map_err(|_| Failed::Refused)?;
    Ok(bytes)
}

fn sign(algorithm: Algorithm, key: &[u8], message: &[u8]) -> Option<Vec<u8>> {
    let by_hmac = |hash| Some(hmac::sign(&hmac::Key::new(hash, key), message).as_ref().into());
    let by_ecdsa = |curve| {
        let pair = EcdsaKeyPair::from_pkcs8(curve, key).ok()?;
        Some(pair.sign(&SystemRandom::new(), message).ok()?.as_ref().into())
    };
    let by_rsa = |padding: &'static dyn signature::RsaEncoding| {
        let pair = RsaKeyPair::from_pkcs8(key).ok()?;
        let mut signed = vec![0; pair.public_modulus_len()];
        pair.sign(padding, &SystemRandom::new(), message, &mut signed).ok()?;
        Some(signed)
    };
    match algorithm {
        Algorithm::Hs256 => by_hmac(hmac::HMAC_SHA256),
        Algorithm::Hs384 => by_hmac(hmac::HMAC_SHA384),
        Algorithm::Hs512 => by_hmac(hmac::HMAC_SHA512),
        Algorithm::Rs256 => by_rsa(&signature::RSA_PKCS1_SHA256),
        Algorithm::Rs384 => by_rsa(&signature::RSA_PKCS1_SHA384),
        Algorithm::Rs512 => by_rsa(&signature::RSA_PKCS1_SHA512),
        Algorithm::Ps256 => by_rsa(&signature::RSA_PSS_SHA256),
        Algorithm::Ps384 => by_rsa(&signature::RSA_PSS_SHA384),
        Algorithm::Ps512 => by_rsa(&signature::RSA_PSS_SHA512),
        Algorithm::Es256 => by_ecdsa(&signature::ECDSA_P256_SHA256_FIXED_SIGNING),
        Algorithm::Es384 => by_ecdsa(&signature::ECDSA_P384_SHA384_FIXED_SIGNING),
        Algorithm::Es512 => by_ecdsa(&signature::ECDSA_P521_SHA512_FIXED_SIGNING),
        Algorithm::EdDsa => Some(Ed25519KeyPair::from_pkcs8(key).ok()?.sign(message).as_ref().into()),
        _ => None,
    }
}

const MAX_RANDOM: usize = 1024;

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::KeyPair;
    use phasegate_module::{
        Bytes,
        effect::{Digest, Random, Sign, Verify, VerifyingKey, hex},
    };

    use super::*;

    fn bytes_of(effect: impl Into<Compute>) -> Result<Bytes, Failed> {
        match compute(&effect.into()) {
            Reply::Computed(bytes) => Ok(bytes),
            Reply::Failed(failed) => Err(failed),
            other => panic!("{other:?}"),
        }
    }

    /// The values are from FIPS 180 and RFC 4231.
    #[test]
    fn digests_and_macs_have_their_published_values() {
        assert!(hex(&bytes_of(Digest::sha256("abc")).unwrap()).starts_with("ba7816bf8f01cfea"));
        assert!(hex(&bytes_of(Digest::sha512("abc")).unwrap()).starts_with("ddaf35a193617aba"));
        let mac = Sign::new(Algorithm::Hs256, "Jefe", "what do ya want for nothing?");
        assert!(hex(&bytes_of(mac).unwrap()).starts_with("5bdcc146bf60754e"));
    }

    #[test]
    fn a_signature_verifies_and_a_key_of_another_kind_is_refused() {
        let pair = EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let private = pair.to_pkcs8v1().unwrap().as_ref().to_vec();
        let signed = bytes_of(Sign::new(Algorithm::Es256, private.clone(), "hello")).unwrap();
        let public = VerifyingKey::P256(pair.public_key().as_ref().to_vec().into());
        assert!(crate::verify(&Verify::signature(Algorithm::Es256, public, "hello".into(), signed)));
        assert_eq!(bytes_of(Sign::new(Algorithm::Rs256, private, "hello")), Err(Failed::Refused));
    }

    #[test]
    fn random_bytes_differ_and_have_a_limit() {
        assert_ne!(bytes_of(Random(16)).unwrap(), bytes_of(Random(16)).unwrap());
        assert_eq!(bytes_of(Random(1024)).unwrap().len(), 1024);
        assert_eq!(bytes_of(Random(1025)), Err(Failed::TooLarge));
    }
}
