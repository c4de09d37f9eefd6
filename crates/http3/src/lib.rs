//! A server's side of HTTP/3 (RFC 9114), without IO: the bytes of QUIC streams go in, and heads and bodies come out.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! A [`RequestReader`] reads a request's stream, and a [`ControlReader`] the client's one-way streams. Both take `frames` in
//! pieces of any size, and hold nothing beyond one head, whose length they check before they read it. Heads are in `qpack`, without a
//! dynamic table, so no stream waits for another. The `write_*` functions make the server's frames.

#![forbid(unsafe_code)]

mod control;
mod fields;
mod frames;
mod huffman;
mod qpack;
mod request;
mod static_table;
mod write;

pub use control::{ControlReader, SeenStreams};
pub use request::{Event, RequestReader};
pub use write::{
    LAST_POSSIBLE_STREAM, write_control_stream, write_data, write_goaway, write_response, write_trailers,
};

/// What a client's head, or its trailers, may have.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// In bytes, both as sent and as RFC 9114 §4.2.2 counts.
    pub head_size: usize,
    /// Lines, without the pseudo-headers.
    pub headers: usize,
}

/// What a client has done wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It ends the whole connection.
    #[error("{1}")]
    Connection(Code, &'static str),
    /// It costs this request only (RFC 9114 §4.1.2).
    #[error("{0}")]
    Malformed(&'static str),
    /// Likewise, for a head or trailers over the [`Limits`].
    #[error("the headers are over the limit")]
    TooLarge,
}

/// Why a stream or a connection is ended (RFC 9114 §8.1, RFC 9204 §6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the specification's names")]
pub enum Code {
    NoError = 0x100,
    GeneralProtocolError = 0x101,
    InternalError = 0x102,
    StreamCreationError = 0x103,
    ClosedCriticalStream = 0x104,
    FrameUnexpected = 0x105,
    FrameError = 0x106,
    ExcessiveLoad = 0x107,
    SettingsError = 0x109,
    MissingSettings = 0x10a,
    RequestRejected = 0x10b,
    RequestIncomplete = 0x10d,
    QpackDecompressionFailed = 0x200,
}
