//! Runs the new binary under a keeper process.
//!
//! systemd sees only the exits of its own children, and a draining parent would stand in the way for hours.
//! So a short-lived keeper stands between the two generations. While it lives, it passes on the child's exit
//! status, and kills the child if told to or if the old process dies. Killing the keeper sets the child free:
//! the kernel gives it to the nearest subreaper, which is systemd or the anchor.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::ptr;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A process in a session of its own. Dropping this kills its whole group, unless it was released.
pub(crate) struct Child {
    keeper: std::process::Child,
    pidfd: AsyncFd<OwnedFd>,
}

impl Child {
    /// Takes the command by value, so that this process's copies of the child's pipes get closed.
    pub(crate) fn spawn(mut command: Command) -> io::Result<Self> {
        let parent = rustix::process::getpid().as_raw_pid();
        let heaps = heaps();
        #[expect(unsafe_code)]
        // SAFETY: this is the place between fork and exec that `fork_keeper` asks for.
        unsafe {
            command.pre_exec(move || fork_keeper(parent, &heaps));
        }
        let mut keeper = command.spawn()?;
        match pidfd(keeper.id()).and_then(watch) {
            Ok(pidfd) => Ok(Self { keeper, pidfd }),
            Err(error) => {
                let _ = rustix::process::kill_process(Pid::from_child(&keeper), Signal::TERM);
                let _ = keeper.wait();
                Err(error)
            }
        }
    }

    /// Waits for the exit. As in a shell, death by a signal is the code 128 plus its number.
    pub(crate) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.pidfd.readable().await?.retain_ready();
        self.keeper.wait()
    }

    /// Kills the process and reaps it. One that is stuck in the kernel is not waited for.
    pub(crate) async fn kill(&mut self) {
        let _ = pidfd_send_signal(self.pidfd.get_ref(), Signal::TERM);
        let _ = tokio::time::timeout(KILL_TIMEOUT, self.wait()).await;
    }

    /// Lets the process outlive this one, and says whether it was still there to be released.
    pub(crate) async fn release(&mut self) -> io::Result<bool> {
        self.keeper.kill()?;
        Ok(self.wait().await?.signal() == Some(libc::SIGKILL))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = pidfd_send_signal(self.pidfd.get_ref(), Signal::TERM);
    }
}

#[expect(unsafe_code)]
fn watch(pidfd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }?)
}

/// Where the allocator's memory lies: glibc's heaps for threads, which start at multiples of 64 MiB, and then the main one.
/// They hold no stack, and none of the C library's own data.
fn heaps() -> Vec<Range<usize>> {
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let heap = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let (start, end) = words.first()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        match words[1..] {
            ["rw-p", _, _, _] if range.start % (64 << 20) == 0 => Some(range),
            [.., "[heap]"] => Some(range),
            _ => None,
        }
    };
    // A mapping may have come to lie at such an address by chance.
    let in_use = [ptr::from_ref(&mappings).addr(), OWN_TO_THREAD.with(|it| ptr::from_ref(it).addr())];
    let is_spare = |heap: &Range<usize>| !in_use.iter().any(|address| heap.contains(address));
    mappings.lines().rev().filter_map(heap).filter(is_spare).collect()
}

/// Forks. Returns in the child, which goes on to exec, while the calling process becomes the keeper.
///
/// # Safety
///
/// Call it only between fork and exec: the keeper closes every descriptor, empties the `heaps` and never returns.
#[expect(unsafe_code)]
unsafe fn fork_keeper(parent: libc::pid_t, heaps: &[Range<usize>]) -> io::Result<()> {
    // SAFETY: these are plain system calls that neither lock nor allocate, on zeroed C structs of this frame.
    unsafe {
        let [mut all, mut before, mut awaited]: [libc::sigset_t; 3] = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, &mut before);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM as libc::c_ulong);
        if libc::getppid() != parent {
            libc::_exit(1);
        }
        let child = libc::fork();
        if child < 0 {
            return Err(io::Error::last_os_error());
        }
        if child == 0 {
            libc::setsid();
            libc::sigprocmask(libc::SIG_SETMASK, &before, ptr::null_mut());
            return Ok(());
        }

        // A copy held here would keep a client's connection open. close_range came with Linux 5.9.
        if libc::syscall(libc::SYS_close_range, 0, libc::c_uint::MAX, 0) != 0 {
            let mut limit: libc::rlimit = std::mem::zeroed();
            libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
            for descriptor in 0..libc::c_int::try_from(limit.rlim_cur).unwrap_or(libc::c_int::MAX) {
                libc::close(descriptor);
            }
        }
        // Nor may it keep a copy of all that the old process frees or changes meanwhile. The list lies in the last of them.
        for heap in heaps {
            libc::madvise(heap.start as *mut libc::c_void, heap.len(), libc::MADV_DONTNEED);
        }
        libc::sigemptyset(&mut awaited);
        libc::sigaddset(&mut awaited, libc::SIGCHLD);
        libc::sigaddset(&mut awaited, libc::SIGTERM);
        while libc::sigwaitinfo(&awaited, ptr::null_mut()) != libc::SIGTERM {
            // The child stays unreaped, so that its pid still names its group below.
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
            if libc::waitid(libc::P_PID, child as libc::id_t, &mut info, options) != 0 || info.si_pid() != 0 {
                break;
            }
        }
        libc::kill(child, libc::SIGKILL);
        libc::kill(-child, libc::SIGKILL);
        let mut status = 0;
        libc::waitpid(child, &mut status, 0);
        libc::_exit(shell_code(status).into())
    }
}

/// Turns a wait status into an exit code, as a shell does.
pub(crate) fn shell_code(status: i32) -> u8 {
    (if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) }) as u8
}

pub(crate) fn pidfd(pid: u32) -> io::Result<OwnedFd> {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(rustix::process::pidfd_open(pid, PidfdFlags::empty())?)
}

pub(crate) fn has_exited(pidfd: &impl AsFd) -> bool {
    let at_once = Timespec { tv_sec: 0, tv_nsec: 0 };
    rustix::event::poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&at_once)) == Ok(1)
}

thread_local! {
    static OWN_TO_THREAD: u8 = const { 0 };
}

const KILL_TIMEOUT: Duration = Duration::from_secs(5);
