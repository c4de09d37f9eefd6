use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    task::Waker,
    time::{Duration, SystemTime},
};

use arc_swap::{ArcSwap, Cache};
use phasegate_engine::{Counters, GuardedHeaders, Run};
use slab::Slab;
use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use crate::{
    acme::Keyring,
    client::{self, Accepted, ListenSocket},
    config::{Config, IdentityHeaders, Settings, Site},
    fetch::Fetcher,
    layers::RequestService,
    legacy::{CohortShares, LoopGuard, Mismatches, PrivateConnections},
    observe::{AccessLog, WorkerMetrics},
    shared_limits::SharedLimits,
    upstream::Pools,
    verifier::Verifier,
};

/// One thread's own state. Requests use it without locks.
pub(crate) struct Worker {
    pub(crate) index: usize,
    pub(crate) shared: Arc<Shared>,
    pub(crate) pools: Pools,
    pub(crate) fetcher: Fetcher,
    pub(crate) verifier: Verifier,
    /// Shadow mode's own requests that are under way.
    pub(crate) deep_comparisons: Cell<usize>,
    config: RefCell<Cache<Arc<ArcSwap<Config>>, Arc<Config>>>,
    settings: RefCell<LocalSettings>,
    #[expect(clippy::vec_box, reason = "a request takes the box, which keeps its future small")]
    runs: RefCell<Vec<Box<Run>>>,
    /// Every open connection's task, to wake when draining starts.
    connections: RefCell<Slab<Waker>>,
    drain: Cell<Option<Drain>>,
    date: RefCell<(u64, String)>,
    next_id: Cell<u128>,
}

/// Behind an `Rc`, so that requests do not contend with other cores for the `Arc`'s count.
#[allow(clippy::redundant_allocation)]
pub(crate) type LocalSettings = Rc<Arc<Settings>>;

/// What all workers have in common.
pub(crate) struct Shared {
    pub(crate) config: Arc<ArcSwap<Config>>,
    pub(crate) counters: Counters,
    pub(crate) shared_limits: SharedLimits,
    pub(crate) cache: crate::cache::Cache,
    pub(crate) cohort_shares: ArcSwap<CohortShares>,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) loop_guard: LoopGuard,
    pub(crate) mismatches: Mismatches,
    pub(crate) traps: crate::explain::Traps,
    pub(crate) access_log: AccessLog,
    pub(crate) spans: crate::trace::Exporter,
    pub(crate) layers: Option<RequestService>,
    pub(crate) workers: Box<[WorkerHandle]>,
}

/// A worker as other threads see it.
pub(crate) struct WorkerHandle {
    pub(crate) commands: mpsc::UnboundedSender<Command>,
    pub(crate) metrics: WorkerMetrics,
}

pub(crate) enum Command {
    Serve(Accepted),
    /// Accept from these sockets and no others. The sender is dropped once that holds.
    Listen(Vec<Arc<ListenSocket>>, mpsc::Sender<()>),
    /// Let connections end, idle ones after this long.
    Drain(Duration),
    Exit,
}

#[derive(Clone, Copy)]
pub(crate) struct Drain {
    pub(crate) since: Instant,
    pub(crate) grace: Duration,
}

impl Worker {
    /// The worker of this thread, if it is one.
    pub(crate) fn current() -> Option<Rc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Carries out commands until told to exit.
    pub(crate) async fn run(
        index: usize,
        shared: Arc<Shared>,
        mut commands: mpsc::UnboundedReceiver<Command>,
    ) {
        let worker = Rc::new(Self::new(index, shared));
        CURRENT.set(Some(worker.clone()));
        let mut accepting = JoinSet::new();
        let mut tick = tokio::time::interval(Duration::from_secs(1));
        loop {
            let command = tokio::select! {
                command = commands.recv() => command,
                _ = tick.tick() => { worker.tidy(); continue }
            };
            match command {
                Some(Command::Serve(accepted)) => client::spawn(&worker, accepted),
                Some(Command::Listen(sockets, _done)) => {
                    accepting.shutdown().await;
                    sockets
                        .into_iter()
                        .for_each(|socket| _ = accepting.spawn_local(client::accept(worker.clone(), socket)));
                }
                Some(Command::Drain(grace)) => {
                    let since = worker.drain.get().map_or_else(Instant::now, |drain| drain.since);
                    worker.drain.set(Some(Drain { since, grace }));
                    worker.connections.borrow().iter().for_each(|(_, task)| task.wake_by_ref());
                }
                Some(Command::Exit) | None => break,
            }
        }
        CURRENT.set(None);
    }

    #[inline]
    pub(crate) fn metrics(&self) -> &WorkerMetrics {
        &self.shared.workers[self.index].metrics
    }

