//! A request's hold on a connection to an upstream.

use std::{sync::Arc, time::Duration};

use phasegate_http_head::{Length, RequestHead};
use phasegate_http1::Limits;
use phasegate_net::{Fault, UpstreamSide, Wire};

use super::{
    Upstream,
    balance::Balance,
    health::Endpoint,
    members::Member,
    pool::{Connection, Kind, Pools, Slot},
};
use crate::protocol::{BodySample, Http1Upstream, Http2Upstream, Protocol};

/// A connection with a request on it. Dropping it closes the connection, or cancels the stream.
pub struct Lease {
    side: Side,
    slot: Slot,
    keep: usize,
    keep_for: Duration,
    _load: Option<Load>,
}

/// A request that has been begun, in one of the protocols.
pub struct Begun(Side);

#[expect(clippy::large_enum_variant, reason = "the usual protocol needs no allocation")]
enum Side {
    Http1(Http1Upstream),
    Http2(Box<Http2Upstream>),
}

impl Connection {
    /// Queues the head of `request`.
    #[inline]
    pub fn begin(self, request: &RequestHead, length: Length, limits: Limits) -> Result<Begun, Fault> {
        Ok(Begun(match self.kind {
            Kind::Exclusive(wire) => Side::Http1(Http1Upstream::new(wire, request, length, limits)),
            Kind::Multiplexed(shared) => Side::Http2(shared.send(request, length)?.into()),
        }))
    }

    /// For a caller that writes an HTTP/1 head by itself.
    #[inline]
    pub fn begin_with(self, write: impl FnOnce(Wire) -> Http1Upstream) -> Result<Begun, Fault> {
        match self.kind {
            Kind::Exclusive(wire) => Ok(Begun(Side::Http1(write(wire)))),
            Kind::Multiplexed(_) => Err(Fault::Untranslatable),
        }
    }
}

impl Lease {
    /// Afterwards, the connection goes to `slot`.
    #[inline]
    pub fn new(Begun(side): Begun, slot: Slot, upstream: &Upstream, member: &Member) -> Self {
        Self {
            side,
            slot,
            keep: upstream.keepalive_connections,
            keep_for: upstream.keepalive_timeout,
            _load: Load::on(upstream, member),
        }
    }

    #[inline]
    pub fn side(&mut self) -> &mut dyn UpstreamSide {
        match &mut self.side {
            Side::Http1(side) => side,
            Side::Http2(side) => &mut **side,
        }
    }

    pub fn protocol(&self) -> Protocol {
        match self.side {
            Side::Http1(_) => Protocol::Http1,
            Side::Http2(_) => Protocol::Http2,
        }
    }

    /// What takes in the body of an HTTP/1 response as it passes. The other protocols have no place for one.
    pub fn sample(&mut self) -> Option<&mut Option<Box<BodySample>>> {
        if let Side::Http1(side) = &mut self.side { Some(&mut side.sample) } else { None }
    }

    /// Returns the connection to its slot, if it is fit for another request.
    #[inline]
    pub fn release(self, pools: &Pools) {
        let reusable = match self.side {
            Side::Http1(side) => side.into_reusable(),
            Side::Http2(_) => None,
        };
        match (reusable, self.slot.owner) {
            (Some(wire), Some(owner)) => owner.put(self.slot.key, wire, self.keep, self.keep_for),
            (Some(wire), None) => pools.put_idle(self.slot.key, wire, self.keep, self.keep_for),
            (None, _) => {}
        }
    }
}

/// Counts a request in flight at a server, until it is dropped.
pub(super) struct Load(Arc<Endpoint>);

impl Load {
    /// `None` if the balancing does not ask.
    #[inline]
    pub(super) fn on(upstream: &Upstream, member: &Member) -> Option<Self> {
        matches!(upstream.balance, Balance::LeastLoaded).then(|| {
            member.endpoint.add_load(1);
            Self(member.endpoint.clone())
        })
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.add_load(-1);
    }
}
