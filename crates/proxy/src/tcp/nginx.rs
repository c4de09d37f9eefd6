//! A connection or UDP flow to a server of nginx.conf's `stream` block.
//!
//! The steps are NGINX's: the PROXY header, limits and access, TLS, `ssl_preread`, and then the pass or the text.

use std::{future::poll_fn, io, sync::Arc, task::Poll, time::Duration};

use phasegate_config::{NginxFile, Settings};
use phasegate_engine::Run;
use phasegate_module::host::{Attempt, Destination, Exchange, Link};
use phasegate_net::{Deadline, Fault, Wire, unix_time};
use phasegate_nginx_server::{Nginx, Relayed, Routed, Totals, Visit};
use phasegate_upstream::{Member, Upstream};
use tokio::{io::AsyncWriteExt, time::Instant};

use phasegate_peer::hello::{self, NoHello};

use super::{Refusal, record::Record, relay::Sides};
use crate::{
    client::{
        fill,
        nginx::{normal, shake_hands},
        read_proxy_header,
    },
    request::{drafts::write_messages, fair_share::take_place},
    worker::Worker,
};

/// One connection or flow. Its record keeps it, for the server's own logs.
pub(super) struct Session {
    file: Arc<NginxFile>,
    /// The position of its server.
    at: usize,
    nginx: Nginx,
    exchange: Exchange,
    visit: Visit,
}

/// What a UDP flow gets.
pub(super) enum FlowRoute {
    /// With the server to try first.
    Pass(Arc<Upstream>, Option<Arc<Member>>),
    Text(Vec<u8>),
}

/// `None` if the server has answered by itself.
pub(super) async fn connect(
    worker: &Worker,
    deadline: &mut Deadline,
    client: Wire,
    link: &Arc<Link>,
    hello_by: Instant,
    record: &mut Record<'_>,
) -> Result<Option<Sides>, Refusal> {
    let settings = worker.settings();
    let mut session = Session::begin(worker, &settings, deadline, link, record)?;
    let connecting = async {
        let greeted = deadline.limit(hello_by, session.greet(worker, &settings, client, record)).await;
        let mut client = greeted.ok_or(NoHello::Late)??;
        match session.route()? {
            Routed::Pass(destination, rates) => {
                let upstream = find(worker, &settings, destination).await?;
                session.pass(worker, &upstream, client, rates, record).await.map(Some)
            }
            Routed::Text(text) => {
                record.add_bytes(worker, 0, text.len() as u64);
                deadline.limit(hello_by, say_and_close(&mut client, &text)).await;
                Ok(None)
            }
        }
    };
    let connected = connecting.await;
    session.keep_for_log(worker, record);
    connected
}

pub(super) async fn route_flow(
    worker: &Worker,
    deadline: &Deadline,
    link: &Arc<Link>,
    record: &mut Record<'_>,
) -> Result<FlowRoute, Refusal> {
    let settings = worker.settings();
    let mut session = Session::begin(worker, &settings, deadline, link, record)?;
    let routing = async {
        session.admit(worker, record)?;
        let upstream = match session.route()? {
            Routed::Pass(destination, _) => find(worker, &settings, destination).await?,
            Routed::Text(text) => return Ok(FlowRoute::Text(text)),
        };
        let server = upstream.choose(worker.index, &session.exchange, &[]);
        session.note_attempts(&upstream, server.as_slice(), server.as_ref().map(|_| Duration::ZERO));
        Ok(FlowRoute::Pass(upstream, server))
    };
    let routed = routing.await;
    session.keep_for_log(worker, record);
    routed
}

async fn find(
    worker: &Worker,
    settings: &Settings,
    destination: Destination,
) -> Result<Arc<Upstream>, Refusal> {
    Ok(match destination {
        Destination::Named(name) => settings.upstreams.get(&name).cloned().ok_or(Fault::NoAddress)?,
        Destination::Chosen(chosen) => worker.chosen.get(&chosen, settings).await?,
    })
}

/// Closing while input waits would send a reset, which could overtake the text. So it also waits for the client to close.
async fn say_and_close(client: &mut Wire, text: &[u8]) -> io::Result<()> {
    client.write_all(text).await?;
    client.shutdown().await?;
    loop {
        client.consume(client.input().len());
        fill(client).await?;
    }
}

impl Session {
    fn begin(
        worker: &Worker,
        settings: &Settings,
        deadline: &Deadline,
        link: &Arc<Link>,
        record: &mut Record<'_>,
    ) -> Result<Box<Self>, Refusal> {
        let config = settings.nginx.as_ref().ok_or(Refusal::NoZone)?;
        let conf = config.conf();
        let address =
            config.address_of(link).filter(|&at| conf.addresses[at].is_stream).ok_or(Refusal::NoZone)?;
        let at = conf.addresses[address].default_server;
        record.zone = Some(conf.lines[conf.streams[at].line].0.to_string().into());
        take_place(worker, deadline, record.client_ip, None)?;
        let mut exchange = Exchange { link: Some(link.clone()), now: unix_time(), ..Exchange::default() };
        exchange.draft.get_mut().address = address;
        let visit = Visit::of_connection(&exchange);
        Ok(Box::new(Self {
            file: config.file.clone(),
            at,
            nginx: Nginx::stream(conf.clone(), at),
            exchange,
            visit,
        }))
    }

