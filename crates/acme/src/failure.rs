//! Why a name got no certificate.

use crate::store::StoreError;

/// Why a name got no certificate this time.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Authority(#[from] instant_acme::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot make a key or a request: {0}")]
    Key(#[from] rcgen::Error),
    #[error("the certificate that was issued is unusable: {0}")]
    Unusable(String),
    #[error("the authority does not offer the challenge that was to be used")]
    NoChallenge,
    #[error("the order is invalid: {0}")]
    Invalid(String),
    #[error("cannot write the DNS record: {0}")]
    Dns(std::io::Error),
    #[error("cannot show the challenge to the fleet through etcd: {0}")]
    Fleet(std::io::Error),
    #[error("the order took too long")]
    TimedOut,
    #[error("the ACME client panicked")]
    Panicked,
}
