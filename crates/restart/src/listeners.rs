//! Finds or binds the sockets of each listener.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::{fmt, io};

use rustix::fs::Mode;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Type};

use crate::{Error, socket_file};

/// A place where the application wants to accept connections.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listener {
    /// Unique, and matched against systemd's `FileDescriptorName=`.
    pub name: String,
    /// Where it listens.
    pub address: Address,
}

impl Listener {
    /// Makes a listener from its name and address.
    pub fn new(name: impl Into<String>, address: Address) -> Self {
        Self { name: name.into(), address }
    }
}

/// Where a listener listens.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Address {
    /// `[::]` takes IPv4 too, unless another listener has `0.0.0.0` on the same port. With port 0 the kernel
    /// picks one, which stays with the listener's name across restarts.
    Tcp(SocketAddr),
    /// The file's mode follows the umask. It stays behind after a stop, and the next start replaces it.
    Unix(PathBuf),
}

impl Address {
    fn any_port(&self) -> bool {
        matches!(self, Self::Tcp(address) if address.port() == 0)
    }

    fn is_met_by(&self, bound: &Self) -> bool {
        match (self, bound) {
            (Self::Tcp(wanted), Self::Tcp(bound)) => {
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
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

/// A listening socket, non-blocking and close-on-exec. Other generations share it: never shut it down.
#[derive(Debug)]
pub enum Socket {
    /// For [`Address::Tcp`].
    Tcp(TcpListener),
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
            Address::Unix(_) => Socket::Unix(descriptor.into()),
        })
    }
}

/// Returns at least one socket for each of `wanted`, inherited where possible. The rest are closed.
pub(crate) fn resolve(wanted: &[Listener], inherited: Vec<Held>) -> Result<Vec<Held>, Error> {
    check_distinct(wanted)?;
    let (mut held, mut unwanted) = (Vec::new(), Vec::new());
    for mut socket in inherited {
        let owner = match &socket.label.systemd_name {
            Some(name) => Some(owner_of_systemd_socket(wanted, name, &socket.label.bound)?),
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
        if !held.iter().any(|socket| socket.label.name == listener.name) {
            let Listener { name, address } = listener.clone();
            held.push(bind(listener, wanted, &unwanted).map_err(|cause| Error::Bind {
                name,
                address,
                cause,
            })?);
        }
    }
    Ok(held)
}

fn check_distinct(wanted: &[Listener]) -> Result<(), Error> {
    for (index, second) in wanted.iter().enumerate() {
        for first in &wanted[..index] {
            if first.name == second.name {
                return Err(Error::DuplicateName { name: first.name.clone() });
            }
            if first.address == second.address && !first.address.any_port() {
                let Listener { name, address } = first.clone();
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
    if let Some(listener) = wanted.iter().find(|listener| listener.name == name) {
        if listener.address.is_met_by(bound) {
            return Ok(listener);
        }
        let Listener { name, address } = listener.clone();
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
    let Address::Tcp(address @ SocketAddr::V6(_)) = address else { return None };
    let twin = Address::Tcp((Ipv4Addr::UNSPECIFIED, address.port()).into());
    let has_twin = address.port() != 0 && wanted.iter().any(|listener| listener.address == twin);
    address.ip().is_unspecified().then_some(has_twin)
}

fn bind(listener: &Listener, wanted: &[Listener], unwanted: &[Held]) -> io::Result<Held> {
    let (descriptor, bound) = match &listener.address {
        Address::Tcp(address) => {
            let socket = bind_tcp(*address, only_v6(&listener.address, wanted), unwanted)?;
            let bound = Address::Tcp(socket.local_addr()?);
            (socket.into(), bound)
        }
        Address::Unix(path) => {
            (socket_file::listen(path, Mode::from_raw_mode(0o777))?.into(), listener.address.clone())
        }
    };
    Ok(Held { label: Label { name: listener.name.clone(), bound, systemd_name: None }, descriptor })
}

fn bind_tcp(address: SocketAddr, only_v6: Option<bool>, unwanted: &[Held]) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if let Some(only_v6) = only_v6 {
        socket.set_only_v6(only_v6)?;
    }
    // A move such as 127.0.0.1:80 to 0.0.0.0:80 overlaps a socket that the predecessor still listens on. The
    // kernel allows that if both have SO_REUSEPORT, which is then cleared so that no stranger joins in.
    let mut sharing: Vec<_> = unwanted
        .iter()
        .filter(|old| matches!(old.label.bound, Address::Tcp(bound) if bound.port() == address.port()))
        .map(|old| SockRef::from(&old.descriptor))
        .collect();
    if !sharing.is_empty() {
        sharing.push(SockRef::from(&socket));
    }
    let share = |on| sharing.iter().try_for_each(|socket| socket.set_reuse_port(on));
    share(true)?;
    let listening = socket.bind(&address.into()).and_then(|()| socket.listen(socket_file::BACKLOG));
    share(false)?;
    listening.map(|()| socket.into())
}

#[cfg(test)]
mod tests;
