//! Starts and ends the worker threads.

use std::{io, sync::Arc, thread::JoinHandle, time::Duration};

use arc_swap::ArcSwap;
use phasegate_budget::Holders;
use phasegate_config::{CohortShares, Config, Io};
use phasegate_engine::Counters;
use phasegate_fleet::SharedLimits;
use phasegate_net::{Current, Pipe, Ring, random, unpin};
use phasegate_proxy::{
    Command, Extensions, ListenSocket, LoopGuard, Mismatches, Shared, WorkerHandle, run_worker,
};
use phasegate_proxy::{Datagrams, Port, SavedFlow};
use phasegate_telemetry::{AccessLog, Exporter, WorkerMetrics, log};
use std::os::fd::OwnedFd;
use tokio::{
    runtime::{LocalOptions, LocalRuntime},
    sync::{Notify, mpsc},
};

use crate::{account::Account, busy_poll, cpus};

/// The worker threads. Dropping this ends them, with whatever connections they still hold.
pub(crate) struct Workers {
    pub shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    /// `cpus` has a CPU for each worker, if they are to be pinned.
    pub(crate) fn start(
        config: Arc<Config>,
        extensions: Extensions,
        cpus: Option<&[usize]>,
        generation: u64,
    ) -> io::Result<Self> {
        let settings = config.settings.clone();
        let fixed = settings.fixed.clone();
        let account = Account::of_workers(&settings)?;
        let (senders, inboxes): (Vec<_>, Vec<_>) =
            (0..fixed.workers).map(|_| mpsc::unbounded_channel()).unzip();
        let config = Arc::new(ArcSwap::new(config));
        let shared = Arc::new(Shared {
            cache: crate::cache::new_store(&settings, account.clone()),
            spool_usage: Default::default(),
            holders: Holders::new(fixed.workers),
            datagrams: Datagrams::new(generation, fixed.workers)?,
            spans: Exporter::new(current(&config, |it| it.settings.tracing.clone()), fixed.workers),
            config,
            counters: Counters::new(fixed.max_counters, [random(), random()].map(u64::from_le_bytes)),
            shared_limits: SharedLimits::new(fixed.max_counters).into(),
            cohort_shares: ArcSwap::from_pointee(CohortShares::read(&fixed.state_dir)?),
            keyring: Arc::default(),
            loop_guard: LoopGuard::default(),
            mismatches: Mismatches::default(),
            traps: Default::default(),
            access_log: AccessLog::start(fixed.workers)?,
            layers: extensions.layers.build(),
            effects: extensions.effects,
            workers: senders
                .into_iter()
                .map(|commands| WorkerHandle { commands, metrics: WorkerMetrics::default() })
                .collect(),
        });
        let mut workers = Self { shared, threads: Vec::new() };
        for (index, inbox) in inboxes.into_iter().enumerate() {
            let shared = workers.shared.clone();
            let (started, outcome) = std::sync::mpsc::channel();
            let cpu = cpus.map(|cpus| cpus[index]);
            let (account, settings) = (account.clone(), settings.clone());
            let prepare = move || {
                account.map_or(Ok(()), |account| account.enter_as_worker(&settings))?;
                runtime(index, fixed.io, cpu, fixed.busy_poll)
            };
            workers.threads.push(std::thread::Builder::new().name(format!("worker-{index}")).spawn(
                move || match prepare() {
                    Ok(runtime) => {
                        drop(started);
                        // A task, and not the future that is blocked on, so that it takes fair turns.
                        _ = runtime.block_on(runtime.spawn_local(run_worker(index, shared, inbox)));
                        runtime.shutdown_background();
                    }
                    Err(error) => _ = started.send(error),
                },
            )?);
            if let Ok(error) = outcome.recv() {
                return Err(error);
            }
        }
        Ok(workers)
    }

    /// Gives each socket to the worker named beside it, and returns once no other socket is accepted from.
    pub(crate) async fn listen(&self, sockets: Vec<(usize, Arc<ListenSocket>)>) {
        self.tell_and_wait(|index, done| {
            let own = sockets.iter().filter(|(worker, _)| *worker == index);
            Command::Listen(own.map(|(_, socket)| socket.clone()).collect(), done)
        })
        .await;
    }

