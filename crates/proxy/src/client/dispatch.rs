//! Where a request goes once its head is read: to an ACME proof, to a `tunnel`, through the tower layers, or straight to its zone.

use super::tunnel;
use phasegate_engine::Run;
use phasegate_http_head::Length;
use phasegate_net::{ClientSide, Deadline, Ending};

use crate::{
    layers,
    peer::Peer,
    request::{self, Arrival, answer_challenge},
    worker::Worker,
};

/// Answers the request whose head is in `run`.
pub(crate) async fn dispatch(
    worker: &Worker,
    peer: &Peer,
    client: &mut dyn ClientSide,
    run: &mut Run,
    deadline: &mut Deadline,
    arrival: Arrival,
) -> Ending {
    if let Some(proof) = worker.shared.keyring.http_proof(&run.exchange.request)
        && arrival.body == Ok(Length::Empty)
    {
        return Box::pin(answer_challenge(worker, peer, client, run, deadline, arrival, proof)).await;
    }
    if run.exchange.request.method == "CONNECT" {
        return Box::pin(tunnel::serve(worker, peer, client, run, deadline, arrival)).await;
    }
    match &worker.shared.layers {
        Some(service) if arrival.body.is_ok() => {
            Box::pin(layers::serve(service, worker, peer, client, run, deadline, arrival)).await
        }
        _ => request::serve(worker, peer, client, run, deadline, arrival).await,
    }
}
