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
                let has_descriptor = descriptors::admit(&socket).is_ok();
                match find_room(&self.worker, address) {
                    Ok(is_overdrawn) if has_descriptor => {
                        self.deal(Accepted { socket, address, via, is_overdrawn }, &listener.dealing)
                    }
                    Ok(_) => shed(&self.worker, Resource::Descriptors),
                    Err(resource) => shed(&self.worker, resource),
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
                shed(&self.worker, Resource::Descriptors);
            }
            Err(error) => return Err(error),
        }
        Ok(())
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
}

/// Finds room for one more client. Returns whether it is over `max_connections`, or as an error what there is too little of.
pub(crate) fn find_room(worker: &Worker, address: Option<SocketAddr>) -> Result<bool, Resource> {
    let settings = worker.settings();
    let limit = settings.max_connections;
    let shortage =
        if worker.has_connections(limit) { Some(Resource::Connections) } else { worker.shortage() };
    let Some(resource) = shortage else { return Ok(false) };
    let client = address.map(|address| address.ip().to_canonical());
    let client = client.filter(|_| !settings.trusted_proxies.contains(client));
    match worker.shared.holders.admit_connection(resource, client) {
        Admission::Granted => Ok(false),
        Admission::Refused => Err(resource),
        _ if worker.has_connections(limit + limit / OVERDRAFT) => Err(Resource::Connections),
        _ => Ok(resource == Resource::Connections),
    }
}

/// Counts and logs a client that there is no room for.
pub(crate) fn shed(worker: &Worker, resource: Resource) {
    Shed::Newcomer.count(resource);
    let reason = match resource {
        Resource::Connections => "limits.max_connections is reached",
        Resource::Descriptors => "too many files are open",
        Resource::Memory => "limits.memory is nearly used up",
    };
    worker.metrics().shed.add(1);
    log::warn(format_args!("turned a connection away: {reason}"));
}

/// One in this many connections may be over the limit, until its first request shows its zone.
const OVERDRAFT: u64 = 32;
