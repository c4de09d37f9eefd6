//! A user's tower layers around the request path.
//!
//! To the connection, the stack of layers is one more upstream (`outer`); to the request path, it is one more
//! client (`inner`). Without layers none of this runs, and no `http::Request` is built.

mod body;
mod inner;
mod outer;

use std::{
    fmt,
    net::IpAddr,
    panic::{AssertUnwindSafe, catch_unwind},
    task::{Context, Poll},
};

pub use body::Body;
use bytes::Bytes;
use http::{Request, Response};
pub(crate) use outer::serve;
use phasegate_http_head::{Headers, Known, Length};
use tower::{BoxError, Layer, Service, ServiceExt, util::BoxCloneSyncService};

use crate::{convert, observe::log};

/// The service that a tower layer wraps: zone lookup, every phase, and the upstream.
///
/// It takes a request with any body. The request must keep the extensions that it came with.
#[derive(Clone)]
pub struct RequestService(BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>);

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> Service<Request<B>>
    for RequestService
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future =
        <BoxCloneSyncService<Request<Body>, Response<Body>, BoxError> as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.0.call(request.map(Body::new))
    }
}

impl fmt::Debug for RequestService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestService").finish_non_exhaustive()
    }
}

/// A request extension: the client's address, seen through trusted proxies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientAddress(pub IpAddr);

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
    pub(crate) fn build(self) -> Option<RequestService> {
        let innermost = || RequestService(BoxCloneSyncService::new(tower::service_fn(inner::call)));
        (!self.0.is_empty()).then(|| self.0.into_iter().rev().fold(innermost(), |inner, wrap| wrap(inner)))
    }
}

/// Polls a layer's future or body. A panic in it becomes an error.
fn poll_guarded<T>(poll: impl FnOnce() -> Poll<Result<T, BoxError>>) -> Poll<Result<T, BoxError>> {
    catch_unwind(AssertUnwindSafe(poll)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<&str>().copied();
        let message =
            message.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("(no message)");
        Poll::Ready(Err(format!("panicked{}: {message}", log::take_panic_place()).into()))
    })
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
