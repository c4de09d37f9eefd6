//! A request's hold on a connection to an upstream.

use std::{sync::Arc, time::Duration};

use phasegate_gateway::{TooLarge, fastcgi::Afterwards, uwsgi};
use phasegate_http1::Framing;
use phasegate_net::{Broken, Fault, UpstreamSide, Wire};

use super::{
    Upstream,
    as_nginx::NginxMethod,
    balance::Balance,
    health::Endpoint,
    members::Member,
    pool::{Connection, Kind, Life, Pools, Slot},
};
use crate::protocol::{BodySample, FastCgiUpstream, Http1Upstream, Http2Upstream, Outgoing, Protocol};

/// A connection with a request on it. Dropping it closes the connection, or cancels the stream.
pub struct Lease {
    begun: Begun,
    slot: Slot,
    keep: usize,
    keep_for: Duration,
    _load: Option<Load>,
}

/// A request whose head waits to be sent, in one of the protocols.
pub struct Begun {
    side: Side,
    life: Option<Life>,
}

#[expect(clippy::large_enum_variant, reason = "the usual protocol needs no allocation")]
enum Side {
    Http1(Http1Upstream),
    Http2(Box<Http2Upstream>),
    FastCgi(Box<FastCgiUpstream>),
    /// Its response is HTTP/1.
    Uwsgi {
        side: Box<Http1Upstream>,
        is_large: bool,
    },
}

impl Begun {
    #[inline]
    pub(super) fn side(&mut self) -> &mut dyn UpstreamSide {
        match &mut self.side {
            Side::Http1(side) => side,
            Side::Http2(side) => &mut **side,
            Side::FastCgi(side) => &mut **side,
            Side::Uwsgi { side, .. } => &mut **side,
        }
    }
}

impl Connection {
    /// Queues the head of `outgoing`, which is for `upstream`.
    #[inline]
    pub fn begin(self, upstream: &Upstream, outgoing: &Outgoing<'_>) -> Result<Begun, Fault> {
        let Outgoing { exchange, length, limits, .. } = *outgoing;
        let side = match (outgoing.protocol, self.kind) {
            (Protocol::Http1, Kind::Exclusive(wire)) if exchange.is_drafted => {
                Side::Http1(Http1Upstream::drafted(
                    wire,
                    &exchange.request,
                    exchange.draft.borrow().is_http10,
                    length,
                    limits,
                ))
            }
            (Protocol::Http1, Kind::Exclusive(wire)) => {
                Side::Http1(Http1Upstream::new(wire, &exchange.request, length, limits))
            }
            (Protocol::FastCgi, Kind::Exclusive(wire)) => begin_fastcgi(wire, upstream, outgoing)?,
            (Protocol::Uwsgi, Kind::Exclusive(wire)) => begin_uwsgi(wire, upstream, outgoing)?,
            (Protocol::Http2, Kind::Exclusive(_)) => return Err(Fault::Untranslatable),
            (
                Protocol::Http1 | Protocol::Http2 | Protocol::FastCgi | Protocol::Uwsgi,
                Kind::Multiplexed(shared),
            ) => Side::Http2(shared.send(&exchange.request, length)?.into()),
        };
        Ok(Begun { side, life: self.life.or_else(|| upstream.lifetime.map(Life::begin)) })
    }

    /// For a caller that writes an HTTP/1 head by itself.
    #[inline]
    pub fn begin_with(self, write: impl FnOnce(Wire) -> Http1Upstream) -> Result<Begun, Fault> {
        match self.kind {
            Kind::Exclusive(wire) => Ok(Begun { side: Side::Http1(write(wire)), life: None }),
            Kind::Multiplexed(_) => Err(Fault::Untranslatable),
        }
    }
}

fn begin_fastcgi(wire: Wire, upstream: &Upstream, outgoing: &Outgoing<'_>) -> Result<Side, Fault> {
    let scripts = upstream.folder.as_ref().and_then(|folder| folder.scripts.as_ref());
    let draft = outgoing.exchange.draft.borrow();
    let given = outgoing.exchange.is_drafted.then(|| Vec::from_iter(draft.variables.iter()));
    let mut call = outgoing.call(scripts.map(|scripts| &*scripts.document_root), &upstream.variables)?;
    call.given = given.as_deref();
    let afterwards =
        if upstream.keepalive_connections == 0 { Afterwards::Close } else { Afterwards::KeepOpen };
    let side =
        FastCgiUpstream::new(wire, &call, afterwards, outgoing.limits, &upstream.name, &outgoing.exchange.id);
    Ok(Side::FastCgi(side.map_err(|TooLarge| Fault::HeadTooLarge)?.into()))
}

