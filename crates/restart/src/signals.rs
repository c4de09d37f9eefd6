//! The signals that an operator sends, and what is still to be done about them.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::{Notify, watch};

/// The handlers. A signal that arrives before anyone waits is kept.
pub(crate) struct Incoming {
    terminate: unix::Signal,
    /// NGINX's word for the same.
    quit: unix::Signal,
    interrupt: unix::Signal,
    hangup: unix::Signal,
    user: unix::Signal,
    child: unix::Signal,
}

impl Incoming {
    pub(crate) fn install() -> io::Result<Self> {
        Ok(Self {
            terminate: unix::signal(SignalKind::terminate())?,
            quit: unix::signal(SignalKind::quit())?,
            interrupt: unix::signal(SignalKind::interrupt())?,
            hangup: unix::signal(SignalKind::hangup())?,
            user: unix::signal(SignalKind::user_defined1())?,
            child: unix::signal(SignalKind::child())?,
        })
    }

    pub(crate) async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.terminate.recv() => Signal::TERM,
            _ = self.quit.recv() => Signal::TERM,
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.hangup.recv() => Signal::HUP,
            _ = self.user.recv() => Signal::USR1,
            _ = self.child.recv() => Signal::CHILD,
        }
    }
}

/// What has been asked of this process.
#[derive(Default)]
pub(crate) struct Signals {
    stop: watch::Sender<Stop>,
    pub(crate) reload_owed: Cell<bool>,
    pub(crate) reload_asked: Notify,
    /// A successor may have opened its logs just before they were rotated.
    pub(crate) reopen_owed: Cell<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Stop {
    #[default]
    No,
    Gracefully,
    Now,
}

impl Signals {
    pub(crate) fn ask_stop(&self) {
        if !self.stop_asked() {
            self.stop.send_replace(Stop::Gracefully);
        }
    }

    /// Ctrl-C during a stop means that the operator will not wait.
    pub(crate) fn interrupt(&self) {
        self.stop.send_replace(if self.stop_asked() { Stop::Now } else { Stop::Gracefully });
    }

    pub(crate) fn stop_asked(&self) -> bool {
        *self.stop.borrow() != Stop::No
    }

    /// Waits until a stop is asked for.
    pub(crate) async fn stop(&self) {
        self.reach(Stop::Gracefully).await;
    }

    /// Waits for `limit`, or less if the operator insists.
    pub(crate) async fn patience(&self, limit: Duration) {
        let _ = tokio::time::timeout(limit, self.reach(Stop::Now)).await;
    }

    async fn reach(&self, level: Stop) {
        let _ = self.stop.subscribe().wait_for(|stop| *stop >= level).await;
    }

    /// Returns the signals that came during a restart and are now the successor's.
    pub(crate) fn take_owed(&self) -> impl Iterator<Item = Signal> {
        let owed = [
            (self.reload_owed.take(), Signal::HUP),
            (self.reopen_owed.take(), Signal::USR1),
            (self.stop_asked(), Signal::TERM),
        ];
        owed.into_iter().filter_map(|(owed, signal)| owed.then_some(signal))
    }
}
