//! Relays the datagrams of a UDP listener. A *flow* is all that one client's address and port exchange with one server.
//!
//! A flow is screened and counted as a connection is. Anyone can forge the source of a datagram, so a flow counts as idle, and
//! gives way first, until its client has written again after an answer.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io,
    net::{IpAddr, SocketAddr},
    os::fd::OwnedFd,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use foldhash::HashMap;
use phasegate_engine::Run;
use phasegate_net::{DatagramPath, Fault, about_now, watch_readable};
use phasegate_telemetry::TcpOutcome;
use phasegate_upstream::{Member, UdpLease, Upstream};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{Interest, unix::AsyncFd},
    time::Instant,
};

use super::{
    Refusal,
    nginx::{self, FlowRoute},
    record::Record,
    relay::Cut,
    screen,
};
use crate::client::nginx::link_on_udp;
use crate::{
    client::{
        Connection,
        accept::{find_room, shed},
    },
    datagram::Entrance,
    peer::Peer,
    worker::Worker,
};

/// One worker's, by the port, the client, and the address of ours that it sends to.
#[derive(Default)]
pub(crate) struct Flows(RefCell<HashMap<Key, Rc<Flow>>>);

type Key = (SocketAddr, SocketAddr, Option<IpAddr>);

/// A flow as it passes to the next process. Older and newer binaries read it, so a field is only ever added, with a default.
#[derive(Clone, Deserialize, Serialize)]
pub struct SavedFlow {
    pub(crate) port: SocketAddr,
    pub(crate) socket: usize,
    pub(crate) path: DatagramPath,
    id: String,
    zone: String,
    upstream: String,
    age: Duration,
    silent_for: Duration,
    counts: Counts,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
struct Counts {
    /// Bytes from the client, and to it.
    received: u64,
    sent: u64,
    /// Datagrams, likewise.
    questions: u64,
    answers: u64,
    is_two_way: bool,
}

/// What the reader of the port shares with the flow's task.
struct Flow {
    entrance: Entrance,
    path: DatagramPath,
    /// Set once it has a server, with all but its counts and times.
    open: RefCell<Option<(SavedFlow, Arc<OwnedFd>)>>,
    /// The first datagrams, until one is answered: for a server that is still to be chosen, or for the next.
    unanswered: RefCell<Vec<Vec<u8>>>,
    counts: Cell<Counts>,
    began: Instant,
    moved_at: Cell<Instant>,
    /// The last successor that was offered the flows got this one.
    was_saved: Cell<bool>,
    is_left: Cell<bool>,
    /// A send has been told that the server's port is closed, which the socket tells only once.
    was_refused: Cell<bool>,
    task: RefCell<Waker>,
}

impl Flows {
    pub(crate) fn receive(
        self: &Rc<Self>,
        worker: &Rc<Worker>,
        entrance: &Entrance,
        path: DatagramPath,
        datagram: &[u8],
    ) {
        let known = self.0.borrow().get(&key(entrance, path)).cloned();
        let flow = match known {
            Some(flow) => flow,
            None => match find_room(worker, Some(path.remote)) {
                Ok(is_overdrawn) => self.begin(worker, Flow::new(entrance.clone(), path), is_overdrawn, None),
                Err(resource) => return shed(worker, resource),
            },
        };
        worker.metrics().tcp.received.add(datagram.len() as u64);
        flow.pass_on(datagram);
    }

    pub(crate) fn adopt(
        self: &Rc<Self>,
        worker: &Rc<Worker>,
        entrance: Entrance,
        saved: &SavedFlow,
        socket: Arc<OwnedFd>,
    ) {
        let ago = |time| Instant::now().checked_sub(time).unwrap_or_else(Instant::now);
        let flow = Flow {
            open: Some((saved.clone(), socket.clone())).into(),
            counts: saved.counts.into(),
            began: ago(saved.age),
            moved_at: ago(saved.silent_for).into(),
            ..Flow::new(entrance, saved.path)
        };
        self.begin(worker, flow, false, Some((saved.clone(), socket)));
    }

    /// They go on meanwhile, in case the restart fails. Whichever process reads an answer sends it on.
    pub(crate) fn save(&self, mut take: impl FnMut((SavedFlow, Arc<OwnedFd>))) {
        for flow in self.0.borrow().values() {
            let Some((saved, socket)) = flow.open.borrow().clone() else { continue };
            let (age, silent_for) = (flow.began.elapsed(), flow.moved_at.get().elapsed());
            take((SavedFlow { age, silent_for, counts: flow.counts.get(), ..saved }, socket));
            flow.was_saved.set(true);
        }
    }

    pub(crate) fn leave_saved(&self) {
        for flow in self.0.borrow().values().filter(|flow| flow.was_saved.get()) {
            flow.is_left.set(true);
            flow.task.borrow().wake_by_ref();
        }
    }

