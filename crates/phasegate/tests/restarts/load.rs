//! Clients that never retry.

use std::{
    net::SocketAddr,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use phasegate_testbed::{Connection, Message};

use crate::restarts::support::{post, until};

/// Runs `work` while one client makes a connection for each POST, and two keep theirs alive until told to
/// close. The origin must echo. One failed request fails the test.
pub(crate) fn under_load(address: SocketAddr, work: impl FnOnce()) {
    let (stop, answered) = (AtomicBool::new(false), [const { AtomicU64::new(0) }; 3]);
    thread::scope(|scope| {
        let spawn = |index: usize| {
            let (stop, answered) = (&stop, &answered[index]);
            scope.spawn(move || client(address, index > 0, stop, answered))
        };
        let clients = [0, 1, 2].map(spawn);
        let progress = || {
            for (client, answered) in clients.iter().zip(&answered) {
                let before = answered.load(Relaxed);
                until("each client is answered", || client.is_finished() || answered.load(Relaxed) > before);
            }
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            progress();
            work();
            progress();
        }));
        stop.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    });
}

fn client(address: SocketAddr, keeps_alive: bool, stop: &AtomicBool, answered: &AtomicU64) {
    let mut kept = None;
    while !stop.load(Relaxed) {
        let mut connection = kept.take().unwrap_or_else(|| Connection::to(address));
        let body = answered.load(Relaxed).to_string();
        let response: Message = connection.send(post(&body)).response();
        assert_eq!((response.status(), response.text()), (200, body));
        kept = (keeps_alive && response.header("connection") != Some("close")).then_some(connection);
        answered.fetch_add(1, Relaxed);
        // A pace, which leaves the CPU to the other tests.
        thread::sleep(Duration::from_millis(2));
    }
}
