//! A client that shares no code for HTTP/3 with the proxy.

use std::{net::SocketAddr, sync::Arc};

use bytes::{Buf, Bytes};
use h3::error::StreamError;
use http::{Request, Response};
use phasegate_testbed::{Identity, PATIENCE};
use quinn::{ConnectionError, Endpoint, TransportConfig, crypto::rustls::QuicClientConfig};
use rustls::{
    RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

#[derive(Clone)]
pub(super) struct Client {
    pub(super) server: SocketAddr,
    pub(super) name: &'static str,
    pub(super) identity: Option<Arc<Identity>>,
    root: String,
}

pub(super) struct Connection {
    pub(super) endpoint: Endpoint,

    sender: h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>,
    name: &'static str,
}

pub(super) type Stream = h3::client::RequestStream<h3_quinn::BidiStream<Bytes>, Bytes>;

impl Client {
    pub(super) fn new(server: SocketAddr, root: &str) -> Self {
        Self { server, name: "shop.example", identity: None, root: root.into() }
    }

    pub(super) fn config(&self) -> quinn::ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.root.as_bytes()).unwrap()).unwrap();
        let builder = rustls::ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_root_certificates(roots);
        let mut tls = match &self.identity {
            Some(own) => {
                let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
                builder
                    .with_client_auth_cert(
                        vec![CertificateDer::from_pem_slice(own.cert.as_bytes()).unwrap()],
                        key,
                    )
                    .unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        tls.alpn_protocols = vec![b"h3".into()];
        // A small window keeps a download that is not read from ending.
        let mut transport = TransportConfig::default();
        transport.stream_receive_window((256_u32 << 10).into());
        let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        config.transport_config(transport.into());
        config
    }

    /// QUIC alone.
    pub(super) async fn dial(&self) -> Result<(Endpoint, quinn::Connection), ConnectionError> {
        let endpoint = Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
        let quic = endpoint.connect_with(self.config(), self.server, self.name).unwrap().await?;
        Ok((endpoint, quic))
    }

    pub(super) async fn connect(&self) -> Connection {
        let (endpoint, quic) = self.dial().await.unwrap();
        let (mut driver, sender) = h3::client::builder()
            .enable_extended_connect(true)
            .build(h3_quinn::Connection::new(quic))
            .await
            .unwrap();
        tokio::spawn(async move { driver.wait_idle().await });
        Connection { endpoint, sender, name: self.name }
    }
}

impl Connection {
    pub(super) fn head(&self, method: &str, path: &str) -> http::request::Builder {
        Request::builder().method(method).uri(format!("https://{}{path}", self.name))
    }

    pub(super) async fn begin(&mut self, head: http::request::Builder) -> Result<Stream, StreamError> {
        self.sender.send_request(head.body(()).unwrap()).await
    }

    pub(super) async fn send(
        &mut self,
        head: http::request::Builder,
        body: &[u8],
    ) -> Result<Response<Vec<u8>>, StreamError> {
        let mut stream = self.begin(head).await?;
        // The answer may have come before the end, and tells why no more is read.
        if !body.is_empty() {
            _ = stream.send_data(Bytes::copy_from_slice(body)).await;
        }
        _ = stream.finish().await;
        let response = stream.recv_response().await?;
        let body = rest(&mut stream).await?;
        Ok(response.map(|()| body))
    }

    pub(super) async fn get(&mut self, path: &str) -> Response<Vec<u8>> {
        self.send(self.head("GET", path), b"").await.unwrap()
    }
}

pub(super) async fn piece(stream: &mut Stream) -> Result<Option<Bytes>, StreamError> {
    Ok(stream.recv_data().await?.map(|mut data| data.copy_to_bytes(data.remaining())))
}

pub(super) async fn rest(stream: &mut Stream) -> Result<Vec<u8>, StreamError> {
    let mut body = Vec::new();
    while let Some(data) = piece(stream).await? {
        body.extend(data);
    }
    Ok(body)
}

/// Runs the client's side of a test, for at most so many times [`PATIENCE`].
pub(super) fn within<T>(times: u32, test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        tokio::time::timeout(times * PATIENCE, test).await.expect("the test took too long")
    })
}

/// Runs what blocks, while the connections go on.
pub(super) async fn beside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap()
}
