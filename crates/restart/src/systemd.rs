//! Socket activation and sd-notify. Without systemd, all of it does nothing.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::{ffi::OsStrExt, net::UnixDatagram};
use std::process::Command;
use std::time::Duration;

use crate::foreign;
use listenfd::ListenFd;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, sendmsg_addr};
use sd_notify::NotifyState;
use socket2::SockRef;
use tokio::io::AsyncReadExt;

use crate::listeners::{Held, Label};
use crate::{Address, Error};

/// Takes the sockets that systemd passed to this process. A second call finds none.
pub(crate) fn sockets() -> Result<Vec<Held>, Error> {
    // listenfd would also take descriptors that are addressed to no process.
    if !is_own_pid("LISTEN_PID") {
        return Ok(Vec::new());
    }
    let mut passed = ListenFd::from_env();
    let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
    let names = names.split_terminator(':').chain(std::iter::repeat("unknown")).map(String::from);
    (0..passed.len())
        .zip(names)
        .map(|(index, name)| match take(&mut passed, index) {
            Ok((descriptor, bound)) => {
                Ok(Held { label: Label { systemd_name: Some(name.clone()), name, bound }, descriptor })
            }
            Err(cause) => Err(Error::UnusableSocket { name, cause }),
        })
        .collect()
}

fn take(passed: &mut ListenFd, index: usize) -> io::Result<(OwnedFd, Address)> {
    let taken = (passed.take_tcp_listener(index).map(|it| it.map(OwnedFd::from)))
        .or_else(|_| passed.take_udp_socket(index).map(|it| it.map(OwnedFd::from)))
        .or_else(|_| passed.take_unix_listener(index).map(|it| it.map(OwnedFd::from)));
    let unusable =
        || io::Error::other("it is neither a listening stream socket with a port or a path, nor on UDP");
    let descriptor = taken.ok().flatten().ok_or_else(unusable)?;
    let bound = foreign::address_of(&descriptor).ok_or_else(unusable)?;
    SockRef::from(&descriptor).set_nonblocking(true)?;
    Ok((descriptor, bound))
}

/// A failure is dropped: systemd acts on a missing message by itself, and serving on is the best answer.
pub(crate) fn notify(state: NotifyState<'_>) {
    let _ = send(state, &[]);
}

/// sd-notify's own functions take the name of an abstract socket, which starts with `@`, for a path.
fn send(state: NotifyState<'_>, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let Some(written) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match written.as_bytes() {
        [b'@', name @ ..] => SocketAddrUnix::new_abstract_name(name),
        path => SocketAddrUnix::new(path),
    };
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let line = format!("{state}\n");
    let message = [IoSlice::new(line.as_bytes())];
    sendmsg_addr(UnixDatagram::unbound()?, &address?, &message, &mut control, SendFlags::empty())?;
    Ok(())
}

/// Names the main process, and waits until systemd has acted on that.
///
/// systemd ignores a pid that is dead by the time it reads the message, and would go on watching this one.
/// After the wait, either systemd watches the new process or its death is there for the caller to see.
pub(crate) async fn name_main_process(pid: u32) {
    notify(NotifyState::MainPid(pid));
    let barrier = async {
        let (closer, mut closed) = tokio::net::unix::pipe::pipe()?;
        send(NotifyState::Custom("BARRIER=1"), &[closer.as_fd()])?;
        drop(closer);
        closed.read(&mut [0]).await
    };
    let _ = tokio::time::timeout(BARRIER_TIMEOUT, barrier).await;
}

/// Takes out of a child's environment what is addressed to this pid alone.
pub(crate) fn pass_on(command: &mut Command) {
    for name in ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES", "WATCHDOG_PID"] {
        command.env_remove(name);
    }
    // Without WATCHDOG_PID the interval holds for any process, so it passes on only if it was ours.
    if sd_notify::watchdog_enabled().is_none() {
        command.env_remove("WATCHDOG_USEC");
    }
}

/// Says whether systemd runs this process in a unit that cannot be told of a new main pid.
pub(crate) fn watches_first_pid() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_none() && is_own_pid("SYSTEMD_EXEC_PID")
}

fn is_own_pid(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|pid| pid == std::process::id().to_string())
}

const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);
