//! The process's file descriptors. The last few are kept for the control socket, the admin port, reloads and restarts.
//!
//! The kernel always gives out the lowest free number, so a new descriptor's number is a count of those that are open.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use rustix::{
    io::{Errno, fcntl_dupfd_cloexec},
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
        MAY_BE_SHORT.store(true, Relaxed);
    }
    if open < limit() { Ok(opened) } else { Err(Errno::MFILE.into()) }
}

/// Whether they are so few that whoever holds the most should get no more.
#[inline]
pub fn are_short() -> bool {
    MAY_BE_SHORT.load(Relaxed) && are_still_short()
}

/// Whether half of what was left when they became short is gone too.
pub fn are_nearly_gone() -> bool {
    MAY_BE_SHORT.load(Relaxed) && count_open() >= limit() - limit() / 16
}

#[cold]
fn are_still_short() -> bool {
    let are_short = is_near_limit(count_open());
    MAY_BE_SHORT.store(are_short, Relaxed);
    are_short
}

/// At least so many are open.
fn count_open() -> u64 {
    fcntl_dupfd_cloexec(rustix::stdio::stderr(), 0).map_or(u64::MAX, |next| next.as_raw_fd() as u64)
}

#[inline]
fn is_near_limit(open: u64) -> bool {
    open >= limit() - limit() / 8
}

static LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);
static MAY_BE_SHORT: AtomicBool = AtomicBool::new(false);

const RESERVE: u64 = 64;
