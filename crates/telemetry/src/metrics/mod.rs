//! A worker's counters.

mod tcp;
mod traffic;

use std::{
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use phasegate_cache_store::Served;
use phasegate_engine::Event;
use phasegate_module::Text;
use phasegate_net::uptime;
use tcp::TcpMetrics;
pub use tcp::TcpOutcome;
pub use traffic::Traffic;

use crate::{
    reason::Reason,
    samples::{Family, Samples},
};

/// One worker's counts. A scrape adds up all workers'.
#[derive(Default)]
#[repr(align(64))]
pub struct WorkerMetrics {
    pub connections: Counter,
    pub shed: Counter,
    pub tls_failures: Counter,
    pub tcp: TcpMetrics,
    pub shadow_matches: Counter,
    /// For `stub_status`: heads that have come in part, and requests of nginx.conf.
    pub reading: Gauge,
    pub writing: Gauge,
    /// Our own, and the legacy proxy's.
    requests: [Requests; 2],
    fallbacks: [Counter; Reason::ALL.len()],
    by_cache_result: [Counter; Served::ALL.len()],
    received: Counter,
    sent: Counter,
    /// By family, module and label. The lock is only ever contended by a scrape.
    labelled: Mutex<HashMap<(Family, &'static str, &'static str), u64>>,
    /// Since the main thread last took them, which it does every few seconds.
    zones: Mutex<HashMap<Text, Traffic>>,
    /// Requests that nobody waits for, and `log` phases that wait for an effect.
    pub background_tasks: AtomicU64,
    /// Raised by whichever worker accepts.
    open_connections: AtomicU64,
    pub tunnels: Gauge,
    last_beat_seconds: AtomicU64,
}

#[derive(Default)]
struct Requests {
    by_status_class: [Counter; 5],
    by_duration: [Counter; BUCKETS_MICROS.len() + 1],
    duration_micros: Counter,
}

impl Requests {
    fn collect(&self, served_by: &str, samples: &mut Samples) {
        let served_by = ("served_by", served_by);
        for (class, counter) in (1..).zip(&self.by_status_class) {
            samples.add(Family::Requests, &[served_by, ("status", &format!("{class}xx"))], counter.get());
        }
        let mut below = 0;
        for (bound, counter) in bucket_bounds().zip(&self.by_duration) {
            below += counter.get();
            samples.add_part(Family::RequestDuration, "_bucket", &[served_by, ("le", &bound)], below as f64);
        }
        samples.add_part(Family::RequestDuration, "_count", &[served_by], below as f64);
        samples.add_part(
            Family::RequestDuration,
            "_sum",
            &[served_by],
            self.duration_micros.get() as f64 / 1e6,
        );
    }
}

/// A number that one thread raises and any may read. Raising it is a plain add, not a locked one.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// How many of something are under way. Only its own worker changes it.
#[derive(Default)]
pub struct Gauge {
    begun: Counter,
    ended: Counter,
}

impl Gauge {
    /// Counts one until the result is dropped.
    #[inline]
    pub fn enter(&self) -> impl Drop {
        struct Entered<'a>(&'a Gauge);
        impl Drop for Entered<'_> {
            fn drop(&mut self) {
                self.0.ended.add(1);
            }
        }
        self.begun.add(1);
        Entered(self)
    }

    pub fn get(&self) -> u64 {
        let ended = self.ended.get();
        self.begun.get().saturating_sub(ended)
    }

    /// Also those that have ended.
    pub fn total(&self) -> u64 {
        self.begun.get()
    }
}

impl WorkerMetrics {
    #[inline]
    pub fn request(&self, status: u16, fell_back: bool, duration: Duration, received: u64, sent: u64) {
        let micros = duration.as_micros() as u64;
        let requests = &self.requests[usize::from(fell_back)];
        requests.by_status_class[class_of(status)].add(1);
        requests.by_duration[bucket_of(micros)].add(1);
        requests.duration_micros.add(micros);
        self.received.add(received);
        self.sent.add(sent);
    }

    #[inline]
    pub fn zone_request(&self, zone: &Text, status: u16, duration: Duration, received: u64, sent: u64) {
        let micros = duration.as_micros() as u64;
        let mut zones = self.zones.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(traffic) = zones.get_mut(zone) {
            return traffic.count(status, micros, received, sent);
        }
        let name =
            if zones.len() < MAX_ZONES { zone.clone() } else { Text::from_static(Traffic::OTHER_ZONES) };
        zones.entry(name).or_default().count(status, micros, received, sent);
    }

