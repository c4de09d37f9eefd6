//! What a protocol can carry. The request path asks this, and never which protocol a side speaks.

use crate::Version;

/// What one side of a request can carry, or says by other means than a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Its connection, or its stream, can become a tunnel.
    pub tunnels: bool,
    /// It has 1xx responses.
    pub interim_responses: bool,
    /// When a body can have trailers.
    pub trailers: Trailers,
    /// It marks the end of every body, an empty one too, so that no header has to.
    pub marks_ends: bool,
    /// `Connection` may name headers that are for one hop.
    pub connection_options: bool,
    /// It can refuse a request with the promise that it has not acted on it.
    pub refuses_unread: bool,
}

/// When a body can have trailers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trailers {
    /// They are lost.
    Never,
    /// Only if its length is not declared.
    WithoutLength,
    /// After any body.
    Always,
}

impl Capabilities {
    /// Those of FastCGI, whose records frame each body.
    pub const RECORDS: Self = Self { marks_ends: true, ..Self::NONE };
    /// Those of uwsgi, which leaves the connection to the application after one packet.
    pub const PACKET: Self = Self { tunnels: true, ..Self::NONE };

    const NONE: Self = Self {
        tunnels: false,
        interim_responses: false,
        trailers: Trailers::Never,
        marks_ends: false,
        connection_options: false,
        refuses_unread: false,
    };
}

impl Version {
    /// What this version of HTTP can carry.
    #[inline]
    pub const fn capabilities(self) -> Capabilities {
        match self {
            Self::Http10 => Capabilities { connection_options: true, ..Capabilities::NONE },
            Self::Http11 => Capabilities {
                tunnels: true,
                interim_responses: true,
                trailers: Trailers::WithoutLength,
                connection_options: true,
                ..Capabilities::NONE
            },
            Self::Http2 | Self::Http3 => Capabilities {
                tunnels: true,
                interim_responses: true,
                trailers: Trailers::Always,
                marks_ends: true,
                refuses_unread: true,
                ..Capabilities::NONE
            },
        }
    }
}
