//! `server.busy_poll`: a worker trades CPU time for the delay of being woken.
//!
//! The worker itself polls, which works with io_uring and epoll and on any device. `SO_BUSY_POLL` would do nothing
//! here: it acts when a read finds a socket empty, and workers read only what is ready.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::Notify, task::yield_now};

/// Keeps its runtime from sleeping for `time` whenever that has `woken`.
pub(crate) async fn after_each_wake(woken: Arc<Notify>, time: Duration) {
    loop {
        woken.notified().await;
        let since = Instant::now();
        while since.elapsed() < time {
            // Before it comes back to a task that yields, tokio looks at the sockets without waiting.
            yield_now().await;
        }
    }
}
