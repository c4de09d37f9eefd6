//! What is counted for an upstream, and its budget for retries.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use phasegate_net::uptime;
use phasegate_telemetry::Counter;

/// What is counted for one upstream name, for as long as the process lives.
pub struct UpstreamStats {
    workers: Box<[WorkerShare]>,
    failures: AtomicU64,
    retries: AtomicU64,
}

/// Written by one worker only.
#[derive(Default)]
#[repr(align(64))]
struct WorkerShare {
    requests: Counter,
    turn: Counter,
    /// How far the retry budget is below full, in thousandths of a retry.
    spent: AtomicU64,
    refilled_at_millis: AtomicU64,
}

impl UpstreamStats {
    pub fn new(workers: usize) -> Self {
        let workers: Box<[WorkerShare]> = (0..workers).map(|_| WorkerShare::default()).collect();
        // Otherwise every worker's first request would go to the first server.
        (0..).zip(&workers).for_each(|(index, share)| share.turn.add(index));
        Self { workers, failures: 0.into(), retries: 0.into() }
    }

    /// Requests, failed attempts and retries.
    pub fn totals(&self) -> [u64; 3] {
        let requests = self.workers.iter().map(|share| share.requests.get()).sum();
        [requests, self.failures.load(Relaxed), self.retries.load(Relaxed)]
    }

    #[inline]
    pub(crate) fn count_request(&self, worker: usize, earns: f64) {
        let share = &self.workers[worker];
        share.requests.add(1);
        share.spent.store(share.spent.load(Relaxed).saturating_sub((earns * 1000.0) as u64), Relaxed);
    }

    pub(super) fn count_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    /// Calls `choose` with this worker's turn, and moves on past the turns that it says it skipped.
    pub(super) fn take_turns<T>(
        &self,
        worker: usize,
        choose: impl FnOnce(usize) -> Option<(usize, T)>,
    ) -> Option<T> {
        let turn = &self.workers[worker].turn;
        let (skipped, chosen) = choose(turn.get() as usize)?;
        turn.add(skipped as u64 + 1);
        Some(chosen)
    }

    /// When a whole upstream fails, retries would multiply its load; the budget holds them to a share.
    pub(super) fn take_retry(&self, worker: usize) -> bool {
        let share = &self.workers[worker];
        let now = uptime().as_millis() as u64;
        let refill = (now - share.refilled_at_millis.swap(now, Relaxed)).saturating_mul(RETRIES_PER_SECOND);
        let spent = share.spent.load(Relaxed).saturating_sub(refill);
        let allowed = spent + 1000 <= RETRY_BURST * 1000;
        share.spent.store(if allowed { spent + 1000 } else { spent }, Relaxed);
        self.retries.fetch_add(allowed.into(), Relaxed);
        allowed
    }
}

/// For each worker: enough for the requests in flight when a server dies.
const RETRY_BURST: u64 = 100;
/// For each worker, so that an upstream with little traffic can still retry.
const RETRIES_PER_SECOND: u64 = 5;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_beyond_the_burst_must_be_earned() {
        let stats = UpstreamStats::new(1);
        let started = uptime();
        let allowed = (0..10_000).filter(|_| {
            stats.count_request(0, 0.2);
            stats.take_retry(0)
        });
        let allowed = allowed.count() as u64;
        let by_time = ((uptime() - started).as_secs() + 1) * RETRIES_PER_SECOND;
        assert!((2099..=2100 + by_time).contains(&allowed), "{allowed}");
    }
}
