//! A worker's open connections to upstreams.

use std::{
    cell::RefCell,
    io,
    rc::Rc,
    task::{Context, Waker},
    time::Duration,
};

use foldhash::HashMap;
use phasegate_net::{Stream, Wire, about_now};
use tokio::{sync::Mutex, time::Instant};

use super::{Upstream, members::Member};
use crate::{
    address::{Address, FirstWord, handshake},
    private::PrivateConnections,
    protocol::{Http2Connection, Protocol},
};

/// One worker's connections to upstreams that can take a request.
#[derive(Default)]
pub struct Pools(RefCell<HashMap<u64, Pool>>);

#[derive(Default)]
struct Pool {
    /// The last one back is the first one out, so the rest can expire.
    idle: Vec<Idle>,
    /// With the time for which each may be idle.
    shared: Vec<(Rc<Http2Connection>, Duration)>,
    /// Held while an HTTP/2 connection opens, so that a burst of requests opens one.
    opening: Rc<Mutex<()>>,
}

struct Idle {
    wire: Wire,
    until: Instant,
    life: Option<Life>,
}

/// After how much use a connection is closed, however busy it is.
#[derive(Clone, Copy)]
pub struct Lifetime {
    pub requests: u32,
    pub time: Duration,
}

/// What a connection has left of its [`Lifetime`].
#[derive(Clone, Copy)]
pub(super) struct Life {
    requests: u32,
    until: Instant,
}

impl Life {
    #[inline]
    pub(super) fn begin(Lifetime { requests, time }: Lifetime) -> Self {
        Self { requests, until: about_now() + time }
    }

    #[inline]
    pub(super) fn after_request(self) -> Self {
        Self { requests: self.requests.saturating_sub(1), ..self }
    }

    #[inline]
    pub(super) fn is_over(self) -> bool {
        self.requests == 0 || about_now() >= self.until
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    Allowed,
    Forbidden,
}

/// Where a connection waits between requests.
#[derive(Clone)]
pub struct Slot {
    /// Equal for connections that are interchangeable.
    pub key: u64,
    /// Set if they belong to one client, and not to the worker's pool.
    pub owner: Option<PrivateConnections>,
}

/// A connection that is ready for a request.
pub struct Connection {
    pub(super) kind: Kind,
    pub is_reused: bool,
    /// `None` if it is new, or has no limit.
    pub(super) life: Option<Life>,
}

pub(super) enum Kind {
    /// It carries one request at a time.
    Exclusive(Wire),
    Multiplexed(Rc<Http2Connection>),
}

impl From<Wire> for Connection {
    fn from(wire: Wire) -> Self {
        Self { kind: Kind::Exclusive(wire), is_reused: false, life: None }
    }
}

impl Pools {
    /// A connection that is open as far as is known, without a system call.
    #[inline]
    pub fn take(&self, cx: &mut Context<'_>, slot: &Slot, protocol: Protocol) -> Option<Connection> {
        let (wire, life) = match (protocol, &slot.owner) {
            (Protocol::Http2, _) => return self.take_multiplexed(slot.key),
            (Protocol::Uwsgi, _) => return None,
            (Protocol::Http1 | Protocol::FastCgi, Some(owner)) => (owner.take(cx, slot.key)?, None),
            (Protocol::Http1 | Protocol::FastCgi, None) => {
                self.pop_idle(cx, slot.key).map(|idle| (idle.wire, idle.life))?
            }
        };
        Some(Connection { kind: Kind::Exclusive(wire), is_reused: true, life })
    }

    fn take_multiplexed(&self, key: u64) -> Option<Connection> {
        let mut pools = self.0.borrow_mut();
        let shared = &mut pools.get_mut(&key)?.shared;
        shared.retain(|(connection, _)| connection.is_open());
        let (connection, _) = shared.iter().find(|(connection, _)| connection.has_room())?;
        Some(Connection {
            is_reused: connection.has_served(),
            kind: Kind::Multiplexed(connection.clone()),
            life: None,
        })
    }

    pub fn take_idle(&self, cx: &mut Context<'_>, key: u64) -> Option<Wire> {
        self.pop_idle(cx, key).map(|idle| idle.wire)
    }

