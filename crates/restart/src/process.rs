//! The life of one generation, from its first connection to its last.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;
use sd_notify::NotifyState;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, Notify, oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::anchor::{Anchor, Link};
use crate::handover::{Failure, Handover};
use crate::protocol::{Orders, Progress, Request, Response};
use crate::signals::{Incoming, Signals};
use crate::startup::{Origin, Sockets};
use crate::{Application, Generations, Options, Restarted, control, socket_file, systemd, wire};

/// What the concurrent parts of a generation share. They all run in one task.
pub(crate) struct Process<'a, A> {
    pub(crate) application: &'a A,
    pub(crate) options: Options,
    pub(crate) generation: u64,
    pub(crate) binary: PathBuf,
    pub(crate) generations: Generations,
    pub(crate) signals: Signals,
    pub(crate) anchor: RefCell<Option<Anchor>>,
    pub(crate) link: Option<Link>,
    /// Held by a command, a reload or a restart.
    pub(crate) turn: Mutex<()>,
    phase: watch::Sender<Phase>,
    order: Cell<Option<RestartOrder>>,
    ordered: Notify,
    reports_sent: Cell<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Serving,
    /// A new binary is being checked and started.
    Restarting,
    /// The totals may have been exported, so a generation that ends must stay in the table.
    Paused,
    /// The table has been sent, so a report taken now would be lost.
    Switching,
    /// Replaced. Nothing more is said to systemd.
    Draining,
    /// Stopping as the current generation.
    Stopping,
    Stopped,
}

pub(crate) struct RestartOrder {
    pub(crate) binary: Option<PathBuf>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) answer: oneshot::Sender<Result<Restarted, Failure>>,
}

impl<'a, A: Application> Process<'a, A> {
    pub(crate) fn new(
        application: &'a A,
        options: Options,
        origin: Origin,
        generations: Generations,
    ) -> Self {
        Self {
            application,
            options,
            generation: origin.generation,
            binary: origin.binary,
            generations,
            signals: Signals::default(),
            anchor: RefCell::new(origin.anchor),
            link: origin.link,
            turn: Mutex::new(()),
            phase: watch::Sender::new(Phase::Serving),
            order: Cell::new(None),
            ordered: Notify::new(),
            reports_sent: Cell::new(0),
        }
    }

    pub(crate) async fn run(&self, sockets: Sockets, control: UnixListener, incoming: &mut Incoming) {
        self.show_status();
        let life = async { tokio::join!(self.live(sockets), control::serve(self, control)) };
        let chores = async {
            tokio::join!(self.obey(incoming), self.run_reloads(), self.feed_watchdog(), self.follow_anchor())
        };
        tokio::select! {
            _ = life => {}
            _ = chores => {}
        }
    }

    async fn live(&self, sockets: Sockets) {
        if self.serve(&sockets).await {
            drop(sockets);
            self.application.replaced();
            return self.retire().await;
        }
        drop(sockets.listeners);
        self.stop().await;
        if socket_file::identity(&self.options.control).ok() == Some(sockets.control_file) {
            let _ = std::fs::remove_file(&self.options.control);
        }
        self.enter(Phase::Stopped);
    }

    /// Carries out restarts. Returns true once one succeeds, and false on a stop.
    async fn serve(&self, sockets: &Sockets) -> bool {
        loop {
            let Some(RestartOrder { binary, timeout, answer }) = self.order.take() else {
                tokio::select! {
                    biased;
                    () = self.ordered.notified() => continue,
                    () = self.signals.stop() => return false,
                }
            };
            self.signals.reopen_owed.set(false);
            let binary = binary.unwrap_or_else(|| self.binary.clone());
            let result =
                Handover::new(self, sockets, binary, timeout.unwrap_or(self.options.restart_timeout));
            let result = result.run().await;
            self.application.log(&match &result {
                Ok(Restarted { pid, generation }) => {
                    format!("handed over to generation {generation}, pid {pid}")
                }
                Err(failure) => failure.to_string(),
            });
            let replaced = result.is_ok();
            let _ = answer.send(result);
            if replaced {
                self.enter(Phase::Draining);
                return true;
            }
            self.enter(Phase::Serving);
        }
    }

    pub(crate) fn order_restart(&self, order: RestartOrder) {
        self.enter(Phase::Restarting);
        self.order.set(Some(order));
        self.ordered.notify_one();
    }

    /// Drains as the current generation. The older ones learn of the stop from the answer to their report.
    async fn stop(&self) {
        self.enter(Phase::Stopping);
        systemd::notify(NotifyState::Stopping);
        let elders = async {
            let ended = async {
                while self.generations.len() > 0 {
                    sleep(RETRY_INTERVAL).await;
                }
            };
            tokio::select! {
                () = ended => {}
                () = self.signals.patience(self.options.stop_timeout.saturating_add(STOP_GRACE)) => {
                    // The first generation of an anchored line is the anchor, which must outlive this one.
                    self.generations.kill_from(if self.link.is_some() { 2 } else { 1 });
                }
            }
        };
        tokio::join!(self.drain(), elders);
    }

