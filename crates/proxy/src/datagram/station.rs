//! One worker's part in UDP: the sockets that it reads, and the QUIC connections and flows that it has.

use std::{
    cell::{OnceCell, RefCell},
    io,
    os::fd::OwnedFd,
    rc::Rc,
    sync::{Arc, PoisonError},
    time::Duration,
};

use phasegate_net::{Batch, DatagramPath};
use phasegate_telemetry::log;
use tokio::task::{JoinSet, spawn_local};

use super::{Entrance, Letter, Port, SavedFlow, elders::Envelope, id::Issuer};
use crate::{client::http3::Endpoint, tcp::udp::Flows, worker::Worker};

pub(crate) struct Station {
    worker: Rc<Worker>,
    ports: RefCell<Vec<Arc<Port>>>,
    readers: RefCell<JoinSet<()>>,
    /// Made with the first packet, when the predecessor's secret has come.
    quic: OnceCell<Rc<Endpoint>>,
    pub(crate) flows: Rc<Flows>,
}

impl Station {
    pub(crate) fn start(worker: &Rc<Worker>) -> Rc<Self> {
        let station = Rc::new(Self {
            worker: worker.clone(),
            ports: RefCell::default(),
            readers: RefCell::default(),
            quic: OnceCell::new(),
            flows: Rc::default(),
        });
        spawn_local(station.clone().open_letters());
        station
    }

    /// Reads this worker's share of the sockets of `ports`, and no others.
    pub(crate) async fn read(self: &Rc<Self>, ports: Vec<Arc<Port>>) {
        self.readers.take().shutdown().await;
        for port in &ports {
            for socket in (self.worker.index..port.sockets.len()).step_by(self.workers()) {
                let (station, entrance) = (self.clone(), Entrance { port: port.clone(), socket });
                self.readers.borrow_mut().spawn_local(async move {
                    if let Err(error) = station.read_socket(&entrance).await {
                        log::error(format_args!(
                            "listener {:?} cannot receive: {error}",
                            entrance.port.listener
                        ));
                    }
                });
            }
        }
        if !ports.is_empty() {
            self.ports.replace(ports);
        }
    }

    /// Takes on those of a predecessor's flows that are this worker's.
    pub(crate) fn adopt(&self, ports: &[Arc<Port>], flows: &[(SavedFlow, Arc<OwnedFd>)]) {
        for (saved, socket) in flows {
            let Some(port) = ports.iter().find(|port| port.address == saved.port && !port.is_quic) else {
                continue;
            };
            let entrance = Entrance { port: port.clone(), socket: saved.socket };
            if entrance.worker_for(saved.path.remote, self.workers()) == self.worker.index {
                self.flows.adopt(&self.worker, entrance, saved, socket.clone());
            }
        }
    }

    /// A successor reads the sockets now, and has the flows.
    pub(crate) fn retire(self: &Rc<Self>) {
        self.flows.leave_saved();
        if self.worker.index == 0 && self.ports.borrow().iter().any(|port| port.is_quic) {
            spawn_local(self.clone().hear_successors());
        }
        let station = self.clone();
        spawn_local(async move {
            tokio::time::sleep(KEEP_PORTS).await;
            station.ports.take();
        });
    }

    async fn read_socket(&self, entrance: &Entrance) -> io::Result<()> {
        let (watched, mut batch) = (entrance.socket().watch()?, Batch::default());
        loop {
            let mut readable = watched.readable().await?;
            let has_more = entrance.socket().receive(&mut batch);
            batch.datagrams().for_each(|(path, bytes)| self.route(entrance, path, bytes));
            if has_more {
                // A flood must leave time for requests.
                tokio::task::yield_now().await;
            } else {
                readable.clear_ready();
            }
        }
    }

    fn route(&self, entrance: &Entrance, path: DatagramPath, bytes: &[u8]) {
        let shared = &self.worker.shared.datagrams;
        let envelope = || Envelope { port: entrance.port.address, socket: entrance.socket, path };
        let worker = match entrance.port.is_quic.then(|| Issuer::of(bytes)).flatten() {
            Some(issuer) if issuer.generation == shared.generation => issuer.worker.into(),
            Some(issuer) if shared.elders.forward(issuer.generation, &envelope(), bytes) => return,
            _ => entrance.worker_for(path.remote, self.workers()),
        };
        self.deliver(worker, Some(entrance), path, bytes);
    }

    async fn hear_successors(self: Rc<Self>) {
        let heard = self.worker.shared.datagrams.elders.receive(|Envelope { port, socket, path }, packet| {
            let port = self.ports.borrow().iter().find(|own| own.address == port && own.is_quic).cloned();
            if let Some(issuer) = Issuer::of(packet) {
                self.deliver(
                    issuer.worker.into(),
                    port.map(|port| Entrance { port, socket }).as_ref(),
                    path,
                    packet,
                );
            }
        });
        if let Err(error) = heard.await {
            log::error(format_args!("cannot get the packets of open HTTP/3 connections: {error}"));
        }
    }

    fn deliver(&self, worker: usize, entrance: Option<&Entrance>, path: DatagramPath, bytes: &[u8]) {
        if worker == self.worker.index {
            self.take(entrance, path, bytes);
        } else if let Some(mailbox) = self.worker.shared.datagrams.mailboxes.get(worker) {
            // Large ones get fewer places, so that a full mailbox is a few mebibytes.
            if mailbox.slot.capacity() > bytes.len() / 66 {
                _ = mailbox.slot.try_send(Letter { entrance: entrance.cloned(), path, bytes: bytes.into() });
            }
        }
    }

    async fn open_letters(self: Rc<Self>) {
        let mailbox = &self.worker.shared.datagrams.mailboxes[self.worker.index];
        let Some(mut letters) = mailbox.letters.lock().unwrap_or_else(PoisonError::into_inner).take() else {
            return;
        };
        while let Some(letter) = letters.recv().await {
            self.take(letter.entrance.as_ref(), letter.path, &letter.bytes);
        }
    }

    fn take(&self, entrance: Option<&Entrance>, path: DatagramPath, bytes: &[u8]) {
        match entrance {
            Some(entrance) if !entrance.port.is_quic => {
                self.flows.receive(&self.worker, entrance, path, bytes)
            }
            _ => self.quic.get_or_init(|| Endpoint::new(&self.worker)).receive(entrance, path, bytes),
        }
    }

    fn workers(&self) -> usize {
        self.worker.shared.workers.len()
    }
}

/// A client that was asked to prove its address may still come back for this long. After that, only open connections keep a port.
const KEEP_PORTS: Duration = Duration::from_secs(20);
