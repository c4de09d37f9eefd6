//! The process's file descriptors. The last few are kept for the control socket, the admin port, reloads and restarts.
//!
//! The kernel always gives out the lowest free number, so a new descriptor's number shows that at least so many are open.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
};

/// How many may be open before traffic gets no more.
pub fn limit() -> u64 {
    LIMIT.load(Relaxed)
}

/// Reads the rlimit again. Until the first call there is no limit.
pub fn follow_rlimit() {
    let rlimit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    LIMIT.store(rlimit - RESERVE.min(rlimit / 4), Relaxed);
}

/// Gives back a descriptor that has just been opened for traffic, unless it is one of the reserve.
#[inline]
pub fn admit<T: AsFd>(opened: T) -> io::Result<T> {
    let open = opened.as_fd().as_raw_fd() as u64;
    if is_near_limit(open) {
        ARE_SHORT.store(true, Relaxed);
    }
    if open < limit() { Ok(opened) } else { Err(Errno::MFILE.into()) }
}

/// Whether they are so few that whoever holds the most should get no more.
#[inline]
pub fn are_short() -> bool {
    ARE_SHORT.load(Relaxed)
}

/// Ends a shortage that is over. Returns whether half of what was left when it began is gone too.
pub fn review_shortage() -> bool {
    let open = are_short().then(count_open).flatten().unwrap_or(0);
    if are_short() && !is_near_limit(open) {
        ARE_SHORT.store(false, Relaxed);
    }
    open >= limit() - limit() / 16
}

pub fn count_open() -> Option<u64> {
    const FOLDER: &str = "/proc/self/fd";
    // Since Linux 6.2 its size is that count.
    let size = fs::metadata(FOLDER).ok()?.len();
    if size > 0 { Some(size) } else { Some(fs::read_dir(FOLDER).ok()?.count() as u64 - 1) }
}

#[inline]
fn is_near_limit(open: u64) -> bool {
    open >= limit() - limit() / 8
}

static LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);
static ARE_SHORT: AtomicBool = AtomicBool::new(false);

const RESERVE: u64 = 64;
