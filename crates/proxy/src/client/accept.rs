//! One worker accepts from a socket and deals its connections to whichever worker holds the fewest. That
//! spreads load evenly from any socket, also one inherited from systemd, and wakes no worker in vain.

use std::{
    fs::File,
    io,
    net::SocketAddr,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use phasegate_module::Text;
use rustix::net::{SocketFlags, acceptfrom_with};
use tokio::io::{Interest, unix::AsyncFd};

use super::{Accepted, Via};
use crate::{
    net::is_exhaustion,
    observe::log,
    worker::{Command, Worker},
};

/// A listening socket, with the name of its listener.
pub(crate) struct ListenSocket {
    pub(crate) listener: Text,
    pub(crate) socket: OwnedFd,
}

impl ListenSocket {
    /// Registers the socket with this thread's runtime, until the result is dropped.
    #[expect(unsafe_code)]
    pub(crate) fn watch(self: &Arc<Self>) -> io::Result<AsyncFd<Arc<Self>>> {
        // SAFETY: the `Arc` keeps the descriptor open for as long as it is registered, and nothing replaces it.
        Ok(unsafe { AsyncFd::register_with_interest(self.clone(), Interest::READABLE) }?)
    }
}

impl AsRawFd for ListenSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

/// Accepts until it is dropped.
pub(crate) async fn accept(worker: Rc<Worker>, socket: Arc<ListenSocket>) {
    let mut acceptor = Acceptor { worker, spare: None, turn: 0 };
    loop {
        let Err(error) = acceptor.accept_from(&socket).await;
        log::error(format_args!("listener {:?} cannot accept: {error}", socket.listener));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

struct Acceptor {
    worker: Rc<Worker>,
    /// Held to be given up when descriptors run out, so that waiting clients can be accepted and turned away.
    spare: Option<File>,
    turn: usize,
}

impl Acceptor {
    async fn accept_from(&mut self, listener: &Arc<ListenSocket>) -> io::Result<std::convert::Infallible> {
        let watched = listener.watch()?;
        loop {
            if self.spare.is_none() {
                self.spare = File::open("/dev/null").ok();
            }
            // Each pass spends from the task's budget, so a flood of connections leaves time for requests.
            match watched.async_io(Interest::READABLE, |listener| self.accept_one(listener)).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                result => result?,
            }
        }
    }

    fn accept_one(&mut self, listener: &ListenSocket) -> io::Result<()> {
        let accept = || acceptfrom_with(&listener.socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC);
        match accept().map_err(io::Error::from) {
            Ok((socket, address)) => {
                let address = address.and_then(|address| SocketAddr::try_from(address).ok());

                self.deal(Accepted { socket, address, via: Via::Listener(listener.listener.clone()) });
            }
            // Idle upstream connections are the cheapest thing to give up.
            Err(error) if is_exhaustion(&error) && self.worker.pools.close_idle() => {}
            Err(error) if is_exhaustion(&error) && self.spare.take().is_some() => {
                let refused = accept().map(drop);
                self.spare = File::open("/dev/null").ok();
                refused?;
                self.shed(&error);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn deal(&mut self, accepted: Accepted) {
        let workers = &self.worker.shared.workers;
        let held = |index: usize| workers[index].metrics.open_connections();
        if (0..workers.len()).map(held).sum::<u64>() >= self.worker.settings().max_connections {
            return self.shed(&"limits.max_connections is reached");
        }
        self.turn = self.turn.wrapping_add(1);
        let in_turn = (0..workers.len()).map(|offset| (self.turn % workers.len() + offset) % workers.len());
        let chosen = in_turn.min_by_key(|&index| held(index)).unwrap_or(0);
        workers[chosen].metrics.connection_opened();
        self.worker.metrics().connections.add(1);
        if chosen == self.worker.index {
            super::spawn(&self.worker, accepted);
        } else if workers[chosen].commands.send(Command::Serve(accepted)).is_err() {
            workers[chosen].metrics.connection_closed();
        }
    }

    fn shed(&self, reason: &dyn std::fmt::Display) {
        self.worker.metrics().shed.add(1);
        log::warn(format_args!("turned a connection away: {reason}"));
    }
}
