//! Performs the `Verify` effect, for passwords and signatures.

mod password;
mod signature;

use phasegate_module::effect::{PasswordHash, PasswordScheme, Verify};

/// Performs a [`Verify`] effect. What is malformed does not verify.
pub fn verify(ask: &Verify) -> bool {
    match ask {
        Verify::Password { hash, password } => password::holds(hash, password),
        Verify::Signature(signed) => signature::holds(signed),
        _ => false,
    }
}

/// Whether [`verify`] may take so long that a host should keep it off the thread that serves requests.
pub fn is_slow(ask: &Verify) -> bool {
    let Verify::Password { hash, .. } = ask else { return false };
    PasswordHash::parse(hash).is_ok_and(|hash| hash.scheme != PasswordScheme::Sha1)
}
