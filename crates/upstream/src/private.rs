//! Connections that speak for one client: those that began with a PROXY header, and those that NTLM or Negotiate
//! has signed in. Each belongs to that client's connection, and closes with it.

use std::{
    cell::RefCell,
    hash::BuildHasher,
    net::IpAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    task::Context,
    time::Duration,
};

use foldhash::{HashMap, quality::FixedState};
use phasegate_http_head::RequestHead;
use phasegate_net::Wire;
use tokio::time::Instant;

/// A client's claim on its connections. They stay on the worker's thread, which a tower layer may take this from.
#[derive(Default)]
pub struct PrivateConnections(OnceLock<Arc<Owner>>);

struct Owner {
    id: u64,
    is_signed_in: AtomicBool,
}

struct Idle {
    key: u64,
    wire: Wire,
    until: Instant,
}

impl PrivateConnections {
    /// Whether the client has signed a connection in, or does so with `request`. From then on, none of the
    /// connections that carry its requests may serve anybody else.
    #[inline]
    pub fn signs_in(&self, request: &RequestHead) -> bool {
        if request.signs_connection_in() {
            self.owner().is_signed_in.store(true, Ordering::Relaxed);
        }
        self.is_signed_in()
    }

    #[inline]
    pub fn is_signed_in(&self) -> bool {
        self.0.get().is_some_and(|owner| owner.is_signed_in.load(Ordering::Relaxed))
    }

    /// The key for `client`'s connections to a server. A trusted proxy sends many clients' requests on one of its own.
    pub fn key(pool_key: u64, client: IpAddr) -> u64 {
        FixedState::with_seed(pool_key).hash_one(client)
    }

    pub fn has(&self, key: u64) -> bool {
        IDLE.with_borrow(|all| {
            all.get(&self.owner().id).is_some_and(|idle| idle.iter().any(|it| it.key == key))
        })
    }

    pub fn take(&self, cx: &mut Context<'_>, key: u64) -> Option<Wire> {
        IDLE.with_borrow_mut(|all| {
            let idle = all.get_mut(&self.0.get()?.id)?;
            let now = Instant::now();
            idle.retain_mut(|it| now < it.until && it.wire.poll_fill(cx).is_pending());
            idle.iter().rposition(|it| it.key == key).map(|at| idle.remove(at).wire)
        })
    }

    pub fn put(&self, key: u64, wire: Wire, keep: usize, keep_for: Duration) {
        IDLE.with_borrow_mut(|all| {
            let idle = all.entry(self.owner().id).or_default();
            if idle.len() < keep.min(MAX_IDLE) {
                idle.push(Idle { key, wire, until: Instant::now() + keep_for });
            }
        });
    }

    /// Closes those of this thread that have been idle too long.
    pub fn sweep() {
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
        self.0.get_or_init(|| {
            Arc::new(Owner { id: OWNERS.fetch_add(1, Ordering::Relaxed), is_signed_in: false.into() })
        })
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
        _ = IDLE.try_with(|all| all.borrow_mut().remove(&self.id));
    }
}

thread_local! {
    static IDLE: RefCell<HashMap<u64, Vec<Idle>>> = RefCell::default();
}

/// For one client's connection. Only HTTP/2 has use for more than one.
const MAX_IDLE: usize = 16;
