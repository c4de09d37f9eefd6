//! What answers a challenge.

use serde::{Deserialize, Serialize};

use crate::settings::ChallengeKind;

/// What shows an authority that we control a name. None of it is secret.
#[derive(Deserialize, Serialize)]
pub(crate) struct Proof {
    pub(crate) challenge: ChallengeKind,
    pub(crate) token: String,
    pub(crate) key_authorization: String,
    /// The SHA-256 of the key authorization.
    pub(crate) digest: [u8; 32],
}
