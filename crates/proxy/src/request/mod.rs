//! One request, from its parsed head to its log line. Every protocol takes this path.

mod absent_client;
mod acme_proof;
mod cache;
pub(crate) mod connect;
mod content;
mod download;
pub(crate) mod drafts;
mod effects;
pub mod entry;
pub(crate) mod fair_share;
mod fallback;
mod forward;
pub mod forwarding;
mod log_stage;
mod pace;
mod read_ahead;
mod record;
mod relay;
mod respond;
mod servers;
mod shadow;
pub mod static_files;
mod subrequest;
mod tenant;
mod trace;
mod upload;
mod upstream_clock;

use std::sync::Arc;

use crate::background::Ticket;
use crate::client::tunnel;
pub(crate) use acme_proof::answer_challenge;
use content::{Body, Content};
use entry::Entry;
pub use entry::{Gate, Surroundings};
use log_stage::LogEffect;
use pace::Pace;
use phasegate_config::{Settings, Site};
use phasegate_engine::{Need, Plan, Run, Zone};
use phasegate_http_head::Length;
use phasegate_module::host::{Ask, Errand};
use phasegate_module::{Text, effect::Failed, host::Reply};
use phasegate_net::{ClientSide, Deadline, Direction, Ending, Fault, Spool};
use phasegate_telemetry::{Reason, Trace};
use phasegate_upstream::{Member, Upstream};
use read_ahead::ReadAhead;
pub(crate) use record::Record;
pub use relay::Relay;
pub(crate) use relay::Timeouts;
use relay::{OnLag, Sent};
pub use static_files::{FolderAnswer, read_static_head};
use std::cell::OnceCell;
use tokio::time::Instant;
pub use upload::Upload;
use upstream_clock::UpstreamClock;

use crate::{
    peer::{Peer, Probe},
    worker::Worker,
};

/// What the protocol knows of a request beside its head.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) started: Instant,
    /// An error is the status with which the request must be refused.
    pub(crate) body: Result<Length, u16>,
    /// Its head breaks the grammar. It may be handed to the legacy proxy, but never served.
    pub(crate) is_malformed: bool,
    /// It is the first on its connection.
    pub(crate) is_first: bool,
}

/// Answers the request whose head is in `run`, inside of any tower layers.
pub(crate) async fn serve(
    worker: &Worker,
    peer: &Peer,
    client: &mut dyn ClientSide,
    run: &mut Run,
    deadline: &mut Deadline,
    arrival: Arrival,
) -> Ending {
    let (mut admitted, mut is_malformed) = entry::admit(run, arrival.body, arrival.is_malformed);
    run.exchange.link.clone_from(&peer.link);
    let (settings, mut named) = worker.find(&mut run.exchange);
    let unadmitted = named.take_if(|_| admitted.is_err() && !is_malformed);
    let mut record = Record::begin(worker, peer, &settings, run, arrival.started);
    entry::meet_server(
        named.as_ref().or(unadmitted.as_ref()),
        peer.requests.as_deref(),
        &mut run.exchange,
        phasegate_net::unix_time,
    );
    let _writing = peer.link.is_some().then(|| worker.metrics().writing.enter());
    if settings.nginx.as_ref().is_some_and(|nginx| nginx.conf().reads_connections) {
        run.exchange.draft.get_mut().connections = drafts::count_connections(worker);
    }
    let shed =
        fair_share::take_place(worker, deadline, run.exchange.client_ip, named.as_ref().and_then(Site::zone))
            .err();
    if let Some(fault) = &shed {
        admitted = Err(fault.status());
        is_malformed = false;
    }
    let site = named.as_ref().filter(|_| shed.is_none());
    let zone = site.and_then(Site::zone);
    let no_phases = Plan::default();
    let plan = zone.filter(|_| admitted.is_ok()).map_or(&no_phases, |zone| &zone.plan);

    if worker.shared.traps.is_armed() {
        worker.shared.traps.watch(peer, run, arrival.body);
    }
    let limit = entry::body_limit(zone, &settings);
    let upload = Upload::new(
        arrival.body.ok().filter(|_| admitted.is_ok() || is_malformed).unwrap_or(Length::Empty),
        limit,
    );
    let relay = Relay::new(
        client,
        deadline,
        upload,
        Timeouts::for_client(settings.limits.idle_timeout.0),
        arrival.started,
    );
    let mut request =
        Request::new(worker, peer, &settings, zone.filter(|_| admitted.is_ok()), plan, run, relay);
    request.is_first = arrival.is_first;
    record.was_shed = shed.is_some();
    request.fault = shed;
    request.relay.min_rate = settings.limits.min_body_rate.0;

    let ending = match request.enter(site, admitted, is_malformed) {
        Entry::Phases => request.drive().await.map_err(|reason| (reason, None)),
        Entry::Legacy(reason, shadow) => Err((reason, shadow)),
    };
    let ending = match ending {
        Ok(ending) => ending,
        Err((reason, shadow)) => request.fall_back(reason, shadow).await,
    };

    if request.run.exchange.request.method == "CONNECT" {
        let status = &mut request.run.exchange.response.status;
        *status = tunnel::status_for_client(*status);
    }
    request.log_for_nginx(named.as_ref().or(unadmitted.as_ref()), ending == Ending::Whole);
    request.fill_in(&mut record);
    match request.log_effect.take() {
        None => request.account(&record, named.as_ref()),
        Some(effect) => request.account_later(*effect, record, named.clone()),
    }
    ending
}

