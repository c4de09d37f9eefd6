//! Passes the cache in memory to a successor, over a socket of its own and after the switch, so that no connection
//! waits for it.
//!
//! The first byte says that the predecessor no longer serves from its cache. The store's entries follow.

use std::{
    io::{self, BufReader, BufWriter, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    sync::mpsc::Receiver,
    thread,
    time::{Duration, Instant},
};

use phasegate_cache_store::{FleetMark, Invalidation, Store};
use phasegate_net::random;
use phasegate_restart::{Client, ClientError};
use phasegate_telemetry::log;
use rustix::{net::sockopt::socket_peercred, process::geteuid};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use crate::{ControlCommand, Server};

/// The cache's part of the state that a successor gets.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Offer {
    /// In the abstract namespace.
    socket: Option<String>,
    fleet_mark: Option<FleetMark>,
}

/// What a draining process still has to do for the cache.
pub(crate) struct Leaving {
    store: Store,
    tasks: Vec<JoinHandle<()>>,
}

impl Server {
    pub(crate) fn offer_cache(&self) -> Offer {
        let name = format!("phasegate-cache-{:032x}", u128::from_le_bytes(random()));
        let listener =
            SocketAddr::from_abstract_name(&name).and_then(|address| UnixListener::bind_addr(&address));
        let listener =
            listener.inspect_err(|error| log::warn(format_args!("cannot pass the cache on: {error}")));
        let socket = listener.is_ok().then_some(name);
        self.cache.offered.replace(listener.ok());
        self.cache.has_successor.set(true);
        Offer { socket, fleet_mark: self.mark_to_pass_on() }
    }

    /// A failure only leaves the cache cold.
    pub(crate) fn inherit_cache(&self, offer: Offer) {
        self.cache.fleet.mark.set(offer.fleet_mark);
        let Some(name) = offer.socket else { return };
        let store = self.store().clone();
        let warming = store.warming();
        let is_serving = self.cache.predecessor.clone().try_lock_owned();
        store.expect_inheritance();
        let connected =
            SocketAddr::from_abstract_name(&name).and_then(|address| UnixStream::connect_addr(&address));
        let receive = move || {
            let stream = connected
                .and_then(own_user)
                .and_then(|mut stream| stream.read_exact(&mut [0]).map(|()| stream));
            drop(is_serving);
            let inherited =
                match stream.and_then(|stream| stream.set_read_timeout(Some(PATIENCE)).map(|()| stream)) {
                    Ok(stream) => store.inherit(&mut BufReader::with_capacity(BUFFER, stream)),
                    Err(error) => store.inherit(&mut io::empty()).and(Err(error)),
                };
            drop(warming);
            match inherited {
                Ok(0) => {}
                Ok(count) => log::info(format_args!("took over {count} cached responses")),
                Err(error) => log::warn(format_args!("cannot take over all cached responses: {error}")),
            }
        };
        spawn_blocking(receive);
    }

    /// Call as draining begins. On a stop the cache stays in use to the end, so that the disk hears of every change.
    pub(crate) fn pass_cache_on(&self) -> Leaving {
        let store = self.store().clone();
        if !self.cache.has_successor.get() {
            return Leaving { store, tasks: Vec::new() };
        }
        let invalidations = store.retire();
        let (listener, gauge, own) = (self.cache.offered.take(), self.gauge.clone(), store.clone());
        let bequeathing = spawn_blocking(move || {
            if let Some(Err(error)) = listener.and_then(accept_successor).map(|heir| bequeath(&own, heir)) {
                log::warn(format_args!("cannot pass all cached responses on: {error}"));
            }
            gauge.make_way();
        });
        let client = self.cache.control.clone().map(Client::new);
        let reporting = spawn_blocking(move || client.into_iter().for_each(|it| report(&invalidations, &it)));
        Leaving { store, tasks: vec![bequeathing, reporting] }
    }
}

impl Leaving {
    /// Call when the last request has ended.
    pub(crate) async fn finish(self) {
        let Self { store, tasks } = self;
        store.end_invalidations();
        if let Some(disk) = store.disk().cloned() {
            _ = spawn_blocking(move || disk.finish(DISK_PATIENCE)).await;
        }
        for task in tasks {
            _ = timeout(LONGEST_WAIT, task).await;
        }
    }
}

/// A successor that wants the entries has connected before the switch.
fn accept_successor(listener: UnixListener) -> Option<UnixStream> {
    listener.set_nonblocking(true).ok()?;
    listener.incoming().map_while(Result::ok).find_map(|stream| own_user(stream).ok())
}

/// Any user may reach an abstract socket, or take its name.
fn own_user(stream: UnixStream) -> io::Result<UnixStream> {
    let is_own = socket_peercred(&stream)?.uid == geteuid();
    if is_own { Ok(stream) } else { Err(io::Error::other("the other process is another user's")) }
}

fn bequeath(store: &Store, mut heir: UnixStream) -> io::Result<()> {
    heir.set_write_timeout(Some(PATIENCE))?;
    heir.write_all(&[0])?;
    store.bequeath(&mut BufWriter::with_capacity(BUFFER, heir))
}

/// Tells the current generation of the unsafe requests that end here.
fn report(invalidations: &Receiver<Invalidation>, current: &Client) {
    while let Ok(first) = invalidations.recv() {
        let urls = std::iter::once(first).chain(invalidations.try_iter().take(100)).collect();
        let command = json!(ControlCommand::Invalidate { urls });
        let began = Instant::now();
        while matches!(current.command(command.clone()), Err(ClientError::Busy(_)))
            && began.elapsed() < LONGEST_WAIT
        {
            thread::sleep(Duration::from_millis(20));
        }
    }
}

const BUFFER: usize = 256 * 1024;
/// For one read or write.
const PATIENCE: Duration = Duration::from_secs(10);
const DISK_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(120);