    fn begin(
        self: &Rc<Self>,
        worker: &Rc<Worker>,
        flow: Flow,
        is_overdrawn: bool,
        inherited: Option<(SavedFlow, Arc<OwnedFd>)>,
    ) -> Rc<Flow> {
        let (flows, flow, mut connection) = (self.clone(), Rc::new(flow), Connection::on_udp(worker));
        self.0.borrow_mut().insert(key(&flow.entrance, flow.path), flow.clone());
        let own = flow.clone();
        tokio::task::spawn_local(async move {
            connection.hold(own.path.remote.ip(), is_overdrawn).await;
            own.task.replace(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
            own.serve(&mut connection, inherited).await;
            flows.0.borrow_mut().remove(&key(&own.entrance, own.path));
        });
        flow
    }
}

fn key(entrance: &Entrance, path: DatagramPath) -> Key {
    (entrance.port.address, path.remote, path.local)
}

impl Flow {
    fn new(entrance: Entrance, path: DatagramPath) -> Self {
        Self {
            entrance,
            path: DatagramPath { ecn: 0, ..path },
            open: RefCell::default(),
            unanswered: RefCell::default(),
            counts: Cell::default(),
            began: Instant::now(),
            moved_at: Instant::now().into(),
            was_saved: Cell::default(),
            is_left: Cell::default(),
            was_refused: Cell::default(),
            task: Waker::noop().clone().into(),
        }
    }

    /// Takes one of the client's datagrams.
    fn pass_on(&self, datagram: &[u8]) {
        let counts = self.counts.get();
        let (received, is_two_way) = (counts.received + datagram.len() as u64, counts.answers > 0);
        self.counts.set(Counts { received, questions: counts.questions + 1, is_two_way, ..counts });
        self.moved_at.set(about_now());
        let is_waiting = self.open.borrow().is_none();
        if counts.answers == 0
            && counts.questions < MAX_KEPT
            && counts.received < if is_waiting { 64 << 10 } else { 4 << 10 }
        {
            self.unanswered.borrow_mut().push(datagram.into());
        }
        self.send(datagram);
    }

    fn send(&self, datagram: &[u8]) {
        let Some((_, socket)) = &*self.open.borrow() else { return };
        if rustix::io::write(socket, datagram) == Err(rustix::io::Errno::CONNREFUSED) {
            self.was_refused.set(true);
            self.task.borrow().wake_by_ref();
        }
    }

    async fn serve(&self, connection: &mut Connection, inherited: Option<(SavedFlow, Arc<OwnedFd>)>) {
        let worker = connection.worker.clone();
        let mut record =
            Record::begin(&worker, &Peer::at(Some(self.path.remote), None), &self.entrance.port.listener);
        (record.scheme, record.started) = ("udp", self.began);
        let ending = Box::pin(self.relay(connection, &mut record, inherited)).await;
        if let Err(refusal) = &ending {
            worker.metrics().tcp.count(refusal.outcome());
        }
        // The successor logs it when it ends.
        if !self.is_left.get() {
            (record.received, record.sent) = (self.counts.get().received, self.counts.get().sent);
            record.finish(&worker, ending);
        }
    }

    async fn relay(
        &self,
        connection: &mut Connection,
        record: &mut Record<'_>,
        inherited: Option<(SavedFlow, Arc<OwnedFd>)>,
    ) -> Result<Result<(), Cut>, Refusal> {
        let worker = connection.worker.clone();
        let mut run = Box::<Run>::default();
        let (upstream, mut lease) = match inherited {
            Some((saved, socket)) => {
                let upstream =
                    worker.settings().upstreams.get(&*saved.upstream).cloned().ok_or(Refusal::NoZone)?;
                (record.id, record.zone, run.exchange.client_ip) =
                    (saved.id, Some(saved.zone.into()), record.client_ip);
                let lease = UdpLease::adopt(&upstream, socket);
                (upstream, lease)
            }
            None => {
                let (upstream, server) = match self.route(connection, &mut run, record).await? {
                    FlowRoute::Pass(upstream, server) => (upstream, server),
                    FlowRoute::Text(text) => {
                        self.entrance.socket().send(self.path, &text, None);
                        self.counts.set(Counts { sent: text.len() as u64, ..self.counts.get() });
                        return Ok(Ok(()));
                    }
                };
                upstream.count_request(worker.index);
                let lease = self.open_at(&upstream, server, record)?;
                worker.metrics().tcp.count(TcpOutcome::Relayed);
                (upstream, lease)
            }
        };
        let mut tried = Vec::new();
        loop {
            record.server.clone_from(&lease.server);
            let socket = watch_readable(lease.socket.clone()).map_err(Fault::Connect)?;
            let answers =
                poll_fn(|cx| self.poll_answers(cx, connection, &socket, &upstream, lease.server.as_deref()));
            let error = tokio::select! {
                biased;
                ending = answers => match ending {
                    Ok(()) => return Ok(Ok(())),
                    Err(error) => error,
                },
                // It does not make the socket readable.
                _ = socket.ready(Interest::ERROR) => io::ErrorKind::ConnectionRefused.into(),
            };
            lease.server.iter().for_each(|server| upstream.record_failure(server));
            tried.extend(lease.server.clone());
            let fault = Fault::Connect(error);
            // A closed port has not acted on what it was sent, so another server may have it. NGINX leaves that to the client.
            let is_final = self.counts.get().answers > 0 || upstream.as_nginx().is_some();
            if is_final || !upstream.try_another(worker.index, &tried, &fault) {
                return Err(fault.into());
            }
            lease = self.open_at(&upstream, upstream.choose(worker.index, &run.exchange, &tried), record)?;
        }
    }

