//! The old process's side of a restart. The crate's front page has the table of steps.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Signal, pidfd_send_signal};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

use crate::child::{self, Child};
use crate::output::{Echo, Output};
use crate::process::{Phase, Process};
use crate::protocol::{Offer, Step};
use crate::startup::Sockets;
use crate::{Application, Restarted, systemd, takeover, wire};

/// One attempt at a restart.
pub(crate) struct Handover<'a, A> {
    process: &'a Process<'a, A>,
    sockets: &'a Sockets,
    binary: PathBuf,
    started: Instant,
    timeout: Duration,
}

/// A new process that is accepting.
struct Successor {
    pid: u32,
    pidfd: OwnedFd,
}

/// What the new binary did wrong, worded to follow its name.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("could not be run: {0}")]
    Spawn(io::Error),
    #[error("failed the config check ({})", describe(*.0))]
    Rejected(ExitStatus),
    #[error("ended before it took over ({})", describe(*.0))]
    Exited(ExitStatus),
    #[error("ended as it took over")]
    Vanished,
    #[error("did not {task} within {timeout:?}")]
    TimedOut { task: &'static str, timeout: Duration },
    #[error("did not take over, because the running process was told to stop")]
    Stopped,
    #[error("could not be handed over to: {0}")]
    Io(#[from] io::Error),
}

/// A restart that changed nothing.
#[derive(Debug, thiserror::Error)]
#[error("restart failed: {} {fault}{}{output}", binary.display(), if output.is_empty() { "" } else { ":\n" })]
pub(crate) struct Failure {
    binary: PathBuf,
    fault: Fault,
    output: String,
}

impl<'a, A: Application> Handover<'a, A> {
    pub(crate) fn new(
        process: &'a Process<'a, A>,
        sockets: &'a Sockets,
        binary: PathBuf,
        timeout: Duration,
    ) -> Self {
        Self { process, sockets, binary, started: Instant::now(), timeout }
    }

    /// On failure this process is accepting again, and the new one is gone.
    pub(crate) async fn run(self) -> Result<Restarted, Failure> {
        let turn = async { Ok(self.process.turn.lock().await) };
        let turn = self.bounded("get to run, as a command did not end", turn).await;
        let _turn = turn.map_err(|fault| self.failure(fault, String::new()))?;
        self.capture(&|_| {}, async |pipe| self.check(pipe).await).await?;
        self.capture(&|output| self.process.application.pass_on(output), async |pipe| {
            self.replace(pipe).await
        })
        .await
    }

    async fn capture<T>(
        &self,
        echo: Echo<'_>,
        work: impl AsyncFnOnce(io::PipeWriter) -> Result<T, Fault>,
    ) -> Result<T, Failure> {
        let (mut output, pipe) =
            Output::new(echo).map_err(|error| self.failure(error.into(), String::new()))?;
        let result = output.during(work(pipe)).await;
        let text = output.finish();
        result.map_err(|fault| self.failure(fault, text))
    }

    fn failure(&self, fault: Fault, output: String) -> Failure {
        Failure { binary: self.binary.clone(), fault, output }
    }

    async fn check(&self, pipe: io::PipeWriter) -> Result<(), Fault> {
        let mut command = command(&self.binary);
        command.args(&self.process.options.check_args).env_remove("NOTIFY_SOCKET");
        command.env_remove(takeover::MARK).stdin(Stdio::null()).stdout(pipe.try_clone()?).stderr(pipe);
        let mut child = Child::spawn(command).map_err(Fault::Spawn)?;
        let status = self.bounded("check the config", async { child.wait().await }).await;
        child.kill().await;
        status.and_then(|status| if status.success() { Ok(()) } else { Err(Fault::Rejected(status)) })
    }

    async fn replace(&self, pipe: io::PipeWriter) -> Result<Restarted, Fault> {
        let (mut channel, theirs) = UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        let mut command = command(&self.binary);
        command.args(&self.process.options.run_args).env(takeover::MARK, std::process::id().to_string());
        command.stdin(OwnedFd::from(theirs)).stderr(pipe);
        let mut child = Child::spawn(command).map_err(Fault::Spawn)?;

        let fault = match self.lead(&mut channel, &mut child).await {
            Ok(restarted) => return Ok(restarted),
            Err(fault) => fault,
        };
        let paused = matches!(self.process.enter(Phase::Restarting), Phase::Paused | Phase::Switching);
        if paused && !self.process.signals.stop_asked() {
            self.process.application.accept().await;
        }
        let hung_up = [ErrorKind::UnexpectedEof, ErrorKind::BrokenPipe, ErrorKind::ConnectionReset];
        if matches!(&fault, Fault::Io(error) if hung_up.contains(&error.kind()))
            && let Ok(Ok(status)) = timeout(LAST_WORDS, child.wait()).await
        {
            return Err(Fault::Exited(status));
        }
        child.kill().await;
        Err(fault)
    }

    async fn lead(&self, channel: &mut UnixStream, child: &mut Child) -> Result<Restarted, Fault> {
        let successor = self.bounded("ask for the sockets", self.offer(channel)).await?;
        self.bounded("become healthy", expect(channel, Step::Healthy)).await?;
        let pause = async {
            self.bounded("import the state", self.send_state(channel)).await?;
            self.bounded("start accepting", self.switch(channel)).await
        };
        let limit = self.process.options.pause_timeout;
        let too_long = |_| Fault::TimedOut { task: "import the state and start accepting", timeout: limit };
        timeout(limit, pause).await.map_err(too_long)??;
        if !child.release().await? || child::has_exited(&successor.pidfd) {
            return Err(Fault::Vanished);
        }
        self.commit(channel, successor).await
    }

    async fn offer(&self, channel: &mut UnixStream) -> io::Result<Successor> {
        let Step::Hello { pid } = wire::receive(channel).await? else { return Err(wire::out_of_turn()) };
        let Sockets { control, control_file, listeners } = self.sockets;
        let offer = Offer {
            generation: self.process.generation + 1,
            binary: self.binary.clone(),
            control: *control_file,
            anchored: self.process.link.is_some(),
            listeners: listeners.iter().map(|held| held.label.clone()).collect(),
        };
        wire::send(channel, &Step::Offer(offer)).await?;
        let link = self.process.link.as_ref().map(AsFd::as_fd);
        let first = [rustix::stdio::stderr(), control.as_fd()].into_iter().chain(link);
        for descriptor in first.chain(listeners.iter().map(|held| held.descriptor.as_fd())) {
            wire::send_descriptor(channel, descriptor).await?;
        }
        let pidfd = child::pidfd(pid).map_err(|error| match error.raw_os_error() {
            Some(libc::ESRCH) => ErrorKind::UnexpectedEof.into(),
            _ => error,
        })?;
        Ok(Successor { pid, pidfd })
    }

    async fn send_state(&self, channel: &mut UnixStream) -> io::Result<()> {
        self.process.enter(Phase::Paused);
        self.process.application.pause().await;
        let (state, descriptors) = self.process.application.export_state().await;
        let length = state.len() as u64;
        wire::check_state_length(length)?;
        wire::send(channel, &Step::State { length, descriptors: descriptors.len() }).await?;
        channel.write_all(&state).await?;
        drop(state);
        for descriptor in descriptors {
            wire::send_descriptor(channel, descriptor.as_fd()).await?;
        }
        expect(channel, Step::Imported).await
    }

    async fn switch(&self, channel: &mut UnixStream) -> io::Result<()> {
        let Process { application, generations, generation, .. } = self.process;
        self.process.enter(Phase::Switching);
        for entry in generations.for_successor(*generation, application.report())? {
            wire::send(channel, &Step::Draining(entry.row)).await?;
            wire::send_descriptor(channel, entry.pidfd.as_fd()).await?;
        }
        wire::send(channel, &Step::Accept).await?;
        expect(channel, Step::Accepting).await
    }

    /// The supervisor hears first, so that whatever the successor tells it comes later.
    async fn commit(&self, channel: &mut UnixStream, successor: Successor) -> Result<Restarted, Fault> {
        self.announce(successor.pid).await;
        if wire::send(channel, &Step::Commit).await.is_err() {
            let _ = pidfd_send_signal(&successor.pidfd, Signal::KILL);
            self.announce(std::process::id()).await;
            return Err(Fault::Vanished);
        }
        for signal in self.process.signals.take_owed() {
            let _ = pidfd_send_signal(&successor.pidfd, signal);
        }
        Ok(Restarted { pid: successor.pid, generation: self.process.generation + 1 })
    }

    async fn announce(&self, pid: u32) {
        match &self.process.link {
            Some(link) => link.announce(pid).await,
            None => systemd::name_main_process(pid).await,
        }
    }

    /// Runs one step under the restart's deadline, unless a stop comes first.
    async fn bounded<T>(
        &self,
        task: &'static str,
        step: impl Future<Output = io::Result<T>>,
    ) -> Result<T, Fault> {
        let stop = async {
            self.process.signals.stop().await;
            // The successor may have clients by now, so it is better stopped than killed.
            if self.process.phase() == Phase::Switching {
                sleep(SWITCH_GRACE).await;
            }
        };
        tokio::select! {
            biased;
            () = stop => Err(Fault::Stopped),
            result = step => Ok(result?),
            () = sleep(self.timeout.saturating_sub(self.started.elapsed())) => {
                Err(Fault::TimedOut { task, timeout: self.timeout })
            }
        }
    }
}

fn command(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    systemd::pass_on(&mut command);
    command
}

async fn expect(channel: &mut UnixStream, wanted: Step) -> io::Result<()> {
    let step: Step = wire::receive(channel).await?;
    if std::mem::discriminant(&step) == std::mem::discriminant(&wanted) {
        Ok(())
    } else {
        Err(wire::out_of_turn())
    }
}

fn describe(status: ExitStatus) -> String {
    match status.code() {
        Some(code @ 129..=192) => format!("signal {}", code - 128),
        Some(code) => format!("exit code {code}"),
        None => status.to_string(),
    }
}

/// How long a process that has hung up gets to print why, and exit.
const LAST_WORDS: Duration = Duration::from_secs(3);
const SWITCH_GRACE: Duration = Duration::from_secs(1);
