//! Sums that many holders draw on.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// The sum of some claims, in bytes.
#[derive(Clone, Default)]
pub struct Usage(Arc<AtomicU64>);

impl Usage {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn claim(&self) -> Claim {
        Claim { usage: self.clone(), size: 0 }
    }
}

/// One holder's part of a [`Usage`], until it is dropped.
pub struct Claim {
    usage: Usage,
    size: u64,
}

impl Claim {
    /// Fails, and stays as it is, if growing would take the sum over `limit`.
    pub fn resize(&mut self, size: u64, limit: u64) -> bool {
        let resized =
            |sum: u64| Some(sum - self.size + size).filter(|&sum| size <= self.size || sum <= limit);
        let fits = size == self.size || self.usage.0.fetch_update(Relaxed, Relaxed, resized).is_ok();
        if fits {
            self.size = size;
        }
        fits
    }

    /// Moves all of it to a new claim.
    pub fn take(&mut self) -> Self {
        Self { usage: self.usage.clone(), size: std::mem::take(&mut self.size) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.resize(0, 0);
    }
}
