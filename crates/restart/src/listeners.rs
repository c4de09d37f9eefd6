//! Finds or binds the sockets of each listener.

mod ip;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::{fmt, io};

use rustix::fs::Mode;
use serde::{Deserialize, Serialize};
use socket2::SockRef;
use std::net::UdpSocket;

use crate::{Error, socket_file};

/// A place where the application wants to accept connections.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listener {
    /// Unique, but that a listener on UDP may share that of another. It is matched against systemd's `FileDescriptorName=`.
    pub name: String,
    /// Where it listens.
    pub address: Address,
    /// How many sockets it needs on a port, 1 by default. Several share the address by `SO_REUSEPORT`. A successor gets
    /// all that there are, even if it needs fewer, since closing one would reset the connections in its queue.
    /// A restart adds none on UDP, where that would move clients from one to another.
    pub sockets: usize,
    /// Whether its TCP socket speaks Multipath TCP. A restart cannot change that.
    pub multipath: bool,
    /// Whether every user may connect to its Unix socket, whatever the umask.
    pub is_open_to_all: bool,
}

impl Listener {
    /// Makes a listener from its name and address.
    pub fn new(name: impl Into<String>, address: Address) -> Self {
        Self { name: name.into(), address, sockets: 1, multipath: false, is_open_to_all: false }
    }

    fn has(&self, socket: &Held) -> bool {
        socket.label.name == self.name && socket.label.bound.is_udp() == self.address.is_udp()
    }

    fn cannot_bind(&self) -> impl FnOnce(io::Error) -> Error {
        |cause| Error::Bind { name: self.name.clone(), address: self.address.clone(), cause }
    }
}

/// Where a listener listens.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Address {
    /// `[::]` takes IPv4 too, unless another listener has `0.0.0.0` on the same port. With port 0 the kernel
    /// picks one, which stays with the listener's name across restarts.
    Tcp(SocketAddr),
    /// Likewise. With port 0, it takes the port of the TCP listener that has its name, if there is one.
    Udp(SocketAddr),
    /// The file's mode follows the umask. It stays behind after a stop, and the next start replaces it.
    Unix(PathBuf),
}

impl Address {
    /// Whether it takes datagrams, and no connections.
    pub fn is_udp(&self) -> bool {
        matches!(self, Self::Udp(_))
    }

    /// Whether the kernel is to pick its port.
    pub fn any_port(&self) -> bool {
        self.on_ip().is_some_and(|address| address.port() == 0)
    }

    fn on_ip(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) | Self::Udp(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }

    /// Another address, with the same one of TCP and UDP.
    fn moved_to(&self, address: SocketAddr) -> Self {
        if self.is_udp() { Self::Udp(address) } else { Self::Tcp(address) }
    }

