//! Why a process cannot start serving.

use std::io;
use std::path::PathBuf;

use crate::Address;

/// Why a process cannot start serving. Print it to stderr and exit: in a restart, the caller gets that text.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error("two listeners are named {name:?}; rename one")]
    DuplicateName { name: String },
    #[error("listeners {first:?} and {second:?} both have the address {address}")]
    DuplicateAddress { first: String, second: String, address: Address },
    #[error("listener {name:?} cannot listen on {address}: {cause}")]
    Bind { name: String, address: Address, cause: io::Error },
    #[error(
        "systemd's socket {name:?} on {address} matches no listener; \
         add a listener of that name, or take the socket out of its unit"
    )]
    UnmatchedSocket { name: String, address: Address },
    #[error(
        "listener {name:?} has the address {wanted}, but systemd's socket is on {found}; make them agree"
    )]
    AddressMismatch { name: String, wanted: Address, found: Address },
    #[error(
        "cannot use systemd's socket {name:?}: {cause}; the unit needs ListenStream= or ListenDatagram=, and Accept=no"
    )]
    UnusableSocket { name: String, cause: io::Error },
    #[error("cannot take the sockets of the process in {}: {cause}; that needs root, or CAP_SYS_PTRACE", pid_file.display())]
    Foreign { pid_file: PathBuf, cause: io::Error },
    #[error("cannot open the control socket {}: {cause}", path.display())]
    Control { path: PathBuf, cause: io::Error },
    #[error("a restart cannot move the control socket to {}; stop and start instead", path.display())]
    ControlMoved { path: PathBuf },
    #[error("cannot take over from the previous process: {0}")]
    Predecessor(io::Error),
    #[error("cannot import the previous process's state: {0}")]
    Import(String),
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
}

impl Error {
    pub(crate) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }
}
