//! What other threads ask of a worker.

use std::{
    io,
    net::SocketAddr,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    sync::Arc,
    time::Duration,
};

use crate::datagram::{Port, SavedFlow};
use phasegate_module::Text;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::mpsc,
};

use crate::peer::Probe;

pub enum Command {
    Serve(Accepted),
    /// Accept from these sockets and no others. The sender is dropped once that holds.
    Listen(Vec<Arc<ListenSocket>>, mpsc::Sender<()>),
    /// The same for UDP.
    Read(Vec<Arc<Port>>, mpsc::Sender<()>),
    /// Take on the worker's share of a predecessor's flows on these ports.
    AdoptFlows(Vec<Arc<Port>>, Arc<[(SavedFlow, Arc<OwnedFd>)]>, mpsc::Sender<()>),
    /// Describe the flows for a successor, each with its socket.
    SaveFlows(mpsc::UnboundedSender<(SavedFlow, Arc<OwnedFd>)>),
    /// The successor has taken over.
    Retire,
    /// Let connections end, idle ones after this long.
    Drain(Duration),
    Exit,
}

/// A connection on its way to a worker. It is already counted as that worker's.
pub struct Accepted {
    pub socket: OwnedFd,
    /// `None` on a Unix socket.
    pub address: Option<SocketAddr>,
    pub via: Via,
    /// It is over `max_connections`, and its first request decides whether it stays.
    pub is_overdrawn: bool,
}

pub enum Via {
    Listener(Text),
    Probe(Probe),
}

/// A listening socket, with the name of its listener.
pub struct ListenSocket {
    pub listener: Text,
    pub socket: OwnedFd,
    pub dealing: Dealing,
}

/// Which worker gets a connection.
#[derive(Clone)]
pub enum Dealing {
    LeastLoaded,
    /// The one that accepted it: the kernel has chosen among a socket for each.
    Keep,
    /// The one on the CPU that received it, or else the least loaded. This holds each worker's CPU.
    ByCpu(Arc<[usize]>),
}

impl ListenSocket {
    /// Registers the socket with this thread's runtime, until the result is dropped.
    #[expect(unsafe_code)]
    pub fn watch(self: &Arc<Self>) -> io::Result<AsyncFd<Arc<Self>>> {
        // SAFETY: the `Arc` keeps the descriptor open for as long as it is registered, and nothing replaces it.
        Ok(unsafe { AsyncFd::register_with_interest(self.clone(), Interest::READABLE) }?)
    }
}

impl AsRawFd for ListenSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}
