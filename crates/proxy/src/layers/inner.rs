//! Takes a request from the innermost tower layer.

use std::{
    pin::Pin,
    rc::Rc,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
};

use http::{Request, Response};
use phasegate_http_head::{Headers, Length, ResponseHead};
use phasegate_net::{Broken, ClientSide, Deadline, Left, Piece, Sink, Source, convert};
use tokio::{sync::oneshot, time::Instant};
use tower::BoxError;

use super::settle_length;
use crate::{
    peer::Peer,
    request::{self, Arrival},
    service::{Body, BodySink, BodySource, body},
    worker::Worker,
};

/// What travels past the layers, as a request extension.
#[derive(Clone)]
pub(super) struct Passage(pub Arc<PassageState>);

pub(super) struct PassageState {
    pub(crate) peer: Peer,
    pub(crate) started: Instant,
    pub(crate) is_first: bool,
    /// The inner ends of an upgraded connection, which no layer should see as bodies. Taking them also tells
    /// the outside that the request got here, and is logged here.
    pub(crate) tunnel: Mutex<Option<(BodySink, Body)>>,
}

/// The innermost service. It starts the request path as a task, which goes on to stream the response's body.
pub(crate) async fn call(request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let passage =
        request.extensions().get::<Passage>().ok_or("a layer dropped the request's extensions")?.clone();
    let (respond, response) = oneshot::channel();
    spawn(passage, request, respond)?;
    response.await.map_err(|_| "the request's body failed or the client left".into())
}

fn spawn(
    passage: Passage,
    request: Request<Body>,
    respond: oneshot::Sender<Response<Body>>,
) -> Result<(), BoxError> {
    let worker: Rc<Worker> = Worker::current().ok_or("a layer moved the request off the worker's thread")?;
    // Taken before the task starts, or a layer that gives up at once would have the request logged twice.
    let tunnel = passage.0.tunnel.lock().unwrap_or_else(PoisonError::into_inner).take();
    tokio::task::spawn_local(async move {
        let mut run = worker.take_run();
        let (parts, body) = request.into_parts();
        convert::request_from_parts(&parts, &mut run.exchange.request);
        let length = settle_length(&body, &mut run.exchange.request.headers);
        run.exchange.request.headers.checkpoint();
        let mut client =
            LayerClient { source: BodySource::new(body), respond: Some(respond), sending: None, tunnel };
        let arrival = Arrival {
            started: passage.0.started,
            body: Ok(length),
            is_malformed: false,
            is_first: passage.0.is_first,
        };
        request::serve(&worker, &passage.0.peer, &mut client, &mut run, &mut Deadline::default(), arrival)
            .await;
        worker.recycle_run(run);
    });
    Ok(())
}

struct LayerClient {
    source: BodySource,
    respond: Option<oneshot::Sender<Response<Body>>>,
    /// Set once the head is sent.
    sending: Option<Sending>,
    tunnel: Option<(BodySink, Body)>,
}

struct Sending {
    sink: BodySink,
    /// `None` once it has happened.
    dropped: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

impl LayerClient {
    fn sink(&mut self) -> Result<&mut BodySink, Broken> {
        self.sending.as_mut().map(|sending| &mut sending.sink).ok_or(Broken::Closed)
    }
}

impl ClientSide for LayerClient {
    /// A tower service has one response.
    fn send_interim(&mut self, _: &ResponseHead) {}

    fn send_head(&mut self, head: &ResponseHead, length: Length) -> Result<(), Broken> {
        let (sink, body) = match self.tunnel.take().filter(|_| head.opens_tunnel()) {
            Some((sink, inbound)) => {
                self.source = BodySource::new(inbound);
                (sink, Body::default())
            }
            None => body::channel(length),
        };
        self.sending = Some(Sending { dropped: Some(Box::pin(sink.closed())), sink });
        let response = convert::response_to_http(head).map(|()| body);
        self.respond.take().and_then(|respond| respond.send(response).ok()).ok_or(Broken::Closed)
    }

    fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<Left> {
        if let Some(respond) = &mut self.respond {
            return respond.poll_closed(cx).map(|()| Left::Surely);
        }
        if let Some(Sending { dropped, .. }) = &mut self.sending {
            std::task::ready!(dropped.as_mut().map_or(Poll::Ready(()), |dropped| dropped.as_mut().poll(cx)));
            *dropped = None;
        }
        Poll::Ready(Left::Surely)
    }
}

impl Source for LayerClient {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        self.source.poll_piece(cx)
    }
}

impl Sink for LayerClient {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.sink()?.send_data(data)
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        self.sink()?.send_end(trailers)
    }

    fn backlog(&self) -> usize {
        self.sending.as_ref().map_or(0, |sending| sending.sink.backlog())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.sink().map_or(Poll::Ready(Ok(())), |sink| sink.poll_flush(cx))
    }
}
