//! A thread that measures the process's memory, and takes some back when it nears the budget.
//!
//! It has the allocator return what is free, then shrinks the cache, and last has the largest holders give way. Workers
//! shed new work by themselves, going by the pressure that it notes.

use std::{
    io,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use phasegate_budget::{
    Resource, descriptors,
    memory::{self, Pressure},
};
use phasegate_proxy::Shared;
use phasegate_telemetry::log;

/// The main thread's hold on the gauge, whose thread ends with the workers.
#[derive(Clone)]
pub(crate) struct Gauge {
    is_draining: Arc<AtomicBool>,
}

impl Gauge {
    /// Call once the config is loaded, and before any client comes.
    pub(crate) fn start(shared: &Arc<Shared>) -> io::Result<Self> {
        memory::release_free();
        let is_draining = Arc::<AtomicBool>::default();
        let used = memory::used();
        let watcher = Watcher {
            shared: Arc::downgrade(shared),
            is_draining: is_draining.clone(),
            at_rest: used,
            warned_at: None,
            last_release: Release { at: Instant::now(), took: Duration::ZERO, left: used },
        };
        std::thread::Builder::new().name("gauge".into()).spawn(move || watcher.run())?;
        Ok(Self { is_draining })
    }

    /// Leaves the cache's memory to the successor.
    pub(crate) fn make_way(&self) {
        self.is_draining.store(true, Relaxed);
    }
}

struct Watcher {
    shared: Weak<Shared>,
    is_draining: Arc<AtomicBool>,
    /// What the config takes, which no shedding can free.
    at_rest: u64,
    warned_at: Option<Instant>,
    last_release: Release,
}

/// A call that had the allocator return its free pages.
struct Release {
    at: Instant,
    took: Duration,
    left: u64,
}

impl Watcher {
    fn run(mut self) {
        while let Some(shared) = self.shared.upgrade() {
            self.look(&shared);
            drop(shared);
            std::thread::sleep(INTERVAL);
        }
    }

    fn look(&mut self, shared: &Shared) {
        let settings = shared.config.load().settings.clone();
        let is_draining = self.is_draining.load(Relaxed);
        memory::set_limit(self.limit(settings.memory));
        descriptors::follow_rlimit();

        let began = Instant::now();
        let used = self.measure();
        let pressure = memory::note_use(used);
        if pressure > Pressure::Low && self.warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            log::warn(format_args!(
                "{} of the {} MiB of limits.memory are in use; shedding work, the costliest first",
                used >> 20,
                memory::limit() >> 20
            ));
        }

        let size = settings.cache.size;
        let affordable =
            (shared.cache.usage().bytes + memory::comfortable_use() / 8 * 7).saturating_sub(used);
        shared.cache.resize(if is_draining { 0 } else { affordable.clamp(size / 8, size) });
        // Only a release shows what the last thinning has freed.
        if pressure == Pressure::Over && self.last_release.at >= began {
            shared.holders.thin_out(Resource::Memory);
        }
        // A request that was let in may open more, as for a spool.
        if descriptors::review_shortage() {
            shared.holders.thin_out(Resource::Descriptors);
        }
    }

    /// Whatever the config and other processes take, some must be left for requests.
    fn limit(&self, budget: u64) -> u64 {
        let own = budget.max(self.at_rest + self.at_rest / 2);
        let least = self.at_rest + self.at_rest / 8 + budget / 16;
        memory::left_by_others(memory::used()).map_or(own, |left| own.min(left.max(least)))
    }

    /// Releasing holds the allocator's locks, so it gets a small part of the time, and more only while memory grows or is over the limit.
    fn measure(&mut self) -> u64 {
        let used = memory::used();
        let Release { at, took, left } = self.last_release;
        let is_due = if used >= memory::limit() {
            at.elapsed() > (20 * took).min(MAX_TIME_OVER)
        } else {
            // Growth may be one worker's, while what it has evicted lies free in another's arena.
            let has_grown = used > left + (left / 4).max(4 * SLACK);
            let may_have_shrunk = used > self.at_rest + SLACK && at.elapsed() > Duration::from_secs(2);
            (has_grown && at.elapsed() > 20 * took) || (may_have_shrunk && at.elapsed() > 250 * took)
        };
        if !is_due {
            return used;
        }
        let at = Instant::now();
        memory::release_free();
        self.last_release = Release { at, took: at.elapsed(), left: memory::used() };
        self.last_release.left
    }
}

const INTERVAL: Duration = Duration::from_millis(50);
const MAX_TIME_OVER: Duration = Duration::from_millis(200);
const WARN_EVERY: Duration = Duration::from_secs(60);
/// Less is not worth returning.
const SLACK: u64 = 4 << 20;
