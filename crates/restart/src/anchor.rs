//! Keeps the first pid alive for a container, a shell or a supervisor that watches it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, pidfd_send_signal};
use tokio::time::Instant;

use crate::signals::Incoming;
use crate::{child, systemd};

/// What is left to do once the application has drained.
#[must_use = "the first process of a container must stay until `code` returns"]
pub struct Exit {
    pub(crate) anchor: Option<Anchor>,
    pub(crate) incoming: Incoming,
}

impl Exit {
    /// Returns the code to exit with: 0 at once, except in an anchor that has been replaced. That one waits
    /// for the last generation and takes its code, so drop the application and end its threads first.
    pub async fn code(mut self) -> u8 {
        let Some(mut anchor) = self.anchor else { return 0 };
        anchor.listen();
        if anchor.current.is_none() {
            return 0;
        }
        #[cfg(target_env = "gnu")]
        #[expect(unsafe_code)]
        // SAFETY: it takes no pointer, and only gives free memory back to the kernel.
        unsafe {
            libc::malloc_trim(0);
        }
        loop {
            if let Some(code) = anchor.reap().filter(|_| anchor.members.is_empty()) {
                return code;
            }
            if let Ok(signal) = tokio::time::timeout(Duration::from_secs(1), self.incoming.next()).await {
                anchor.forward(signal);
            }
        }
    }
}

/// The first process's knowledge of the later ones, which are all its children.
pub(crate) struct Anchor {
    announcements: UnixStream,
    members: Vec<Member>,
    /// `None` while it is this process.
    current: Option<u32>,
    stop_forwarded: bool,
    /// The current generation's exit code, and when it was seen.
    outcome: Option<(u8, Instant)>,
    stop_timeout: Duration,
}

struct Member {
    pid: u32,
    /// `None` if it was gone before it was heard of.
    pidfd: Option<OwnedFd>,
    code: Option<u8>,
}

impl Anchor {
    /// Says whether something takes the end of this pid for the end of the service.
    pub(crate) fn is_needed() -> bool {
        let in_foreground = File::open("/dev/tty").is_ok_and(|terminal| in_foreground(&terminal));
        let under_container_init = rustix::process::getppid() == Some(Pid::INIT)
            && std::fs::read_to_string("/proc/1/comm")
                .is_ok_and(|name| CONTAINER_INITS.contains(&name.trim()));
        std::process::id() == 1 || in_foreground || under_container_init || systemd::watches_first_pid()
    }

    /// Returns the anchor, and the descriptor of its [`Link`].
    pub(crate) fn new(stop_timeout: Duration) -> io::Result<(Self, OwnedFd)> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let (announcements, link) = UnixStream::pair()?;
        announcements.set_nonblocking(true)?;
        let members = Vec::new();
        let anchor = Self {
            announcements,
            members,
            current: None,
            stop_forwarded: false,
            outcome: None,
            stop_timeout,
        };
        Ok((anchor, link.into()))
    }

    pub(crate) fn forward(&mut self, signal: Signal) {
        if signal == Signal::CHILD {
            return;
        }
        self.listen();
        self.stop_forwarded |= signal == Signal::TERM || signal == Signal::INT;
        self.members
            .iter()
            .filter(|member| Some(member.pid) == self.current)
            .for_each(|member| member.send(signal));
    }

    /// Reaps every child that has exited. Returns the current generation's exit code once it has one; the
    /// draining ones are then stopped, since nothing serves and the supervisor should learn of it.
    pub(crate) fn reap(&mut self) -> Option<u8> {
        self.listen();
        // A wrapper script may be a member's parent, and then only the pidfd tells of its end.
        for member in &mut self.members {
            if member.pidfd.as_ref().is_none_or(child::has_exited) {
                member.code = Some(1);
            }
        }
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if let Some(member) = self.members.iter_mut().find(|member| member.pid == pid.as_raw_pid() as u32)
            {
                member.code = Some(child::shell_code(status.as_raw()));
            }
        }
        // One of those may have named its successor just before it exited.
        self.listen();
        let current = self.members.iter().find(|member| Some(member.pid) == self.current);
        if let Some(code) = current.and_then(|member| member.code) {
            self.outcome = Some((code, Instant::now()));
            self.members.iter().for_each(|member| member.send(Signal::TERM));
        }
        self.members.retain(|member| member.code.is_none());

        let (code, since) = self.outcome?;
        if since.elapsed() > self.stop_timeout.saturating_add(crate::process::STOP_GRACE) {
            self.members.iter().for_each(|member| member.send(Signal::KILL));
        }
        Some(code)
    }

    fn listen(&mut self) {
        let mut bytes = [0; 4];
        while self.announcements.read_exact(&mut bytes).is_ok() {
            let pid = u32::from_ne_bytes(bytes);
            self.current = (pid != std::process::id()).then_some(pid);
            self.members.retain(|member| member.pid != pid);
            if self.current.is_some() {
                let member = Member { pid, pidfd: child::pidfd(pid).ok(), code: None };
                // The stop may have reached its predecessor a moment too late to be passed on.
                if self.stop_forwarded {
                    member.send(Signal::TERM);
                }
                self.members.push(member);
            }
        }
    }
}

impl Member {
    fn send(&self, signal: Signal) {
        if let Some(pidfd) = &self.pidfd {
            let _ = pidfd_send_signal(pidfd, signal);
        }
    }
}

/// Both groups read as 0 when they belong to another pid namespace, which rustix's `Pid` cannot hold.
#[expect(unsafe_code)]
fn in_foreground(terminal: &File) -> bool {
    // SAFETY: neither call takes a pointer, and the descriptor is open.
    unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() }
}

/// Every generation's line to the anchor.
pub(crate) struct Link(tokio::net::UnixStream);

impl Link {
    pub(crate) fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let stream = UnixStream::from(descriptor);
        stream.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(stream).map(Self)
    }

    /// Names the current generation. Four bytes are written whole or not at all.
    pub(crate) async fn announce(&self, pid: u32) {
        let write = || Ok(rustix::io::write(&self.0, &pid.to_ne_bytes())?);
        let _ = self.0.async_io(tokio::io::Interest::WRITABLE, write).await;
    }

    /// Waits for the anchor to die, which is the only thing that makes the link readable.
    pub(crate) async fn broken(&self) {
        let read = || Ok(rustix::io::read(&self.0, &mut [0])?);
        let _ = self.0.async_io(tokio::io::Interest::READABLE, read).await;
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Programs that run as PID 1 and exit when their one child does.
const CONTAINER_INITS: [&str; 5] = ["catatonit", "docker-init", "dumb-init", "podman-init", "tini"];
