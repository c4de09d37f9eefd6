//! The HTTP/1 client for the process's own calls: to the ACME authority, etcd and the collector of spans.

use std::{
    error::Error,
    io,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{
        Client,
        connect::{Connected, Connection},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};

use super::{Duplex, Peer, tls::TlsClient, within};

/// Keeps connections for further requests, until it and its clones are dropped. Use it on one runtime.
#[derive(Clone)]
pub struct HttpClient(Client<Connector, Full<Bytes>>);

impl HttpClient {
    /// With `tls` it speaks only `https`, and without only `http`.
    pub fn new(tls: Option<TlsClient>, connect_timeout: Duration) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        Self(builder.build(Connector { tls, timeout: connect_timeout }))
    }

    /// Waits for the head of the response. The caller limits the time, and the size of the body.
    pub async fn send(&self, request: Request<Bytes>) -> io::Result<Response<Incoming>> {
        self.0.request(request.map(Full::new)).await.map_err(|error| first_cause(&error))
    }
}

/// Appends the next piece of `body` to `buffer`, or returns false at its end. Cancelling it loses nothing.
pub async fn read_piece(body: &mut Incoming, buffer: &mut Vec<u8>) -> io::Result<bool> {
    let Some(frame) = body.frame().await else { return Ok(false) };
    buffer.extend_from_slice(&frame.map_err(|error| first_cause(&error))?.into_data().unwrap_or_default());
    Ok(true)
}

/// hyper's own text leaves out the cause, such as a refused certificate.
fn first_cause(mut error: &(dyn Error + 'static)) -> io::Error {
    while let Some(cause) = error.source() {
        error = cause;
    }
    io::Error::other(error.to_string())
}

#[derive(Clone)]
struct Connector {
    tls: Option<TlsClient>,
    timeout: Duration,
}

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Duplex>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { tls, timeout } = self.clone();
        Box::pin(async move {
            let (scheme, usual_port) = if tls.is_some() { ("https", 443) } else { ("http", 80) };
            if uri.scheme_str() != Some(scheme) {
                return Err(io::Error::other(format!("the URL must start with {scheme}://")));
            }
            let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).into();
            let peer = Peer { host, port: uri.port_u16().unwrap_or(usual_port), tls };
            within(timeout, peer.dial()).await.map(TokioIo::new)
        })
    }
}

impl Connection for Box<dyn Duplex> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