    /// Each zone's traffic since the last call.
    pub fn take_zones(&self) -> impl Iterator<Item = (Text, Traffic)> + use<> {
        std::mem::take(&mut *self.zones.lock().unwrap_or_else(PoisonError::into_inner)).into_iter()
    }

    /// Returns how often this worker has now fallen back for `reason`.
    #[inline]
    pub fn fell_back(&self, reason: Reason) -> u64 {
        self.fallbacks[reason as usize].add(1);
        self.fallbacks[reason as usize].get()
    }

    #[inline]
    pub fn cache_served(&self, served: Served) {
        self.by_cache_result[served as usize].add(1);
    }

    pub fn module_event(&self, module: &'static str, event: &Event) {
        let (family, module, label) = match event {
            Event::Metric(name) => (Family::ModuleEvents, module, *name),
            Event::Panicked(_) => (Family::ModuleFailures, module, "panic"),
            Event::Misbehaved(_) => (Family::ModuleFailures, module, "output"),
            Event::EffectFailed(_) => (Family::ModuleFailures, module, "effect"),
            Event::LogField(..) | Event::BadRedirect(_) => return,
        };
        self.count(family, module, label);
    }

    /// Adds one to a series that is not known in advance. `module` is empty if it concerns none.
    pub fn count(&self, family: Family, module: &'static str, label: &'static str) {
        *self
            .labelled
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry((family, module, label))
            .or_default() += 1;
    }

    pub fn connection_opened(&self) {
        self.open_connections.fetch_add(1, Relaxed);
    }

    pub fn connection_closed(&self) {
        self.open_connections.fetch_sub(1, Relaxed);
    }

    pub fn open_connections(&self) -> u64 {
        self.open_connections.load(Relaxed)
    }

    pub fn open_tunnels(&self) -> u64 {
        self.tunnels.get()
    }

    /// Shows that the worker's loop still turns.
    pub fn beat(&self) {
        self.last_beat_seconds.store(uptime().as_secs(), Relaxed);
    }

    pub fn is_alive(&self) -> bool {
        uptime().as_secs() <= self.last_beat_seconds.load(Relaxed) + STUCK_AFTER_SECONDS
    }

    pub fn collect(&self, samples: &mut Samples) {
        self.requests
            .iter()
            .zip(["self", "legacy"])
            .for_each(|(requests, name)| requests.collect(name, samples));
        for (reason, counter) in Reason::ALL.iter().zip(&self.fallbacks) {
            samples.add(Family::Fallbacks, &[("reason", reason.label())], counter.get());
        }
        for (served, counter) in Served::ALL.iter().zip(&self.by_cache_result) {
            samples.add(Family::CacheRequests, &[("result", served.label())], counter.get());
        }
        samples.add(Family::Shadow, &[("result", "match")], self.shadow_matches.get());
        samples.add(Family::Shadow, &[("result", "mismatch")], 0);
        for (family, value) in [
            (Family::ReceivedBytes, self.received.get()),
            (Family::SentBytes, self.sent.get()),
            (Family::Connections, self.connections.get()),
            (Family::ConnectionsShed, self.shed.get()),
            (Family::TlsFailures, self.tls_failures.get()),
            (Family::OpenConnections, self.open_connections()),
        ] {
            samples.add(family, &[], value);
        }
        self.tcp.collect(samples);
        let events = self.labelled.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for ((family, module, name), count) in events {
            match family {
                Family::ModuleEvents => samples.add(family, &[("module", module), ("event", name)], count),
                Family::ShadowSkipped => samples.add(family, &[("reason", name)], count),
                Family::ShadowMismatches => {
                    samples.add(family, &[("kind", name)], count);
                    samples.add(Family::Shadow, &[("result", "mismatch")], count);
                }
                _ => samples.add(family, &[("module", module), ("reason", name)], count),
            }
        }
    }
}

#[inline]
fn class_of(status: u16) -> usize {
    usize::from(status / 100).clamp(1, 5) - 1
}

#[inline]
fn bucket_of(micros: u64) -> usize {
    BUCKETS_MICROS.iter().take_while(|&&bound| bound < micros).count()
}

/// The label `le` of each bucket.
fn bucket_bounds() -> impl Iterator<Item = String> {
    BUCKETS_MICROS.iter().map(|&micros| (micros as f64 / 1e6).to_string()).chain(["+Inf".into()])
}

/// For each worker. A busy zone is among the first to have a request, and so is not crowded out.
const MAX_ZONES: usize = 10_000;
const BUCKETS_MICROS: [u64; 15] = [
    500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000, 60_000_000,
];
const STUCK_AFTER_SECONDS: u64 = 10;
