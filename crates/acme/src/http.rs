//! Requests to the authority, with a limit on time and size.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use instant_acme::{BodyWrapper, BytesResponse, Error};
use phasegate_net::{HttpClient, TlsClient, within};

use crate::pace::Pace;

pub(crate) struct Client {
    http: HttpClient,
    pace: Arc<Pace>,
}

impl Client {
    pub(crate) fn new(tls: TlsClient, pace: Arc<Pace>) -> Self {
        Self { http: HttpClient::new(Some(tls), TIMEOUT), pace }
    }
}

impl instant_acme::HttpClient for Client {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let client = self.http.clone();
        let pace = self.pace.clone();
        Box::pin(async move {
            let uri = request.uri().clone();
            let answer = within(TIMEOUT, exchange(client, request)).await;
            let (parts, body) = answer
                .inspect(|response| pace.hear(response))
                .map_err(|error| Error::Other(format!("{uri}: {}", with_advice(&error)).into()))?
                .into_parts();
            Ok(BytesResponse { parts, body: Box::new(body) })
        })
    }
}

async fn exchange(client: HttpClient, request: Request<BodyWrapper<Bytes>>) -> io::Result<Response<Bytes>> {
    let (parts, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let (parts, body) = client.send(Request::from_parts(parts, body)).await?.into_parts();
    let body = Limited::new(body, MAX_BODY).collect().await.map_err(io::Error::other)?;
    Ok(Response::from_parts(parts, body.to_bytes()))
}

fn with_advice(error: &io::Error) -> String {
    match error.to_string() {
        why if why.contains("invalid peer certificate") => {
            format!("{why}; for an authority with a root of its own, set ca in [acme]")
        }
        why => why,
    }
}

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 1 << 20;
