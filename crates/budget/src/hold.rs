//! One connection's or one stream's place among the holders of resources.

use std::{
    net::IpAddr,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::Waker,
    time::{Duration, Instant},
};

use slab::Slab;

use crate::Resource;

/// Its own task keeps it up to date, without a lock. Any thread may evict it.
pub struct Hold {
    kind: Kind,
    address: AtomicU64,
    /// One of the constants below, or a number that stands for the zone of the request under way.
    zone: AtomicUsize,
    /// Memory that it is known to hold, beside what any request does.
    bytes: AtomicUsize,
    is_overdrawn: AtomicBool,
    evicted_for: OnceLock<Eviction>,
    task: Waker,
}

/// Why a connection or a stream must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    Shortage(Resource),
    /// The process is ending.
    Exit,
}

enum Kind {
    Connection { opened: Instant },
    Stream { connection: Arc<Hold> },
}

/// In whose name something is held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Owner {
    pub(crate) address: u64,
    pub(crate) zone: usize,
}

impl Hold {
    /// A request of `client` has begun. `zone` is the address of the zone in memory, if it has one.
    #[inline]
    pub fn begin(&self, client: IpAddr, zone: Option<usize>) {
        let address = address_key(client);
        for hold in [self, self.connection()] {
            hold.address.store(address, Relaxed);
            hold.zone.store(zone.unwrap_or(NO_ZONE), Relaxed);
        }
    }

    /// No request is under way any more.
    #[inline]
    pub fn rest(&self) {
        self.zone.store(IDLE, Relaxed);
        self.bytes.store(0, Relaxed);
    }

    pub fn weigh(&self, bytes: usize) {
        self.bytes.fetch_max(bytes, Relaxed);
    }

    /// Set if it must end.
    #[inline]
    pub fn evicted_for(&self) -> Option<Eviction> {
        self.evicted_for.get().copied()
    }

    /// Says that its connection is over `max_connections`, until its first request shows whose it is.
    pub fn overdraw(&self) {
        self.is_overdrawn.store(true, Relaxed);
    }

    /// True once, after [`Self::overdraw`].
    #[inline]
    pub fn take_overdraft(&self) -> bool {
        let flag = &self.connection().is_overdrawn;
        flag.load(Relaxed) && flag.swap(false, Relaxed)
    }

    pub(crate) fn evict(&self, why: Eviction) {
        _ = self.evicted_for.set(why);
        self.task.wake_by_ref();
    }

    #[inline]
    pub(crate) fn connection(&self) -> &Self {
        if let Kind::Stream { connection } = &self.kind { connection } else { self }
    }

    pub(crate) fn is_stream(&self) -> bool {
        matches!(self.kind, Kind::Stream { .. })
    }

    pub(crate) fn owner(&self) -> Owner {
        Owner { address: self.address.load(Relaxed), zone: self.zone.load(Relaxed) }
    }

    /// How much of `resource` it has, in the units of a plain request.
    pub(crate) fn weight(&self, resource: Resource) -> u64 {
        match (resource, &self.kind) {
            (Resource::Connections, Kind::Stream { .. }) => 0,
            (Resource::Connections | Resource::Descriptors, _) => 1,
            (Resource::Memory, _) => 1 + (self.bytes.load(Relaxed) / PLAIN_REQUEST) as u64,
        }
    }

    /// Whether ending it loses no request.
    pub(crate) fn is_idle(&self) -> bool {
        match (self.owner().zone, &self.kind) {
            (OPENING, Kind::Connection { opened }) => opened.elapsed() > TIME_TO_OPEN,
            (zone, _) => zone == IDLE,
        }
    }
}

/// One worker's holds.
#[derive(Default)]
#[repr(align(64))]
pub struct Table(Mutex<Slab<Arc<Hold>>>);

/// A [`Hold`] that is in its table until this is dropped.
pub struct Holding {
    hold: Arc<Hold>,
    table: Arc<Table>,
    key: usize,
}

impl Table {
    /// For a new connection, whose `task` is woken if it is evicted.
    pub fn hold(self: &Arc<Self>, client: IpAddr, task: Waker) -> Holding {
        self.insert(Kind::Connection { opened: Instant::now() }, address_key(client), task)
    }

    pub fn wake_all(&self) {
        self.lock().iter().for_each(|(_, hold)| hold.task.wake_by_ref());
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Slab<Arc<Hold>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn insert(self: &Arc<Self>, kind: Kind, address: u64, task: Waker) -> Holding {
        let hold = Arc::new(Hold {
            kind,
            address: address.into(),
            zone: OPENING.into(),
            bytes: 0.into(),
            is_overdrawn: false.into(),
            evicted_for: OnceLock::new(),
            task,
        });
        let key = self.lock().insert(hold.clone());
        Holding { hold, table: self.clone(), key }
    }
}

impl Holding {
    /// For a new stream of this connection.
    pub fn stream(&self, task: Waker) -> Self {
        self.table.insert(Kind::Stream { connection: self.hold.clone() }, self.owner().address, task)
    }
}

impl std::ops::Deref for Holding {
    type Target = Hold;

    #[inline]
    fn deref(&self) -> &Hold {
        &self.hold
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.table.lock().remove(self.key);
    }
}

/// An IPv6 client can use any address of its /64.
#[inline]
pub(crate) fn address_key(address: IpAddr) -> u64 {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
    }
}

/// It has had no request yet.
const OPENING: usize = 0;
/// It is between requests.
const IDLE: usize = 1;
const NO_ZONE: usize = 2;

/// A handshake and a first head seldom take longer.
const TIME_TO_OPEN: Duration = Duration::from_secs(2);
const PLAIN_REQUEST: usize = 32 * 1024;
