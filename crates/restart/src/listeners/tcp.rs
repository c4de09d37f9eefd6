//! Makes TCP sockets, alone or in a `SO_REUSEPORT` group. The kernel numbers a group's sockets in the order in which
//! they began to listen, and every list of them here keeps that order.

use std::io;
use std::net::{SocketAddr, TcpListener};

use socket2::{Domain, Protocol, SockRef, Socket, Type};

use super::{Address, Held, Listener};
use crate::socket_file::BACKLOG;

/// Makes all the sockets of a listener that has inherited none.
pub(super) fn listen(
    listener: &Listener,
    address: SocketAddr,
    only_v6: Option<bool>,
    unwanted: &[Held],
) -> io::Result<Vec<TcpListener>> {
    let first = open(address, only_v6, listener.multipath)?;
    // A move such as 127.0.0.1:80 to 0.0.0.0:80 overlaps a socket that the predecessor still listens on. The
    // kernel allows that if both have SO_REUSEPORT, which is then cleared so that no stranger joins in.
    let overlapping: Vec<_> = unwanted
        .iter()
        .filter(|old| matches!(old.label.bound, Address::Tcp(bound) if bound.port() == address.port()))
        .map(|old| SockRef::from(&old.descriptor))
        .collect();
    let unshared: Vec<_> = overlapping.iter().filter(|old| !old.reuse_port().unwrap_or(false)).collect();
    let share = |on| unshared.iter().try_for_each(|old| old.set_reuse_port(on));
    share(true)?;
    let group = form_group(first, address, listener, !overlapping.is_empty());
    share(false)?;
    group
}

/// Unless it `overlaps`, the first socket binds without `SO_REUSEPORT`, so a port that is taken is still an error.
fn form_group(
    first: Socket,
    address: SocketAddr,
    listener: &Listener,
    overlaps: bool,
) -> io::Result<Vec<TcpListener>> {
    if overlaps {
        first.set_reuse_port(true)?;
    }
    first.bind(&address.into())?;
    first.listen(BACKLOG)?;
    if overlaps {
        first.set_reuse_port(false)?;
    }
    let others = (1..listener.sockets).map(|_| {
        let socket = join(&first)?;
        socket.listen(BACKLOG).map(|()| socket)
    });
    let others = others.collect::<io::Result<Vec<_>>>()?;
    Ok([first].into_iter().chain(others).map(TcpListener::from).collect())
}

/// Binds what `own` lacks for `listener`, or says why those sockets cannot be what it asks for.
pub(super) fn reserve(listener: &Listener, own: &[&Held]) -> io::Result<Vec<Held>> {
    let Some(Held { label, descriptor }) = own.first().filter(|it| matches!(it.label.bound, Address::Tcp(_)))
    else {
        return Ok(Vec::new());
    };
    let first = SockRef::from(descriptor);
    let refusal = match (label.systemd_name.is_some(), is_multipath(&first)) {
        (true, _) if listener.sockets > 1 => {
            "SO_REUSEPORT needs sockets of our own, and this one is systemd's; take it out of its unit"
        }
        (true, false) if listener.multipath => {
            "systemd's socket does not speak Multipath TCP; give its unit SocketProtocol=mptcp"
        }
        (false, is_multipath) if is_multipath != listener.multipath => {
            "a restart keeps the socket, and cannot turn Multipath TCP on or off; stop and start instead"
        }
        _ => {
            let bind = |_| Ok(Held { label: label.clone(), descriptor: join(&first)?.into() });
            return (own.len()..listener.sockets).map(bind).collect();
        }
    };
    Err(io::Error::other(refusal))
}

/// Binds another socket to the address of `first`.
fn join(first: &Socket) -> io::Result<Socket> {
    let address = first.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
    let only_v6 = address.is_ipv6().then(|| first.only_v6()).transpose()?;
    let socket = open(address, only_v6, is_multipath(first))?;
    first.set_reuse_port(true)?;
    socket.set_reuse_port(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn open(address: SocketAddr, only_v6: Option<bool>, multipath: bool) -> io::Result<Socket> {
    let protocol = multipath.then_some(Protocol::MPTCP);
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), protocol) {
        Err(error) if multipath => {
            return Err(io::Error::other(format!("no Multipath TCP: {error}; see net.mptcp.enabled")));
        }
        socket => socket?,
    };
    socket.set_reuse_address(true)?;
    if let Some(only_v6) = only_v6 {
        socket.set_only_v6(only_v6)?;
    }
    Ok(socket)
}

fn is_multipath(socket: &Socket) -> bool {
    socket.protocol().is_ok_and(|protocol| protocol == Some(Protocol::MPTCP))
}
