//! The task that drives one connection: its timers, its packets, its one-way streams, and its end.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use foldhash::HashMap;
use phasegate_budget::Holding;
use phasegate_http3::{
    Code, ControlReader, Error, LAST_POSSIBLE_STREAM, Limits, SeenStreams, write_control_stream, write_goaway,
};
use phasegate_net::DatagramPath;
use quinn_proto::{
    ConnectionEvent, ConnectionHandle, Dir, EndpointEvent, Event, ReadError, StreamEvent, StreamId, Transmit,
    VarInt,
};
use tokio::time::Instant;

use super::{endpoint::Endpoint, stream};
use crate::{
    client::Connection,
    client::nginx::link_on_udp,
    datagram::Entrance,
    peer::{Peer, TlsSession},
    worker::Worker,
};

/// What a connection's driver shares with its streams and the endpoint.
pub(super) struct Quic {
    pub(super) state: RefCell<quinn_proto::Connection>,
    /// The task of each request that is under way.
    pub(super) streams: RefCell<HashMap<StreamId, Waker>>,
    /// How many requests the client has given up since this time.
    pub(super) resets: Cell<(Instant, u32)>,
    driver: RefCell<Waker>,
}

/// What its requests share, once the handshake has ended.
pub(super) struct Client {
    pub(super) quic: Rc<Quic>,
    pub(super) worker: Rc<Worker>,
    /// Its address stays that of the handshake. Any later one may be forged for a moment, to pass a rule.
    pub(super) peer: Peer,
    pub(super) holding: Option<Rc<Holding>>,
    pub(super) limits: Limits,
}

impl Quic {
    pub(super) fn receive(&self, event: ConnectionEvent) {
        self.state.borrow_mut().handle_event(event);
        self.wake_driver();
    }

    /// Call it after anything that may have given the connection something to send.
    pub(super) fn wake_driver(&self) {
        self.driver.borrow().wake_by_ref();
    }

    pub(super) fn close(&self, code: Code, why: &'static str) {
        self.state.borrow_mut().close(
            std::time::Instant::now(),
            number(code),
            Bytes::from_static(why.as_bytes()),
        );
        self.wake_streams();
        self.wake_driver();
    }

    /// The next bytes of a stream, or `None` at its end. An error means that it was reset, or that the connection is closed.
    pub(super) fn poll_read(&self, id: StreamId) -> Poll<Result<Option<Bytes>, ()>> {
        let mut state = self.state.borrow_mut();
        let is_closed = state.is_closed();
        let mut stream = state.recv_stream(id);
        let mut chunks = stream.read(true).map_err(drop)?;
        let chunk = chunks.next(usize::MAX);
        if chunks.finalize().should_transmit() {
            self.wake_driver();
        }
        match chunk {
            Ok(chunk) => Poll::Ready(Ok(chunk.map(|chunk| chunk.bytes))),
            Err(ReadError::Blocked) if !is_closed => Poll::Pending,
            Err(_) => Poll::Ready(Err(())),
        }
    }

    fn wake_streams(&self) {
        self.streams.borrow().values().for_each(Waker::wake_by_ref);
    }
}

pub(super) fn number(code: Code) -> VarInt {
    VarInt::from_u32(code as u32)
}

/// Returns false if the socket is full.
pub(super) fn send(entrance: &Entrance, transmit: &Transmit, bytes: &[u8]) -> bool {
    let path = DatagramPath {
        remote: transmit.destination,
        local: transmit.src_ip,
        ecn: transmit.ecn.map_or(0, |ecn| ecn as u8),
    };
    entrance.socket().send(path, &bytes[..transmit.size], transmit.segment_size)
}

