//! A UDP socket that serves many clients.

use std::{
    io::{self, IoSliceMut},
    net::{IpAddr, SocketAddr, UdpSocket},
    os::fd::OwnedFd,
    sync::Arc,
};

use quinn_udp::{EcnCodepoint, RecvMeta, Transmit, UdpSocketState};
use tokio::io::{Interest, unix::AsyncFd};

use super::options::allow_fragments;

/// One thread reads it, and any may send on it.
pub struct DatagramSocket {
    socket: Arc<OwnedFd>,
    state: UdpSocketState,
}

/// How a datagram came, or is to go.
#[derive(Clone, Copy, serde::Deserialize, serde::Serialize)]
pub struct DatagramPath {
    pub remote: SocketAddr,
    /// Ours. On a socket for every address, an answer must come from the one that was asked.
    pub local: Option<IpAddr>,
    /// The two bits that tell of congestion.
    pub ecn: u8,
}

/// Room for the datagrams of one read.
pub struct Batch {
    bytes: Vec<u8>,
    received: [RecvMeta; SLOTS],
    filled: usize,
}

impl DatagramSocket {
    pub fn new(socket: UdpSocket, may_fragment: bool) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        if may_fragment {
            allow_fragments(&socket);
        }
        // The kernel lowers these to net.core.rmem_max and wmem_max.
        state.set_recv_buffer_size((&socket).into(), BUFFER)?;
        state.set_send_buffer_size((&socket).into(), BUFFER)?;
        Ok(Self { socket: Arc::new(socket.into()), state })
    }

    pub fn watch(&self) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
        watch_readable(self.socket.clone())
    }

    /// Returns whether more may be waiting.
    pub fn receive(&self, batch: &mut Batch) -> bool {
        let (slots, _) = batch.bytes.as_chunks_mut::<SLOT_SIZE>();
        let mut slots = slots.iter_mut();
        let mut slots: [_; SLOTS] =
            std::array::from_fn(|_| IoSliceMut::new(slots.next().map_or(&mut [], |slot| slot)));
        let received = self.state.recv((&*self.socket).into(), &mut slots, &mut batch.received);
        batch.filled = *received.as_ref().unwrap_or(&0);
        received.map_or_else(|error| error.kind() != io::ErrorKind::WouldBlock, |filled| filled == SLOTS)
    }

    /// With a `segment_size`, `bytes` are several datagrams. Returns false if the socket is full. Any other failure is a lost datagram.
    pub fn send(&self, path: DatagramPath, bytes: &[u8], segment_size: Option<usize>) -> bool {
        let ecn = EcnCodepoint::from_bits(path.ecn);
        let transmit =
            Transmit { destination: path.remote, ecn, contents: bytes, segment_size, src_ip: path.local };
        self.state.send((&*self.socket).into(), &transmit).is_ok()
    }

    /// How many datagrams one call may send.
    pub fn max_segments(&self) -> usize {
        self.state.max_gso_segments()
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self { bytes: vec![0; SLOTS * SLOT_SIZE], received: Default::default(), filled: 0 }
    }
}

impl Batch {
    pub fn datagrams(&self) -> impl Iterator<Item = (DatagramPath, &[u8])> {
        self.received[..self.filled].iter().zip(self.bytes.chunks(SLOT_SIZE)).flat_map(|(meta, slot)| {
            let path = DatagramPath {
                remote: meta.addr,
                local: meta.dst_ip,
                ecn: meta.ecn.map_or(0, |ecn| ecn as u8),
            };
            // The kernel joins those of one sender, if they have one size.
            let joined = slot[..meta.len].chunks(meta.stride.max(1));
            joined.chain((meta.len == 0).then_some(&[][..])).map(move |datagram| (path, datagram))
        })
    }
}

/// Registers `socket` with this thread's runtime. Watching for room too would wake the thread for every datagram that it sends.
#[expect(unsafe_code)]
pub fn watch_readable(socket: Arc<OwnedFd>) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
    // SAFETY: the `Arc` keeps the descriptor open for as long as it is registered, and nothing replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE | Interest::ERROR) }?)
}

const SLOTS: usize = 16;
const SLOT_SIZE: usize = 64 * 1024;
const BUFFER: usize = 4 << 20;
