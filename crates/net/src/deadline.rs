//! A timer that is cheap to move.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    rc::Rc,
    sync::LazyLock,
    task::{Context, Poll, ready},
    time::Duration,
};

use phasegate_budget::{Eviction, Holding};
use rustix::time::{ClockId, clock_getres, clock_gettime};
use tokio::time::{Instant, Sleep};

use crate::Fault;

/// The one timer of a task. A deadline that moves later costs nothing: the timer fires at the old time, once,
/// and is set again.
///
/// Every wait of a client's task goes by it. So when the task must give way, all its deadlines have passed, and it ends as it
/// would after a timeout.
#[derive(Default)]
pub struct Deadline {
    timer: Option<(Pin<Box<Sleep>>, Instant)>,
    holding: Option<Rc<Holding>>,
}

/// The present, or up to 20 ms later. The kernel's coarse clock costs a fraction of the exact one, and a timeout
/// that is counted from here is never early.
#[inline]
pub fn about_now() -> Instant {
    static EPOCH: LazyLock<(Instant, Duration)> = LazyLock::new(|| {
        let tick = Duration::try_from(clock_getres(ClockId::MonotonicCoarse)).unwrap_or_default();
        let uptime = super::uptime();
        (Instant::now() + 2 * tick, uptime)
    });
    let coarse = Duration::try_from(clock_gettime(ClockId::MonotonicCoarse)).unwrap_or_default();
    EPOCH.0 + coarse.saturating_sub(EPOCH.1)
}

impl Deadline {
    pub fn of(holding: Rc<Holding>) -> Self {
        Self { timer: None, holding: Some(holding) }
    }

    #[inline]
    pub fn holding(&self) -> Option<&Rc<Holding>> {
        self.holding.as_ref()
    }

    /// Set if the task must give way.
    #[inline]
    pub fn eviction(&self) -> Option<Fault> {
        match self.holding.as_ref()?.evicted_for()? {
            Eviction::Exit => Some(Fault::CutOff),
            Eviction::Shortage(resource) => Some(Fault::Shed(resource)),
        }
    }

    #[inline]
    pub fn is_evicted(&self) -> bool {
        self.holding.as_ref().is_some_and(|holding| holding.evicted_for().is_some())
    }

    /// Ready once `at` has passed. Always poll it from the same task.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>, at: Instant) -> Poll<()> {
        match &self.timer {
            _ if self.is_evicted() => Poll::Ready(()),
            Some((sleep, armed)) if *armed <= at && !sleep.is_elapsed() => Poll::Pending,
            _ => self.arm(cx, at),
        }
    }

    /// Gives `None` if `at` passes before `future` is done.
    pub async fn limit<T>(&mut self, at: Instant, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        poll_fn(|cx| match future.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => self.poll(cx, at).map(|()| None),
        })
        .await
    }

    fn arm(&mut self, cx: &mut Context<'_>, at: Instant) -> Poll<()> {
        if at <= Instant::now() {
            return Poll::Ready(());
        }
        let (sleep, armed) = self.timer.get_or_insert_with(|| (Box::pin(tokio::time::sleep_until(at)), at));
        sleep.as_mut().reset(at);
        *armed = at;
        // Out of budget, tokio would return without taking the waker, which `poll` counts on it to hold.
        ready!(pin!(tokio::task::unconstrained(sleep.as_mut())).poll(cx));
        Poll::Ready(())
    }
}
