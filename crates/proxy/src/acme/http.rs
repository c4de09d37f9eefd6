//! Requests to the authority: a connection for each, with a limit on time and size.

use std::{io, pin::Pin, time::Duration};

use bytes::Bytes;
use http::{Request, Response, Uri, header::HOST};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use phasegate_module::config::Url;
use tower::BoxError;

use crate::{dial::Peer, upstream::TlsClient};

pub(super) struct Client(pub(super) TlsClient);

impl HttpClient for Client {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let (tls, uri) = (self.0.clone(), request.uri().clone());
        Box::pin(async move {
            let answer = tokio::time::timeout(TIMEOUT, exchange(tls, request)).await;
            let answer = answer.unwrap_or_else(|_| Err(format!("no answer in {TIMEOUT:?}").into()));
            let (parts, body) =
                answer.map_err(|error| Error::Other(format!("{uri}: {error}").into()))?.into_parts();
            Ok(BytesResponse { parts, body: Box::new(body) })
        })
    }
}

async fn exchange(
    tls: TlsClient,
    mut request: Request<BodyWrapper<Bytes>>,
) -> Result<Response<Bytes>, BoxError> {
    let url: Url = request.uri().to_string().parse()?;
    if !url.is_secure() {
        return Err("ACME is only spoken over https".into());
    }
    *request.uri_mut() = Uri::try_from(url.target())?;
    request.headers_mut().insert(HOST, url.authority().try_into()?);

    let authority = Peer { host: url.host().into(), port: url.port(), tls: Some(tls) };
    let stream = authority.dial().await.map_err(with_advice)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // Once `sender` is dropped with this, the connection ends.
    let response = async move {
        let (parts, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(parts, Limited::new(body, MAX_BODY).collect().await?.to_bytes()))
    };
    tokio::join!(response, connection).0
}

fn with_advice(error: io::Error) -> BoxError {
    match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            format!("{error}; for an authority with a root of its own, set ca in [acme]").into()
        }
        _ => error.into(),
    }
}

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 1 << 20;
