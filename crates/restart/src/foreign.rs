//! Shares listening sockets with a program that knows nothing of our restarts, such as NGINX. Both then accept from the same queues,
//! so either can stop without losing a connection.

use std::{fs, io, os::fd::OwnedFd, path::Path};

use rustix::process::{PidfdGetfdFlags, pidfd_getfd};
use socket2::{SockRef, Type};

use crate::{
    Address, Error, child,
    listeners::{Held, Label},
};

/// Copies of the sockets on which the process `pid` takes clients. It needs Linux 5.6, and the right to trace that process.
/// Unix sockets are left out, since NGINX removes the file of each one that it closes.
pub fn listening_sockets(pid: u32) -> io::Result<Vec<(Address, OwnedFd)>> {
    let process = child::pidfd(pid)?;
    let (mut found, mut inodes) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let Ok(number) = entry?.file_name().to_string_lossy().parse() else { continue };
        let socket = match pidfd_getfd(&process, number, PidfdGetfdFlags::empty()) {
            // It was closed meanwhile.
            Err(rustix::io::Errno::BADF) => continue,
            socket => socket?,
        };
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        if let Some(address) =
            address_of(&socket).filter(|it| !matches!(it, Address::Unix(_)) && !inodes.contains(&inode))
        {
            inodes.push(inode);
            found.push((address, socket));
        }
    }
    Ok(found)
}

/// Those of the process that `pid_file` names. There are none once that has ended.
pub(crate) fn sockets(pid_file: &Path) -> Result<Vec<Held>, Error> {
    let taken = fs::read_to_string(pid_file).and_then(|text| {
        listening_sockets(text.trim().parse().map_err(|_| io::Error::other("the file holds no process id"))?)
    });
    let held = |(bound, descriptor)| Held {
        label: Label { name: String::new(), bound, systemd_name: None },
        descriptor,
    };
    match taken {
        Ok(sockets) => Ok(sockets.into_iter().map(held).collect()),
        Err(error)
            if error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH) =>
        {
            Ok(Vec::new())
        }
        Err(cause) => Err(Error::Foreign { pid_file: pid_file.into(), cause }),
    }
}

/// `None` unless it is a socket that takes clients.
pub(crate) fn address_of(descriptor: &OwnedFd) -> Option<Address> {
    let socket = SockRef::from(descriptor);
    let address = socket.local_addr().ok()?;
    match (socket.r#type().ok()?, address.as_socket()) {
        (Type::DGRAM, Some(address)) if socket.peer_addr().is_err() => Some(Address::Udp(address)),
        _ if !socket.is_listener().ok()? => None,
        (_, Some(address)) => Some(Address::Tcp(address)),
        (_, None) => Some(Address::Unix(address.as_pathname()?.into())),
    }
}