pub(super) fn spawn(
    endpoint: &Rc<Endpoint>,
    handle: ConnectionHandle,
    state: quinn_proto::Connection,
    entrance: Entrance,
    path: DatagramPath,
    is_overdrawn: bool,
) {
    let now = Instant::now();
    let quic = Rc::new(Quic {
        state: state.into(),
        streams: RefCell::default(),
        resets: Cell::new((now, 0)),
        driver: Waker::noop().clone().into(),
    });
    endpoint.connections.borrow_mut().insert(handle, quic.clone());
    endpoint.handshaking.set(endpoint.handshaking.get() + 1);
    let mut driver = Box::new(Driver {
        connection: Connection::on_udp(&endpoint.worker),
        endpoint: endpoint.clone(),
        handle,
        quic,
        entrance,
        path,
        client: None,
        control: None,
        one_way: HashMap::default(),
        seen: SeenStreams::default(),
        next_request: 0,
        idle_until: Some(now + endpoint.worker.settings().limits.header_timeout.0),
        ping_at: None,
        farewell: Farewell::NotBegun,
        unsent: None,
    });
    tokio::task::spawn_local(async move {
        driver.connection.hold(path.remote.ip(), is_overdrawn).await;
        driver.quic.driver.replace(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        poll_fn(|cx| driver.poll(cx)).await;
    });
}

struct Driver {
    connection: Connection,
    endpoint: Rc<Endpoint>,
    handle: ConnectionHandle,
    quic: Rc<Quic>,
    entrance: Entrance,
    /// That of its first packet.
    path: DatagramPath,
    client: Option<Rc<Client>>,
    control: Option<StreamId>,
    one_way: HashMap<StreamId, ControlReader>,
    seen: SeenStreams,
    /// The id that the next request's stream will have.
    next_request: u64,
    /// Set while it has no request.
    idle_until: Option<Instant>,
    /// Set while it has one.
    ping_at: Option<Instant>,
    farewell: Farewell,
    /// Packets that the socket had no room for.
    unsent: Option<(Transmit, Vec<u8>)>,
}

/// The steps of ending without losing a request (RFC 9114 §5.2).
#[derive(Clone, Copy)]
enum Farewell {
    NotBegun,
    /// The client has been asked for no more requests. Those that come before this time are served.
    Asked(Instant),
    /// It has been told which were served. The connection closes after this time, once it has all of their responses.
    Told(Instant),
}

impl Driver {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let now = Instant::now();
            self.take_events(now);
            let is_evicted = self.connection.deadline.is_evicted();
            if is_evicted {
                self.quic.close(Code::ExcessiveLoad, "the server is short of room");
            }
            let due = self.keep_time(now);
            let has_more = self.transmit(now);
            let mut state = self.quic.state.borrow_mut();
            if is_evicted || state.is_drained() {
                return Poll::Ready(());
            }
            if has_more {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let retry = self.unsent.as_ref().map(|_| now + Duration::from_millis(1));
            let at = [state.poll_timeout().map(Instant::from), due, retry].into_iter().flatten().min();
            ready!(self.connection.deadline.poll(cx, at.unwrap_or(now + PING_EVERY)));
        }
    }

    fn take_events(&mut self, now: Instant) {
        let quic = self.quic.clone();
        {
            let mut state = quic.state.borrow_mut();
            if state.poll_timeout().is_some_and(|at| at <= now.into_std()) {
                state.handle_timeout(now.into_std());
            }
            // That it has ended is told when this is dropped.
            while let Some(event) = state.poll_endpoint_events() {
                if !event.is_drained()
                    && let Some(answer) = self.endpoint.quic.borrow_mut().handle_event(self.handle, event)
                {
                    state.handle_event(answer);
                }
            }
            // What is sent is kept until it is acknowledged, so a client that is slow or silent gets little.
            let window = (2 * state.congestion_state().window()).clamp(LEAST_SEND_WINDOW, MOST_SEND_WINDOW);
            state.set_send_window(window);
            self.connection
                .deadline
                .holding()
                .inspect(|holding| holding.weigh(window as usize - LEAST_SEND_WINDOW as usize));
        }
        while let Some(event) = { quic.state.borrow_mut().poll() } {
            match event {
                Event::Connected => self.begin(),
                Event::ConnectionLost { .. } => quic.wake_streams(),
                Event::Stream(StreamEvent::Readable { id }) if id.dir() == Dir::Uni => self.read_one_way(id),
                Event::Stream(
                    StreamEvent::Readable { id }
                    | StreamEvent::Writable { id }
                    | StreamEvent::Stopped { id, .. },
                ) => {
                    quic.streams.borrow().get(&id).into_iter().for_each(Waker::wake_by_ref);
                }
                _ => {}
            }
        }
        if let Some(client) = self.client.clone() {
            self.accept_streams(&client);
        }
    }

    /// The handshake has ended.
    fn begin(&mut self) {
        let (worker, mut state) = (&self.connection.worker, self.quic.state.borrow_mut());
        let session =
            state.crypto_session().handshake_data().and_then(|data| data.downcast::<TlsSession>().ok());
        let ends = [self.path.remote, self.entrance.local_address(self.path)];
        let link = link_on_udp(&worker.settings(), &self.entrance.port.listener, ends, session.as_deref());
        let peer = Peer {
            requests: link.is_some().then(Arc::default),
            link,
            tls: session.map(Arc::from),
            ..Peer::at(Some(ends[0]), Some(ends[1]))
        };
        let limits = worker.settings().limits.http1();
        let limits = Limits { head_size: limits.head_size, headers: limits.headers };
        let holding = self.connection.deadline.holding().cloned();
        self.client =
            Some(Rc::new(Client { quic: self.quic.clone(), worker: worker.clone(), peer, holding, limits }));
        self.endpoint.handshaking.set(self.endpoint.handshaking.get() - 1);
        self.control = state.streams().open(Dir::Uni);
        // So that it does not wait behind a download.
        self.control.inspect(|&id| _ = state.send_stream(id).set_priority(1));
        drop(state);
        if !self.say(|out| write_control_stream(limits, out)) {
            self.quic.close(Code::GeneralProtocolError, "the client leaves no room for the control stream");
        }
    }

    fn accept_streams(&mut self, client: &Rc<Client>) {
        while let Some(id) = { self.quic.state.borrow_mut().streams().accept(Dir::Uni) } {
            self.one_way.insert(id, ControlReader::default());
            self.read_one_way(id);
        }
        while let Some(id) = { self.quic.state.borrow_mut().streams().accept(Dir::Bi) } {
            if let Farewell::Told(_) = self.farewell {
                stream::abort(&self.quic, id, Code::RequestRejected);
            } else {
                self.next_request = u64::from(id) + 4;
                self.idle_until = None;
                stream::spawn(client, id);
            }
        }
    }

    fn read_one_way(&mut self, id: StreamId) {
        while let Some(reader) = self.one_way.get_mut(&id)
            && let Poll::Ready(read) = self.quic.poll_read(id)
        {
            let outcome = match read {
                Ok(Some(bytes)) => reader.read(&bytes, &mut self.seen),
                _ => self.one_way.remove(&id).map_or(Ok(()), |reader| reader.end()),
            };
            if let Err(Error::Connection(code, why)) = outcome {
                return self.quic.close(code, why);
            }
        }
    }

    /// Ends a connection that is idle or draining, and keeps a busy one alive. Returns when to look again.
    fn keep_time(&mut self, now: Instant) -> Option<Instant> {
        if self.quic.state.borrow().is_closed() {
            return None;
        }
        let settings = self.connection.worker.settings();
        if self.quic.resets.get().1 > settings.limits.http2_max_resets.get() {
            self.quic.close(Code::ExcessiveLoad, "too many requests were given up");
        }
        let has_requests = !self.quic.streams.borrow().is_empty();
        // The control stream is the one that never ends.
        let is_sending = self.quic.state.borrow_mut().streams().send_streams() > 1;
        if self.idle_until.is_none() && !has_requests {
            self.idle_until = Some(now + settings.limits.keepalive_timeout.0);
        }
        if !has_requests && !is_sending && self.next_request > 0 {
            self.connection.deadline.holding().inspect(|holding| holding.rest());
        }
        // Without a packet, a client would give up on a slow upstream.
        if !has_requests {
            self.ping_at = None;
        } else if *self.ping_at.get_or_insert(now + PING_EVERY) <= now {
            self.ping_at = Some(now + PING_EVERY);
            self.quic.state.borrow_mut().ping();
        }
        let next_step = self.say_farewell(now, has_requests || is_sending, settings.limits.idle_timeout.0);
        [next_step, self.ping_at, self.idle_until].into_iter().flatten().filter(|&at| at > now).min()
    }

    /// Takes the next step of it, if that is due. A client has `patience` to take the end of its responses.
    fn say_farewell(&mut self, now: Instant, is_busy: bool, patience: Duration) -> Option<Instant> {
        let has_idled = self.idle_until.is_some_and(|at| at <= now);
        let drain = self.connection.worker.drain().filter(|_| self.client.is_some());
        let round_trips = || 4 * self.quic.state.borrow().rtt() + Duration::from_millis(50);
        match self.farewell {
            Farewell::NotBegun if has_idled && self.client.is_none() => self.quic.close(Code::NoError, ""),
            Farewell::NotBegun if has_idled || drain.is_some() => {
                self.farewell = Farewell::Asked(
                    now + drain.map_or(Duration::ZERO, |it| it.grace.min(LONGEST_GRACE)).max(round_trips()),
                );
                self.say(|out| write_goaway(LAST_POSSIBLE_STREAM, out));
            }
            Farewell::Asked(until) if until <= now => {
                self.farewell = Farewell::Told(now + round_trips());
                self.idle_until = self.idle_until.map(|_| now + patience);
                self.say(|out| write_goaway(self.next_request, out));
            }
            Farewell::Told(until) if until <= now && (!is_busy || has_idled) => {
                self.quic.close(Code::NoError, "")
            }
            _ => {}
        }
        match self.farewell {
            Farewell::NotBegun => None,
            Farewell::Asked(until) | Farewell::Told(until) => Some(until),
        }
    }

    /// Writes to the control stream, and returns whether there was room. Its few bytes go beyond a send window that downloads fill.
    fn say(&self, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        let (mut bytes, mut state) = (Vec::new(), self.quic.state.borrow_mut());
        write(&mut bytes);
        state.set_send_window(2 * MOST_SEND_WINDOW);
        let written = self.control.map(|id| state.send_stream(id).write(&bytes));
        state.set_send_window(LEAST_SEND_WINDOW);
        self.quic.wake_driver();
        written == Some(Ok(bytes.len()))
    }

    /// Returns whether more could be sent, after other tasks have had a turn.
    fn transmit(&mut self, now: Instant) -> bool {
        self.unsent.take_if(|(transmit, bytes)| send(&self.entrance, transmit, bytes));
        let (mut state, mut output) = (self.quic.state.borrow_mut(), self.endpoint.output.borrow_mut());
        let segments = self.entrance.socket().max_segments().min(MAX_SEGMENTS);
        for _ in 0..SENDS_IN_A_TURN {
            output.clear();
            let Some(transmit) = self
                .unsent
                .is_none()
                .then(|| state.poll_transmit(now.into_std(), segments, &mut output))
                .flatten()
            else {
                return false;
            };
            if !send(&self.entrance, &transmit, &output) {
                self.unsent = Some((transmit, output.clone()));
            }
        }
        true
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.quic.close(Code::InternalError, "");
        self.endpoint.connections.borrow_mut().remove(&self.handle);
        self.endpoint.quic.borrow_mut().handle_event(self.handle, EndpointEvent::drained());
        if self.client.is_none() {
            self.endpoint.handshaking.set(self.endpoint.handshaking.get() - 1);
            self.connection.worker.metrics().tls_failures.add(1);
        }
    }
}

const PING_EVERY: Duration = Duration::from_secs(10);
/// A client that ignores GOAWAY has its later requests refused, and may send them again.
const LONGEST_GRACE: Duration = Duration::from_secs(1);
const LEAST_SEND_WINDOW: u64 = 128 << 10;
const MOST_SEND_WINDOW: u64 = 4 << 20;
/// They must fit in 64 KiB together.
const MAX_SEGMENTS: usize = 40;
const SENDS_IN_A_TURN: usize = 4;
