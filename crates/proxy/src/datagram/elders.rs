//! The lines on which QUIC packets go to the older generations whose connections they belong to.
//!
//! Each line is a pair of Unix sockets without a name, so no other process can write to it. A message is an [`Envelope`] as one
//! line of JSON, and then the packet.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use phasegate_net::{DatagramPath, watch_readable};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    net::{AddressFamily, SendFlags, SocketFlags, SocketType, send, socketpair, sockopt},
};
use serde::{Deserialize, Serialize};

pub(super) struct Elders {
    /// By generation.
    lines: Mutex<HashMap<u32, Arc<OwnedFd>>>,
    /// The end of our own line that later generations write to.
    far_end: Arc<OwnedFd>,
    near_end: Arc<OwnedFd>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Envelope {
    pub(super) port: SocketAddr,
    pub(super) socket: usize,
    pub(super) path: DatagramPath,
}

impl Elders {
    pub(super) fn new() -> io::Result<Self> {
        let (far_end, near_end) = socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
            None,
        )?;
        sockopt::set_socket_send_buffer_size(&far_end, 4 << 20)?;
        Ok(Self { lines: Mutex::default(), far_end: far_end.into(), near_end: near_end.into() })
    }

    pub(super) fn line_to_us(&self) -> Arc<OwnedFd> {
        self.far_end.clone()
    }

    pub(super) fn meet(&self, lines: impl Iterator<Item = (u32, Arc<OwnedFd>)>) {
        self.lock().extend(lines);
    }

    pub(super) fn living(&self) -> Vec<(u32, Arc<OwnedFd>)> {
        let has_hung_up = |line: &OwnedFd| {
            poll(&mut [PollFd::new(line, PollFlags::empty())], Some(&Default::default())) == Ok(1)
        };
        let mut lines = self.lock();
        lines.retain(|_, line| !has_hung_up(line));
        lines.clone().into_iter().collect()
    }

    /// Returns whether that generation lives. If its line is full, the packet is lost, and QUIC sends it again.
    pub(super) fn forward(&self, generation: u32, envelope: &Envelope, packet: &[u8]) -> bool {
        let Some(line) = self.lock().get(&generation).cloned() else { return false };
        let message = [&serde_json::to_vec(envelope).unwrap_or_default()[..], b"\n", packet].concat();
        let has_ended =
            matches!(send(&line, &message, SendFlags::NOSIGNAL), Err(Errno::PIPE | Errno::CONNRESET));
        if has_ended {
            self.lock().remove(&generation);
        }
        !has_ended
    }

    /// Gives `take` what later generations forward, until it is dropped.
    pub(super) async fn receive(&self, mut take: impl FnMut(Envelope, &[u8])) -> io::Result<()> {
        let watched = watch_readable(self.near_end.clone())?;
        let mut room = vec![0; LARGEST_MESSAGE];
        loop {
            let length = watched
                .async_io(tokio::io::Interest::READABLE, |line| Ok(rustix::io::read(line, &mut room[..])?))
                .await?;
            let mut parts = room[..length].splitn(2, |&byte| byte == b'\n');
            if let (Some(Ok(envelope)), Some(packet)) =
                (parts.next().map(serde_json::from_slice), parts.next())
            {
                take(envelope, packet);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u32, Arc<OwnedFd>>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const LARGEST_MESSAGE: usize = 65 * 1024;
