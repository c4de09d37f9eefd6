//! The listeners' sockets: their options, and which worker accepts from each.
//!
//! Generations share the sockets. So a listener's options are set whenever a process starts accepting, and a
//! restart that fails leaves the old ones in force. Connections inherit them, at no cost of their own.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use phasegate_config::Settings;
use phasegate_net::DatagramSocket;
use phasegate_net::{choose_sockets_by, tune};
use phasegate_proxy::Port;
use phasegate_proxy::{Dealing, ListenSocket};
use phasegate_restart::{Listener, Socket, Startup};
use phasegate_telemetry::log;
use socket2::{Domain, Protocol, SockRef, Type};

use crate::steering;

/// The sockets that workers accept from.
#[derive(Default)]
pub(crate) struct Sockets {
    groups: Vec<Group>,
    workers: usize,
    /// The sockets on UDP.
    pub(crate) ports: Vec<Arc<Port>>,
}

/// Those of one listener.
struct Group {
    sockets: Vec<Arc<ListenSocket>>,
    /// `None` for a Unix socket.
    options: Option<Options>,
}

struct Options {
    max_unsent: Option<u32>,
    /// Set where the kernel's hash would not do.
    program: Option<Vec<libc::sock_filter>>,
}

/// Each listener's name, with the address that it got.
type Addresses = Vec<(String, String)>;

impl Sockets {
    /// Also returns the admin port's sockets. `cpus` are those of pinned workers.
    pub(crate) fn take(
        startup: &mut Startup,
        settings: &Settings,
        cpus: Option<&Arc<[usize]>>,
    ) -> io::Result<(Self, Vec<Arc<ListenSocket>>, Addresses)> {
        let mut groups = Vec::new();
        let mut ports = Vec::new();
        let mut admin = Vec::new();
        let mut addresses = Vec::new();
        let cpus = cpus.filter(|_| settings.fixed.steer_by_cpu);
        for listener in &settings.fixed.sockets {
            let name = &listener.name;
            let refused = |error| io::Error::other(format!("listener {name:?} cannot be tuned: {error}"));
            if listener.address.is_udp() {
                let port = port(name, startup.take_sockets(listener), settings).map_err(refused)?;
                addresses.push((name.clone(), port.address.to_string()));
                ports.push(Arc::new(port));
                continue;
            }
            let prepared = startup.take_sockets(listener).into_iter().map(|socket| prepare(socket, listener));
            let (bound, sockets): (Vec<_>, _) = prepared.collect::<io::Result<_>>().map_err(refused)?;
            addresses.extend(bound.into_iter().map(|address| (name.clone(), address)));
            let group = Group::new(listener, sockets, settings, cpus);
            if name == Settings::ADMIN {
                admin = group.sockets;
                continue;
            }
            if startup.generation() == 1 { group.tune() } else { group.rehearse(listener) }
                .map_err(refused)?;
            groups.push(group);
        }
        addresses.dedup();
        Ok((Self { groups, ports, workers: settings.fixed.workers }, admin, addresses))
    }

    /// Returns every socket that listens, with the worker that should accept from it.
    pub(crate) fn tune_and_spread(&self) -> Vec<(usize, Arc<ListenSocket>)> {
        let mut spread = Vec::new();
        for group in &self.groups {
            if let Err(error) = group.tune() {
                log::error(format_args!("listener {:?} cannot be tuned: {error}", group.sockets[0].listener));
            }
            for (number, socket) in group.listening().enumerate() {
                let turn = if let Dealing::Keep = socket.dealing { number } else { spread.len() };
                spread.push((turn % self.workers, socket.clone()));
            }
        }
        spread
    }
}

