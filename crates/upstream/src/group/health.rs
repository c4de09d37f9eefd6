//! A server's health, from failed requests and from checks.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use phasegate_net::uptime;
use serde::{Deserialize, Serialize};

use super::policy::{HealthCheck, PassiveHealth};
use crate::address::Address;

/// An address and what all workers know of its health.
pub struct Endpoint {
    pub address: Address,
    /// The address as text, for logs and metrics.
    pub label: String,
    /// Requests that failed in a row.
    failures: AtomicU32,
    /// In milliseconds of [`uptime`]; zero if it is not ejected.
    ejected_until: AtomicU64,
    /// Likewise, of the last failure.
    failed_at: AtomicU64,
    fails_checks: AtomicBool,
    /// Checks in a row that disagree with `fails_checks`.
    contrary_checks: AtomicU32,
    load: AtomicU64,
}

/// An endpoint's health as it passes to the next process.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Health {
    failures: u32,
    ejected_until: u64,
    fails_checks: bool,
}

impl Endpoint {
    pub(crate) fn new(address: Address) -> Self {
        Self {
            label: address.to_string(),
            address,
            failures: 0.into(),
            ejected_until: 0.into(),
            failed_at: 0.into(),
            fails_checks: false.into(),
            contrary_checks: 0.into(),
            load: 0.into(),
        }
    }

    #[inline]
    pub fn is_available(&self) -> bool {
        let until = self.ejected_until.load(Relaxed);
        !self.fails_checks.load(Relaxed) && (until == 0 || until <= uptime().as_millis() as u64)
    }

    /// Forgets its failures, if the last is at least `clean_for` ago.
    #[inline]
    pub(super) fn succeeded(&self, clean_for: Duration) {
        // Reading first keeps the cache line shared between cores.
        if self.failures.load(Relaxed) != 0
            && Duration::from_millis(self.failed_at.load(Relaxed)) + clean_for <= uptime()
        {
            self.failures.store(0, Relaxed);
            self.ejected_until.store(0, Relaxed);
        }
    }

    /// Returns whether this failure ejected it. After an ejection, one more failure is enough for the next.
    pub(crate) fn failed(&self, policy: &PassiveHealth) -> bool {
        let failures = self.failures.fetch_add(1, Relaxed).saturating_add(1);
        let now = uptime();
        self.failed_at.store(now.as_millis() as u64, Relaxed);
        let is_out = policy.failures > 0 && failures >= policy.failures;
        is_out
            && self.ejected_until.swap((now + policy.eject_for.0).as_millis() as u64, Relaxed)
                <= now.as_millis() as u64
    }

    /// Records an active check, and returns whether that changed the verdict.
    pub(crate) fn checked(&self, passed: bool, policy: &HealthCheck) -> bool {
        let agrees = passed != self.fails_checks.load(Relaxed);
        let contrary = if agrees { 0 } else { self.contrary_checks.load(Relaxed) + 1 };
        let changes = contrary >= if passed { policy.passes } else { policy.failures }.get();
        self.contrary_checks.store(if changes { 0 } else { contrary }, Relaxed);
        if changes {
            self.fails_checks.store(!passed, Relaxed);
        }
        if changes && passed {
            self.succeeded(Duration::ZERO);
        }
        changes
    }

    /// Without checks, nothing would ever take back their last verdict.
    pub(crate) fn forget_checks(&self) {
        self.fails_checks.store(false, Relaxed);
    }

    pub fn export(&self) -> Health {
        let failures = self.failures.load(Relaxed);
        let ejected_until = self.ejected_until.load(Relaxed);
        Health { failures, ejected_until, fails_checks: self.fails_checks.load(Relaxed) }
    }

    pub fn import(&self, health: &Health, is_checked: bool) {
        self.failures.store(health.failures, Relaxed);
        self.ejected_until.store(health.ejected_until, Relaxed);
        self.fails_checks.store(health.fails_checks && is_checked, Relaxed);
    }

    /// Requests in flight from all workers. Counted only where the balancing asks.
    pub(crate) fn load(&self) -> u64 {
        self.load.load(Relaxed)
    }

    pub(super) fn add_load(&self, change: i64) {
        self.load.fetch_add(change as u64, Relaxed);
    }
}
