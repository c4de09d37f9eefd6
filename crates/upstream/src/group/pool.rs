//! A worker's open connections to upstreams, and the lease that a request holds on one.

use std::{
    cell::RefCell,
    io,
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use foldhash::HashMap;
use phasegate_http_head::{Length, RequestHead};
use phasegate_http1::Limits;
use phasegate_net::{Fault, UpstreamSide, Wire, about_now};
use tokio::{sync::Mutex, time::Instant};

use super::{Upstream, balance::Balance, health::Endpoint, members::Member};
use crate::{
    private::PrivateConnections,
    protocol::{Http1Upstream, Http2Connection, Protocol},
};

/// One worker's connections to upstreams that can take a request.
#[derive(Default)]
pub struct Pools(RefCell<HashMap<u64, Pool>>);

#[derive(Default)]
struct Pool {
    /// With the time at which each is closed. The last one back is the first one out, so the rest can expire.
    idle: Vec<(Wire, Instant)>,
    /// With the time for which each may be idle.
    shared: Vec<(Rc<Http2Connection>, Duration)>,
    /// Held while an HTTP/2 connection opens, so that a burst of requests opens one.
    opening: Rc<Mutex<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    Allowed,
    Forbidden,
}

/// A connection that is ready for a request.
pub struct Connection {
    kind: Kind<Wire, Rc<Http2Connection>>,
    is_reused: bool,
}

enum Kind<One, Two> {
    Http1(One),
    Other(Two),
}

impl Connection {
    pub fn reused(wire: Wire) -> Self {
        Self { kind: Kind::Http1(wire), is_reused: true }
    }

    pub fn is_reused(&self) -> bool {
        self.is_reused
    }
}

impl Pools {
    /// A connection that is open as far as is known, without a system call.
    #[inline]
    pub fn take(
        &self,
        cx: &mut Context<'_>,
        member: &Member,
        protocol: Protocol,
        reuse: Reuse,
    ) -> Option<Connection> {
        if reuse == Reuse::Forbidden {
            return None;
        }
        if protocol == Protocol::Http1 {
            return self.take_idle(cx, member.pool_key).map(Connection::reused);
        }
        let mut pools = self.0.borrow_mut();
        let shared = &mut pools.get_mut(&member.pool_key)?.shared;
        shared.retain(|(connection, _)| connection.is_open());
        let (connection, _) = shared.iter().find(|(connection, _)| connection.has_room())?;
        Some(Connection { is_reused: connection.has_served(), kind: Kind::Other(connection.clone()) })
    }

    #[inline]
    pub fn take_idle(&self, cx: &mut Context<'_>, key: u64) -> Option<Wire> {
        let mut pools = self.0.borrow_mut();
        let idle = &mut pools.get_mut(&key)?.idle;
        // The sweep comes once a second, which is too late for a server that closes just after our timeout.
        let fit = |(mut wire, until): (Wire, Instant)| {
            (about_now() < until && is_quiet(&mut wire, cx)).then_some(wire)
        };
        std::iter::from_fn(|| idle.pop()).find_map(fit)
    }

    /// Keeps `wire` for some time, unless `keep` others wait already.
    #[inline]
    pub fn put_idle(&self, key: u64, wire: Wire, keep: usize, keep_for: Duration) {
        let mut pools = self.0.borrow_mut();
        let idle = &mut pools.entry(key).or_default().idle;
        if idle.len() < keep {
            idle.push((wire, about_now() + keep_for));
        }
    }

    pub async fn connect(
        &self,
        upstream: &Upstream,
        member: &Member,
        protocol: Protocol,
        reuse: Reuse,
    ) -> io::Result<Connection> {
        if protocol == Protocol::Http1 {
            return Ok(Connection {
                kind: Kind::Http1(upstream.connect(member, protocol).await?),
                is_reused: false,
            });
        }
        let opening = self.0.borrow_mut().entry(member.pool_key).or_default().opening.clone();
        let _turn = opening.lock().await;
        if let Some(opened_meanwhile) =
            self.take(&mut Context::from_waker(Waker::noop()), member, protocol, reuse)
        {
            return Ok(opened_meanwhile);
        }
        let connection =
            Http2Connection::open(upstream.connect(member, protocol).await?, member.server.url.is_secure())
                .await?;
        self.0
            .borrow_mut()
            .entry(member.pool_key)
            .or_default()
            .shared
            .push((connection.clone(), upstream.keepalive_timeout));
        Ok(Connection { kind: Kind::Other(connection), is_reused: false })
    }

    /// Closes connections that have been idle too long, or that their server has closed.
    pub fn sweep(&self) {
        let now = Instant::now();
        let mut cx = Context::from_waker(Waker::noop());
        self.0.borrow_mut().retain(|_, pool| {
            pool.idle.retain_mut(|(wire, until)| now < *until && is_quiet(wire, &mut cx));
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

impl Upstream {
    pub(crate) async fn connect(&self, member: &Member, protocol: Protocol) -> io::Result<Wire> {
        let url = &member.server.url;
        let tls = self.tls.as_ref().filter(|_| url.is_secure()).map(|tls| (tls, url.host()));
        member.endpoint.address.connect_from(self.sources.as_ref(), tls, protocol).await
    }
}

/// A connection with a request on it. Dropping it closes the connection, or cancels the stream.
pub struct Lease {
    kind: Kind<Http1Upstream, Box<dyn UpstreamSide>>,
    pool_key: u64,
    /// Set if the connection goes back to one client, and not to the pool.
    owner: Option<PrivateConnections>,
    keep: usize,
    keep_for: Duration,
    _load: Option<Load>,
}

impl Lease {
    /// Queues the head of `request` on `connection`.
    #[inline]
    pub fn begin(
        connection: Connection,
        upstream: &Upstream,
        member: &Member,
        request: &RequestHead,
        length: Length,
        limits: Limits,
    ) -> Result<Self, Fault> {
        let kind = match connection.kind {
            Kind::Http1(wire) => Kind::Http1(Http1Upstream::new(wire, request, length, limits)),
            Kind::Other(shared) => Kind::Other(Box::new(shared.send(request, length)?) as _),
        };
        let _load = matches!(upstream.balance, Balance::LeastLoaded).then(|| Load::on(&member.endpoint));
        Ok(Self {
            kind,
            pool_key: member.pool_key,
            owner: None,
            keep: upstream.keepalive_connections,
            keep_for: upstream.keepalive_timeout,
            _load,
        })
    }

    /// A lease on a side that belongs to no pool, such as a file or a stored response.
    pub fn unpooled(side: Box<dyn UpstreamSide>) -> Self {
        Self {
            kind: Kind::Other(side),
            pool_key: 0,
            owner: None,
            keep: 0,
            keep_for: Duration::ZERO,
            _load: None,
        }
    }

    /// Keeps the connection for one client from now on, under `key`.
    pub fn reserve(&mut self, owner: &PrivateConnections, key: u64) {
        self.owner = Some(owner.clone());
        self.pool_key = key;
    }

    #[inline]
    pub fn side(&mut self) -> &mut dyn UpstreamSide {
        match &mut self.kind {
            Kind::Http1(upstream) => upstream,
            Kind::Other(upstream) => &mut **upstream,
        }
    }

    /// Returns the connection to its pool, if it is fit for another request.
    #[inline]
    pub fn release(self, pools: &Pools) {
        if let Kind::Http1(upstream) = self.kind
            && let Some(wire) = upstream.into_reusable()
        {
            match self.owner {
                Some(owner) => owner.put(self.pool_key, wire, self.keep, self.keep_for),
                None => pools.put_idle(self.pool_key, wire, self.keep, self.keep_for),
            }
        }
    }
}

pub(super) struct Load(Arc<Endpoint>);

impl Load {
    pub(crate) fn on(endpoint: &Arc<Endpoint>) -> Self {
        endpoint.add_load(1);
        Self(endpoint.clone())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.add_load(-1);
    }
}