    #[inline]
    fn pop_idle(&self, cx: &mut Context<'_>, key: u64) -> Option<Idle> {
        let mut pools = self.0.borrow_mut();
        let idle = &mut pools.get_mut(&key)?.idle;
        // The sweep comes once a second, which is too late for a server that closes just after our timeout.
        let fit = |mut idle: Idle| (about_now() < idle.until && is_quiet(&mut idle.wire, cx)).then_some(idle);
        std::iter::from_fn(|| idle.pop()).find_map(fit)
    }

    /// Keeps `wire` for some time, unless `keep` others wait already.
    pub fn put_idle(&self, key: u64, wire: Wire, keep: usize, keep_for: Duration) {
        self.push_idle(key, wire, None, keep, keep_for);
    }

    #[inline]
    pub(super) fn push_idle(
        &self,
        key: u64,
        wire: Wire,
        life: Option<Life>,
        keep: usize,
        keep_for: Duration,
    ) {
        let mut pools = self.0.borrow_mut();
        let idle = &mut pools.entry(key).or_default().idle;
        if idle.len() < keep {
            idle.push(Idle { wire, until: about_now() + keep_for, life });
        }
    }

    pub async fn connect(
        &self,
        upstream: &Upstream,
        member: &Member,
        protocol: Protocol,
        reuse: Reuse,
    ) -> io::Result<Connection> {
        let address = &member.endpoint.address;
        if protocol != Protocol::Http2 {
            return upstream.open(member, address, protocol).await;
        }
        let key = member.pool_key;
        let opening = self.0.borrow_mut().entry(key).or_default().opening.clone();
        let _turn = opening.lock().await;
        if reuse == Reuse::Allowed
            && let Some(opened_meanwhile) = self.take_multiplexed(key)
        {
            return Ok(opened_meanwhile);
        }
        let connection = upstream.open(member, address, protocol).await?;
        if let Kind::Multiplexed(shared) = &connection.kind {
            self.0
                .borrow_mut()
                .entry(key)
                .or_default()
                .shared
                .push((shared.clone(), upstream.keepalive_timeout));
        }
        Ok(connection)
    }

    /// Closes connections that have been idle too long, or that their server has closed.
    pub fn sweep(&self) {
        let now = Instant::now();
        let mut cx = Context::from_waker(Waker::noop());
        self.0.borrow_mut().retain(|_, pool| {
            pool.idle.retain_mut(|idle| now < idle.until && is_quiet(&mut idle.wire, &mut cx));
            pool.shared.retain(|(shared, keep)| {
                shared.is_open() && shared.idle_since().is_none_or(|since| now < since + *keep)
            });
            !pool.idle.is_empty() || !pool.shared.is_empty() || Rc::strong_count(&pool.opening) > 1
        });
    }

    /// Closes every idle HTTP/1 connection, and returns whether there was one.
    pub fn close_idle(&self) -> bool {
        self.0.borrow_mut().values_mut().map(|pool| pool.idle.drain(..).count()).sum::<usize>() > 0
    }
}

/// An idle connection on which anything arrives is closed or out of step.
#[inline]
fn is_quiet(wire: &mut Wire, cx: &mut Context<'_>) -> bool {
    wire.poll_fill(cx).is_pending()
}

impl Member {
    /// A new connection, if opening one takes no waiting.
    pub fn open_at_once(&self, protocol: Protocol) -> Option<io::Result<Connection>> {
        match &self.endpoint.address {
            Address::Unix(path) if protocol != Protocol::Http2 => {
                Some(Stream::connect_unix(path).map(|it| Wire::new(it).into()))
            }
            Address::Unix(_) | Address::Tcp(_) => None,
        }
    }
}

impl Upstream {
    /// `address` is that of `member`, perhaps with another port.
    pub(super) async fn open(
        &self,
        member: &Member,
        address: &Address,
        protocol: Protocol,
    ) -> io::Result<Connection> {
        let url = &member.server.url;
        let mut wire = address.connect_from(self.sources.as_ref(), FirstWord::Ours).await?;
        if let Some(tls) = self.tls.as_ref().filter(|_| url.is_secure()) {
            wire = Box::pin(handshake(tls, wire, url.host(), protocol)).await?;
        }
        let kind = match protocol {
            Protocol::Http1 | Protocol::FastCgi | Protocol::Uwsgi => Kind::Exclusive(wire),
            Protocol::Http2 => Kind::Multiplexed(
                Box::pin(Http2Connection::open(wire, url.is_secure(), self.header_timeout)).await?,
            ),
        };
        Ok(Connection { kind, is_reused: false, life: None })
    }
}
