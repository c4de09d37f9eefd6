//! `phasegate give-sockets`, the way back to NGINX. It passes the sockets as NGINX does to its own new binary.

use std::{
    fs, io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use phasegate_restart::listening_sockets;
use rustix::io::{FdFlags, fcntl_setfd};

use super::{Failure, control::client, print};

pub(super) fn run(file: &Path, command: &[String]) -> Result<u8, Failure> {
    let pid = client(file)?.status()?.pid;
    let sockets = listening_sockets(pid).map_err(|error| {
        Failure::unable(format!("cannot copy the sockets of pid {pid}: {error}; it takes root"))
    })?;
    let mut numbers = String::new();
    for (_, socket) in &sockets {
        fcntl_setfd(socket, FdFlags::empty()).map_err(Failure::unable)?;
        numbers += &format!("{};", socket.as_raw_fd());
    }
    let (program, args) = command.split_first().ok_or_else(|| Failure::unable("name NGINX's command"))?;
    let mut nginx = Command::new(program);
    // Given sockets, NGINX takes itself for a daemon already.
    nginx.args(args).env("NGINX", numbers).process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
    let started = nginx.spawn().and_then(wait_until_serving);
    let pid = started.map_err(|error| Failure::wrong(format!("{program}: {error}; Phasegate serves on")))?;
    print(format!("NGINX serves beside Phasegate, as pid {pid}; you can stop Phasegate now\n"))
}

/// NGINX renames itself once it has loaded its config.
fn wait_until_serving(mut nginx: Child) -> io::Result<u32> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(status) = nginx.try_wait()? {
            return Err(io::Error::other(format!("it ended with {status}")));
        }
        if fs::read(format!("/proc/{}/cmdline", nginx.id()))?.starts_with(b"nginx: master process") {
            return Ok(nginx.id());
        }
        thread::sleep(Duration::from_millis(10));
    }
    Err(io::Error::other(format!("pid {} has not become a master process within {PATIENCE:?}", nginx.id())))
}

const PATIENCE: Duration = Duration::from_secs(120);
