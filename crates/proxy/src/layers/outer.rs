//! Gives a request to the outermost tower layer.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use http::Response;
use phasegate_engine::{Plan, Run};
use phasegate_http_head::{Known, Length, ResponseHead};
use phasegate_net::{Broken, ClientSide, Deadline, Ending, Fault, convert};
use phasegate_telemetry::log;
use phasegate_upstream::{GivesHead, Halves};
use tower::{BoxError, ServiceExt};

use super::{
    inner::{Passage, PassageState},
    settle_length,
};
use crate::{
    peer::Peer,
    request::{Arrival, Record, Relay, Timeouts, Upload, forwarding},
    service::{Body, BodySink, BodySource, BrokeOff, ClientAddress, RequestService, body, poll_guarded},
    worker::Worker,
};

/// Answers the request in `run` through `service`.
pub(crate) async fn serve(
    service: &RequestService,
    worker: &Worker,
    peer: &Peer,
    client: &mut dyn ClientSide,
    run: &mut Run,
    deadline: &mut Deadline,
    arrival: Arrival,
) -> Ending {
    let settings = worker.settings();
    let no_phases = Plan::default();
    let admitted = arrival
        .body
        .and_then(|length| if arrival.is_malformed { Err(400) } else { run.admit().map(|()| length) });
    let length = admitted.unwrap_or(Length::Empty);
    run.exchange.request.headers.remove_connection_options();
    forwarding::vet_upgrade(&mut run.exchange, length);
    // The zone's limit on the body is enforced inside.
    let mut upload = Upload::new(length, u64::MAX);
    upload.expect_continue(forwarding::take_expectation(&mut run.exchange.request));
    let request = admitted.and_then(|_| convert::request_to_layers(&run.exchange.request).ok_or(400));
    let mut record = Record::begin(worker, peer, &settings, run, arrival.started);
    let mut relay = Relay::new(
        client,
        deadline,
        upload,
        Timeouts::for_client(settings.limits.idle_timeout.0),
        arrival.started,
    );

    let (to_inner, from_outer) = body::channel(Length::Unknown);
    let (to_outer, from_inner) = body::channel(Length::Unknown);
    let tunnel = Mutex::new(Some((to_outer, from_outer)));
    let passage = Passage(Arc::new(PassageState {
        peer: peer.clone(),
        started: arrival.started,
        is_first: arrival.is_first,
        tunnel,
    }));
    let mut stack = request.map(|request| {
        let (sink, body) = body::channel(length);
        let mut request = request.map(|()| body);
        request.extensions_mut().insert(passage.clone());
        request.extensions_mut().insert(ClientAddress(run.exchange.client_ip));
        let response = Box::pin(service.clone().oneshot(request));
        let is_head = run.exchange.request.method == "HEAD";
        Stack { head: Call { response, is_head, tunnel: Some((to_inner, from_inner)) }, sink, source: None }
    });

    let answered = match &mut stack {
        Ok(stack) => relay.await_head(stack, &mut run.exchange).await.map_err(|fault| {
            let status = if matches!(fault, Fault::Upstream(_)) { 500 } else { fault.status() };
            record.fault = Some(fault);
            status
        }),
        Err(status) => Err(*status),
    };
    let sent = match (answered, &mut stack) {
        (Ok(length), Ok(stack)) => relay.respond_from(worker, stack, length, run).await.map(drop),
        (answered, _) => {
            run.refuse(&no_phases, answered.err().unwrap_or(500));
            match record.fault {
                Some(Fault::ClientLeft) => Err(Fault::ClientLeft),
                _ => relay.respond_itself(worker, run).await,
            }
        }
    };
    let ending = relay.conclude(sent, &mut record.fault).await;
    // To the relay the layers are an upstream. Left in the record, their failure would be logged as an upstream's.
    let failure = record.fault.take_if(|fault| matches!(fault, Fault::Upstream(_)));
    match failure {
        Some(Fault::Upstream(Broken::Layer(error))) if error.is::<BrokeOff>() => {}
        Some(Fault::Upstream(broken)) => log::error(format_args!("a tower layer failed: {broken}")),
        _ => {}
    }
    if passage.0.tunnel.lock().is_ok_and(|tunnel| tunnel.is_some()) {
        record.finish(worker, run, &relay);
    }
    ending
}

/// The stack of layers, as an upstream.
type Stack = Halves<Call, BodySink, BodySource>;

struct Call {
    response: Pin<Box<dyn Future<Output = Result<Response<Body>, BoxError>>>>,
    is_head: bool,
    tunnel: Option<(BodySink, Body)>,
}

impl GivesHead<BodySink, BodySource> for Call {
    fn poll_head(
        side: &mut Stack,
        cx: &mut Context<'_>,
        head: &mut ResponseHead,
    ) -> Poll<Result<Length, Broken>> {
        let polled = poll_guarded(|| side.head.response.as_mut().poll(cx));
        let (parts, mut body) = ready!(polled).map_err(Broken::Layer)?.into_parts();
        convert::response_from_parts(&parts, head);
        let length = match (head.status, side.head.tunnel.take()) {
            (101, Some(tunnel)) if head.headers.has(Known::Upgrade) => {
                (side.sink, body) = tunnel;
                Length::Unknown
            }
            (..200 | 600.., _) => {
                return Poll::Ready(Err(Broken::Layer("responded with no final status".into())));
            }
            _ if side.head.is_head || head.forbids_body() => return Poll::Ready(Ok(Length::Empty)),
            _ => settle_length(&body, &mut head.headers),
        };
        side.source = Some(BodySource::new(body));
        Poll::Ready(Ok(length))
    }
}
