//! Errors that come of this machine's limits.

use std::io;

use rustix::io::Errno;

/// Whether `error` says that this machine ran out of something, and so nothing about the peer.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
        || error.get_ref().is_some_and(|cause| cause.is::<OutOfPorts>())
}

/// No connection can be made from any of an upstream's source addresses.
#[derive(Debug, thiserror::Error)]
#[error("no address in source_addresses is usable and has a free port")]
pub struct OutOfPorts;
