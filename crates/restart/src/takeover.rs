//! The new process's side of a restart. The crate's front page has the table of steps.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::AddressFamily;
use rustix::net::sockopt::socket_domain;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::listeners::Held;
use crate::protocol::{Offer, Step};
use crate::{Application, Error, Generations, wire};

/// The channel to the process that is being replaced. That one enforces the deadline.
pub(crate) struct Predecessor {
    channel: UnixStream,
    stderr: OwnedFd,
}

/// What a predecessor gives before this process has proved itself.
pub(crate) struct Inheritance {
    pub(crate) predecessor: Predecessor,
    pub(crate) offer: Offer,
    pub(crate) control: OwnedFd,
    pub(crate) link: Option<OwnedFd>,
    pub(crate) listeners: Vec<Held>,
}

impl Predecessor {
    /// Returns `None` on a fresh start.
    pub(crate) async fn meet() -> Result<Option<Inheritance>, Error> {
        let Some(channel) = take_channel().map_err(lost)? else { return Ok(None) };
        inherit(channel).await.map(Some).map_err(lost)
    }

    /// Returns once this process is the current generation.
    pub(crate) async fn take_over(
        mut self,
        application: &impl Application,
        generations: &Generations,
    ) -> Result<(), Error> {
        let (state, descriptors) = self.receive_state().await.map_err(|error| self.abandoned(error))?;
        application.import_state(state, descriptors).await.map_err(Error::Import)?;
        self.receive_table(generations).await.map_err(|error| self.abandoned(error))?;
        application.accept().await;
        self.await_commit().await.map_err(|error| self.abandoned(error))
    }

    async fn receive_state(&mut self) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        wire::send(&mut self.channel, &Step::Healthy).await?;
        let Step::State { length, descriptors } = wire::receive(&mut self.channel).await? else {
            return Err(wire::out_of_turn());
        };
        let mut state = vec![0; wire::check_state_length(length)?];
        self.channel.read_exact(&mut state).await?;
        let mut received = Vec::new();
        for _ in 0..descriptors {
            received.push(wire::receive_descriptor(&self.channel).await?);
        }
        Ok((state, received))
    }

    async fn receive_table(&mut self, generations: &Generations) -> io::Result<()> {
        wire::send(&mut self.channel, &Step::Imported).await?;
        loop {
            match wire::receive(&mut self.channel).await? {
                Step::Draining(row) => {
                    generations.insert(row, wire::receive_descriptor(&self.channel).await?)
                }
                Step::Accept => return Ok(()),
                _ => return Err(wire::out_of_turn()),
            }
        }
    }

    async fn await_commit(&mut self) -> io::Result<()> {
        rustix::stdio::dup2_stderr(&self.stderr)?;
        wire::send(&mut self.channel, &Step::Accepting).await?;
        match wire::receive(&mut self.channel).await? {
            Step::Commit => Ok(()),
            _ => Err(wire::out_of_turn()),
        }
    }

    /// If the predecessor is gone then so is the reader of the pipe, and the error needs the real stderr.
    fn abandoned(&self, error: io::Error) -> Error {
        if error.kind() != ErrorKind::InvalidData {
            let _ = rustix::stdio::dup2_stderr(&self.stderr);
        }
        lost(error)
    }
}

/// The channel comes as stdin, which even a wrapper script passes on.
fn take_channel() -> io::Result<Option<UnixStream>> {
    let stdin = io::stdin();
    // The mark also reaches whatever a successor starts, but that has no socket for its stdin.
    if std::env::var_os(MARK).is_none() || socket_domain(&stdin) != Ok(AddressFamily::UNIX) {
        return Ok(None);
    }
    let channel = std::os::unix::net::UnixStream::from(stdin.as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    channel.set_nonblocking(true)?;
    UnixStream::from_std(channel).map(Some)
}

async fn inherit(mut channel: UnixStream) -> io::Result<Inheritance> {
    wire::send(&mut channel, &Step::Hello { pid: std::process::id() }).await?;
    let Step::Offer(mut offer) = wire::receive(&mut channel).await? else { return Err(wire::out_of_turn()) };
    let stderr = wire::receive_descriptor(&channel).await?;
    let control = wire::receive_descriptor(&channel).await?;
    let link = if offer.anchored { Some(wire::receive_descriptor(&channel).await?) } else { None };
    let mut listeners = Vec::new();
    for label in std::mem::take(&mut offer.listeners) {
        listeners.push(Held { label, descriptor: wire::receive_descriptor(&channel).await? });
    }
    Ok(Inheritance { predecessor: Predecessor { channel, stderr }, offer, control, link, listeners })
}

fn lost(error: io::Error) -> Error {
    Error::Predecessor(match error.kind() {
        kind @ (ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe) => io::Error::new(kind, "it has gone away"),
        _ => error,
    })
}

/// The environment variable that holds the predecessor's pid.
pub(crate) const MARK: &str = "PHASEGATE_PREDECESSOR";
