//! From the start of the process until it serves.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::foreign;
use rustix::fs::Mode;
use sd_notify::NotifyState;

use crate::anchor::{Anchor, Link};
use crate::listeners::{self, Held};
use crate::process::Process;
use crate::signals::Incoming;
use crate::takeover::{Inheritance, Predecessor};
use crate::{Application, Error, Exit, Generations, Listener, Socket, socket_file, systemd};

/// A process that has its sockets and does not serve yet. Make one for each process.
pub struct Startup {
    options: Options,
    origin: Origin,
    sockets: Sockets,
    /// Bound, and to listen once this process is the current generation.
    reserved: Vec<Held>,
    untaken: Vec<(String, Socket)>,
    generations: Generations,
    incoming: Incoming,
}

/// How this process is reached, replaced and stopped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The control socket's path, of any length. Its directory must exist. A restart cannot change it.
    pub control: PathBuf,
    /// The arguments with which a new binary validates the config and exits with 0. Default: none.
    pub check_args: Vec<OsString>,
    /// The arguments with which a new binary serves. Default: those of this process.
    pub run_args: Vec<OsString>,
    /// The time for a whole restart, up to the commit. Default: 60 s, below systemd's 90 s for a reload.
    pub restart_timeout: Duration,
    /// The part of that time during which new connections may be kept waiting, while the state is moved.
    /// Default: 10 s, which most clients sit out.
    pub pause_timeout: Duration,
    /// The time for draining after SIGTERM or SIGINT; a second SIGINT cuts it short. An older generation
    /// that is still there 2 s later is killed. Default: 30 s, below systemd's 90 s for a stop.
    pub stop_timeout: Duration,
    /// Whether the first process stays until the last one ends. By default it does as PID 1, under a
    /// container's init, in the foreground of a terminal, and in a systemd unit without `Type=notify`.
    pub anchor: Option<bool>,
    /// The pid file of another program, whose sockets a fresh start shares where they fit a listener. Default: none.
    pub share_with: Option<PathBuf>,
}

/// The sockets that only the current generation holds.
pub(crate) struct Sockets {
    pub(crate) control: UnixListener,
    pub(crate) control_file: (u64, u64),
    pub(crate) listeners: Vec<Held>,
}

/// This process's place in its line.
pub(crate) struct Origin {
    pub(crate) generation: u64,
    pub(crate) binary: PathBuf,
    pub(crate) anchor: Option<Anchor>,
    pub(crate) link: Option<Link>,
    predecessor: Option<Predecessor>,
}

impl Options {
    /// Returns the defaults, with the control socket at `control`.
    pub fn new(control: impl Into<PathBuf>) -> Self {
        Self {
            control: control.into(),
            check_args: Vec::new(),
            run_args: std::env::args_os().skip(1).collect(),
            restart_timeout: Duration::from_secs(60),
            pause_timeout: Duration::from_secs(10),
            stop_timeout: Duration::from_secs(30),
            anchor: None,
            share_with: None,
        }
    }
}

impl Startup {
    /// Opens the control socket, and finds sockets for `listeners`: the predecessor's, systemd's, or new ones.
    ///
    /// Signals are caught from here on, and acted on in [`serve`](Self::serve).
    pub async fn new(mut options: Options, listeners: &[Listener]) -> Result<Self, Error> {
        let incoming = Incoming::install().map_err(Error::system("catch signals"))?;
        // A draining generation must still find the socket after a symlink on the way has been switched.
        options.control = pin(&options.control).map_err(|cause| control_error(&options, cause))?;
        let (origin, mut sockets) = match Predecessor::meet().await? {
            Some(inheritance) => inherit(&options, inheritance)?,
            None => begin(&options)?,
        };
        sockets.listeners = listeners::resolve(listeners, sockets.listeners)?;
        let reserved = listeners::reserve(listeners, &sockets.listeners)?;
        let all = sockets.listeners.iter().chain(&reserved);
        let copies = all.map(|held| Ok((held.label.name.clone(), held.duplicate()?)));
        let untaken = copies.collect::<Result<_, _>>().map_err(Error::system("duplicate a socket"))?;
        Ok(Self {
            options,
            origin,
            sockets,
            reserved,
            untaken,
            generations: Generations::default(),
            incoming,
        })
    }

    /// Takes the sockets of `listener`. Accept from each of them, since each has a queue of its own.
    /// Unless they are systemd's, they come in the order by which a `SO_REUSEPORT` program names them.
    pub fn take_sockets(&mut self, listener: &Listener) -> Vec<Socket> {
        let is_udp = listener.address.is_udp();
        self.untaken
            .extract_if(.., |(owner, socket)| {
                *owner == listener.name && matches!(socket, Socket::Udp(_)) == is_udp
            })
            .map(|(_, socket)| socket)
            .collect()
    }

