//! The `[limits]` table.

use phasegate_budget::memory;
use phasegate_config_reader::{Bounded, Timeout, seconds};
use phasegate_engine::BodyLimit;
use phasegate_module::config::{ByteSize, ConfigError, Spanned};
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
    /// For a body that is collected, in bytes a second, after a start of `idle_timeout`. Zero is no limit.
    pub min_body_rate: ByteSize,
    /// For the whole process. Unless set, it follows from the machine.
    memory: Option<Spanned<ByteSize>>,
    /// Between requests. Above the 60 s of common load balancers, so that they close first.
    pub keepalive_timeout: Timeout,
    /// Unless set, it follows from the limit on descriptors.
    pub(crate) max_connections: Option<Bounded<1, 100_000_000>>,
    pub http2_max_streams: Bounded<1, 10_000>,
    /// Streams that a client may reset in 10 s. A browser that leaves a page resets all that it has open.
    pub http2_max_resets: Bounded<1, 1_000_000>,
    /// `Count` keys held at once, at some 100 bytes each. Unless set, it follows from the machine's memory.
    max_counters: Option<Bounded<1000, 40_000_000>>,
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
            min_body_rate: ByteSize(256),
            memory: None,
            max_connections: None,
            http2_max_streams: Bounded(128),
            http2_max_resets: Bounded(500),
            max_counters: None,
        }
    }
}

impl Limits {
    /// The memory budget, if it is set.
    pub(crate) fn memory(&self, warn: &mut dyn FnMut(ConfigError)) -> Result<Option<u64>, ConfigError> {
        if let Some(size) = self.memory.as_ref().filter(|size| size.0 > memory::highest_limit()) {
            let most = memory::highest_limit() >> 20;
            warn(size.error(format!("this machine lets the process use only about {most} MiB safely")));
        }
        match &self.memory {
            Some(size) if size.0 < 32 << 20 => Err(size.error(r#"the memory budget is at least "32MiB""#)),
            size => Ok(size.as_ref().map(|size| size.0)),
        }
    }

    /// It does not follow `memory`, which a reload may change.
    pub(crate) fn max_counters(&self) -> usize {
        let affordable = || (memory::default_limit() / 1024).clamp(1000, 1_000_000) as usize;
        self.max_counters.map_or_else(affordable, |count| count.get() as usize)
    }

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
