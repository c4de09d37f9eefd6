//! One request, from its parsed head to its log line. Every protocol takes this path.

mod download;
mod fault;
mod forward;
pub(crate) mod forwarding;
mod record;
mod relay;
mod respond;
mod upload;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

pub(crate) use fault::Fault;
use phasegate_engine::{Need, Plan, Run, Zone};
use phasegate_head::{Known, Length};
use phasegate_module::host::{Ask, Reply};
pub(crate) use record::Record;
pub(crate) use relay::{Relay, Timeouts};
use tokio::time::Instant;
pub(crate) use upload::Upload;

use crate::{
    client::{Peer, Probe},
    config::{Settings, Site},
    layers,
    net::{Deadline, uptime},
    side::{ClientSide, Ending},
    upstream::{Lease, Member},
    worker::Worker,
};

/// What the protocol knows of a request beside its head.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) started: Instant,
    /// An error is the status with which the request must be refused.
    pub(crate) body: Result<Length, u16>,
}

/// Answers the request whose head is in `run`.
pub(crate) async fn serve(
    worker: &Worker,
    peer: &Peer,
    client: &mut dyn ClientSide,
    run: &mut Run,
    deadline: &mut Deadline,
    arrival: Arrival,
) -> Ending {
    match &worker.shared.layers {
        Some(service) if arrival.body.is_ok() => {
            Box::pin(layers::serve(service, worker, peer, client, run, deadline, arrival)).await
        }
        _ => serve_directly(worker, peer, client, run, deadline, arrival).await,
    }
}

/// Like [`serve`], inside of any tower layers.
pub(crate) async fn serve_directly(
    worker: &Worker,
    peer: &Peer,
    client: &mut dyn ClientSide,
    run: &mut Run,
    deadline: &mut Deadline,
    arrival: Arrival,
) -> Ending {
    let admitted = arrival.body.and_then(|body| run.admit().map(|()| body));
    let (settings, site) = worker.find(&run.exchange.host);
    let site = site.filter(|_| admitted.is_ok());
    let zone = site.as_ref().and_then(Site::zone);
    let no_phases = Plan::default();
    let plan = zone.map_or(&no_phases, |zone| &zone.plan);

    let mut record = Record::begin(worker, peer, &settings, run, arrival.started);
    if !plan.is_empty() {
        run.exchange.now = unix_time();
    }
    let body = admitted.unwrap_or(Length::Empty);
    let limit = zone.and_then(|zone| zone.max_body_size).unwrap_or(settings.limits.max_body_size.0);
    forwarding::vet_upgrade(&mut run.exchange.request, body);
    let upload = Upload::new(body, limit, forwarding::take_expectation(&mut run.exchange.request));
    let relay = Relay::new(
        client,
        deadline,
        upload,
        Timeouts::for_client(settings.limits.idle_timeout.0),
        arrival.started,
    );
    let mut request =
        Request { worker, peer, settings: &settings, zone, plan, run, relay, server: None, fault: None };

    request.run.start(plan);
    let is_too_large = matches!(body, Length::Exact(length) if length > limit);
    if let Err(status) = admitted.and_then(|_| request.enter(site.as_ref(), is_too_large)) {
        request.run.refuse(plan, status);
    }
    let ending = request.drive().await;

    (record.zone, record.server, record.fault) =
        (site.as_ref().map(Site::name), request.server.as_deref(), request.fault.take());
    record.finish(worker, request.run, &request.relay);
    ending
}

struct Request<'a> {
    worker: &'a Worker,
    peer: &'a Peer,
    settings: &'a Settings,
    zone: Option<&'a Zone>,
    plan: &'a Plan,
    run: &'a mut Run,
    relay: Relay<'a>,
    /// The last server tried.
    server: Option<Arc<Member>>,
    /// The first thing that went wrong.
    fault: Option<Fault>,
}

impl Request<'_> {
    /// Checks what the zone demands before any module runs.
    fn enter(&mut self, site: Option<&Site>, is_too_large: bool) -> Result<(), u16> {
        let exchange = &mut self.run.exchange;
        exchange.client_certificate = match (site, &self.peer.tls) {
            (None, _) => return Err(404),
            (Some(Site::Broken(_)), _) => return Err(503),
            (Some(Site::Serving { client_ca: Some(ca), .. }), Some(tls)) => {
                tls.certificate_for(&exchange.host, ca)?
            }
            (Some(Site::Serving { client_ca: Some(ca), .. }), None) if !ca.is_optional => return Err(403),
            (Some(Site::Serving { .. }), _) => None,
        };
        if let Some(fingerprint) = &exchange.client_certificate {
            exchange.request.headers.set_known(Known::XClientCertSha256, fingerprint);
        }
        if is_too_large { Err(413) } else { Ok(()) }
    }

    /// Does what the engine needs until it is done.
    async fn drive(&mut self) -> Ending {
        let (mut answered, mut ending) = (None, Ending::CutShort);
        loop {
            let outcome = match self.run.advance(self.plan) {
                Need::Effect(module, Ask::Count(count)) => {
                    let zone = self.zone.map_or("", |zone| &zone.name);
                    let counted = self.worker.shared.counters.count(zone, module, &count, uptime());
                    self.run.reply(self.plan, Reply::Counted(counted));
                    continue;
                }
                Need::Effect(_, Ask::Fetch(fetch)) => {
                    let fetched = Box::pin(self.worker.fetcher.fetch(fetch, self.settings)).await;
                    self.run.reply(self.plan, fetched.map_or_else(Reply::Failed, Reply::Fetched));
                    continue;
                }
                Need::Body(limit) => Box::pin(self.relay.read_body(&mut self.run.exchange, limit)).await,
                Need::Upstream => self.ask_upstream().await.map(|lease| answered = lease),
                Need::Send => {
                    ending = self.send(answered.take()).await;
                    self.run.finish(self.plan);
                    continue;
                }
                Need::Done => return ending,
            };
            if let Err(fault) = outcome {
                self.run.refuse(self.plan, fault.status());
                if let Fault::ClientLeft = self.fault.insert(fault) {
                    self.run.finish(self.plan);
                }
            }
        }
    }

    async fn ask_upstream(&mut self) -> Result<Option<(Lease, Length)>, Fault> {
        let name = self.run.upstream.as_ref().or(self.zone.and_then(|zone| zone.upstream.as_ref()));
        let upstream = match name {
            _ if self.peer.probe == Some(Probe::Phases) => Err(200),
            Some(name) => self.settings.upstreams.get(name).ok_or(502),
            None => Err(404),
        };
        match upstream
            .and_then(|upstream| forwarding::count_hop(&mut self.run.exchange.request).map(|()| upstream))
        {
            Ok(upstream) => {
                let answered = self.forward(upstream).await?;
                self.run.upstream_answered(self.plan);
                Ok(Some(answered))
            }
            Err(status) => {
                self.run.refuse(self.plan, status);
                Ok(None)
            }
        }
    }

    async fn send(&mut self, mut answered: Option<(Lease, Length)>) -> Ending {
        let sent = match &mut answered {
            Some((lease, length)) if self.run.answer.is_none() => {
                let _tunnel =
                    (self.run.exchange.response.status == 101).then(|| self.worker.metrics().tunnel_opened());
                self.relay.respond_from(self.worker, lease.side(), *length, self.run).await
            }
            _ => self.relay.respond_itself(self.worker, self.run).await,
        };
        if let Some((lease, _)) = answered {
            lease.release(&self.worker.pools);
        }
        self.relay.conclude(sent, &mut self.fault).await
    }
}

fn unix_time() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
