//! Rate limits that hold across instances. Requests only touch [`SharedCounters`], in memory; a thread of its own
//! carries their counts to Redis and the fleet's back. A request waits for that only if its limit has no allowance left.

mod settings;
mod store;

use std::{
    convert::Infallible,
    io,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use phasegate_engine::{SharedCounters, Waiter};
use phasegate_module::{
    Text,
    effect::{Count, Counted},
};
use phasegate_net::{Current, backoff, random, uptime, within};
use phasegate_telemetry::log;
pub use settings::RedisSettings;
use store::Store;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout},
};

/// What the workers and the thread have in common.
pub struct SharedLimits {
    pub counters: SharedCounters,
    hurry: Notify,
    failures: AtomicU64,
    /// Why Redis is out of reach.
    error: Mutex<Option<String>>,
}

impl SharedLimits {
    pub fn new(capacity: usize) -> Self {
        let counters = SharedCounters::new(capacity);
        Self { counters, hurry: Notify::new(), failures: AtomicU64::new(0), error: Mutex::default() }
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    pub fn error(&self) -> Option<String> {
        self.error.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns the error before.
    fn set_error(&self, error: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.error.lock().unwrap_or_else(PoisonError::into_inner), error)
    }

    /// Performs a `Count` for the fleet.
    pub fn count(&self, redis: &RedisSettings, zone: &Text, module: &str, count: &Count) -> Counting {
        let mut verdict = None;
        let wait = || -> Waiter {
            let (sender, receiver) = oneshot::channel();
            // The batch before its own may be under way. An outage ends the wait sooner.
            verdict = Some((receiver, 2 * redis.sharing.patience));
            Box::new(|counted| _ = sender.send(counted))
        };
        let (local, is_urgent) = self.counters.count((zone, module), count, &redis.sharing, uptime(), wait);
        if is_urgent {
            self.hurry.notify_one();
        }
        Counting { local, verdict }
    }
}

/// A count that Redis may still have to decide on.
pub struct Counting {
    /// The answer by what this instance knows.
    pub local: Counted,
    /// Where the fleet's answer will come from, and how long to wait for it.
    verdict: Option<(oneshot::Receiver<Counted>, Duration)>,
}

impl Counting {
    /// The fleet's answer, or the local one if Redis has no say or gives none in time.
    #[inline]
    pub async fn decided(self) -> Counted {
        let Some((verdict, patience)) = self.verdict else { return self.local };
        match Box::pin(timeout(patience, verdict)).await {
            Ok(Ok(counted)) => counted,
            _ => self.local,
        }
    }
}

impl From<Counted> for Counting {
    fn from(local: Counted) -> Self {
        Self { local, verdict: None }
    }
}

/// Starts the thread, which follows reloads by itself and ends when the result is dropped. It is not the main
/// thread, where a scrape or a large listing would hold up the totals that requests go by.
pub fn start_sharing(
    limits: Arc<SharedLimits>,
    settings: Current<Option<Arc<RedisSettings>>>,
) -> io::Result<oneshot::Sender<Infallible>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (handle, dropped) = oneshot::channel();
    // A process that has just started knows no counts, so its first requests wait for the connection.
    limits.counters.expect_store(0);
    let own = limits.clone();
    let spawned = std::thread::Builder::new().name("redis".into()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = dropped => {}
                () = keep_in_sync(&own, &settings) => {}
            }
        });
        own.counters.lose_store(uptime());
        runtime.shutdown_background();
    });
    spawned.inspect_err(|_| limits.counters.lose_store(uptime()))?;
    Ok(handle)
}

async fn keep_in_sync(limits: &SharedLimits, settings: &Current<Option<Arc<RedisSettings>>>) {
    let name = u128::from_le_bytes(random());
    let mut failures = 0;
    loop {
        let Some(redis) = settings() else {
            limits.counters.lose_store(uptime());
            tokio::time::sleep(HEARTBEAT).await;
            continue;
        };
        let began = Instant::now();
        let Err(error) = sync_until_reloaded(limits, settings, &redis, name).await else { continue };
        limits.counters.lose_store(uptime());
        limits.failures.fetch_add(1, Relaxed);
        let error = error.to_string();
        if limits.set_error(Some(error.clone())).as_ref() != Some(&error) {
            log::warn(format_args!("cannot use Redis at {}: {error}; limits are local for now", redis.peer));
        }
        failures = if began.elapsed() > HEARTBEAT { 1 } else { failures + 1 };
        tokio::time::sleep(backoff(failures)).await;
    }
}

async fn sync_until_reloaded(
    limits: &SharedLimits,
    settings: &Current<Option<Arc<RedisSettings>>>,
    redis: &RedisSettings,
    name: u128,
) -> io::Result<()> {
    let counters = &limits.counters;
    // A handshake takes several round trips, and holds up nobody.
    let mut store = within(redis.sharing.patience.max(CONNECT_TIMEOUT), Store::open(redis, name)).await?;
    counters.expect_store(within(redis.sharing.patience, store.add(&[])).await?.instances);
    limits.set_error(None);
    log::info(format_args!("sharing limits through Redis at {}", redis.peer));

    let mut synced_at = Instant::now();
    while settings().is_some_and(|now| now.id == redis.id) {
        let (tallies, has_more) = counters.take_tallies(&redis.sharing, uptime());
        if !tallies.is_empty() || synced_at.elapsed() >= HEARTBEAT {
            let answer = within(redis.sharing.patience, store.add(&tallies)).await;
            let (instances, stored) = match answer {
                Ok(answer) => (Ok(answer.instances), answer.counters),
                Err(error) => (Err(error), Vec::new()),
            };
            let mut stored = stored.into_iter();
            for tally in tallies {
                counters.settle(tally, stored.next(), uptime());
            }
            counters.expect_store(instances?);
            synced_at = Instant::now();
        }
        if !has_more {
            _ = timeout(redis.sync_interval, limits.hurry.notified()).await;
        }
    }
    Ok(())
}

/// An idle instance shows this often that it is there.
const HEARTBEAT: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