/// Takes a request without a body, whose phases before the upstream have run, the rest of the way. It is not
/// counted or logged, and its modules' fetches are refused. `asked` is an effect that the phases wait for.
/// Unless it `may_repeat` the request, it stops short of any server. Returns whether it came to the end.
pub(crate) async fn resume(
    worker: &Worker,
    peer: &Peer,
    zone: &Zone,
    client: &mut dyn ClientSide,
    run: &mut Run,
    asked: Option<(&'static str, Ask)>,
    may_repeat: bool,
) -> bool {
    let settings = worker.settings();
    let mut deadline = Deadline::default();
    let timeouts = Timeouts::for_client(settings.limits.idle_timeout.0);
    let relay = Relay::new(client, &mut deadline, Upload::new(Length::Empty, 0), timeouts, Instant::now());
    let mut request = Request::new(worker, peer, &settings, Some(zone), &zone.plan, run, relay);
    request.is_shadow = true;
    request.stays_on_disk = !may_repeat;
    if let Some((module, ask)) = asked {
        let reply = request.perform(module, ask).await;
        request.run.reply(&zone.plan, reply);
    }
    _ = request.drive().await;
    request.run.is_finished()
}

/// Whether the upstream that `run` is about to ask is only a folder.
pub(crate) fn is_bound_for_folder(settings: &Settings, zone: Option<&Zone>, run: &Run) -> bool {
    let name = run.upstream_name(zone);
    let upstream = name.and_then(|name| settings.upstream(zone, name));
    !run.exchange.is_drafted && upstream.is_some_and(|it| it.folder.is_some() && it.servers.is_empty())
}

struct Request<'a> {
    worker: &'a Worker,
    peer: &'a Peer,
    settings: &'a Settings,
    zone: Option<&'a Zone>,
    plan: &'a Plan,
    run: &'a mut Run,
    relay: Relay<'a>,
    /// How the last upstream that was asked wants its responses sent.
    sending: Sending,
    /// Set if there is an access log, and a server has been tried.
    clock: Option<Box<UpstreamClock>>,
    /// When the response ended, if `log` phases follow.
    ended_at: Option<Instant>,
    log_effect: Option<Box<LogEffect>>,
    /// The last server tried.
    server: Option<Arc<Member>>,
    /// The server at which `fault` happened, if an error page has been asked of another since.
    failed_server: Option<Arc<Member>>,
    /// The first thing that went wrong.
    fault: Option<Fault>,
    fell_back: Option<Reason>,
    trace: Option<Box<Trace>>,
    /// It is only run to be compared, so no system but the upstream may notice it.
    is_shadow: bool,
    /// Not even the upstream may, unless that is a folder.
    stays_on_disk: bool,
    /// The response that is awaited is not the client's, so no phase sees it.
    is_in_subrequest: bool,
    /// See [`Arrival::is_first`].
    is_first: bool,
    /// It was served a stale response, which is fetched anew when it has ended.
    refresh: Option<Box<cache::refresh::Refresh>>,
    /// The file that a draft may send.
    opened: Option<Box<phasegate_upstream::Opened>>,
}

/// The keys of an upstream that still count after its head has come.
#[derive(Default)]
struct Sending {
    is_buffered: bool,
    max_rate: u64,
    max_rate_after: u64,
}

