//! A connection or UDP flow to a server of nginx.conf's `stream` block.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use phasegate_config::{NginxFile, Settings};
use phasegate_module::host::{Attempt, Destination, Exchange, Link};
use phasegate_net::{Deadline, Fault, Wire, unix_time};
use phasegate_nginx_server::{Nginx, Relayed, Totals, Visit};
use phasegate_upstream::{Member, TcpLease, Upstream};
use tokio::time::Instant;

use super::{Refusal, hello, record::Record};
use crate::{request::fair_share::take_place, worker::Worker};

/// What the server's own access logs need when the connection has ended.
pub(super) struct Session {
    file: Arc<NginxFile>,
    /// The position of its server.
    at: usize,
    nginx: Nginx,
    exchange: Exchange,
    /// Set once it is routed.
    visit: Option<Visit>,
}

pub(super) async fn connect(
    worker: &Worker,
    deadline: &mut Deadline,
    client: &mut Wire,
    link: &Arc<Link>,
    hello_by: Instant,
    record: &mut Record<'_>,
) -> Result<(TcpLease, Duration), Refusal> {
    let settings = worker.settings();
    let mut session = Session::begin(worker, &settings, deadline, link, record)?;
    if session.file.conf.streams[session.at].scope().reads_hello {
        // Whatever is not TLS has no name, and passes too.
        let name = deadline.limit(hello_by, hello::server_name(client)).await;
        record.host = name.ok_or(hello::NoHello::Late)?.unwrap_or_default();
        session.exchange.host = record.host.clone();
    }
    let began = Instant::now();
    let leasing = async {
        let upstream = session.route(worker, &settings, record).await?;
        let tcp = upstream.tcp.as_ref().ok_or(Refusal::NoZone)?;
        let vouched = link.proxied.filter(|_| session.nginx.vouched_client(&session.exchange).is_some());
        let from: Option<SocketAddr> = vouched.map(|[from, _]| from).or(link.remote);
        let ends = from.zip(link.local).map(Into::into);
        let lease = tcp.lease(&upstream, worker.index, &session.exchange, ends, &mut record.server).await?;
        Ok((lease, tcp.idle_timeout))
    };
    let leased: Result<_, Refusal> = leasing.await;
    session.keep_for_log(record, leased.is_ok().then(|| began.elapsed()));
    leased
}

/// Gives the upstream of a UDP flow. Its first server is then in `record`.
pub(super) async fn route_flow(
    worker: &Worker,
    deadline: &Deadline,
    link: &Arc<Link>,
    record: &mut Record<'_>,
) -> Result<Arc<Upstream>, Refusal> {
    let settings = worker.settings();
    let mut session = Session::begin(worker, &settings, deadline, link, record)?;
    let routed = session.route(worker, &settings, record).await;
    record.server = routed.as_ref().ok().and_then(|it| it.choose(worker.index, &session.exchange, &[]));
    session.keep_for_log(record, routed.is_ok().then_some(Duration::ZERO));
    routed
}

impl Session {
    fn begin(
        worker: &Worker,
        settings: &Settings,
        deadline: &Deadline,
        link: &Arc<Link>,
        record: &mut Record<'_>,
    ) -> Result<Self, Refusal> {
        let config = settings.nginx.as_ref().ok_or(Refusal::NoZone)?;
        let conf = config.conf();
        let address =
            config.address_of(link).filter(|&at| conf.addresses[at].is_stream).ok_or(Refusal::NoZone)?;
        let at = conf.addresses[address].default_server;
        record.zone = Some(conf.lines[conf.streams[at].line].0.to_string().into());
        take_place(worker, deadline, record.client_ip, None)?;
        let mut exchange = Exchange { link: Some(link.clone()), now: unix_time(), ..Exchange::default() };
        exchange.draft.get_mut().address = address;
        Ok(Self {
            file: config.file.clone(),
            at,
            nginx: Nginx::stream(conf.clone(), at),
            exchange,
            visit: None,
        })
    }

    async fn route(
        &mut self,
        worker: &Worker,
        settings: &Settings,
        record: &mut Record<'_>,
    ) -> Result<Arc<Upstream>, Refusal> {
        record.client_ip = self.nginx.vouched_client(&self.exchange).unwrap_or(record.client_ip);
        let (visit, routed) = self.nginx.route_connection(&self.exchange);
        self.visit = Some(visit);
        Ok(match routed.map_err(Refusal::Module)? {
            Destination::Named(name) => settings.upstreams.get(&name).cloned().ok_or(Fault::NoAddress)?,
            Destination::Chosen(chosen) => worker.chosen.get(&chosen, settings).await?,
        })
    }

    /// `connected` is how long it took to reach the server in `record`.
    fn keep_for_log(mut self, record: &mut Record<'_>, connected: Option<Duration>) {
        if self.file.conf.streams[self.at].scope().logs.is_empty() {
            return;
        }
        let attempt = |server: &Arc<Member>| Attempt {
            server: server.endpoint.label.clone(),
            is_retry: false,
            began: Duration::ZERO,
            connected,
            answered: None,
            has_head: false,
            status: 0,
        };
        self.exchange.draft.get_mut().attempts.extend(record.server.as_ref().map(attempt));
        record.session = Some(Box::new(self));
    }

    pub(super) fn log(&self, worker: &Worker, status: u16, totals: Totals) {
        let Some((files, visit)) = self.file.logs.get().zip(self.visit.as_ref()) else { return };
        let write = &mut |file: usize, line: &[u8]| worker.shared.access_log.write_to(&files[file], line);
        self.nginx.log_connection(&self.exchange, visit, Relayed { status }, totals, write);
    }
}
