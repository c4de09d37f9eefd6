//! What a user's tower layer sees: the service that it wraps, and the bodies of its messages.

pub(crate) mod body;

use std::{
    fmt,
    net::IpAddr,
    panic::{AssertUnwindSafe, catch_unwind},
    task::{Context, Poll},
};

pub use body::Body;
pub(crate) use body::{BodySink, BodySource, BrokeOff};
use bytes::Bytes;
use http::{Request, Response};
use phasegate_telemetry::log;
use tower::{BoxError, Service, util::BoxCloneSyncService};

/// The service that a tower layer wraps: zone lookup, every phase, and the upstream.
///
/// It takes a request with any body. The request must keep the extensions that it came with.
#[derive(Clone)]
pub struct RequestService(pub(crate) BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>);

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

/// Polls a layer's future or body. A panic in it becomes an error.
pub(crate) fn poll_guarded<T>(poll: impl FnOnce() -> Poll<Result<T, BoxError>>) -> Poll<Result<T, BoxError>> {
    catch_unwind(AssertUnwindSafe(poll)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<&str>().copied();
        let message =
            message.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("(no message)");
        Poll::Ready(Err(format!("panicked{}: {message}", log::take_panic_place()).into()))
    })
}
