//! Checks a signature or an HMAC.

use aws_lc_rs::{
    hmac,
    signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm},
};
use phasegate_module::effect::{Algorithm, Signed, VerifyingKey};

pub(super) fn holds(Signed { algorithm, key, message, signature, .. }: &Signed) -> bool {
    let with_secret = |how, secret: &[u8]| hmac::verify(&hmac::Key::new(how, secret), message, signature);
    let with_point = |how: &'static dyn VerificationAlgorithm, point: &[u8]| {
        UnparsedPublicKey::new(how, point).verify(message, signature)
    };
    let checked = match (key, algorithm) {
        (VerifyingKey::Secret(secret), Algorithm::Hs256) => with_secret(hmac::HMAC_SHA256, secret),
        (VerifyingKey::Secret(secret), Algorithm::Hs384) => with_secret(hmac::HMAC_SHA384, secret),
        (VerifyingKey::Secret(secret), Algorithm::Hs512) => with_secret(hmac::HMAC_SHA512, secret),
        (VerifyingKey::P256(point), Algorithm::Es256) => {
            with_point(&signature::ECDSA_P256_SHA256_FIXED, point)
        }
        (VerifyingKey::P384(point), Algorithm::Es384) => {
            with_point(&signature::ECDSA_P384_SHA384_FIXED, point)
        }
        (VerifyingKey::P521(point), Algorithm::Es512) => {
            with_point(&signature::ECDSA_P521_SHA512_FIXED, point)
        }
        (VerifyingKey::Ed25519(point), Algorithm::EdDsa) => with_point(&signature::ED25519, point),
        (VerifyingKey::Rsa { modulus, exponent }, _) => {
            let how = match algorithm {
                Algorithm::Rs256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                Algorithm::Rs384 => &signature::RSA_PKCS1_2048_8192_SHA384,
                Algorithm::Rs512 => &signature::RSA_PKCS1_2048_8192_SHA512,
                Algorithm::Ps256 => &signature::RSA_PSS_2048_8192_SHA256,
                Algorithm::Ps384 => &signature::RSA_PSS_2048_8192_SHA384,
                Algorithm::Ps512 => &signature::RSA_PSS_2048_8192_SHA512,
                _ => return false,
            };
            RsaPublicKeyComponents { n: modulus, e: exponent }.verify(how, message, signature)
        }
        _ => return false,
    };
    checked.is_ok()
}
