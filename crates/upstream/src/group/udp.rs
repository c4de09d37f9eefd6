//! The socket on which one client's datagrams go to a server, and its answers come.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::fd::OwnedFd,
    sync::Arc,
};

use phasegate_budget::descriptors;

use super::{Member, Upstream, lease::Load};
use crate::Address;

/// It counts as load until it is dropped.
pub struct UdpLease {
    pub socket: Arc<OwnedFd>,
    /// `None` for a flow from before a restart, whose server has left the config.
    pub server: Option<Arc<Member>>,
    _load: Option<Load>,
}

impl UdpLease {
    pub fn open(upstream: &Upstream, server: Arc<Member>) -> io::Result<Self> {
        let Address::Tcp(address) = server.endpoint.address else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        let any: SocketAddr = if address.is_ipv4() {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        };
        let socket = descriptors::admit(UdpSocket::bind(any)?)?;
        socket.connect(address)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket: Arc::new(socket.into()), _load: Load::on(upstream, &server), server: Some(server) })
    }

    /// For a socket that the previous process has opened.
    pub fn adopt(upstream: &Upstream, socket: Arc<OwnedFd>) -> Self {
        let address = rustix::net::getpeername(&socket)
            .ok()
            .flatten()
            .and_then(|it| it.try_into().ok())
            .map(Address::Tcp);
        let server = upstream
            .members
            .load()
            .list
            .iter()
            .find(|it| Some(&it.endpoint.address) == address.as_ref())
            .cloned();
        Self { socket, _load: server.as_ref().and_then(|it| Load::on(upstream, it)), server }
    }
}
