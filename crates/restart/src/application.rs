//! What the server does at each step of its life.

use std::io::Write;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{os::fd::OwnedFd, sync::Arc};

/// The server whose process gets replaced.
///
/// Every method runs on the thread of [`Startup::serve`](crate::Startup::serve), which also feeds the
/// watchdog and the control socket, so long work belongs on another thread.
#[expect(async_fn_in_trait, reason = "the futures stay on one thread and need not be Send")]
pub trait Application {
    /// Starts accepting on every socket: once at start-up, and again after a restart has failed.
    async fn accept(&self);

    /// Says that the sockets which this restart has added for [`Listener::sockets`](crate::Listener::sockets) now
    /// listen. They are only bound until the commit, so `accept` must pass over a socket that does not listen.
    async fn sockets_added(&self) {}

    /// Stops accepting and keeps the sockets. Open connections are served on.
    ///
    /// A failed restart may drop this future or that of `export_state` midway; `accept` follows.
    async fn pause(&self);

    /// Returns what the successor should know, at most 1 GiB, and the descriptors that go with it. Clients queue until it is imported.
    ///
    /// Include the totals gathered by `generation_ended`, which is not called from `pause` onwards. Leave out
    /// this process's own counters: they travel in `report`.
    async fn export_state(&self) -> (Vec<u8>, Vec<Arc<OwnedFd>>);

    /// Takes in the predecessor's state, before `accept`. An error fails the restart.
    async fn import_state(&self, state: Vec<u8>, descriptors: Vec<OwnedFd>) -> Result<(), String>;

    /// Says that the successor now has the sockets for good. `drain` follows.
    fn replaced(&self) {}

    /// Closes the listening sockets at once, and returns when the last connection has ended.
    ///
    /// Called once, after a hand-over or on a stop. The future is dropped
    /// [`stop_timeout`](crate::Options::stop_timeout) after a stop.
    async fn drain(&self);

    /// Says that a stop was asked for, before or during `drain`: what never ends by itself should end now.
    fn stopping(&self) {}

    /// Describes this process alone, without what it has inherited. As JSON it must fit in 16 MiB.
    fn report(&self) -> Report;

    /// Hands over the last report of a generation that has ended or was killed, exactly once.
    ///
    /// It leaves [`Generations`](crate::Generations) in the same step. So own counters, plus the totals
    /// gathered here, plus the counters in that table, never fall and never count twice.
    fn generation_ended(&self, last: Report);

    /// Answers [`Client::command`](crate::Client::command). Commands and `reload` run one at a time, never
    /// during a restart, and to their end even if the caller leaves.
    async fn command(&self, command: Value) -> Result<Value, String>;

    /// Acts on SIGHUP, in the current generation only.
    async fn reload(&self);

    /// Acts on SIGUSR1, which the current generation passes on to the draining ones.
    fn reopen_logs(&self) {}

    /// Says whether the workers are making progress. systemd's watchdog is fed only while they are.
    fn alive(&self) -> bool;

    /// Records an event for the operator, such as a failed restart. The default writes to stderr.
    fn log(&self, message: &str) {
        let _ = writeln!(std::io::stderr(), "{message}");
    }

    /// Shows what a successor has printed while it starts. Like `log`, it holds up the restart if it waits. The default
    /// writes to stderr.
    fn pass_on(&self, output: &[u8]) {
        let _ = std::io::stderr().write_all(output);
    }
}

/// What one generation says of itself. Older and newer binaries read it, so keep its shape compatible.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// What keeps the process alive, such as open connections. Shown by [`Status`](crate::Status).
    pub holding: Value,
    /// The metrics of this process alone.
    pub counters: Value,
}

impl Report {
    /// Makes a report from its two parts.
    pub fn new(holding: Value, counters: Value) -> Self {
        Self { holding, counters }
    }
}