    /// Drains as a generation that has been replaced.
    async fn retire(&self) {
        let reports = async {
            let mut complained = false;
            loop {
                if let Ok(Err(error)) = timeout(REPORT_TIMEOUT, self.report(false)).await
                    && error.kind() == ErrorKind::InvalidData
                    && !std::mem::replace(&mut complained, true)
                {
                    self.application.log(&format!("cannot report to the current generation: {error}"));
                }
                sleep(TICK).await;
            }
        };
        tokio::select! {
            () = self.drain() => {}
            () = reports => {}
        }
        // A restart of the current generation may hold the last report up for as long as it lasts.
        let last = async {
            while self.report(true).await.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                sleep(RETRY_INTERVAL).await;
            }
        };
        let give_up = async {
            self.signals.stop().await;
            sleep(REPORT_TIMEOUT).await;
        };
        tokio::select! {
            _ = timeout(self.options.restart_timeout, last) => {}
            () = give_up => {}
        }
    }

    async fn drain(&self) {
        let limit = async {
            self.signals.stop().await;
            self.application.stopping();
            self.signals.patience(self.options.stop_timeout).await;
        };
        tokio::select! {
            biased;
            () = limit => self.application.log("stopping with connections still open"),
            () = self.application.drain() => {}
        }
    }

    /// Reports to the current generation and follows its orders. `WouldBlock` means to try again.
    async fn report(&self, last: bool) -> io::Result<()> {
        let mut stream = UnixStream::from_std(socket_file::connect(&self.options.control)?)?;
        let sequence = self.reports_sent.get() + 1;
        self.reports_sent.set(sequence);
        let pid = std::process::id();
        let generation = self.generation;
        let report = self.application.report();
        wire::send(&mut stream, &Request::Progress(Progress { pid, generation, sequence, last, report }))
            .await?;
        let orders: Orders = match wire::receive(&mut stream).await? {
            Response::Done { result } => serde_json::from_value(result)?,
            Response::Failed { message } => return Err(wire::invalid(message)),
            _ => return Err(ErrorKind::WouldBlock.into()),
        };
        if orders.stop {
            self.signals.ask_stop();
        }
        if orders.reopen_logs {
            self.application.reopen_logs();
        }
        Ok(())
    }

    /// Acts on signals, and looks after the other processes in between.
    async fn obey(&self, incoming: &mut Incoming) {
        loop {
            if let Ok(signal) = timeout(TICK, incoming.next()).await {
                self.on_signal(signal);
            }
            self.fold_ended();
            // During a restart, reaping would take the keeper's exit status from the hand-over.
            if !self.is_restarting() && self.anchor.borrow_mut().as_mut().and_then(Anchor::reap).is_some() {
                self.signals.ask_stop();
            }
        }
    }

    fn on_signal(&self, signal: Signal) {
        if self.phase() == Phase::Draining
            && let Some(anchor) = self.anchor.borrow_mut().as_mut()
        {
            anchor.forward(signal);
        }
        match signal {
            Signal::TERM => self.signals.ask_stop(),
            Signal::INT => self.signals.interrupt(),
            Signal::HUP => {
                self.signals.reload_owed.set(true);
                self.signals.reload_asked.notify_one();
            }
            Signal::USR1 => {
                self.signals.reopen_owed.set(true);
                self.generations.order_reopen_logs();
                self.application.reopen_logs();
            }
            _ => {}
        }
    }

    async fn run_reloads(&self) {
        loop {
            self.signals.reload_asked.notified().await;
            self.until(|phase| phase == Phase::Serving).await;
            if self.signals.reload_owed.take() {
                let _turn = self.turn.lock().await;
                self.application.reload().await;
            }
        }
    }

    async fn feed_watchdog(&self) {
        let Some(limit) = sd_notify::watchdog_enabled() else { return };
        while self.phase() != Phase::Draining {
            if self.application.alive() {
                systemd::notify(NotifyState::Watchdog);
            }
            sleep(limit / 4).await;
        }
    }

    async fn follow_anchor(&self) {
        let Some(link) = &self.link else { return pending().await };
        link.broken().await;
        self.application.log("stopping, because the first process has died");
        self.signals.ask_stop();
    }

    /// Passes the generations that have ended to the application, unless the totals are being handed on.
    pub(crate) fn fold_ended(&self) {
        if matches!(self.phase(), Phase::Serving | Phase::Restarting | Phase::Stopping) {
            while let Some(last) = self.generations.take_ended() {
                self.application.generation_ended(last);
                self.show_status();
            }
        }
    }

    fn show_status(&self) {
        let doing = match self.phase() {
            Phase::Serving => "serving",
            Phase::Restarting => "restarting",
            Phase::Stopping => "stopping",
            _ => return,
        };
        let status = format!("generation {} {doing}, {} draining", self.generation, self.generations.len());
        systemd::notify(NotifyState::Status(&status));
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub(crate) fn is_restarting(&self) -> bool {
        matches!(self.phase(), Phase::Restarting | Phase::Paused | Phase::Switching)
    }

    /// Returns the phase that was left.
    pub(crate) fn enter(&self, phase: Phase) -> Phase {
        let left = self.phase.send_replace(phase);
        self.show_status();
        left
    }

    pub(crate) async fn until(&self, reached: impl Fn(Phase) -> bool) {
        let _ = self.phase.subscribe().wait_for(|phase| reached(*phase)).await;
    }
}

/// How much longer than its own limit an older generation is given to stop.
pub(crate) const STOP_GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);
