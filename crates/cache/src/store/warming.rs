//! Lets misses wait, just after a start, for the entries that are about to be there.

use std::{
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use super::Store;
use crate::{lock, wakers::Wakers};

/// One reason for misses to wait: the predecessor's entries are arriving, or the disk is being opened. Dropping it
/// ends that.
pub struct Warming(Store);

#[derive(Default)]
pub(super) struct Gate {
    reasons: AtomicUsize,
    /// Nobody waits beyond this.
    opens_at: OnceLock<Instant>,
    waiters: Mutex<Wakers>,
}

impl Store {
    /// Has misses wait, for up to two seconds from the first call.
    pub fn warming(&self) -> Warming {
        self.0.gate.opens_at.get_or_init(|| Instant::now() + MAX_WAIT);
        self.0.gate.reasons.fetch_add(1, SeqCst);
        Warming(self.clone())
    }

    /// Until when a miss should wait for [`Self::poll_warm`], if at all.
    #[inline]
    pub fn warm_by(&self) -> Option<Instant> {
        let gate = &self.0.gate;
        gate.opens_at.get().copied().filter(|&at| gate.reasons.load(SeqCst) > 0 && Instant::now() < at)
    }

    /// Ready when no [`Warming`] is left. `ticket` starts as `None`, and belongs to one task.
    pub fn poll_warm(&self, cx: &mut Context<'_>, ticket: &mut Option<u64>) -> Poll<()> {
        let mut waiters = lock(&self.0.gate.waiters);
        if self.0.gate.reasons.load(SeqCst) == 0 {
            return Poll::Ready(());
        }
        waiters.add(ticket, cx.waker());
        Poll::Pending
    }
}

impl Drop for Warming {
    fn drop(&mut self) {
        let gate = &self.0.0.gate;
        gate.reasons.fetch_sub(1, SeqCst);
        lock(&gate.waiters).wake();
    }
}

const MAX_WAIT: Duration = Duration::from_secs(2);
