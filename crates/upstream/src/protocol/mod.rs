//! The protocols that an upstream may speak. Each is an `UpstreamSide`: it takes a request, and gives a head and a body.

mod exchange;
mod halves;
mod http1;
mod http2;
mod sample;

pub use exchange::{exchange_once, final_head, read_body};
pub use halves::{GivesHead, Halves};
pub use http1::Http1Upstream;
pub(crate) use http2::{Http2Connection, Http2Upstream};
use phasegate_http_head::{Capabilities, Version};
pub use sample::BodySample;
use serde::Deserialize;

/// What an upstream's servers speak.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    Http1,
    Http2,
}

impl Protocol {
    #[inline]
    pub fn capabilities(self) -> Capabilities {
        match self {
            Self::Http1 => Version::Http11.capabilities(),
            Self::Http2 => Version::Http2.capabilities(),
        }
    }
}