    async fn route(
        &self,
        Connection { worker, deadline, .. }: &Connection,
        run: &mut Run,
        record: &mut Record<'_>,
    ) -> Result<FlowRoute, Refusal> {
        let ends = [self.path.remote, self.entrance.local_address(self.path)];
        if let Some(link) = link_on_udp(&worker.settings(), &self.entrance.port.listener, ends, None) {
            return nginx::route_flow(worker, deadline, &link, record).await;
        }
        let upstream = screen(worker, deadline, run, record).await?;
        upstream.tcp.as_ref().filter(|it| it.is_udp).ok_or(Refusal::NoZone)?;
        let server = upstream.choose(worker.index, &run.exchange, &[]);
        Ok(FlowRoute::Pass(upstream, server))
    }

    /// Sends `server` what has not been answered.
    fn open_at(
        &self,
        upstream: &Upstream,
        server: Option<Arc<Member>>,
        record: &Record<'_>,
    ) -> Result<UdpLease, Fault> {
        let lease = UdpLease::open(upstream, server.ok_or_else(|| upstream.lack_of_members())?)
            .map_err(Fault::Connect)?;
        let saved = SavedFlow {
            port: self.entrance.port.address,
            socket: self.entrance.socket,
            path: self.path,
            id: record.id.clone(),
            zone: record.zone.as_deref().unwrap_or_default().into(),
            upstream: upstream.name.to_string(),
            age: Duration::ZERO,
            silent_for: Duration::ZERO,
            counts: Counts::default(),
        };
        self.open.replace(Some((saved, lease.socket.clone())));
        self.was_saved.set(false);
        self.unanswered.borrow().iter().for_each(|datagram| self.send(datagram));
        Ok(lease)
    }

    /// Sends the server's datagrams on, until the flow is over or the server's port is found closed.
    fn poll_answers(
        &self,
        cx: &mut Context<'_>,
        connection: &mut Connection,
        socket: &AsyncFd<Arc<OwnedFd>>,
        upstream: &Upstream,
        server: Option<&Member>,
    ) -> Poll<io::Result<()>> {
        let Connection { worker, deadline, .. } = connection;
        let Some(settings) = upstream.tcp.as_ref().filter(|_| !self.is_left.get()) else {
            return Poll::Ready(Ok(()));
        };
        if self.was_refused.take() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionRefused.into()));
        }
        while let Poll::Ready(mut readable) = socket.poll_read_ready(cx)? {
            let Ok(length) =
                readable.try_io(|socket| ROOM.with_borrow_mut(|room| self.pass_back(socket.get_ref(), room)))
            else {
                continue;
            };
            worker.metrics().tcp.sent.add(length? as u64);
            server.inspect(|server| server.succeeded());
        }
        let counts = self.counts.get();
        if settings.responses.is_some_and(|each| counts.answers >= counts.questions * u64::from(each)) {
            return Poll::Ready(Ok(()));
        }
        if let Some(holding) = deadline.holding() {
            if counts.is_two_way { holding.begin(self.path.remote.ip(), None) } else { holding.rest() }
        }
        let idle_at = self.moved_at.get() + settings.idle_timeout;
        let drained_at = worker.drain().map(|drain| drain.since + drain.grace);
        ready!(deadline.poll(cx, drained_at.map_or(idle_at, |at| at.min(idle_at))));
        Poll::Ready(Ok(()))
    }

    /// Reads one datagram from the server, and returns its length.
    fn pass_back(&self, socket: &OwnedFd, room: &mut [u8]) -> io::Result<usize> {
        let length = rustix::io::read(socket, &mut *room)?;
        self.entrance.socket().send(self.path, &room[..length], None);
        let counts = self.counts.get();
        self.counts.set(Counts { sent: counts.sent + length as u64, answers: counts.answers + 1, ..counts });
        self.moved_at.set(about_now());
        self.unanswered.take();
        Ok(length)
    }
}

thread_local! {
    static ROOM: RefCell<Vec<u8>> = vec![0; 64 << 10].into();
}

const MAX_KEPT: u64 = 64;
