//! Sends each line of a log as one datagram.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket},
    os::unix::net::UnixDatagram,
    path::PathBuf,
    time::Duration,
};

/// It is not connected, so the server may start late, or start again.
pub(super) enum Syslog {
    Udp(UdpSocket, SocketAddr),
    Unix(UnixDatagram, PathBuf),
}

impl Syslog {
    /// `server` is `HOST:PORT` or `unix:PATH`.
    pub(super) fn open(server: &str) -> io::Result<Self> {
        if let Some(path) = server.strip_prefix("unix:") {
            let socket = UnixDatagram::unbound()?;
            // Its queue is short, so a burst must wait for the server. The other logs must not wait long for one that hangs.
            socket.set_write_timeout(Some(Duration::from_millis(100)))?;
            return Ok(Self::Unix(socket, path.into()));
        }
        let address = server.to_socket_addrs()?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let own: SocketAddr = if address.is_ipv4() {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        };
        Ok(Self::Udp(UdpSocket::bind(own)?, address))
    }

    /// After an error, `lines` is what was not sent.
    pub(super) fn send_lines(&self, lines: &mut &[u8]) -> io::Result<()> {
        while let Some(end) = lines.iter().position(|&byte| byte == b'\n') {
            let line = &lines[..end.min(MAX_MESSAGE)];
            match self {
                Self::Udp(socket, address) => socket.send_to(line, address)?,
                Self::Unix(socket, path) => socket.send_to(line, path)?,
            };
            *lines = &lines[end + 1..];
        }
        Ok(())
    }
}

const MAX_MESSAGE: usize = 32 * 1024;
