//! The `[limits]` table.

use phasegate_config_reader::{Bounded, Timeout, seconds};
use phasegate_engine::BodyLimit;
use phasegate_module::config::ByteSize;
use serde::Deserialize;

/// `[limits]`: what a client may send, and how slowly.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// The request line and headers. Large cookies fit; NGINX allows 32 KiB in all.
    max_head_size: HeadSize,
    max_headers: Bounded<8, 10_000>,
    /// Bodies are spooled or streamed, so this protects the disk and the upstream, and not our memory.
    pub max_body_size: BodyLimit,
    /// For a whole head; on a new connection also for the PROXY header and the TLS handshake.
    pub header_timeout: Timeout,
    /// Without a byte moving, while the client owes a body or has a response to read.
    pub idle_timeout: Timeout,
    /// Between requests. Above the 60 s of common load balancers, so that they close first.
    pub keepalive_timeout: Timeout,
    /// Unless set, it follows from the limit on descriptors.
    pub(crate) max_connections: Option<Bounded<1, 100_000_000>>,
    pub http2_max_streams: Bounded<1, 10_000>,
    /// Streams that a client may reset in 10 s. A browser that leaves a page resets all that it has open.
    pub http2_max_resets: Bounded<1, 1_000_000>,
    /// `Count` keys held at once, at some 100 bytes each.
    pub(crate) max_counters: Bounded<1000, 40_000_000>,
}

impl Default for Limits {
    fn default() -> Self {
        let http1 = phasegate_http1::Limits::default();
        Self {
            max_head_size: HeadSize(http1.head_size),
            max_headers: Bounded(http1.headers as u32),
            max_body_size: BodyLimit(4 << 30),
            header_timeout: seconds(20),
            idle_timeout: seconds(60),
            keepalive_timeout: seconds(75),
            max_connections: None,
            http2_max_streams: Bounded(128),
            http2_max_resets: Bounded(500),
            max_counters: Bounded(1_000_000),
        }
    }
}

impl Limits {
    #[inline]
    pub fn http1(&self) -> phasegate_http1::Limits {
        phasegate_http1::Limits { head_size: self.max_head_size.0, headers: self.max_headers.get() as usize }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "ByteSize")]
struct HeadSize(usize);

impl TryFrom<ByteSize> for HeadSize {
    type Error = &'static str;

    fn try_from(ByteSize(size): ByteSize) -> Result<Self, Self::Error> {
        if (1 << 10..=1 << 20).contains(&size) {
            Ok(Self(size as usize))
        } else {
            Err("expected a size from 1KiB to 1MiB")
        }
    }
}
