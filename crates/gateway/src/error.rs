//! Why a request cannot be written, or a response cannot be read.

/// A request's variables take more than the 65,535 bytes that both protocols have room for. It gets 431.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the request's target and headers are over the 64 KiB that FastCGI and uwsgi can carry")]
pub struct TooLarge;

/// Why a FastCGI response cannot be read. The connection is unusable after any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("its answer is not FastCGI; check the upstream's protocol")]
    NotFastCgi,
    #[error("it sent a FastCGI record that does not belong to the response")]
    StrayRecord,
    #[error("it refused the request as overloaded")]
    Overloaded,
    #[error("it refused the request with FastCGI status {0}")]
    Refused(u8),
    #[error("it ended the request without a whole head")]
    NoHead,
    #[error("Status is not a code from 200 to 599")]
    Status,
    #[error(transparent)]
    Http(#[from] phasegate_http1::Error),
}
