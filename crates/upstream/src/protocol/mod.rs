//! The protocols that an upstream may speak. Each is an `UpstreamSide`: it takes a request, and gives a head and a body.

mod exchange;
mod fastcgi;
mod halves;
mod http1;
mod http2;
mod outgoing;
mod sample;

pub use exchange::{final_head, read_body};
pub(crate) use fastcgi::FastCgiUpstream;
pub use halves::{GivesHead, Halves};
pub use http1::Http1Upstream;
pub(crate) use http2::{Http2Connection, Http2Upstream};
pub use outgoing::Outgoing;
use phasegate_http_head::{Capabilities, Version};
use phasegate_http1::Limits;
pub use sample::BodySample;

/// What an upstream's servers speak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Http1,
    Http2,
    FastCgi,
    Uwsgi,
}

impl Protocol {
    #[inline]
    pub fn capabilities(self) -> Capabilities {
        match self {
            Self::Http1 => Version::Http11.capabilities(),
            Self::Http2 => Version::Http2.capabilities(),
            Self::FastCgi => Capabilities::RECORDS,
            Self::Uwsgi => Capabilities::PACKET,
        }
    }

    /// What a request that wants a tunnel speaks to such a server.
    pub fn for_tunnels(self) -> Self {
        match self {
            Self::Http1 | Self::Http2 => Self::Http1,
            Self::FastCgi | Self::Uwsgi => self,
        }
    }

    /// Whether a request travels as the variables of CGI. Those name a script, and give the body's length.
    #[inline]
    pub fn is_gateway(self) -> bool {
        match self {
            Self::Http1 | Self::Http2 => false,
            Self::FastCgi | Self::Uwsgi => true,
        }
    }
}

/// What clients may send has no bearing on what an upstream may answer, unless it is more.
#[inline]
fn response_limits(of_clients: Limits) -> Limits {
    let least = Limits::default();
    Limits {
        head_size: of_clients.head_size.max(least.head_size),
        headers: of_clients.headers.max(least.headers),
    }
}