    /// Has the workers read `ports`, and returns once no other port is read. All have their `flows` before any reads, since one may
    /// get a datagram for another's.
    pub(crate) async fn read(&self, ports: &[Arc<Port>], flows: Vec<(SavedFlow, Arc<OwnedFd>)>) {
        let flows = Arc::<[_]>::from(flows);
        self.tell_and_wait(|_, done| Command::AdoptFlows(ports.into(), flows.clone(), done)).await;
        self.tell_and_wait(|_, done| Command::Read(ports.into(), done)).await;
    }

    async fn tell_and_wait(&self, command: impl Fn(usize, mpsc::Sender<()>) -> Command) {
        let (done, mut all_done) = mpsc::channel(1);
        self.tell(|index| command(index, done.clone()));
        drop(done);
        all_done.recv().await;
    }

    pub(crate) async fn save_flows(&self) -> Vec<(SavedFlow, Arc<OwnedFd>)> {
        let ((saved, mut all_saved), mut flows) = (mpsc::unbounded_channel(), Vec::new());
        self.tell(|_| Command::SaveFlows(saved.clone()));
        drop(saved);
        while all_saved.recv_many(&mut flows, usize::MAX).await > 0 {}
        flows
    }

    pub(crate) fn tell(&self, command: impl Fn(usize) -> Command) {
        self.shared
            .workers
            .iter()
            .enumerate()
            .for_each(|(index, worker)| _ = worker.commands.send(command(index)));
    }

    pub(crate) fn sum(&self, count: impl Fn(&WorkerMetrics) -> u64) -> u64 {
        self.shared.workers.iter().map(|worker| count(&worker.metrics)).sum()
    }
}

/// A part of whichever config is in force.
pub(crate) fn current<T: 'static>(config: &Arc<ArcSwap<Config>>, part: fn(&Config) -> T) -> Current<T> {
    let config = config.clone();
    Arc::new(move || part(&config.load()))
}

fn runtime(index: usize, io: Io, cpu: Option<usize>, poll_for: Option<Duration>) -> io::Result<LocalRuntime> {
    cpu.map_or(Ok(()), cpus::pin)?;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // One look at the sockets serves a larger batch of requests than tokio's 61 would.
    builder.enable_all().event_interval(256).on_thread_start(unpin);
    // Each has a stack, and no disk gains from more.
    builder.max_blocking_threads(64);
    let woken = poll_for.map(|_| Arc::new(Notify::new()));
    let polling = woken.clone().zip(poll_for).map(|(woken, time)| busy_poll::after_each_wake(woken, time));
    builder.on_thread_unpark(move || {
        Ring::look_for_completions();
        woken.iter().for_each(|woken| woken.notify_one());
    });
    let runtime = builder.build_local(LocalOptions::default())?;
    if let Some(polling) = polling {
        runtime.spawn_local(polling);
    }
    Pipe::open();
    if io == Io::Epoll {
        return Ok(runtime);
    }
    match runtime.block_on(async { Ring::start() }) {
        Err(error) if io == Io::Uring => {
            let advice = "it needs Linux 6.0 and a sandbox that allows it; set server.io = \"auto\"";
            return Err(io::Error::other(format!("cannot use io_uring: {error}; {advice}")));
        }
        Err(error) => log::info(format_args!("worker {index} uses epoll, as io_uring is refused: {error}")),
        Ok(()) => {}
    }
    Ok(runtime)
}

impl Drop for Workers {
    fn drop(&mut self) {
        // A request that is only dropped would be in no log.
        wait_at_most(Duration::from_millis(250), || self.shared.holders.evict_all());
        self.tell(|_| Command::Exit);
        // A worker that is stuck in a module must not keep the process from ending.
        wait_at_most(Duration::from_secs(2), || self.threads.iter().all(JoinHandle::is_finished));
        self.shared.access_log.flush();
        self.shared.spans.finish();
    }
}

fn wait_at_most(time: Duration, is_done: impl Fn() -> bool) {
    let give_up = std::time::Instant::now() + time;
    while !is_done() && std::time::Instant::now() < give_up {
        std::thread::sleep(Duration::from_millis(1));
    }
}