    /// The settings now in force.
    #[inline]
    pub(crate) fn settings(&self) -> LocalSettings {
        self.settings_of(self.config.borrow_mut().load())
    }

    /// The settings and the zone for `host`, from one config. A request keeps these and not the whole config,
    /// so that a long stream does not hold every other zone's old plan in memory.
    #[inline]
    pub(crate) fn find(&self, host: &str) -> (LocalSettings, Option<Site>) {
        let mut cache = self.config.borrow_mut();
        let config = cache.load();
        (self.settings_of(config), config.hosts.find(host))
    }

    /// Looks something up among the identity headers of all zones.
    #[inline]
    pub(crate) fn identity_headers(
        &self,
        find: impl FnOnce(&IdentityHeaders) -> Option<&Arc<GuardedHeaders>>,
    ) -> Option<Arc<GuardedHeaders>> {
        find(&self.config.borrow_mut().load().identity_headers).cloned()
    }

    /// The zone that a TLS handshake for `server_name` must heed.
    pub(crate) fn find_for_handshake(&self, server_name: &str) -> Option<Site> {
        self.config.borrow_mut().load().hosts.find_for_handshake(server_name)
    }

    #[inline]
    pub(crate) fn take_run(&self) -> Box<Run> {
        self.runs.borrow_mut().pop().unwrap_or_default()
    }

    #[inline]
    pub(crate) fn recycle_run(&self, mut run: Box<Run>) {
        let held = run.exchange.request.headers.capacity() + run.exchange.response.headers.capacity();
        if held <= 16 * 1024 && self.runs.borrow().len() < 1024 {
            run.reset();
            self.runs.borrow_mut().push(run);
        }
    }

    /// Set once connections should end.
    #[inline]
    pub(crate) fn drain(&self) -> Option<Drain> {
        self.drain.get()
    }

    /// Has `task` woken when draining starts, until [`Self::forget_connection`].
    pub(crate) fn watch_connection(&self, task: Waker) -> usize {
        self.connections.borrow_mut().insert(task)
    }

    pub(crate) fn forget_connection(&self, key: usize) {
        self.connections.borrow_mut().try_remove(key);
    }

    /// Appends 32 hexadecimal digits. They are unique across workers and machines, but no secret.
    #[inline]
    pub(crate) fn write_request_id(&self, out: &mut String) {
        // A random start and an odd step: no repeat within a worker, and neighbours do not look alike.
        let id =
            self.next_id.replace(self.next_id.get().wrapping_add(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835));
        let id = id << 16 | u128::from(phasegate_http_head::claims::OWN_ID_ENDING);
        let mut digits = [0; 32];
        for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(id.to_be_bytes()) {
            *pair = [byte >> 4, byte & 15].map(|nibble| nibble + if nibble < 10 { b'0' } else { b'a' - 10 });
        }
        out.push_str(str::from_utf8(&digits).unwrap_or_default());
    }

    /// Lends the value for a `Date` header, which is formatted once a second.
    pub(crate) fn with_date(&self, use_date: impl FnOnce(&str)) {
        let now = SystemTime::now();
        let second = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let mut date = self.date.borrow_mut();
        if date.0 != second {
            *date = (second, httpdate::fmt_http_date(now));
        }
        use_date(&date.1);
    }

    fn new(index: usize, shared: Arc<Shared>) -> Self {
        Self {
            index,
            pools: Pools::default(),
            fetcher: Fetcher::default(),
            verifier: Verifier::default(),
            deep_comparisons: Cell::new(0),
            config: RefCell::new(Cache::new(shared.config.clone())),
            settings: RefCell::new(Rc::new(shared.config.load().settings.clone())),
            runs: RefCell::default(),
            connections: RefCell::default(),
            drain: Cell::new(None),
            date: RefCell::default(),
            next_id: Cell::new(u128::from_le_bytes(random())),
            shared,
        }
    }

    #[inline]
    fn settings_of(&self, config: &Config) -> LocalSettings {
        let mut settings = self.settings.borrow_mut();
        if !Arc::ptr_eq(&settings, &config.settings) {
            *settings = Rc::new(config.settings.clone());
        }
        settings.clone()
    }

    fn tidy(&self) {
        // An idle worker would otherwise keep an old config alive.
        self.settings();
        self.pools.sweep();
        PrivateConnections::sweep();
        self.fetcher.sweep();
        self.verifier.sweep();
        self.metrics().beat();
    }
}

/// Bytes from the system's generator.
pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    let generator = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    generator.fill(&mut bytes).expect("aws-lc aborts rather than fail to give random bytes");
    bytes
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Worker>>> = const { RefCell::new(None) };
}
