//! One worker accepts from a socket and, by default, deals its connections to whichever worker holds the fewest.
//! That spreads load evenly from any socket, also one inherited from systemd, and wakes no worker in vain.

use std::{fs::File, io, net::SocketAddr, rc::Rc, sync::Arc, time::Duration};

use phasegate_budget::{Admission, Resource, Shed, descriptors};
use phasegate_net::{is_exhaustion, waiting_connections};
use phasegate_telemetry::log;
use rustix::net::{SocketFlags, acceptfrom_with, sockopt::socket_incoming_cpu};
use tokio::task::coop;

use crate::worker::{Accepted, Command, Dealing, ListenSocket, Via, Worker};

/// Accepts until it is dropped.
pub(super) async fn accept(worker: Rc<Worker>, socket: Arc<ListenSocket>) {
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
            let mut readable = watched.readable().await?;
            // An `accept` that finds nothing has made a socket and thrown it away, so it is cheaper to ask how
            // many wait. One that arrives after the answer makes the listener readable anew.
            for _ in 0..waiting_connections(&listener.socket).map_or(u64::MAX, u64::from) {
                match self.accept_one(listener) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    result => result?,
                }
                // A flood of connections must leave time for requests.
                coop::consume_budget().await;
            }
            readable.clear_ready();
        }
    }

    /// Unless it fails, it has taken one connection off the queue.
    fn accept_one(&mut self, listener: &ListenSocket) -> io::Result<()> {
        let accept = || acceptfrom_with(&listener.socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC);
        match accept().map_err(io::Error::from) {
            Ok((socket, address)) => {
                let address = address.and_then(|address| SocketAddr::try_from(address).ok());
                let via = Via::Listener(listener.listener.clone());
                let mut accepted = Accepted { socket, address, via, is_overdrawn: false };
                match self.find_room(&mut accepted) {
                    Ok(()) => self.deal(accepted, &listener.dealing),
                    Err(resource) => self.shed(resource),
                }
            }
            // Idle upstream connections are the cheapest thing to give up.
            Err(error) if is_exhaustion(&error) && self.worker.pools.close_idle() => {
                return self.accept_one(listener);
            }
            Err(error) if is_exhaustion(&error) && self.spare.take().is_some() => {
                let refused = accept().map(drop);
                self.spare = File::open("/dev/null").ok();
                refused?;
                self.shed(Resource::Descriptors);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// An error is what there is too little of for it.
    fn find_room(&self, accepted: &mut Accepted) -> Result<(), Resource> {
        let worker = &self.worker;
        let settings = worker.settings();
        let limit = settings.max_connections;
        let has_descriptor = descriptors::admit(&accepted.socket).is_ok();
        let shortage =
            if worker.has_connections(limit) { Some(Resource::Connections) } else { worker.shortage() };
        if let Some(resource) = shortage {
            let client = accepted.address.map(|address| address.ip().to_canonical());
            let client = client.filter(|_| !settings.trusted_proxies.contains(client));
            match worker.shared.holders.admit_connection(resource, client) {
                Admission::Granted => {}
                Admission::Refused => return Err(resource),
                _ if worker.has_connections(limit + limit / OVERDRAFT) => return Err(Resource::Connections),
                _ => accepted.is_overdrawn = resource == Resource::Connections,
            }
        }
        if has_descriptor { Ok(()) } else { Err(Resource::Descriptors) }
    }

    fn deal(&mut self, accepted: Accepted, dealing: &Dealing) {
        let workers = &self.worker.shared.workers;
        let held = |index: usize| workers[index].metrics.open_connections();
        let named = match dealing {
            Dealing::LeastLoaded => None,
            Dealing::Keep => Some(self.worker.index),
            Dealing::ByCpu(cpus) => socket_incoming_cpu(&accepted.socket)
                .ok()
                .and_then(|incoming| cpus.iter().position(|&cpu| cpu == incoming as usize)),
        };
        self.turn = self.turn.wrapping_add(1);
        let in_turn = (0..workers.len()).map(|offset| (self.turn % workers.len() + offset) % workers.len());
        let chosen = named.or_else(|| in_turn.min_by_key(|&index| held(index))).unwrap_or(0);
        workers[chosen].metrics.connection_opened();
        self.worker.metrics().connections.add(1);
        if chosen == self.worker.index {
            super::spawn(&self.worker, accepted);
        } else if workers[chosen].commands.send(Command::Serve(accepted)).is_err() {
            workers[chosen].metrics.connection_closed();
        }
    }

    fn shed(&self, resource: Resource) {
        Shed::Newcomer.count(resource);
        let reason = match resource {
            Resource::Connections => "limits.max_connections is reached",
            Resource::Descriptors => "too many files are open",
            Resource::Memory => "limits.memory is nearly used up",
        };
        self.worker.metrics().shed.add(1);
        log::warn(format_args!("turned a connection away: {reason}"));
    }
}

/// One in this many connections may be over the limit, until its first request shows its zone.
const OVERDRAFT: u64 = 32;
