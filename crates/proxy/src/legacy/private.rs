//! Connections to the legacy proxy that began with a PROXY header. Each speaks for one client, so it belongs to
//! that client's connection and closes with it.

use std::{
    cell::RefCell,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    task::Context,
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::Instant;

use crate::net::Wire;

/// A client's claim on its connections. They stay on the worker's thread, which a tower layer may take this from.
#[derive(Default)]
pub(crate) struct PrivateConnections(OnceLock<Arc<Owner>>);

struct Owner(u64);

struct Idle {
    key: u64,
    wire: Wire,
    until: Instant,
}

impl PrivateConnections {
    pub(super) fn take(&self, cx: &mut Context<'_>, key: u64) -> Option<Wire> {
        IDLE.with_borrow_mut(|all| {
            let (idle, now) = (all.get_mut(&self.0.get()?.0)?, Instant::now());
            idle.retain_mut(|it| now < it.until && it.wire.poll_fill(cx).is_pending());
            idle.iter().rposition(|it| it.key == key).map(|at| idle.remove(at).wire)
        })
    }

    pub(super) fn put(&self, key: u64, wire: Wire, keep: usize, keep_for: Duration) {
        IDLE.with_borrow_mut(|all| {
            let idle = all.entry(self.owner().0).or_default();
            if idle.len() < keep.min(MAX_IDLE) {
                idle.push(Idle { key, wire, until: Instant::now() + keep_for });
            }
        });
    }

    /// Closes those of this thread that have been idle too long.
    pub(crate) fn sweep() {
        let now = Instant::now();
        IDLE.with_borrow_mut(|all| {
            all.retain(|_, idle| {
                idle.retain(|it| now < it.until);
                !idle.is_empty()
            });
        });
    }

    fn owner(&self) -> &Arc<Owner> {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        self.0.get_or_init(|| Arc::new(Owner(OWNERS.fetch_add(1, Ordering::Relaxed))))
    }
}

/// A request that passes through tower layers has a copy of its peer, which must share the connections.
impl Clone for PrivateConnections {
    fn clone(&self) -> Self {
        Self(self.owner().clone().into())
    }
}

/// On another thread this finds nothing, and leaves them to the sweep.
impl Drop for Owner {
    fn drop(&mut self) {
        _ = IDLE.try_with(|all| all.borrow_mut().remove(&self.0));
    }
}

thread_local! {
    static IDLE: RefCell<HashMap<u64, Vec<Idle>>> = RefCell::default();
}

/// For one client's connection. Only HTTP/2 has use for more than one.
const MAX_IDLE: usize = 16;
