//! `server.busy_poll`: a worker trades CPU time for the delay of being woken.
//!
//! The worker itself polls, which works with io_uring and epoll and on any device. `SO_BUSY_POLL` would do nothing
//! here: it acts when a read finds a socket empty, and workers read only what is ready.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{runtime::Builder, sync::Notify, task::yield_now};

/// Returns the task that keeps the runtime of `builder` from sleeping for `time` whenever it has woken.
pub(crate) fn after_each_wake(builder: &mut Builder, time: Duration) -> impl Future<Output = ()> + use<> {
    let woken = Arc::new(Notify::new());
    let notify = woken.clone();
    builder.on_thread_unpark(move || notify.notify_one());
    async move {
        loop {
            woken.notified().await;
            let since = Instant::now();
            while since.elapsed() < time {
                // Before it comes back to a task that yields, tokio looks at the sockets without waiting.
                yield_now().await;
            }
        }
    }
}
