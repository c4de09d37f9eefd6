//! A request that the cache makes for itself, in a task of its own, as a client's request was made.

use std::{rc::Rc, sync::Arc};

use phasegate_config::Site;
use phasegate_engine::{Run, Zone};
use phasegate_http_head::Length;
use phasegate_module::{Text, host::Exchange};
use phasegate_net::Deadline;
use phasegate_upstream::Upstream;
use tokio::time::Instant;

use crate::{
    peer::Peer,
    request::{
        Request,
        absent_client::AbsentClient,
        relay::{Relay, Timeouts},
        upload::Upload,
    },
    worker::Worker,
};

/// What such a request needs beside its run. It outlives the client's.
pub(super) struct Errand {
    pub(super) worker: Rc<Worker>,
    pub(super) zone: Arc<Zone>,
    pub(super) upstream: Arc<Upstream>,
    peer: Peer,
}

impl Request<'_> {
    /// `None` if a reload has given the request's host to another zone.
    pub(super) fn errand_to(&self, upstream: &Text, exchange: &mut Exchange) -> Option<Errand> {
        let worker = Worker::current()?;
        let upstream =
            self.settings.upstream(self.zone, upstream).cloned().or_else(|| self.chosen_origin(upstream))?;
        let (_, Some(Site::Serving { zone, .. })) = worker.find(exchange) else { return None };
        (*zone.name == *self.zone_name()).then(|| Errand { worker, zone, upstream, peer: self.peer.clone() })
    }
}

impl Errand {
    /// Has `work` done by a request that has no client.
    pub(super) async fn run<T>(&self, run: &mut Run, work: impl AsyncFnOnce(&mut Request<'_>) -> T) -> T {
        let Self { worker, zone, peer, .. } = self;
        let settings = worker.settings();
        let mut client = AbsentClient::default();
        let mut deadline = Deadline::default();
        let timeouts = Timeouts::for_client(settings.limits.idle_timeout.0);
        let upload = Upload::new(Length::Empty, 0);
        let relay = Relay::new(&mut client, &mut deadline, upload, timeouts, Instant::now());
        work(&mut Request::new(worker, peer, &settings, Some(zone), &zone.plan, run, relay)).await
    }
}
