//! Answers an HTTP-01 challenge of our own (RFC 8555 §8.3). No layer, zone or legacy proxy gets to see it.

use bytes::Bytes;
use phasegate_engine::{Plan, Run};
use phasegate_http_head::{Known, Length};
use phasegate_net::{ClientSide, Deadline, Ending};

use super::{
    Arrival,
    record::Record,
    relay::{Relay, Timeouts},
    upload::Upload,
};
use crate::{peer::Peer, worker::Worker};

pub(crate) async fn answer_challenge(
    worker: &Worker,
    peer: &Peer,
    client: &mut dyn ClientSide,
    run: &mut Run,
    deadline: &mut Deadline,
    arrival: Arrival,
    proof: Bytes,
) -> Ending {
    let settings = worker.settings();
    let admitted = run.admit();
    let mut record = Record::begin(worker, peer, &settings, run, arrival.started);
    run.refuse(&Plan::default(), admitted.err().unwrap_or(200));
    if admitted.is_ok() {
        run.exchange.response.headers.set_known(Known::ContentLength, proof.len().to_string());
        run.answer = Some(proof);
    }
    let timeouts = Timeouts::for_client(settings.limits.idle_timeout.0);
    let mut relay = Relay::new(client, deadline, Upload::new(Length::Empty, 0), timeouts, arrival.started);
    let sent = relay.respond_itself(worker, run).await;
    let ending = relay.conclude(sent, &mut record.fault).await;
    record.finish(worker, run, &relay);
    ending
}
