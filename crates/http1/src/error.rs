//! Why a message is refused.

/// Why a message cannot be framed. The connection is unusable after any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("malformed head: {0}")]
    Syntax(httparse::Error),
    #[error("the first line is over the size limit")]
    FirstLineTooLong,
    #[error("the head is over the size limit")]
    HeadTooLarge,
    #[error("there are more headers than the limit")]
    TooManyHeaders,
    #[error("the status is not from 100 to 599")]
    Status,
    #[error("Content-Length is not one plain number")]
    ContentLength,
    #[error("both Content-Length and Transfer-Encoding are present")]
    LengthWithChunking,
    #[error("Transfer-Encoding does not end in chunked, or is used with HTTP/1.0")]
    TransferEncoding,
    #[error("a transfer coding other than chunked is used")]
    UnsupportedCoding,
    #[error("malformed chunk")]
    Chunk,
    #[error("malformed trailers")]
    Trailers,
    #[error("the body is not as long as declared")]
    WrongLength,
}

impl Error {
    /// The status with which to refuse a request that has this fault.
    pub fn status(self) -> u16 {
        match self {
            Self::FirstLineTooLong => 414,
            Self::HeadTooLarge | Self::TooManyHeaders => 431,
            Self::UnsupportedCoding => 501,
            _ => 400,
        }
    }
}

impl From<httparse::Error> for Error {
    fn from(error: httparse::Error) -> Self {
        if error == httparse::Error::TooManyHeaders { Self::TooManyHeaders } else { Self::Syntax(error) }
    }
}
