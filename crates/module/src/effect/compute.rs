//! The effects that give bytes: digests, signatures and random ones. Captures record none of them.

use alloc::{boxed::Box, format, string::String, vec::Vec};
use core::fmt;

use super::Algorithm;
use crate::Bytes;

/// Hashes bytes.
#[derive(Clone, Debug)]
pub struct Digest(Compute);

impl Digest {
    /// SHA-256, which gives 32 bytes.
    pub fn sha256(message: impl Into<Bytes>) -> Self {
        Self(Compute::Sha256(message.into()))
    }

    /// SHA-512, which gives 64 bytes.
    pub fn sha512(message: impl Into<Bytes>) -> Self {
        Self(Compute::Sha512(message.into()))
    }
}

/// Signs a message, in the form that [`Verify::signature`](super::Verify::signature) takes.
#[derive(Clone, PartialEq, Eq)]
pub struct Sign {
    #[doc(hidden)]
    pub algorithm: Algorithm,
    #[doc(hidden)]
    pub key: Bytes,
    #[doc(hidden)]
    pub messages: Vec<Bytes>,
}

impl Sign {
    /// `key` is the secret for HMAC, and otherwise a private key as PKCS #8 in DER. One that does not fit fails the effect.
    pub fn new(algorithm: Algorithm, key: impl Into<Bytes>, message: impl Into<Bytes>) -> Self {
        Self { algorithm, key: key.into(), messages: [message.into()].into() }
    }

    /// Signs another message with the HMAC so far as its key, which is how AWS derives a key.
    #[must_use]
    pub fn then(mut self, message: impl Into<Bytes>) -> Self {
        self.messages.push(message.into());
        self
    }
}

/// Draws this many bytes, up to 1,024, from the system's secure generator. `explain` and `diff` give zeros.
#[derive(Clone, Copy, Debug)]
pub struct Random(pub usize);

/// `bytes` as hexadecimal digits in lower case.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |digits, byte| digits + &format!("{byte:02x}"))
}

/// Any of these, as a host gets it.
#[derive(Clone, PartialEq, Eq)]
#[doc(hidden)]
pub enum Compute {
    Sha256(Bytes),
    Sha512(Bytes),
    Sign(Box<Sign>),
    Random(usize),
}

/// Shows no secret, since a host may print the effects of a request.
impl fmt::Debug for Compute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sha256(_) => f.write_str("a SHA-256"),
            Self::Sha512(_) => f.write_str("a SHA-512"),
            Self::Sign(sign) => write!(f, "a signature by {}", sign.algorithm.name()),
            Self::Random(count) => write!(f, "{count} random bytes"),
        }
    }
}

impl From<Digest> for Compute {
    fn from(digest: Digest) -> Self {
        digest.0
    }
}

impl From<Sign> for Compute {
    fn from(sign: Sign) -> Self {
        Self::Sign(sign.into())
    }
}

impl From<Random> for Compute {
    fn from(random: Random) -> Self {
        Self::Random(random.0)
    }
}