    fn is_met_by(&self, bound: &Self) -> bool {
        match (self, bound) {
            (Self::Tcp(wanted), Self::Tcp(bound)) | (Self::Udp(wanted), Self::Udp(bound)) => {
                wanted.ip() == bound.ip() && (wanted.port() == 0 || wanted.port() == bound.port())
            }
            (Self::Unix(wanted), Self::Unix(bound)) => {
                let identity = |path| socket_file::identity(path).ok();
                wanted == bound || identity(wanted).is_some_and(|file| Some(file) == identity(bound))
            }
            _ => false,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Udp(address) => write!(formatter, "{address} (UDP)"),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

/// A listening socket, non-blocking and close-on-exec. Other generations share it: never shut it down.
#[derive(Debug)]
pub enum Socket {
    /// For [`Address::Tcp`].
    Tcp(TcpListener),
    /// For [`Address::Udp`].
    Udp(UdpSocket),
    /// For [`Address::Unix`].
    Unix(UnixListener),
}

/// A listening socket that is kept for the successor.
pub(crate) struct Held {
    pub(crate) label: Label,
    pub(crate) descriptor: OwnedFd,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Label {
    /// The listener's name, or systemd's until the socket is matched.
    pub(crate) name: String,
    pub(crate) bound: Address,
    /// The name that systemd gave it, if it came from there.
    pub(crate) systemd_name: Option<String>,
}

impl Held {
    pub(crate) fn duplicate(&self) -> io::Result<Socket> {
        let descriptor = self.descriptor.try_clone()?;
        Ok(match self.label.bound {
            Address::Tcp(_) => Socket::Tcp(descriptor.into()),
            Address::Udp(_) => Socket::Udp(descriptor.into()),
            Address::Unix(_) => Socket::Unix(descriptor.into()),
        })
    }
}

/// Returns at least one socket for each of `wanted`, inherited where possible. The rest are closed.
pub(crate) fn resolve(wanted: &[Listener], inherited: Vec<Held>) -> Result<Vec<Held>, Error> {
    check_distinct(wanted)?;
    let mut held = Vec::new();
    let mut unwanted = Vec::new();
    for mut socket in inherited {
        let owner = match &socket.label.systemd_name {
            Some(name) => match owner_of_systemd_socket(wanted, name, &socket.label.bound) {
                // A unit may offer HTTP/3 a socket that the config has no use for yet. It is kept for a later restart.
                Err(Error::UnmatchedSocket { .. }) if socket.label.bound.is_udp() => {
                    socket.label.name.clear();
                    held.push(socket);
                    continue;
                }
                owner => Some(owner?),
            },
            None => owner_of_own_socket(wanted, &socket),
        };
        match owner {
            Some(listener) => {
                socket.label.name.clone_from(&listener.name);
                held.push(socket);
            }
            None => unwanted.push(socket),
        }
    }
    for listener in wanted {
        if !held.iter().any(|socket| listener.has(socket)) {
            let sockets = bind(listener, wanted, &held, &unwanted).map_err(listener.cannot_bind())?;
            held.extend(sockets);
        }
    }
    Ok(held)
}

/// Checks `held` against what the listeners ask for, and binds the sockets that inherited ones are short of.
///
/// These do not listen yet: they would get connections at once, and lose them if the restart then failed.
pub(crate) fn reserve(wanted: &[Listener], held: &[Held]) -> Result<Vec<Held>, Error> {
    let mut reserved = Vec::new();
    for listener in wanted {
        let own: Vec<_> = held.iter().filter(|socket| listener.has(socket)).collect();
        reserved.extend(ip::reserve(listener, &own).map_err(listener.cannot_bind())?);
    }
    Ok(reserved)
}

fn check_distinct(wanted: &[Listener]) -> Result<(), Error> {
    for (index, second) in wanted.iter().enumerate() {
        for first in &wanted[..index] {
            if first.name == second.name && first.address.is_udp() == second.address.is_udp() {
                return Err(Error::DuplicateName { name: first.name.clone() });
            }
            if first.address == second.address && !first.address.any_port() {
                let Listener { name, address, .. } = first.clone();
                return Err(Error::DuplicateAddress { first: name, second: second.name.clone(), address });
            }
        }
    }
    Ok(())
}

fn owner_of_systemd_socket<'a>(
    wanted: &'a [Listener],
    name: &str,
    bound: &Address,
) -> Result<&'a Listener, Error> {
    if let Some(listener) =
        wanted.iter().find(|listener| listener.name == name && listener.address.is_udp() == bound.is_udp())
    {
        if listener.address.is_met_by(bound) {
            return Ok(listener);
        }
        let Listener { name, address, .. } = listener.clone();
        return Err(Error::AddressMismatch { name, wanted: address, found: bound.clone() });
    }
    // Without FileDescriptorName=, a socket is named after its unit.
    let unnamed = name.is_empty() || name == "unknown" || name.ends_with(".socket");
    at_address(wanted, bound)
        .filter(|_| unnamed)
        .ok_or_else(|| Error::UnmatchedSocket { name: name.to_owned(), address: bound.clone() })
}

/// The address comes before the name, so that a renamed listener keeps its queue.
fn owner_of_own_socket<'a>(wanted: &'a [Listener], socket: &Held) -> Option<&'a Listener> {
    let Label { name, bound, .. } = &socket.label;
    let by_name =
        || wanted.iter().find(|listener| listener.name == *name && listener.address.is_met_by(bound));
    let listener = at_address(wanted, bound).or_else(by_name)?;
    let only_v6 = only_v6(&listener.address, wanted);
    (only_v6.is_none() || only_v6 == SockRef::from(&socket.descriptor).only_v6().ok()).then_some(listener)
}

fn at_address<'a>(wanted: &'a [Listener], bound: &Address) -> Option<&'a Listener> {
    wanted.iter().find(|listener| !listener.address.any_port() && listener.address.is_met_by(bound))
}

/// For `[::]`, says whether IPv4 is left to another listener.
fn only_v6(address: &Address, wanted: &[Listener]) -> Option<bool> {
    let on_v6 = address.on_ip().filter(SocketAddr::is_ipv6)?;
    let twin = address.moved_to((Ipv4Addr::UNSPECIFIED, on_v6.port()).into());
    let has_twin = on_v6.port() != 0 && wanted.iter().any(|listener| listener.address == twin);
    on_v6.ip().is_unspecified().then_some(has_twin)
}

fn bind(listener: &Listener, wanted: &[Listener], held: &[Held], unwanted: &[Held]) -> io::Result<Vec<Held>> {
    let (descriptors, bound) = match &listener.address {
        Address::Tcp(address) | Address::Udp(address) => {
            let namesake = held.iter().find(|it| it.label.name == listener.name && address.port() == 0);
            let port = namesake.and_then(|it| it.label.bound.on_ip()).unwrap_or(*address).port();
            let sockets = ip::listen(
                listener,
                (address.ip(), port).into(),
                only_v6(&listener.address, wanted),
                unwanted,
            )?;
            let bound = listener.address.moved_to(ip::address_of(&sockets[0])?);
            (sockets.into_iter().map(OwnedFd::from).collect(), bound)
        }
        Address::Unix(path) => {
            let socket = socket_file::listen(path, Mode::from_raw_mode(0o777))?;
            if listener.is_open_to_all {
                rustix::fs::chmod(path, Mode::from_raw_mode(0o666))?;
            }
            (vec![socket.into()], listener.address.clone())
        }
    };
    let label = Label { name: listener.name.clone(), bound, systemd_name: None };
    Ok(descriptors.into_iter().map(|descriptor| Held { label: label.clone(), descriptor }).collect())
}

#[cfg(test)]
mod tests;