    /// Returns this process's number: 1 on a fresh start, and one more with each restart.
    pub fn generation(&self) -> u64 {
        self.origin.generation
    }

    /// Returns the view of the draining generations, for metrics.
    pub fn generations(&self) -> Generations {
        self.generations.clone()
    }

    /// Declares the application healthy, serves until replaced or stopped, and returns once drained.
    ///
    /// An error means that this process never became the current generation.
    pub async fn serve(self, application: &impl Application) -> Result<Exit, Error> {
        let Self { options, mut origin, mut sockets, reserved, untaken, generations, mut incoming } = self;
        drop(untaken);
        let control = sockets.control.try_clone().and_then(tokio::net::UnixListener::from_std);
        let control = control.map_err(|cause| control_error(&options, cause))?;
        if let Some(predecessor) = origin.predecessor.take() {
            predecessor.take_over(application, &generations).await?;
            // SO_PEERCRED names whoever listened last, and a second starter quotes that pid.
            let _ = rustix::net::listen(&control, socket_file::BACKLOG);
            add(reserved, &mut sockets.listeners, application).await;
        } else {
            application.accept().await;
            systemd::notify(NotifyState::Ready);
        }
        let process = Process::new(application, options, origin, generations);
        process.run(sockets, control, &mut incoming).await;
        Ok(Exit { anchor: process.anchor.into_inner(), incoming })
    }
}

/// It is too late to fail. After an error the inherited sockets take all connections.
async fn add(reserved: Vec<Held>, listening: &mut Vec<Held>, application: &impl Application) {
    let before = listening.len();
    for socket in reserved {
        if let Err(error) = rustix::net::listen(&socket.descriptor, socket_file::BACKLOG) {
            application.log(&format!("listener {:?} cannot add a socket: {error}", socket.label.name));
            break;
        }
        listening.push(socket);
    }
    if listening.len() > before {
        application.sockets_added().await;
    }
}

fn begin(options: &Options) -> Result<(Origin, Sockets), Error> {
    let mut listeners = systemd::sockets()?;
    listeners.extend(options.share_with.as_deref().map(foreign::sockets).transpose()?.into_iter().flatten());
    let control = socket_file::listen(&options.control, Mode::RUSR | Mode::WUSR);
    let control = control.map_err(|cause| control_error(options, cause))?;
    let control_file =
        socket_file::identity(&options.control).map_err(|cause| control_error(options, cause))?;
    let binary = started_by().map_err(Error::system("find the path of this binary"))?;
    let anchored = options.anchor.unwrap_or_else(Anchor::is_needed);
    let pair = anchored.then(|| Anchor::new(options.stop_timeout)).transpose();
    let (anchor, link) = pair.map_err(Error::system("become the reaper of later generations"))?.unzip();
    let origin = Origin { generation: 1, binary, anchor, link: open_link(link)?, predecessor: None };
    Ok((origin, Sockets { control, control_file, listeners }))
}

fn inherit(options: &Options, inheritance: Inheritance) -> Result<(Origin, Sockets), Error> {
    let Inheritance { predecessor, offer, control, link, listeners } = inheritance;
    if socket_file::identity(&options.control).ok() != Some(offer.control) {
        return Err(Error::ControlMoved { path: options.control.clone() });
    }
    let origin = Origin {
        generation: offer.generation,
        binary: offer.binary,
        anchor: None,
        link: open_link(link)?,
        predecessor: Some(predecessor),
    };
    Ok((origin, Sockets { control: control.into(), control_file: offer.control, listeners }))
}

fn open_link(descriptor: Option<OwnedFd>) -> Result<Option<Link>, Error> {
    descriptor.map(Link::new).transpose().map_err(Error::system("watch the first process"))
}

fn control_error(options: &Options, cause: io::Error) -> Error {
    Error::Control { path: options.control.clone(), cause }
}

/// Resolves the directory part of `path`, so that a link on the way can be switched later.
pub fn pin(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.parent(), path.file_name()) {
        (Some(directory), Some(name)) => Ok(directory.canonicalize()?.join(name)),
        _ => Ok(path),
    }
}

/// Returns the path that was given to `execve`, symlinks and all: an upgrade replaces what it leads to.
fn started_by() -> io::Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    if path.as_os_str().is_empty() || path.starts_with("/dev/fd") || path.starts_with("/proc") {
        return std::env::current_exe();
    }
    std::path::absolute(path)
}
