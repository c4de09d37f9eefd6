//! Brings each datagram to the worker that it belongs to.
//!
//! The kernel spreads clients over a port's sockets, and only the newest generation reads those. A QUIC connection's `id` names
//! its generation and its worker, so its packets find it from any socket, also after the client has moved: through a mailbox within
//! this process, or over a line to one of its `elders`. Every generation answers on the shared sockets. A UDP flow goes by its
//! client's address, and a restart passes it to the successor whole.

mod elders;
pub(crate) mod id;
mod station;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
    net::SocketAddr,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, PoisonError},
};

use elders::Elders;
use phasegate_module::Text;
use phasegate_net::{DatagramPath, DatagramSocket, random};
use serde::{Deserialize, Serialize};
pub(crate) use station::Station;
use tokio::sync::mpsc;

pub use crate::tcp::udp::SavedFlow;

/// A listener's address on UDP.
pub struct Port {
    pub listener: Text,
    pub address: SocketAddr,
    pub is_quic: bool,
    /// At least one. The worker with each one's number reads it, or if there are fewer workers, they take turns.
    pub sockets: Vec<DatagramSocket>,
}

/// Where a datagram came in, and so where its answers leave.
#[derive(Clone)]
pub(crate) struct Entrance {
    pub(crate) port: Arc<Port>,
    pub(crate) socket: usize,
}

impl Entrance {
    pub(crate) fn socket(&self) -> &DatagramSocket {
        &self.port.sockets[self.socket % self.port.sockets.len()]
    }

    /// The worker for a newcomer. All of its datagrams must go to the same, without anyone keeping a list.
    pub(crate) fn worker_for(&self, client: SocketAddr, workers: usize) -> usize {
        if self.port.sockets.len() >= workers {
            return self.socket % workers;
        }
        let mut hasher = DefaultHasher::new();
        client.hash(&mut hasher);
        hasher.finish() as usize % workers
    }

    /// The address that a client has sent to.
    pub(crate) fn local_address(&self, path: DatagramPath) -> SocketAddr {
        (path.local.unwrap_or(self.port.address.ip()), self.port.address.port()).into()
    }
}

/// One on its way to another worker.
struct Letter {
    /// `None` if this generation has let go of the port, and only finishes its QUIC connections.
    entrance: Option<Entrance>,
    path: DatagramPath,
    bytes: Vec<u8>,
}

/// What the workers of a process share.
pub struct Datagrams {
    generation: u32,
    /// For QUIC's tokens and resets, which must hold in later generations too.
    secret: Mutex<[u8; 32]>,
    elders: Elders,
    mailboxes: Box<[Mailbox]>,
}

struct Mailbox {
    slot: mpsc::Sender<Letter>,
    /// Until its worker takes it.
    letters: Mutex<Option<mpsc::Receiver<Letter>>>,
}

/// What a successor gets, beside a descriptor for each of `elders` and then for each of `flows`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Inheritance {
    secret: Option<[u8; 32]>,
    elders: Vec<u32>,
    flows: Vec<SavedFlow>,
}

impl Datagrams {
    pub fn new(generation: u64, workers: usize) -> io::Result<Self> {
        let mailbox = |_| {
            let (slot, letters) = mpsc::channel(MAILBOX);
            Mailbox { slot, letters: Mutex::new(Some(letters)) }
        };
        let mailboxes = (0..workers).map(mailbox).collect();
        Ok(Self {
            generation: generation as u32,
            secret: Mutex::new(random()),
            elders: Elders::new()?,
            mailboxes,
        })
    }

    /// `has_quic` says whether this process has a port for it.
    pub fn bequeath(
        &self,
        has_quic: bool,
        flows: Vec<(SavedFlow, Arc<OwnedFd>)>,
    ) -> (Inheritance, Vec<Arc<OwnedFd>>) {
        let own = has_quic.then(|| (self.generation, self.elders.line_to_us()));
        let (elders, mut descriptors): (Vec<_>, Vec<_>) = self.elders.living().into_iter().chain(own).unzip();
        let (flows, sockets): (Vec<_>, Vec<_>) = flows.into_iter().unzip();
        descriptors.extend(sockets);
        (Inheritance { secret: Some(self.secret()), elders, flows }, descriptors)
    }

    /// Call it before any port is read. Returns the flows, which are for the workers to take on.
    pub fn inherit(
        &self,
        inheritance: Inheritance,
        descriptors: Vec<OwnedFd>,
    ) -> Vec<(SavedFlow, Arc<OwnedFd>)> {
        let mut descriptors = descriptors.into_iter().map(Arc::new);
        if let Some(secret) = inheritance.secret {
            *self.secret.lock().unwrap_or_else(PoisonError::into_inner) = secret;
        }
        self.elders.meet(inheritance.elders.into_iter().zip(&mut descriptors));
        inheritance.flows.into_iter().zip(descriptors).collect()
    }

    pub(crate) fn secret(&self) -> [u8; 32] {
        *self.secret.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn generation(&self) -> u32 {
        self.generation
    }
}

/// Datagrams that wait for a worker. More are lost, as they would be in a full socket.
const MAILBOX: usize = 1024;
