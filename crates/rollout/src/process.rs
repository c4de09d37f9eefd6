//! Runs a command to its end, within a time and a size.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::unix::process::CommandExt,
    process::Command,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process_group};

pub(crate) struct Output {
    /// Absent after a signal.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    /// The end of it.
    pub(crate) stderr: String,
}

/// The command has its own process group and writes to files, so it finishes even if this process is killed.
pub(crate) fn run(
    command: &mut Command,
    timeout: Duration,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Output, String> {
    let name = command.get_program().display().to_string();
    supervise(command, timeout, is_cancelled).map_err(|error| format!("cannot run {name}: {error}"))
}

fn supervise(
    command: &mut Command,
    timeout: Duration,
    is_cancelled: &dyn Fn() -> bool,
) -> io::Result<Output> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut child =
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0).spawn()?;
    let started = Instant::now();
    let why = loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Output { code: status.code(), stdout: read(stdout)?, stderr: tail(&read(stderr)?) });
        } else if started.elapsed() > timeout {
            break format!("it took longer than {timeout:?}");
        } else if stdout.metadata()?.len() + stderr.metadata()?.len() > MAX_OUTPUT {
            break "it printed more than 64 MiB".into();
        } else if is_cancelled() {
            break "it was cancelled".into();
        }
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(50)),
        );
    };
    // A command that has become another user, as sudo does, cannot be killed, and must not be waited for.
    if kill_process_group(Pid::from_child(&child), Signal::KILL).is_ok() {
        child.wait()?;
    }
    Err(io::Error::other(why))
}

fn read(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The end of some output, for a message.
pub(crate) fn tail(output: &[u8]) -> String {
    String::from_utf8_lossy(&output[output.len().saturating_sub(2000)..]).trim().into()
}

const MAX_OUTPUT: u64 = 64 << 20;
