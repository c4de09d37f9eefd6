//! Rate limits that hold across instances. Requests only touch [`SharedCounters`], in memory; a thread of its own
//! carries their counts to Redis and the fleet's totals back.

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

use phasegate_engine::SharedCounters;
use phasegate_module::{
    Text,
    effect::{Count, Counted},
};
use store::Store;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout},
};

use crate::{
    config::{RedisSettings, Settings},
    dial::{backoff, within},
    net::uptime,
    observe::log,
    worker::{Shared, random},
};

/// What the workers and the thread have in common.
pub(crate) struct SharedLimits {
    pub(crate) counters: SharedCounters,
    hurry: Notify,
    failures: AtomicU64,
    /// Why Redis is out of reach.
    error: Mutex<Option<String>>,
}

impl SharedLimits {
    pub(crate) fn new(capacity: usize) -> Self {
        let counters = SharedCounters::new(capacity);
        Self { counters, hurry: Notify::new(), failures: AtomicU64::new(0), error: Mutex::default() }
    }

    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    pub(crate) fn error(&self) -> Option<String> {
        self.error.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns the error before.
    fn set_error(&self, error: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.error.lock().unwrap_or_else(PoisonError::into_inner), error)
    }
}

impl Shared {
    /// Performs a `Count`, for the fleet if it asks for that and there is one. It never waits.
    #[inline]
    pub(crate) fn count(&self, settings: &Settings, zone: &Text, module: &str, count: &Count) -> Counted {
        match &settings.redis {
            Some(redis) if count.shared_limit().is_some() => {
                let SharedLimits { counters, hurry, .. } = &self.shared_limits;
                counters.count((zone, module), count, &redis.sharing, uptime(), || hurry.notify_one())
            }
            _ => self.counters.count(zone, module, count, uptime()),
        }
    }
}

/// Starts the thread, which follows reloads by itself and ends when the result is dropped. It is not the main
/// thread, where a scrape or a large listing would hold up the totals that requests go by.
pub(crate) fn start(shared: Arc<Shared>) -> io::Result<oneshot::Sender<Infallible>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (handle, dropped) = oneshot::channel();
    std::thread::Builder::new().name("redis".into()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = dropped => {}
                () = keep_in_sync(&shared) => {}
            }
        });
        runtime.shutdown_background();
    })?;
    Ok(handle)
}

async fn keep_in_sync(shared: &Shared) {
    let (limits, name, mut failures) = (&shared.shared_limits, u128::from_le_bytes(random()), 0);
    loop {
        let Some(redis) = shared.config.load().settings.redis.clone() else {
            limits.counters.set_instances(0);
            tokio::time::sleep(HEARTBEAT).await;
            continue;
        };
        let began = Instant::now();
        let Err(error) = sync_until_reloaded(shared, &redis, name).await else { continue };
        limits.counters.set_instances(0);
        limits.failures.fetch_add(1, Relaxed);
        let error = error.to_string();
        if limits.set_error(Some(error.clone())).as_ref() != Some(&error) {
            log::warn(format_args!("cannot use Redis at {}: {error}; limits are local for now", redis.peer));
        }
        failures = if began.elapsed() > HEARTBEAT { 1 } else { failures + 1 };
        tokio::time::sleep(backoff(failures)).await;
    }
}

async fn sync_until_reloaded(shared: &Shared, redis: &RedisSettings, name: u128) -> io::Result<()> {
    let (limits, counters) = (&shared.shared_limits, &shared.shared_limits.counters);
    // A handshake takes several round trips, and holds up nobody.
    let mut store = within(redis.sharing.patience.max(CONNECT_TIMEOUT), Store::open(redis, name)).await?;
    counters.set_instances(within(redis.sharing.patience, store.add(&[])).await?.instances);
    limits.set_error(None);
    log::info(format_args!("sharing limits through Redis at {}", redis.peer));

    let mut synced_at = Instant::now();
    while shared.config.load().settings.redis.as_ref().is_some_and(|now| now.id == redis.id) {
        let (tallies, has_more) = counters.take_tallies(&redis.sharing, uptime());
        if !tallies.is_empty() || synced_at.elapsed() >= HEARTBEAT {
            let answer = within(redis.sharing.patience, store.add(&tallies)).await;
            let (totals, now) = (answer.as_ref().map_or(&[][..], |answer| &answer.totals), uptime());
            for (position, tally) in tallies.iter().enumerate() {
                counters.settle(tally, totals.get(position).copied(), now);
            }
            counters.set_instances(answer?.instances);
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
