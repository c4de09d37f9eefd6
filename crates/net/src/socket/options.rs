//! Socket options. TCP's buffer sizes are not among them: setting one turns the kernel's own sizing off.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
    time::Duration,
};

use libc::{c_int, sock_filter, sock_fprog, socklen_t};

/// Sends small writes at once, and has the kernel find peers that vanished from a silent connection within two
/// minutes. Accepted sockets inherit both from their listener.
pub fn tune(socket: socket2::SockRef<'_>) -> io::Result<()> {
    let probes = socket2::TcpKeepalive::new().with_time(Duration::from_secs(60));
    socket.set_tcp_keepalive(&probes.with_interval(Duration::from_secs(10)).with_retries(6))?;
    socket.set_tcp_nodelay(true)
}

/// Has acknowledgements wait for data that they can ride on, or go at once as they do on a new connection.
pub fn hold_acknowledgements(socket: impl AsFd, holds: bool) {
    // Either way costs only time.
    _ = set(socket, libc::IPPROTO_TCP, libc::TCP_QUICKACK, &c_int::from(!holds));
}

/// Has `connect` choose the port, and not `bind`, so that one port can serve many destinations.
pub fn defer_port_choice(socket: impl AsFd) -> io::Result<()> {
    set::<c_int>(socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, &1)
}

/// Lets the kernel cut a large datagram into fragments, which QUIC forbids.
pub(super) fn allow_fragments(socket: impl AsFd) {
    // A socket has only the options of its own family.
    _ = set(&socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, &libc::IP_PMTUDISC_WANT);
    _ = set(&socket, libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, &libc::IPV6_PMTUDISC_WANT);
    _ = set::<c_int>(&socket, libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG, &0);
}

/// Has `program` choose among the sockets of a `SO_REUSEPORT` group. Without one, a hash of the addresses does.
pub fn choose_sockets_by(socket: impl AsFd, program: Option<&[sock_filter]>) -> io::Result<()> {
    let Some(program) = program else {
        // It fails where there is no program.
        _ = set::<c_int>(socket, libc::SOL_SOCKET, libc::SO_DETACH_REUSEPORT_BPF, &0);
        return Ok(());
    };
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = sock_fprog { len, filter: program.as_ptr().cast_mut() };
    set(socket, libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
}

/// The length of a listening socket's queue. `None` if it is empty, or if the kernel does not tell.
#[expect(unsafe_code)]
pub fn waiting_connections(socket: impl AsFd) -> Option<u32> {
    let socket = socket.as_fd().as_raw_fd();
    let mut length = size_of::<libc::tcp_info>() as socklen_t;
    // SAFETY: the struct holds only integers, and the kernel writes at most `length` bytes to it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut length);
        info
    };
    // For a listener, this field is the queue's length.
    Some(info.tcpi_unacked).filter(|&count| count > 0)
}

#[expect(unsafe_code)]
fn set<T>(socket: impl AsFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let socket = socket.as_fd().as_raw_fd();
    let value = std::ptr::from_ref(value).cast();
    // SAFETY: for the options above, the kernel only copies `value` and what it points to.
    match unsafe { libc::setsockopt(socket, level, name, value, size_of::<T>() as socklen_t) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