impl<'a> Request<'a> {
    #[inline]
    fn new(
        worker: &'a Worker,
        peer: &'a Peer,
        settings: &'a Settings,
        zone: Option<&'a Zone>,
        plan: &'a Plan,
        run: &'a mut Run,
        relay: Relay<'a>,
    ) -> Self {
        Self {
            worker,
            peer,
            settings,
            zone,
            plan,
            run,
            relay,
            sending: Sending::default(),
            clock: None,
            ended_at: None,
            log_effect: None,
            server: None,
            failed_server: None,
            fault: None,
            fell_back: None,
            trace: None,
            is_shadow: false,
            stays_on_disk: false,
            is_in_subrequest: false,
            is_first: false,
            refresh: None,
            opened: None,
        }
    }

    /// Does what the engine needs until it is done, or until it needs the legacy proxy.
    async fn drive(&mut self) -> Result<Ending, Reason> {
        let mut answered = None;
        let mut ending = Ending::CutShort;
        loop {
            let outcome = match self.run.advance(self.plan) {
                Need::Effect(module, ask)
                    if self.run.is_finished() && !self.is_shadow && log_stage::may_wait(&ask) =>
                {
                    if let Some(ticket) = Ticket::take(self.zone_name(), self.run.exchange.body.len()) {
                        self.log_effect = Some(LogEffect { module, ask, ticket }.into());
                        return Ok(ending);
                    }
                    self.run.reply(self.plan, Reply::Failed(Failed::Refused));
                    continue;
                }
                Need::Effect(_, Ask::Errand(Errand::ReadResponse)) => {
                    let reply = Box::pin(self.read_response(answered.take())).await;
                    self.run.reply(self.plan, reply);
                    continue;
                }
                Need::Effect(module, ask) => {
                    let reply = self.perform(module, ask).await;
                    self.run.reply(self.plan, reply);
                    continue;
                }
                Need::Body(limit) => {
                    self.relay
                        .client
                        .keep_framing(self.run.can_fall_back && self.relay.upload.length == Length::Unknown);
                    Box::pin(self.relay.read_body(&mut self.run.exchange, limit)).await
                }
                Need::Upstream
                    if self.stays_on_disk && !is_bound_for_folder(self.settings, self.zone, self.run) =>
                {
                    return Ok(ending);
                }
                Need::Upstream => {
                    if self.run.has_dropped_body() {
                        self.leave_response(answered.take());
                    }
                    if self.run.exchange.is_drafted {
                        self.prepare_pass(answered.take());
                    }
                    if self.run.may_have_dispatches() {
                        self.start_dispatches();
                    }
                    self.ask_upstream().await.map(|content| answered = content)
                }
                Need::Send => {
                    ending = self.send(answered.take()).await;
                    self.ended_at = self.plan.logs().then(Instant::now);
                    self.run.finish(self.plan);
                    continue;
                }
                Need::Legacy(cause) => return Err(cause.into()),
                Need::Done => {
                    if let Some(refresh) = self.refresh.take() {
                        self.start_refresh(*refresh);
                    }
                    return Ok(ending);
                }
            };
            if let Err(fault) = outcome {
                match fault {
                    Fault::Loop => self.run.shut_out(self.plan, fault.status()),
                    _ => self.run.refuse(self.plan, fault.status()),
                }
                if let Fault::ClientLeft = fault {
                    self.run.finish(self.plan);
                }
                if self.failed_server.is_none() {
                    self.fault = Some(fault);
                }
            }
        }
    }

    async fn ask_upstream(&mut self) -> Result<Option<Content>, Fault> {
        if self.run.exchange.request.method == "CONNECT" {
            return Box::pin(self.open_tunnel()).await.map(Some);
        }
        if let Some(tenant) = self.zone.filter(|zone| zone.is_tenant && !zone.plan.is_empty())
            && self.run.upstream_name(self.zone).is_some_and(|name| !name.starts_with('@'))
        {
            self.refuse_borrowed_host(tenant)?;
        }
        let mut chosen = None;
        if let Some(destination) = self.run.exchange.draft.get_mut().destination.take() {
            chosen = Some(Box::pin(self.find_chosen(&destination)).await?);
        }
        let name = self.run.upstream_name(self.zone);
        let upstream = match name {
            _ if self.peer.probe == Some(Probe::Phases) => Err(200),
            _ if chosen.is_some() => chosen.as_ref().ok_or(502),
            Some(name) => match self.settings.upstream(self.zone, name) {
                Some(upstream) => Ok(upstream),
                None => self.chosen_origin(name).map(|origin| &*chosen.insert(origin)).ok_or(502),
            },
            None => Err(404),
        };
        if let Some(others) = name.and_then(|name| self.worker.identity_headers(|all| all.for_upstream(name)))
        {
            self.run.remove_identity_of_others(&others);
            self.relay.upload.guarded.push(others);
        }
        self.sending = upstream.map_or(Sending::default(), |it| Sending {
            is_buffered: it.buffers_responses,
            max_rate: it.max_rate,
            max_rate_after: it.max_rate_after,
        });
        match upstream.and_then(|upstream| forwarding::count_hop(&mut self.run.exchange).map(|()| upstream)) {
            Ok(upstream) if self.run.exchange.cache.is_some() => match self.try_hit(upstream) {
                None => Box::pin(self.ask_cache(upstream)).await,
                hit => Ok(hit),
            },
            Ok(upstream) => {
                let answered = self.forward(upstream).await?;
                self.upstream_answered();
                Ok(Some(answered))
            }
            Err(status) => {
                self.run.refuse(self.plan, status);
                Ok(None)
            }
        }
    }

