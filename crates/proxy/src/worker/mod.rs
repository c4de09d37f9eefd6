//! A worker thread's own state, and what all workers share.

mod commands;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::{Duration, SystemTime},
};

use crate::Datagrams;
use crate::{OwnEffects, background::Background, origins::Origins};
use arc_swap::{ArcSwap, Cache};
pub use commands::{Accepted, Command, Dealing, ListenSocket, Via};
use phasegate_acme::Keyring;
use phasegate_budget::{Holders, Resource, Table, descriptors, memory};
use phasegate_cache_store::Store;
use phasegate_config::{CohortShares, Config, IdentityHeaders, Settings, Site};
use phasegate_engine::{Counters, GuardedHeaders, Run};
use phasegate_fleet::{Counting, SharedLimits};
use phasegate_module::{Text, effect::Count};
use phasegate_net::{SpoolUsage, random, trim_buffers, uptime};
use phasegate_telemetry::{AccessLog, Exporter, WorkerMetrics, log};
use phasegate_upstream::{Folder, Pools, PrivateConnections};
use tokio::{
    sync::{Semaphore, mpsc},
    time::Instant,
};

use crate::{
    capture::Traps,
    fetch::Fetcher,
    legacy::{LoopGuard, Mismatches},
    service::RequestService,
    verifier::Verifier,
};

/// One thread's own state. Requests use it without locks.
pub struct Worker {
    pub(crate) index: usize,
    pub(crate) shared: Arc<Shared>,
    pub(crate) pools: Pools,
    pub(crate) fetcher: Fetcher,
    pub(crate) verifier: Verifier,
    pub(crate) origins: Origins,
    pub(crate) chosen: crate::chosen::ChosenUpstreams,
    pub(crate) background: Background,
    /// For downloads that are read ahead. Without a limit, a thousand stalled clients would have threads take every core.
    pub(crate) spool_writers: Arc<Semaphore>,
    /// Shadow mode's own requests that are under way.
    pub(crate) deep_comparisons: Cell<usize>,
    config: RefCell<Cache<Arc<ArcSwap<Config>>, Arc<Config>>>,
    settings: RefCell<LocalSettings>,
    #[expect(clippy::vec_box, reason = "a request takes the box, which keeps its future small")]
    runs: RefCell<Vec<Box<Run>>>,
    drain: Cell<Option<Drain>>,
    date: RefCell<(u64, String)>,
    next_id: Cell<u128>,
}

/// Behind an `Rc`, so that requests do not contend with other cores for the `Arc`'s count.
#[allow(clippy::redundant_allocation)]
pub(crate) type LocalSettings = Rc<Arc<Settings>>;

/// What all workers have in common.
pub struct Shared {
    pub config: Arc<ArcSwap<Config>>,
    pub counters: Counters,
    pub shared_limits: Arc<SharedLimits>,
    pub cache: Store,
    pub spool_usage: SpoolUsage,
    pub holders: Holders,
    pub datagrams: Datagrams,
    pub cohort_shares: ArcSwap<CohortShares>,
    pub keyring: Arc<Keyring>,
    pub loop_guard: LoopGuard,
    pub mismatches: Mismatches,
    pub traps: Arc<Traps>,
    pub access_log: AccessLog,
    pub spans: Exporter,
    pub layers: Option<RequestService>,
    pub effects: OwnEffects,
    pub workers: Box<[WorkerHandle]>,
}

impl Shared {
    /// Performs a `Count`, for the fleet if it asks for that and there is one.
    #[inline]
    pub(crate) fn count(&self, settings: &Settings, zone: &Text, module: &str, count: &Count) -> Counting {
        match settings.redis.as_ref().filter(|_| count.is_shared()) {
            Some(redis) => self.shared_limits.count(redis, zone, module, count),
            None => self.counters.count(zone, module, count, uptime()).into(),
        }
    }
}

/// A worker as other threads see it.
pub struct WorkerHandle {
    pub commands: mpsc::UnboundedSender<Command>,
    pub metrics: WorkerMetrics,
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

    /// Makes this thread a worker, until [`Self::leave`].
    pub(crate) fn enter(index: usize, shared: Arc<Shared>) -> Rc<Self> {
        let worker = Rc::new(Self::new(index, shared));
        CURRENT.set(Some(worker.clone()));
        log::expect_panics_caught(true);
        worker
    }

    pub(crate) fn leave() {
        CURRENT.set(None);
        log::expect_panics_caught(false);
    }

    /// Tells every connection to end, idle ones after `grace`.
    pub(crate) fn start_draining(&self, grace: Duration) {
        let since = self.drain.get().map_or_else(Instant::now, |drain| drain.since);
        self.drain.set(Some(Drain { since, grace }));
        self.holds().wake_all();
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

    /// The settings and the zone for the request in `exchange`, from one config. A request keeps these and not the whole config,
    /// so that a long stream does not hold every other zone's old plan in memory.
    #[inline]
    pub(crate) fn find(
        &self,
        exchange: &mut phasegate_module::host::Exchange,
    ) -> (LocalSettings, Option<Site>) {
        let mut cache = self.config.borrow_mut();
        let config = cache.load();
        (self.settings_of(config), config.find(exchange))
    }

    /// Looks something up among the identity headers of all zones.
    #[inline]
    pub(crate) fn identity_headers(
        &self,
        find: impl FnOnce(&IdentityHeaders) -> Option<&Arc<GuardedHeaders>>,
    ) -> Option<Arc<GuardedHeaders>> {
        find(&self.config.borrow_mut().load().identity_headers).cloned()
    }

    /// Asks the config that is in force.
    pub(crate) fn with_config<T>(&self, ask: impl FnOnce(&Config) -> T) -> T {
        ask(self.config.borrow_mut().load())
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

    /// Its connections and streams. They are woken when draining starts.
    pub(crate) fn holds(&self) -> &Arc<Table> {
        self.shared.holders.table(self.index)
    }

    /// What the process has too little of. Idle upstream connections are the cheapest thing to give up, and go first.
    #[inline]
    pub(crate) fn shortage(&self) -> Option<Resource> {
        if memory::is_short() {
            return Some(Resource::Memory);
        }
        (descriptors::are_short() && !self.pools.close_idle()).then_some(Resource::Descriptors)
    }

    /// Whether the process has at least `count` clients.
    pub(crate) fn has_connections(&self, count: u64) -> bool {
        self.shared.workers.iter().map(|worker| worker.metrics.open_connections()).sum::<u64>() >= count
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
            origins: Origins::default(),
            chosen: Default::default(),
            background: Background::default(),
            spool_writers: Semaphore::new(1).into(),
            deep_comparisons: Cell::new(0),
            config: RefCell::new(Cache::new(shared.config.clone())),
            settings: RefCell::new(Rc::new(shared.config.load().settings.clone())),
            runs: RefCell::default(),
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

    /// Call once a second.
    pub(crate) fn tidy(&self) {
        // An idle worker would otherwise keep an old config alive.
        self.settings();
        self.pools.sweep();
        trim_buffers();
        PrivateConnections::sweep();
        Folder::forget_recent();
        self.fetcher.sweep();
        self.verifier.sweep();
        self.origins.sweep();
        self.chosen.sweep();
        self.background.sweep();
        self.metrics().beat();
    }
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Worker>>> = const { RefCell::new(None) };
}
