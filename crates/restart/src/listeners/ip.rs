//! Makes TCP and UDP sockets, alone or in a `SO_REUSEPORT` group. The kernel numbers a group's sockets in the order in which
//! they began to listen, and every list of them here keeps that order.

use std::io;
use std::net::SocketAddr;

use socket2::{Domain, Protocol, SockRef, Socket, Type};

use super::{Address, Held, Listener};
use crate::socket_file::BACKLOG;

/// Makes all the sockets of a listener that has inherited none.
pub(super) fn listen(
    listener: &Listener,
    address: SocketAddr,
    only_v6: Option<bool>,
    unwanted: &[Held],
) -> io::Result<Vec<Socket>> {
    let kind = if listener.address.is_udp() { Type::DGRAM } else { Type::STREAM };
    let first = open(address, kind, only_v6, listener.multipath)?;
    // A move such as 127.0.0.1:80 to 0.0.0.0:80 overlaps a socket that the predecessor still listens on. The
    // kernel allows that if both have SO_REUSEPORT, which is then cleared so that no stranger joins in.
    let overlapping: Vec<_> = unwanted
        .iter()
        .filter(|old| old.label.bound.is_udp() == listener.address.is_udp())
        .filter(|old| old.label.bound.on_ip().is_some_and(|bound| bound.port() == address.port()))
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
) -> io::Result<Vec<Socket>> {
    let listen = |socket: &Socket| if listener.address.is_udp() { Ok(()) } else { socket.listen(BACKLOG) };
    if overlaps {
        first.set_reuse_port(true)?;
    }
    first.bind(&address.into())?;
    listen(&first)?;
    if overlaps {
        first.set_reuse_port(false)?;
    }
    let others = (1..listener.sockets).map(|_| {
        let socket = join(&first)?;
        listen(&socket).map(|()| socket)
    });
    let others = others.collect::<io::Result<Vec<_>>>()?;
    Ok([first].into_iter().chain(others).collect())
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
    let address = address_of(first)?;
    let only_v6 = address.is_ipv6().then(|| first.only_v6()).transpose()?;
    let socket = open(address, first.r#type()?, only_v6, is_multipath(first))?;
    first.set_reuse_port(true)?;
    socket.set_reuse_port(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

pub(super) fn address_of(socket: &Socket) -> io::Result<SocketAddr> {
    Ok(socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?)
}

fn open(address: SocketAddr, kind: Type, only_v6: Option<bool>, multipath: bool) -> io::Result<Socket> {
    let protocol = multipath.then_some(Protocol::MPTCP);
    let socket = match Socket::new(Domain::for_address(address), kind.nonblocking(), protocol) {
        Err(error) if multipath => {
            return Err(io::Error::other(format!("no Multipath TCP: {error}; see net.mptcp.enabled")));
        }
        socket => socket?,
    };
    // On UDP it would let a second process take the port.
    socket.set_reuse_address(kind == Type::STREAM)?;
    if let Some(only_v6) = only_v6 {
        socket.set_only_v6(only_v6)?;
    }
    Ok(socket)
}

fn is_multipath(socket: &Socket) -> bool {
    socket.protocol().is_ok_and(|protocol| protocol == Some(Protocol::MPTCP))
}