    /// Takes the steps that come before the routing, and gives the connection with its TLS.
    async fn greet(
        &mut self,
        worker: &Worker,
        settings: &Settings,
        mut client: Wire,
        record: &mut Record<'_>,
    ) -> Result<Wire, Refusal> {
        let nginx = settings.nginx.as_ref().ok_or(Refusal::NoZone)?;
        let at = self.exchange.draft.get_mut().address;
        let address = &nginx.conf().addresses[at];
        if address.has_proxy_protocol {
            let ends = read_proxy_header(&mut client).await.map_err(|_| Refusal::Module(400))?;
            self.change_link(|link| link.proxied = ends.map(Into::into));
        }
        self.admit(worker, record)?;
        if address.has_tls {
            let (secured, tls) =
                shake_hands(worker, nginx, at, client).await.map_err(|_| Refusal::Module(500))?;
            client = secured;
            self.change_link(|link| link.tls = Some(tls));
        }
        let stream = &nginx.conf().streams[self.at].scope().stream;
        if stream.reads_hello {
            self.preread(&mut client, stream.max_hello).await?;
            record.host.clone_from(&self.exchange.host);
        }
        Ok(client)
    }

    fn change_link(&mut self, change: impl FnOnce(&mut Link)) {
        self.exchange.link.as_mut().map(Arc::make_mut).map(change);
    }

    fn admit(&mut self, worker: &Worker, record: &mut Record<'_>) -> Result<(), Refusal> {
        record.client_ip = self.nginx.vouched_client(&self.exchange).unwrap_or(record.client_ip);
        let mut run = None::<Box<Run>>;
        let admitted = self.nginx.admit_connection(&self.exchange, &self.visit, &mut |count| {
            run.get_or_insert_default().count_in_flight(&worker.shared.counters, "", "nginx", count)
        });
        record.places = run.map(|mut run| run.take_places()).unwrap_or_default();
        admitted.map_err(Refusal::Module)
    }

    /// Whatever is not TLS has no hello, and passes too.
    async fn preread(&mut self, client: &mut Wire, most: usize) -> Result<(), NoHello> {
        loop {
            if let Poll::Ready(read) = hello::read_with_name(client.input_up_to(most)) {
                let (hello, name) = read.unwrap_or_default();
                self.exchange.hello = Some(hello.into());
                self.exchange.host = normal(name);
                return Ok(());
            }
            if client.input().len() >= most {
                return Err(NoHello::TooLarge);
            }
            if !matches!(poll_fn(|cx| client.poll_fill(cx)).await, Ok(1..)) {
                return Err(NoHello::ClientLeft);
            }
        }
    }

    fn route(&self) -> Result<Routed, Refusal> {
        self.nginx.route_connection(&self.exchange, &self.visit).map_err(Refusal::Module)
    }

    async fn pass(
        &mut self,
        worker: &Worker,
        upstream: &Upstream,
        client: Wire,
        rates: [u64; 2],
        record: &mut Record<'_>,
    ) -> Result<Sides, Refusal> {
        let tcp = upstream.tcp.as_ref().ok_or(Refusal::NoZone)?;
        let ends = self.exchange.link.as_ref().and_then(|link| {
            let vouched = link.proxied.filter(|_| self.nginx.vouched_client(&self.exchange).is_some());
            Some([vouched.map(|[from, _]| from).or(link.remote)?, link.local?])
        });
        let began = Instant::now();
        let mut tried = Vec::new();
        let lease = tcp.lease(upstream, worker.index, &self.exchange, ends, &mut tried).await;
        self.note_attempts(upstream, &tried, lease.is_ok().then(|| began.elapsed()));
        record.server = tried.pop();
        let outlasts_one_side = self.file.conf.streams[self.at].scope().stream.outlasts_one_side;
        Ok(Sides { client, upstream: lease?, idle_timeout: tcp.idle_timeout, rates, outlasts_one_side })
    }

    /// `connected` is how long it took to reach the last of `tried`. Without any, NGINX names the group.
    fn note_attempts(&mut self, upstream: &Upstream, tried: &[Arc<Member>], connected: Option<Duration>) {
        let group = upstream.as_nginx().filter(|_| tried.is_empty()).map(|nginx| &nginx.group);
        let attempts = &mut self.exchange.draft.get_mut().attempts;
        for server in tried.iter().map(|member| &member.endpoint.label).chain(group) {
            attempts.push(Attempt { server: server.clone(), is_retry: true, ..Attempt::default() });
        }
        attempts.iter_mut().rev().take(1).for_each(|last| last.connected = connected);
    }

    fn keep_for_log(mut self: Box<Self>, worker: &Worker, record: &mut Record<'_>) {
        let Some(files) = self.file.logs.get().filter(|files| !files.is_empty()) else { return };
        write_messages(worker, files, self.exchange.draft.get_mut());
        record.session = Some(self);
    }

    pub(super) fn log(&self, worker: &Worker, status: u16, totals: Totals, failure: Option<&Fault>) {
        let Some(files) = self.file.logs.get() else { return };
        let trouble = failure.map(|fault| (fault.in_nginx_words(), String::new()));
        self.exchange.draft.borrow_mut().troubles.extend(trouble);
        let write = &mut |file: usize, line: &[u8]| {
            _ = worker.shared.access_log.write_to(worker.index, &files[file], line)
        };
        self.nginx.log_connection(&self.exchange, &self.visit, Relayed { status }, totals, write);
        write_messages(worker, files, &mut self.exchange.draft.borrow_mut());
    }
}