    /// Gives the phases the response in the exchange.
    #[inline]
    fn upstream_answered(&mut self) {
        if !self.is_in_subrequest {
            self.run.upstream_answered(self.plan);
        }
    }

    /// The upstream that this run calls `name`, if that is an origin which a module has chosen.
    #[cold]
    fn chosen_origin(&self, name: &Text) -> Option<Arc<Upstream>> {
        self.worker.origins.get(&self.zone?.name, name, self.settings)
    }

    /// An internal redirect replaces the response that has `content`.
    #[cold]
    fn leave_response(&mut self, content: Option<Content>) {
        if let Some(content) = content {
            content.release(&self.worker.pools);
        }
        self.relay.upload.abandon();
        if self.fault.is_some() && self.failed_server.is_none() {
            self.failed_server = self.server.take();
        }
    }

    /// Settles how fast `content` is read and sent.
    #[inline]
    fn plan_delivery(&mut self, content: &Content) {
        let Sending { is_buffered, max_rate, max_rate_after } = self.sending;
        let asked = self.run.delivery;
        if is_buffered && !asked.is_unbuffered && content.may_hold_a_server() {
            self.relay.on_lag = OnLag::Stop;
        }
        if let rate @ 1.. = asked.max_rate.unwrap_or(max_rate) {
            self.relay.pace = Some(Pace::new(rate, max_rate_after));
        }
    }

    async fn send(&mut self, mut content: Option<Content>) -> Ending {
        if self.run.exchange.link.is_some() {
            if self.run.exchange.draft.get_mut().closes {
                return Ending::CutShort;
            }
            self.prepare_sending(&mut content).await;
        }
        if let Some(content) = content.as_ref().filter(|_| self.run.answer.is_none()) {
            self.plan_delivery(content);
        }
        if self.peer.tls.as_ref().is_some_and(|tls| tls.could_use_http3) {
            forwarding::offer_http3(&mut self.run.exchange);
        }
        let Self { worker, relay, run, settings, .. } = self;
        let mut sent = match content.as_mut().filter(|_| run.answer.is_none()) {
            Some(Content { body: Body::Server(lease), length }) => {
                let _tunnel = run.exchange.response.opens_tunnel().then(|| worker.metrics().tunnels.enter());
                relay.respond_from(worker, lease.side(), *length, run).await
            }
            Some(Content { body: Body::Tunnel(destination), length }) => {
                let _tunnel = worker.metrics().tunnels.enter();
                Box::pin(relay.respond_from(worker, &mut **destination, *length, run)).await
            }
            Some(content) => relay.respond_with(worker, content.length, content.source(), run).await,
            None => relay.respond_itself(worker, run).await.map(|()| Sent::All),
        };
        if let Some(Content { body: Body::Server(lease), .. }) = &mut content
            && let Some(words) = lease.take_stderr()
        {
            run.exchange.draft.get_mut().troubles.push((words, String::new()));
        }
        let is_from_server = matches!(content, Some(Content { body: Body::Server(_), .. }));
        let released_at = OnceCell::new();
        match content {
            Some(content) if matches!(sent, Ok(Sent::ClientLags)) => {
                let spool = Spool::new(Direction::Download, &settings.spool, &worker.shared.spool_usage);
                sent = Box::pin(relay.send_ahead(ReadAhead::new(content, spool, worker, &released_at), run))
                    .await;
            }
            Some(content) => content.release(&worker.pools),
            None => {}
        }
        if let Some(clock) = self.clock.as_mut().filter(|_| is_from_server) {
            clock.responded(*released_at.get_or_init(Instant::now));
        }
        self.relay.conclude(sent.map(drop), &mut self.fault).await
    }
}
