//! A user's tower layers around the request path.
//!
//! To the connection, the stack of layers is one more upstream (`outer`); to the request path, it is one more
//! client (`inner`). Without layers none of this runs, and no `http::Request` is built.

mod inner;
mod outer;

pub(crate) use outer::serve;

use bytes::Bytes;
use http::{Request, Response};
use phasegate_http_head::{Headers, Known, Length};
use phasegate_net::convert;
use tower::{BoxError, Layer, Service, ServiceExt, util::BoxCloneSyncService};

use crate::service::{Body, RequestService};

/// Tower layers, outermost first.
#[derive(Default)]
pub struct Layers(Vec<Box<dyn FnOnce(RequestService) -> RequestService>>);

impl Layers {
    /// Adds a layer inside those added before.
    pub fn push<L, B>(&mut self, layer: L)
    where
        L: Layer<RequestService> + 'static,
        L::Service: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        L::Service: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.0.push(Box::new(move |inner| {
            let service = layer.layer(inner).map_response(|response| response.map(Body::new));
            RequestService(BoxCloneSyncService::new(service.map_err(Into::into)))
        }));
    }

    /// One stack for all workers, so that a layer's limits and counts are global. `None` without layers.
    pub fn build(self) -> Option<RequestService> {
        let innermost = || RequestService(BoxCloneSyncService::new(tower::service_fn(inner::call)));
        (!self.0.is_empty()).then(|| self.0.into_iter().rev().fold(innermost(), |inner, wrap| wrap(inner)))
    }
}

/// The length of a body that a layer may have replaced. Where the body knows its size, the header is made to
/// agree; where it does not, the sink holds it to the header.
fn settle_length(body: &Body, headers: &mut Headers) -> Length {
    match http_body::Body::size_hint(body).exact() {
        Some(0) if !headers.has(Known::ContentLength) => Length::Empty,
        Some(length) => {
            headers.set_known(Known::ContentLength, length.to_string());
            if length == 0 { Length::Empty } else { Length::Exact(length) }
        }
        None => convert::declared_length(headers).unwrap_or_else(|_| {
            headers.remove_known(Known::ContentLength);
            Length::Unknown
        }),
    }
}