impl Group {
    fn new(
        listener: &Listener,
        sockets: Vec<OwnedFd>,
        settings: &Settings,
        cpus: Option<&Arc<[usize]>>,
    ) -> Self {
        let fixed = &settings.fixed;
        let is_tcp = matches!(listener.address, phasegate_restart::Address::Tcp(_));
        let tuning = fixed.tuning.get(&listener.name).copied().unwrap_or_default();
        let dealing = match cpus {
            _ if tuning.reuse_port => Dealing::Keep,
            Some(cpus) if is_tcp => Dealing::ByCpu(cpus.clone()),
            _ => Dealing::LeastLoaded,
        };
        let needs_program =
            tuning.reuse_port && fixed.workers > 1 && (cpus.is_some() || sockets.len() > fixed.workers);
        let program = needs_program.then(|| steering::program(cpus.map_or(&[], |cpus| cpus), fixed.workers));
        let wrap = |socket| {
            Arc::new(ListenSocket {
                listener: listener.name.as_str().into(),
                socket,
                dealing: dealing.clone(),
            })
        };
        Self {
            sockets: sockets.into_iter().map(wrap).collect(),
            options: is_tcp.then_some(Options { max_unsent: tuning.max_unsent, program }),
        }
    }

    /// A socket that a restart adds does not listen until that restart is committed.
    fn listening(&self) -> impl Iterator<Item = &Arc<ListenSocket>> {
        self.sockets.iter().filter(|it| SockRef::from(&it.socket).is_listener().unwrap_or(true))
    }

    fn tune(&self) -> io::Result<()> {
        let Some(options) = &self.options else { return Ok(()) };
        self.sockets.iter().try_for_each(|it| options.limit_unsent(&it.socket))?;
        // There is no group before a second socket listens.
        self.listening().nth(1).map_or(Ok(()), |it| options.steer(&it.socket))
    }

    /// Tries the options on a socket of no use, so that a refusal fails the restart and changes nothing.
    fn rehearse(&self, listener: &Listener) -> io::Result<()> {
        let Some(options) = &self.options else { return Ok(()) };
        let socket =
            socket2::Socket::new(Domain::IPV4, Type::STREAM, listener.multipath.then_some(Protocol::MPTCP))?;
        options.limit_unsent(&socket)?;
        if options.program.is_some() {
            socket.set_reuse_port(true)?;
            options.steer(&socket)?;
        }
        Ok(())
    }
}

impl Options {
    fn limit_unsent(&self, socket: &impl AsFd) -> io::Result<()> {
        // Zero stands for the system's setting, and undoes what an earlier generation chose.
        match SockRef::from(socket).set_tcp_notsent_lowat(self.max_unsent.unwrap_or(0)) {
            Err(error) if self.max_unsent.is_some() => Err(io::Error::other(format!("max_unsent: {error}"))),
            _ => Ok(()),
        }
    }

    fn steer(&self, socket: &impl AsFd) -> io::Result<()> {
        choose_sockets_by(socket, self.program.as_deref())
            .map_err(|error| io::Error::other(format!("the program for reuse_port: {error}")))
    }
}

fn port(name: &str, sockets: Vec<Socket>, settings: &Settings) -> io::Result<Port> {
    let is_quic = settings.listener(name).is_some_and(|listener| listener.tcp.is_none());
    let sockets: Vec<_> = sockets
        .into_iter()
        .filter_map(|it| if let Socket::Udp(socket) = it { Some(socket) } else { None })
        .collect();
    let address = sockets.first().ok_or(io::ErrorKind::NotFound)?.local_addr()?;
    let sockets =
        sockets.into_iter().map(|socket| DatagramSocket::new(socket, !is_quic)).collect::<io::Result<_>>()?;
    Ok(Port { listener: name.into(), address, is_quic, sockets })
}

/// Sets what no config changes, and finds the port that the socket got.
fn prepare(socket: Socket, listener: &Listener) -> io::Result<(String, OwnedFd)> {
    match socket {
        Socket::Tcp(socket) => {
            tune((&socket).into())?;
            Ok((socket.local_addr()?.to_string(), socket.into()))
        }
        Socket::Unix(socket) => Ok((format!("unix:{}", listener.address), socket.into())),
        Socket::Udp(_) => Err(io::ErrorKind::InvalidInput.into()),
    }
}
