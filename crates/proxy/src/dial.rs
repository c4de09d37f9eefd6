//! Connections that the process makes for itself, to etcd, Redis and the ACME authority.
//!
//! They are plain tokio streams, which any thread may hold. An upstream's connection belongs to one worker's IO.

use std::{
    fmt,
    hash::{Hash, Hasher},
    io,
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::upstream::TlsClient;

/// One such server.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) tls: Option<TlsClient>,
}

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Peer {
    /// Looks the name up anew, so a service may move.
    pub(crate) async fn dial(&self) -> io::Result<Box<dyn Duplex>> {
        let stream = TcpStream::connect((&*self.host, self.port)).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name = tls.server_name.clone().map_or_else(|| self.host.clone().try_into(), Ok);
        // Redis speaks no HTTP, and the others take a client that offers no protocol for HTTP/1.
        let mut config = (*tls.http1).clone();
        config.alpn_protocols.clear();
        let connector = TlsConnector::from(std::sync::Arc::new(config));
        Ok(Box::new(connector.connect(name.map_err(io::Error::other)?, stream).await?))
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

/// Gives `work` this long.
pub(crate) async fn within<T>(time: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {time:?}")));
    tokio::time::timeout(time, work).await.unwrap_or_else(late)
}

/// The wait after so many failures in a row: up to 2 s, and uneven, so that a fleet does not return all at once.
pub(crate) fn backoff(failures: u32) -> Duration {
    let longest = (50 << failures.min(6)).min(2000);
    Duration::from_millis(fastrand::u64(longest / 2..=longest))
}
