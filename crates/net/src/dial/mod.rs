//! Reaches other servers by name: the resolver, the race among a name's addresses, TLS, and an HTTP client.
//!
//! A [`Peer`] gives a plain tokio stream, which any thread may hold. A connection that belongs to one worker's IO
//! is made with [`resolve`] and [`race`]. Nothing here knows the rest of the proxy.

mod dns;
mod http;
mod tls;
mod trust;

use std::{
    fmt,
    hash::{Hash, Hasher},
    io,
    net::SocketAddr,
    time::Duration,
};

#[cfg(feature = "fuzzing")]
pub use dns::fuzz_answer;
pub use dns::{Records, ask_name_servers};
use futures_util::{StreamExt, stream::FuturesUnordered};
pub use http::{HttpClient, read_piece};
pub use tls::{TlsClient, describe_tls_error, tls_error};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
pub use trust::Trust;

/// A server that the process talks to for itself.
#[derive(Clone)]
pub struct Peer {
    pub host: String,
    pub port: u16,
    pub tls: Option<TlsClient>,
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Peer {
    /// Looks the name up anew, so a service may move.
    pub async fn dial(&self) -> io::Result<Box<dyn Duplex>> {
        let addresses = resolve(&self.host, self.port).await?;
        let stream = race(addresses.into_iter().map(TcpStream::connect).collect()).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        // Redis speaks no HTTP, and the others take a client that offers no protocol for HTTP/1.
        Ok(Box::new(tls.connect(stream, &self.host, None).await?))
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Hash for Peer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.host, self.port, self.tls.as_ref().map(|tls| tls.id)).hash(state);
    }
}

/// Asks the system's resolver for at least one address. They come in its order, but IPv4 and IPv6 take turns, so
/// that a broken route of one kind costs one delay (RFC 8305 §4).
pub async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut found = [0, 0];
    let with_turn = |address: SocketAddr| {
        let turn = &mut found[usize::from(address.is_ipv6())];
        *turn += 1;
        (*turn, address)
    };
    let mut addresses: Vec<_> = tokio::net::lookup_host((host, port)).await?.map(with_turn).collect();
    if addresses.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    addresses.sort_by_key(|(turn, _)| *turn);
    Ok(addresses.into_iter().map(|(_, address)| address).collect())
}

/// The first of `attempts` to succeed, or else the last error. Each starts when one before it has failed, or has
/// been silent for 250 ms (RFC 8305 §5). Only the first eight are made.
pub async fn race<T>(attempts: Vec<impl Future<Output = io::Result<T>>>) -> io::Result<T> {
    let mut waiting = attempts.into_iter().take(MAX_ATTEMPTS);
    let mut running = FuturesUnordered::new();
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    loop {
        running.extend(waiting.next());
        let ended = match waiting.len() {
            0 => Ok(running.next().await),
            _ => timeout(ATTEMPT_DELAY, running.next()).await,
        };
        match ended {
            Ok(Some(Ok(connected))) => return Ok(connected),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_silent) => {}
        }
    }
}

/// Gives `work` this long.
pub async fn within<T>(time: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {time:?}")));
    timeout(time, work).await.unwrap_or_else(late)
}

/// The wait after so many failures in a row: up to 2 s, and uneven, so that a fleet does not return all at once.
pub fn backoff(failures: u32) -> Duration {
    let longest = (50 << failures.min(6)).min(2000);
    Duration::from_millis(fastrand::u64(longest / 2..=longest))
}

const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// Each holds a descriptor, and a tenant chooses how many addresses its name has.
const MAX_ATTEMPTS: usize = 8;
