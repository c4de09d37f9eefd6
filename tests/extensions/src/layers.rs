use std::{future::poll_fn, task::Poll, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header::CONTENT_LENGTH};
use http_body_util::BodyExt;
use phasegate::{Body, ClientAddress, Phasegate, RequestService};
use tower::{
    BoxError, Service, ServiceExt, layer::layer_fn, limit::ConcurrencyLimitLayer, service_fn,
    timeout::TimeoutLayer,
};

type Answer = Result<Response<Body>, BoxError>;

pub(crate) fn add(proxy: Phasegate, name: &str) -> Phasegate {
    match name {
        "stamp" => around(proxy, stamp),
        "order" => around(around(proxy, |inner, request| sign("outer", inner, request)), |inner, request| {
            sign("inner", inner, request)
        }),
        "gate" => around(proxy, gate),
        "timeout" => proxy.layer(TimeoutLayer::new(Duration::from_millis(50))),
        "limit" => around(proxy, shed).layer(ConcurrencyLimitLayer::new(1)),
        "bodies" => around(proxy, change_bodies),
        "faulty" => around(proxy, misbehave),
        _ => panic!("no layer is named {name:?}"),
    }
}

fn around<F: Future<Output = Answer> + Send + 'static>(
    proxy: Phasegate,
    handle: fn(RequestService, Request<Body>) -> F,
) -> Phasegate {
    proxy.layer(layer_fn(move |inner: RequestService| {
        service_fn(move |request| handle(inner.clone(), request))
    }))
}

async fn stamp(inner: RequestService, mut request: Request<Body>) -> Answer {
    let address = request.extensions().get::<ClientAddress>().ok_or("no client address")?.0;
    request.headers_mut().insert("x-layer-saw", address.to_string().parse()?);
    let mut response = inner.oneshot(request).await?;
    response.headers_mut().insert("x-layer", HeaderValue::from_static("stamp"));
    Ok(response)
}

async fn sign(name: &'static str, inner: RequestService, mut request: Request<Body>) -> Answer {
    request.headers_mut().append("x-passed", HeaderValue::from_static(name));
    inner.oneshot(request).await
}

async fn gate(inner: RequestService, request: Request<Body>) -> Answer {
    match request.uri().path() {
        "/private" => Ok(Response::builder().status(401).body("who are you?".into())?),
        _ => inner.oneshot(request).await,
    }
}

/// Answers 503 where a request would have to wait.
async fn shed(mut inner: RequestService, request: Request<Body>) -> Answer {
    match poll_fn(|cx| Poll::Ready(Service::<Request<Body>>::poll_ready(&mut inner, cx))).await? {
        Poll::Ready(()) => inner.call(request).await,
        Poll::Pending => Ok(Response::builder().status(503).body(Body::default())?),
    }
}

async fn change_bodies(inner: RequestService, request: Request<Body>) -> Answer {
    let twice = |data: Bytes| Bytes::from(data.repeat(2));
    let (mut parts, body) = request.into_parts();
    let path = std::mem::replace(&mut parts.uri, "/".parse()?);
    let body = Body::from(twice(body.collect().await?.to_bytes()));
    let (mut parts, body) = inner.oneshot(Request::from_parts(parts, body)).await?.into_parts();
    if path == "/whole" {
        return Ok(Response::from_parts(parts, twice(body.collect().await?.to_bytes()).into()));
    }
    if path != "/stale-length" {
        parts.headers.remove(CONTENT_LENGTH);
    }
    Ok(Response::from_parts(parts, Body::new(body.map_frame(move |frame| frame.map_data(twice)))))
}

async fn misbehave(inner: RequestService, mut request: Request<Body>) -> Answer {
    let uri = request.uri().clone();
    match uri.path() {
        "/before" => panic!("before the upstream"),
        "/error" => return Err("the database is away".into()),
        "/forgetful" => request.extensions_mut().clear(),
        _ => {}
    }
    let response = inner.oneshot(request).await?;
    assert!(uri != "/after", "after the upstream");
    Ok(response.map(|body| {
        Body::new(body.map_frame(|frame| {
            assert!(!frame.data_ref().is_some_and(|data| data.contains(&b'#')), "in the body");
            frame
        }))
    }))
}
