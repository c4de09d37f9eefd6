use alloc::vec::Vec;

use crate::Text;

/// Checks a secret or a signature with the host's cryptography. The reply says whether it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verify {
    /// Whether `password` is the one that `hash` was made from.
    Password {
        /// As in an htpasswd file.
        hash: Text,
        /// As the client sent it.
        password: Vec<u8>,
    },
}
