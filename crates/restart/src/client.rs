//! The command line's end of the control socket.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::protocol::{Request, Response};
use crate::{Restarted, Status, socket_file, wire};

/// Blocking requests to the current generation.
///
/// A request may take any time while the process shows signs of life; 30 seconds of silence end it.
#[derive(Clone, Debug)]
pub struct Client {
    path: PathBuf,
}

impl Client {
    /// Names the control socket. Each request makes its own connection.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// Lists the generations.
    pub fn status(&self) -> Result<Status, ClientError> {
        self.request(&Request::Status)
    }

    /// Hands over to a new process, and returns once that one is serving.
    ///
    /// On success `binary` becomes the default of later restarts. `timeout` replaces
    /// [`Options::restart_timeout`](crate::Options::restart_timeout) for this one.
    pub fn restart(
        &self,
        binary: Option<&Path>,
        timeout: Option<Duration>,
    ) -> Result<Restarted, ClientError> {
        let binary = binary.map(std::path::absolute).transpose();
        let binary =
            binary.map_err(|error| ClientError::Failed(format!("bad path of the binary: {error}")))?;
        self.request(&Request::Restart { binary, timeout })
    }

    /// Stops every generation as `SIGTERM` does, and returns once they have finished their requests.
    pub fn stop(&self) -> Result<(), ClientError> {
        self.request::<()>(&Request::Stop)?;
        loop {
            match self.status() {
                Ok(status) if status.stopping => std::thread::sleep(Duration::from_millis(20)),
                // A supervisor has started another.
                Ok(_) => return Ok(()),
                Err(ClientError::Unreachable { cause, .. }) if cause.kind() != ErrorKind::TimedOut => {
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Passes `command` to [`Application::command`](crate::Application::command). Both it and the answer
    /// must fit in 16 MiB.
    pub fn command(&self, command: Value) -> Result<Value, ClientError> {
        self.request(&Request::Command { command })
    }

    fn request<T: DeserializeOwned>(&self, request: &Request) -> Result<T, ClientError> {
        let frame = wire::encode(request).map_err(|error| ClientError::Failed(error.to_string()))?;
        for _ in 0..ATTEMPTS {
            match self.exchange(&frame).map_err(|cause| self.classify(cause))? {
                Response::Done { result } => {
                    let unreadable = |error| ClientError::Failed(format!("unreadable answer: {error}"));
                    return serde_json::from_value(result).map_err(unreadable);
                }
                Response::Failed { message } => return Err(ClientError::Failed(message)),
                Response::Busy { message } => return Err(ClientError::Busy(message)),
                Response::Again | Response::Working => {}
            }
        }
        Err(ClientError::Busy("the control socket keeps changing hands; try again".to_owned()))
    }

    fn exchange(&self, frame: &[u8]) -> io::Result<Response> {
        let mut stream = socket_file::connect(&self.path)?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(SILENCE))?;
        stream.set_write_timeout(Some(SILENCE))?;
        // A refusal may close the connection before the request is written, and is still there to read.
        match stream.write_all(frame) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error),
            _ => {}
        }
        loop {
            match wire::receive_blocking(&mut stream)? {
                Response::Working => {}
                response => return Ok(response),
            }
        }
    }

    fn classify(&self, cause: io::Error) -> ClientError {
        let cause = match cause.kind() {
            ErrorKind::InvalidData => return ClientError::Failed(cause.to_string()),
            ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "the process does not answer"),
            kind @ (ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                io::Error::new(kind, "the process went away before it answered")
            }
            _ => cause,
        };
        ClientError::Unreachable { path: self.path.clone(), cause }
    }
}

/// Why a request did not succeed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// No process answered.
    #[error("cannot reach the control socket {}: {cause}", path.display())]
    Unreachable {
        /// The control socket.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// Nothing was done, and the same request may succeed later.
    #[error("{0}")]
    Busy(String),
    /// The request was refused, or tried and failed.
    #[error("{0}")]
    Failed(String),
}

impl ClientError {
    /// Returns 2 if the process was unreachable, and otherwise 1.
    pub fn exit_code(&self) -> u8 {
        if matches!(self, Self::Unreachable { .. }) { 2 } else { 1 }
    }
}

const ATTEMPTS: usize = 10;
const SILENCE: Duration = Duration::from_secs(30);
