//! One worker's QUIC endpoint: it finds each packet's connection, and decides on new ones.
//!
//! It serves all ports. If each had its own, a packet sent to the wrong port would earn the reset that ends its connection.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use aws_lc_rs::{hkdf, hmac};
use foldhash::HashMap;
use phasegate_net::{CONNECTION_WINDOW, DatagramPath, STREAM_WINDOW};
use quinn_proto::{
    ConnectionHandle, DatagramEvent, EcnCodepoint, EndpointConfig, Incoming, ServerConfig, Transmit,
    TransportConfig,
};

use super::{
    connection::{self, Quic},
    handshake::Handshakes,
};
use crate::{
    client::accept::{find_room, shed},
    datagram::{Entrance, id::Issuer},
    worker::Worker,
};

pub(crate) struct Endpoint {
    pub(super) worker: Rc<Worker>,
    pub(super) quic: RefCell<quinn_proto::Endpoint>,
    pub(super) connections: RefCell<HashMap<ConnectionHandle, Rc<Quic>>>,
    /// How many of them are still shaking hands.
    pub(super) handshaking: Cell<usize>,
    /// For the packets of one call to the kernel.
    pub(super) output: RefCell<Vec<u8>>,
    config: ServerConfig,
    handshakes: Handshakes,
}

impl Endpoint {
    pub(crate) fn new(worker: &Rc<Worker>) -> Rc<Self> {
        let shared = &worker.shared.datagrams;
        let secret =
            |purpose: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &shared.secret()), purpose);
        let issuer = Issuer { generation: shared.generation(), worker: worker.index as u16 };
        let mut ids =
            EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, secret(b"resets").as_ref())));
        ids.cid_generator(move || Box::new(issuer)).supported_versions(vec![1]);

        let (handshakes, tokens) =
            (Handshakes::new(), hkdf::Prk::new_less_safe(hkdf::HKDF_SHA256, secret(b"tokens").as_ref()));
        let config = ServerConfig::new(Arc::new(handshakes.clone()), Arc::new(tokens));
        Rc::new(Self {
            worker: worker.clone(),
            quic: quinn_proto::Endpoint::new(ids.into(), Some(config.clone().into()), true, None).into(),
            connections: RefCell::default(),
            handshaking: Cell::default(),
            output: RefCell::default(),
            config,
            handshakes,
        })
    }

    /// Without an `entrance`, only open connections are served.
    pub(crate) fn receive(self: &Rc<Self>, entrance: Option<&Entrance>, path: DatagramPath, packet: &[u8]) {
        let (now, mut answer) = (Instant::now(), Vec::new());
        let ecn = EcnCodepoint::from_bits(path.ecn);
        let event =
            self.quic.borrow_mut().handle(now, path.remote, path.local, ecn, packet.into(), &mut answer);
        let transmit = match (event, entrance) {
            (Some(DatagramEvent::ConnectionEvent(handle, event)), _) => {
                return self
                    .connections
                    .borrow()
                    .get(&handle)
                    .map_or((), |connection| connection.receive(event));
            }
            (Some(DatagramEvent::NewConnection(incoming)), Some(entrance)) => {
                self.admit(incoming, entrance, path, &mut answer)
            }
            (Some(DatagramEvent::NewConnection(incoming)), None) => {
                return self.quic.borrow_mut().ignore(incoming);
            }
            (Some(DatagramEvent::Response(transmit)), _) => Some(transmit),
            (None, _) => None,
        };
        if let Some((transmit, entrance)) = transmit.zip(entrance) {
            connection::send(entrance, &transmit, &answer);
        }
    }

    /// Returns what to send, if it makes no connection.
    fn admit(
        self: &Rc<Self>,
        incoming: Incoming,
        entrance: &Entrance,
        path: DatagramPath,
        answer: &mut Vec<u8>,
    ) -> Option<Transmit> {
        let (worker, mut quic) = (&self.worker, self.quic.borrow_mut());
        // A draining process takes only the clients that it has asked to come back.
        if worker.drain().is_some() && incoming.may_retry() {
            return Some(quic.refuse(incoming, answer));
        }
        // Anyone can forge the first packet's source. Under load it must prove its address, before it costs a signature or takes a place.
        let is_busy = self.handshaking.get() >= HANDSHAKES_ON_TRUST
            || worker.shortage().is_some()
            || worker.has_connections(worker.settings().max_connections);
        if is_busy && incoming.may_retry() {
            return quic.retry(incoming, answer).map_err(|error| quic.ignore(error.into_incoming())).ok();
        }
        let is_overdrawn = match find_room(worker, Some(path.remote)) {
            Ok(is_overdrawn) => is_overdrawn,
            Err(resource) => {
                shed(worker, resource);
                return Some(quic.refuse(incoming, answer));
            }
        };
        let mut config = self.config.clone();
        (config.crypto, config.transport) = (
            Arc::new(self.handshakes.of(&entrance.port.listener, entrance.local_address(path))),
            self.transport().into(),
        );
        match quic.accept(incoming, Instant::now(), answer, Some(config.into())) {
            Ok((handle, state)) => {
                connection::spawn(self, handle, state, entrance.clone(), path, is_overdrawn);
                None
            }
            Err(error) => {
                worker.metrics().tls_failures.add(1);
                error.response
            }
        }
    }

    fn transport(&self) -> TransportConfig {
        let limits = &self.worker.settings().limits;
        let mut transport = TransportConfig::default();
        transport
            .max_concurrent_bidi_streams(limits.http2_max_streams.get().into())
            .max_concurrent_uni_streams(ONE_WAY_STREAMS.into())
            .stream_receive_window(STREAM_WINDOW.into())
            .receive_window(CONNECTION_WINDOW.into())
            .max_idle_timeout(SILENCE.try_into().ok())
            .datagram_receive_buffer_size(None);
        transport
    }
}

/// For each worker.
const HANDSHAKES_ON_TRUST: usize = 64;
/// HTTP/3 needs three, and clients open some more to see that they are ignored.
const ONE_WAY_STREAMS: u32 = 8;
/// After this long without a packet, a client is taken to be gone.
const SILENCE: Duration = Duration::from_secs(60);
