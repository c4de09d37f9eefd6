//! The ways in which a request can fail, and the status for each.

use std::io;

use phasegate_budget::Resource;

use crate::{exhaustion::is_exhaustion, side::Broken, spool::SpoolError};

/// Why a request could not be relayed.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the client left")]
    ClientLeft,
    #[error("the client stalled")]
    ClientStalled,
    #[error("the request body came more slowly than limits.min_body_rate")]
    BodyTooSlow,
    #[error("bad request body: {0}")]
    BadBody(phasegate_http1::Error),
    #[error("the request body is over the limit")]
    BodyTooLarge,
    #[error("the request cannot be expressed in the upstream's protocol")]
    Untranslatable,
    #[error("the request's target and headers are over the 64 KiB that FastCGI and uwsgi can carry")]
    HeadTooLarge,
    #[error(
        "the server closed on a request with many or large headers; raise uWSGI's buffer-size and max-vars"
    )]
    HeadTooLargeForServer,
    #[error("cannot hold the request body: {0}")]
    Spool(SpoolError),
    #[error("the proxy is short of {}, and no other address or zone holds clearly more", .0.label())]
    Shed(Resource),
    #[error("the process ended at its drain_timeout or stop_timeout")]
    CutOff,
    #[error("it answered {0}")]
    ListedStatus(u16),
    #[error("no tunnel may lead there: {0}")]
    Destination(Box<str>),
    #[error("a tenant cannot send a shared upstream the host of another zone that is protected")]
    BorrowedHost,
    #[error("no server has an address")]
    NoAddress,
    #[error("no live upstreams")]
    NoLiveServer,
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("connecting timed out")]
    ConnectTimeout,
    #[error("the upstream failed: {0}")]
    Upstream(Broken),
    #[error("the upstream timed out")]
    UpstreamTimeout,
    #[error("an upstream or the legacy proxy sends this request back to us")]
    Loop,
    #[error("a module's transform panicked")]
    Transform,
}

impl Fault {
    /// The status of a request that the client abandoned. It is only logged, never sent.
    pub const CLIENT_LEFT: u16 = 499;

    /// For nginx.conf's `error_log`, which tools read by these words.
    pub fn in_nginx_words(&self) -> String {
        const TIMED_OUT: &str = "upstream timed out (110: Connection timed out)";
        const CONNECTING: &str = "while connecting to upstream";
        const READING: &str = "while reading response header from upstream";
        match self {
            Self::Connect(error) if let Some(code) = error.raw_os_error() => {
                let text = error.to_string();
                let cause = text.split(" (os error").next().unwrap_or_default();
                format!("connect() failed ({code}: {cause}) {CONNECTING}")
            }
            Self::ConnectTimeout => format!("{TIMED_OUT} {CONNECTING}"),
            Self::NoLiveServer => format!("{self} {CONNECTING}"),
            Self::UpstreamTimeout => format!("{TIMED_OUT} {READING}"),
            Self::Upstream(Broken::Unanswered) => format!("upstream prematurely closed connection {READING}"),
            _ => self.to_string().escape_debug().collect(),
        }
    }

    pub fn of_client(broken: Broken) -> Self {
        match broken {
            Broken::Http1(error) => Self::BadBody(error),
            _ => Self::ClientLeft,
        }
    }

    /// The answer to give, if none has been begun.
    pub fn status(&self) -> u16 {
        match self {
            Self::ClientLeft => Self::CLIENT_LEFT,
            Self::ClientStalled | Self::BodyTooSlow => 408,
            Self::BadBody(error) => error.status(),
            Self::Untranslatable => 400,
            Self::Destination(_) | Self::BorrowedHost => 403,
            Self::BodyTooLarge => 413,
            Self::HeadTooLarge => 431,
            Self::Transform => 500,
            Self::Spool(_) => 507,
            Self::ListedStatus(status) => *status,
            Self::Loop => 508,
            Self::Shed(_) | Self::CutOff => 503,
            Self::Connect(error) if is_exhaustion(error) => 503,
            Self::NoAddress
            | Self::NoLiveServer
            | Self::Connect(_)
            | Self::Upstream(_)
            | Self::HeadTooLargeForServer => 502,
            Self::ConnectTimeout | Self::UpstreamTimeout => 504,
        }
    }

    /// One of a few words, for `error.type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::ClientLeft
            | Self::ClientStalled
            | Self::BodyTooSlow
            | Self::BadBody(_)
            | Self::BodyTooLarge => "client",
            Self::NoAddress | Self::NoLiveServer | Self::Connect(_) => "connect",
            Self::ConnectTimeout | Self::UpstreamTimeout => "timeout",
            Self::Upstream(_) => "upstream",
            _ => "_OTHER",
        }
    }

    /// Whether it counts against the server. What a client does, or what this machine lacks, never does.
    pub fn blames_server(&self) -> bool {
        matches!(self.status(), 502 | 504) && !matches!(self, Self::HeadTooLargeForServer)
    }
}
