//! Unix sockets in the file system, at paths of any length.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use socket2::{Domain, SockAddr, Socket, Type};

/// Listens at `path`, non-blocking. Replaces a socket that nobody listens on, and nothing else.
pub(crate) fn listen(path: &Path, mode: Mode) -> io::Result<UnixListener> {
    let path = std::path::absolute(path)?;
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::Error::other("the path has no file name"));
    };
    // Held until the socket listens, or a second starter could take it for a stale one.
    let directory = lock(parent)?;
    remove_stale(&path)?;

    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    // The file is created with the socket's mode, so it is never more open than that.
    rustix::fs::fchmod(&socket, mode)?;
    if let Ok(address) = SockAddr::unix(&path) {
        socket.bind(&address)?;
    } else {
        let short = format!("/proc/self/fd/{}/{TEMPORARY_NAME}", directory.as_raw_fd());
        remove_stale(Path::new(&short))?;
        socket.bind(&SockAddr::unix(&short)?)?;
        rustix::fs::renameat(&directory, TEMPORARY_NAME, &directory, name)?;
    }
    socket.listen(BACKLOG)?;
    Ok(OwnedFd::from(socket).into())
}

fn lock(directory: &Path) -> io::Result<File> {
    let file = File::open(directory)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                return Err(io::Error::other("another process keeps its directory locked"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

fn remove_stale(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(error),
        Ok(metadata) if metadata.file_type().is_socket() => {}
        Ok(_) => {
            return Err(io::Error::new(ErrorKind::AlreadyExists, "a file that is not a socket is there"));
        }
    }
    let owner = match connect(path) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => return fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        Err(error) => return Err(error),
        // A process in another pid namespace has no pid in this one.
        Ok(stream) => tokio::net::UnixStream::from_std(stream)?.peer_cred()?.pid().filter(|&pid| pid > 0),
    };
    let owner = owner.map_or_else(|| "a running process".to_owned(), |pid| format!("pid {pid}"));
    Err(io::Error::new(ErrorKind::AddrInUse, format!("it is in use by {owner}")))
}

/// Connects without waiting: a full backlog gives `WouldBlock`. The stream is non-blocking.
pub(crate) fn connect(path: &Path) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    if let Ok(address) = SockAddr::unix(path) {
        socket.connect(&address)?;
    } else {
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        socket.connect(&SockAddr::unix(format!("/proc/self/fd/{}", file.as_raw_fd()))?)?;
    }
    Ok(OwnedFd::from(socket).into())
}

/// Returns the device and inode, which tell whether two spellings of a path are one file.
pub(crate) fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}

/// The kernel lowers this to `net.core.somaxconn`, which leaves the operator one setting to change.
pub(crate) const BACKLOG: i32 = i32::MAX;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const TEMPORARY_NAME: &str = ".phasegate-new.sock";
