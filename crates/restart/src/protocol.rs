//! The messages that binaries of different ages exchange.
//!
//! Readers skip unknown fields, so a field with a default may be added freely. Any other change needs a new
//! [`VERSION`].

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Report;
use crate::listeners::Label;

/// The one request of a connection to the control socket.
#[derive(Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Request {
    Status,
    Restart { binary: Option<PathBuf>, timeout: Option<Duration> },
    Command { command: Value },
    Stop,
    Progress(Progress),
}

/// A draining generation's news.
#[derive(Deserialize, Serialize)]
pub(crate) struct Progress {
    pub(crate) pid: u32,
    pub(crate) generation: u64,
    /// Rises with each report, since one that timed out may still arrive after the next.
    pub(crate) sequence: u64,
    pub(crate) last: bool,
    pub(crate) report: Report,
}

/// The answer to a request: any number of `Working`, then one of the others.
#[derive(Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Response {
    Working,
    Done {
        result: Value,
    },
    Failed {
        message: String,
    },
    Busy {
        message: String,
    },
    /// Nothing was done, because the socket is changing hands. The next connection reaches its owner.
    Again,
}

/// The answer to [`Progress`].
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Orders {
    pub(crate) stop: bool,
    pub(crate) reopen_logs: bool,
}

/// The generations that are running.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The current process.
    pub pid: u32,
    /// Its number: 1 for a fresh start, and one more with each restart.
    pub generation: u64,
    /// What a restart runs by default.
    pub binary: PathBuf,
    /// Whether a restart is under way.
    pub restarting: bool,
    /// Whether it has been asked to stop.
    pub stopping: bool,
    /// Its own [`Report::holding`].
    pub holding: Value,
    /// The older generations, oldest first.
    pub draining: Vec<DrainingStatus>,
}

/// One older generation in a [`Status`].
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct DrainingStatus {
    /// Its process.
    pub pid: u32,
    /// Its number.
    pub generation: u64,
    /// When it was replaced, in seconds of Unix time.
    pub since: u64,
    /// Its latest [`Report::holding`].
    pub holding: Value,
}

/// The process that has taken over.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Restarted {
    /// Its process.
    pub pid: u32,
    /// Its number.
    pub generation: u64,
}

/// The hand-over's messages, in the order in which they are sent.
#[derive(Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Step {
    /// From the new process.
    Hello {
        pid: u32,
    },
    /// Followed by descriptors: stderr, the control socket, the anchor's link if any, and each listener.
    Offer(Offer),
    /// From the new process.
    Healthy,
    /// Followed by that many bytes, and then that many descriptors.
    State {
        length: u64,
        #[serde(default)]
        descriptors: usize,
    },
    /// From the new process.
    Imported,
    /// One for each draining generation, followed by its pidfd.
    Draining(Row),
    Accept,
    /// From the new process.
    Accepting,
    Commit,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Offer {
    pub(crate) generation: u64,
    pub(crate) binary: PathBuf,
    /// The device and inode of the control socket's file.
    pub(crate) control: (u64, u64),
    pub(crate) anchored: bool,
    pub(crate) listeners: Vec<Label>,
}

/// All that is known of a draining generation.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Row {
    pub(crate) since: SystemTime,
    pub(crate) pid: u32,
    pub(crate) generation: u64,
    pub(crate) sequence: u64,
    pub(crate) report: Report,
    pub(crate) ended: bool,
    pub(crate) reopen_logs: bool,
}

pub(crate) const VERSION: u64 = 1;