fn begin_uwsgi(mut wire: Wire, upstream: &Upstream, outgoing: &Outgoing<'_>) -> Result<Side, Fault> {
    const DEFAULT_BUFFER_SIZE: usize = 4096;
    const SURELY_FITTING_HEADERS: usize = 100;
    let draft = outgoing.exchange.draft.borrow();
    let given = outgoing.exchange.is_drafted.then(|| Vec::from_iter(draft.variables.iter()));
    let mut call = outgoing.call(None, &upstream.variables)?;
    call.given = given.as_deref();
    let size = uwsgi::write_request(&call, wire.output()).map_err(|TooLarge| Fault::HeadTooLarge)?;
    let is_large = size > DEFAULT_BUFFER_SIZE || call.request.headers.len() > SURELY_FITTING_HEADERS;
    let side = Http1Upstream::begun(wire, call.request, Framing::Exact(call.body_length), outgoing.limits);
    Ok(Side::Uwsgi { side: side.into(), is_large })
}

impl Lease {
    /// Afterwards, the connection goes to `slot`.
    #[inline]
    pub fn new(begun: Begun, slot: Slot, upstream: &Upstream, load: Option<Load>) -> Self {
        Self {
            begun,
            slot,
            keep: upstream.keepalive_connections,
            keep_for: upstream.keepalive_timeout,
            _load: load,
        }
    }

    #[inline]
    pub fn side(&mut self) -> &mut dyn UpstreamSide {
        self.begun.side()
    }

    pub fn protocol(&self) -> Protocol {
        match self.begun.side {
            Side::Http1(_) => Protocol::Http1,
            Side::Http2(_) => Protocol::Http2,
            Side::FastCgi(_) => Protocol::FastCgi,
            Side::Uwsgi { .. } => Protocol::Uwsgi,
        }
    }

    /// Says whose fault it is that no head came. uWSGI closes on a request that its defaults have no room for, and a
    /// client must not eject it that way.
    pub fn explain(&self, fault: Fault) -> Fault {
        match (&self.begun.side, fault) {
            (Side::Uwsgi { is_large: true, .. }, Fault::Upstream(Broken::Unanswered)) => {
                Fault::HeadTooLargeForServer
            }
            (_, fault) => fault,
        }
    }

    /// What an application has said beside its response since the last call, as a line of NGINX's `error_log` has it.
    #[inline]
    pub fn take_stderr(&mut self) -> Option<String> {
        if let Side::FastCgi(side) = &mut self.begun.side { side.take_stderr() } else { None }
    }

    /// What takes in the body of an HTTP/1 response as it passes. The other protocols have no place for one.
    pub fn sample(&mut self) -> Option<&mut Option<Box<BodySample>>> {
        if let Side::Http1(side) = &mut self.begun.side { Some(&mut side.sample) } else { None }
    }

    /// Returns the connection to its slot, if it is fit for another request.
    #[inline]
    pub fn release(self, pools: &Pools) {
        let reusable = match self.begun.side {
            Side::Http1(side) => side.into_reusable(),
            Side::FastCgi(side) => side.into_reusable(),
            Side::Http2(_) | Side::Uwsgi { .. } => None,
        };
        let life = self.begun.life.map(Life::after_request);
        if life.is_some_and(Life::is_over) {
            return;
        }
        match (reusable, self.slot.owner) {
            (Some(wire), Some(owner)) => owner.put(self.slot.key, wire, self.keep, self.keep_for),
            (Some(wire), None) => pools.push_idle(self.slot.key, wire, life, self.keep, self.keep_for),
            (None, _) => {}
        }
    }
}

/// Counts a request in flight at a server, until it is dropped.
pub struct Load(Arc<Endpoint>);

impl Load {
    /// `None` if the balancing does not ask.
    #[inline]
    pub fn on(upstream: &Upstream, member: &Member) -> Option<Self> {
        let is_asked = match &upstream.balance {
            Balance::LeastLoaded => true,
            Balance::RoundRobin | Balance::Rendezvous(_) => false,
            Balance::AsNginx(nginx) => {
                matches!(nginx.method, NginxMethod::LeastLoaded | NginxMethod::RandomTwo)
                    || member.server.nginx.as_ref().is_some_and(|it| it.max_connections > 0)
            }
        };
        is_asked.then(|| {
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
