//! The effect that has the host check a password or a signature.

use alloc::{boxed::Box, vec::Vec};
use core::{fmt, str::FromStr};

use crate::{
    Bytes, Text,
    config::{ConfigError, deserialize_from_str},
};

/// Checks a password or a [signature](Self::signature) with the host's cryptography. The reply says whether
/// it holds.
///
/// What is malformed does not hold. The effect fails only if the host has too many slow checks waiting.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verify {
    /// Whether `password` is the one that `hash` was made from.
    Password {
        /// As in an htpasswd file. [`PasswordHash`](super::PasswordHash) checks it when the config is read.
        hash: Text,
        /// As the client sent it. One of over 256 bytes never holds.
        password: Vec<u8>,
    },
    /// Whether a message was signed with a key. [`Verify::signature`] makes it.
    #[doc(hidden)]
    Signature(Box<Signed>),
}

impl Verify {
    /// Whether `signature` is that of `message` under `key`. It never is if the key does not
    /// [fit](VerifyingKey::fits) the algorithm.
    pub fn signature(algorithm: Algorithm, key: VerifyingKey, message: Bytes, signature: Bytes) -> Self {
        Self::Signature(Box::new(Signed { algorithm, key, message, signature }))
    }
}

/// Shows no secret, since a host may print the effects of a request.
impl fmt::Debug for Verify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Password { .. } => f.write_str("Password"),
            Self::Signature(signed) => write!(f, "Signature({})", signed.algorithm.name()),
        }
    }
}

/// The parts of [`Verify::Signature`].
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Signed {
    /// How it was signed.
    pub algorithm: Algorithm,
    /// The key to check with.
    pub key: VerifyingKey,
    /// What was signed.
    pub message: Bytes,
    /// For ECDSA, `r` and `s` side by side, as in RFC 7518 §3.4.
    pub signature: Bytes,
}

/// A public key, or a shared secret. A point on a NIST curve is uncompressed: the byte 4, then `x` and `y`.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum VerifyingKey {
    /// For HMAC.
    Secret(Bytes),
    /// From 2,048 to 8,192 bits.
    Rsa {
        /// Big-endian, without leading zeros.
        modulus: Bytes,
        /// Big-endian, without leading zeros.
        exponent: Bytes,
    },
    /// A point on P-256.
    P256(Bytes),
    /// A point on P-384.
    P384(Bytes),
    /// A point on P-521.
    P521(Bytes),
    /// The 32 bytes of RFC 8032.
    Ed25519(Bytes),
}

impl VerifyingKey {
    /// Whether `algorithm` is meant for this kind of key. A public key must never serve as a secret.
    pub fn fits(&self, algorithm: Algorithm) -> bool {
        use Algorithm::*;
        match self {
            Self::Secret(_) => matches!(algorithm, Hs256 | Hs384 | Hs512),
            Self::Rsa { .. } => matches!(algorithm, Rs256 | Rs384 | Rs512 | Ps256 | Ps384 | Ps512),
            Self::P256(_) => algorithm == Es256,
            Self::P384(_) => algorithm == Es384,
            Self::P521(_) => algorithm == Es512,
            Self::Ed25519(_) => algorithm == EdDsa,
        }
    }
}

macro_rules! algorithms {
    ($($variant:ident $name:literal)*) => {
        /// A signature algorithm of RFC 7518 §3.1 or RFC 8037.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Algorithm {
            $(#[doc = $name] $variant,)*
        }

        impl Algorithm {
            /// Every algorithm.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The registered name, such as `RS256`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

algorithms! {
    Hs256 "HS256" Hs384 "HS384" Hs512 "HS512"
    Rs256 "RS256" Rs384 "RS384" Rs512 "RS512"
    Ps256 "PS256" Ps384 "PS384" Ps512 "PS512"
    Es256 "ES256" Es384 "ES384" Es512 "ES512"
    EdDsa "EdDSA"
}

impl Algorithm {
    /// The algorithm that a token or a key names. Letter case counts there (RFC 7515 §4.1.1).
    pub fn named(name: &str) -> Option<Self> {
        Self::names().find(|(known, _)| *known == name).map(|(_, algorithm)| algorithm)
    }

    /// RFC 9864 §2.2 gives EdDSA a name for each curve, and Ed25519 is the only one here.
    fn names() -> impl Iterator<Item = (&'static str, Self)> + Clone {
        Self::ALL.iter().map(|&algorithm| (algorithm.name(), algorithm)).chain([("Ed25519", Self::EdDsa)])
    }
}

/// For a config, so in any letter case.
impl FromStr for Algorithm {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        let found = Self::names().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let unknown = || ConfigError::unknown("algorithm", name, Self::names().map(|(known, _)| known));
        found.map(|(_, algorithm)| algorithm).ok_or_else(unknown)
    }
}

deserialize_from_str!(Algorithm);
