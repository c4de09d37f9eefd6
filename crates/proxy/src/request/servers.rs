//! The one loop that chooses a server, sends it the request, and tries again when that is safe.

use std::{future::poll_fn, io, pin::Pin, sync::Arc, task::Poll};

use super::upstream_clock::UpstreamClock;
use phasegate_config::reach;
use phasegate_http_head::{Known, Length, RequestHead};
use phasegate_net::{Broken, Fault};
use phasegate_upstream::OnDemand;
use phasegate_upstream::{
    Lease, Load, Member, NginxBalance, Outgoing, PrivateConnections, Protocol, Reuse, Script, Slot, Upstream,
};
use tokio::time::Instant;

use super::{Request, fallback::Handover};
use crate::legacy::Route;

/// Why servers are asked.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// With the script that answers, if the upstream is a gateway.
    Origin(Option<&'a Script>),
    Legacy(&'a Handover<'a>),
}

/// One try at one server.
struct Attempt<'a> {
    upstream: &'a Upstream,
    member: &'a Member,
    purpose: Purpose<'a>,
    reuse: Reuse,
    /// Set once it has a connection that has served before.
    is_reused: bool,
}

impl Request<'_> {
    /// Leaves the response's head in the exchange, and returns the connection that has its body.
    pub(super) async fn ask_servers(
        &mut self,
        upstream: &Upstream,
        purpose: Purpose<'_>,
    ) -> Result<(Lease, Length), Fault> {
        if let Some(on_demand) = &upstream.on_demand {
            Box::pin(self.find_members(upstream, on_demand)).await?;
        }
        let mut tried = Vec::new();
        let mut reuse = Reuse::Allowed;
        loop {
            let Some(member) = self.choose(upstream, &tried) else {
                return Err(self.note_no_server(upstream, !tried.is_empty()));
            };
            let mut attempt = Attempt { upstream, member: &member, purpose, reuse, is_reused: false };
            self.begin_attempt(&member.endpoint.label, !tried.is_empty() || reuse == Reuse::Forbidden);
            let outcome = self.attempt(&mut attempt).await;
            let status = outcome.as_ref().map_or_else(Fault::status, |_| self.run.exchange.response.status);
            self.note_attempt(|noted, now| {
                noted.answered = Some(now);
                noted.has_head = outcome.is_ok();
                noted.status = status;
            });
            let fault = match outcome {
                Ok((lease, length))
                    if upstream.retry_on.statuses.contains(&self.run.exchange.response.status) =>
                {
                    self.server = Some(member.clone());
                    tried.push(member);
                    if !self.retries_status(upstream, &tried) {
                        return Ok((lease, length));
                    }
                    lease.release(&self.worker.pools);
                    continue;
                }
                Ok(answered) => {
                    member.succeeded();
                    self.server = Some(member);
                    return Ok(answered);
                }
                Err(fault) => fault,
            };
            self.server = Some(member.clone());
            self.run.exchange.response.reset(0);
            let request = &self.run.exchange.request;
            let can_repeat = self.relay.upload.can_repeat(&self.run.exchange.body);
            let is_safe = can_repeat && is_safe_to_repeat(&fault, request, upstream);
            let is_asked_for = upstream.as_nginx().map(|nginx| {
                can_repeat
                    && self.has_time(nginx)
                    && nginx.retries(&fault, upstream.retry_on.timeout, request.is_idempotent())
            });
            if attempt.met_a_stale_connection(&fault) {
                if !is_safe && is_asked_for != Some(true) {
                    return Err(fault);
                }
                reuse = Reuse::Forbidden;
                continue;
            }
            if !attempt.blames_server(&fault) {
                return Err(fault);
            }
            self.note_trouble(fault.in_nginx_words(), &member, upstream.protocol);
            // A server may hang up on a body that is too slow in coming. Any client could eject it that way.
            if self.relay.upload.has_ended() || !matches!(fault, Fault::Upstream(_)) {
                upstream.record_failure(&member);
            }
            tried.push(member);
            if !is_asked_for.unwrap_or(is_safe) || !upstream.try_another(self.worker.index, &tried, &fault) {
                return Err(fault);
            }
        }
    }

    /// For a zone's own upstream, or an origin that a module has chosen. The latter may be a client's idea in any zone.
    async fn find_members(&mut self, upstream: &Upstream, on_demand: &OnDemand) -> Result<(), Fault> {
        let settings = self.settings;
        let is_chosen = || settings.upstream(self.zone, &upstream.name).is_none();
        let tenant = self.zone.filter(|zone| zone.is_tenant || is_chosen()).map(|zone| &*zone.name);
        let finding = async {
            let check = |address| reach::check_connection(tenant, address, settings);
            upstream.find_members(on_demand, settings.id, check).await.map_err(io::Error::other)
        };
        self.connect(upstream, Box::pin(finding)).await
    }

    /// The last of `tried` has answered with a status of `retry_on`. Returns whether another server is asked.
    #[cold]
    fn retries_status(&mut self, upstream: &Upstream, tried: &[Arc<Member>]) -> bool {
        let nginx = upstream.as_nginx();
        let has_time = nginx.is_none_or(|nginx| self.has_time(nginx));
        let exchange = &mut self.run.exchange;
        let fault = Fault::ListedStatus(exchange.response.status);
        match tried.last() {
            Some(member) if fault.status() >= 500 || (fault.status() == 429 && nginx.is_some()) => {
                upstream.record_failure(member)
            }
            Some(member) => member.succeeded(),
            None => {}
        }
        let is_safe =
            may_be_repeated(&exchange.request, upstream) && self.relay.upload.can_repeat(&exchange.body);
        let retries = is_safe && has_time && upstream.try_another(self.worker.index, tried, &fault);
        if retries {
            exchange.response.reset(0);
        }
        retries
    }

    fn has_time(&self, nginx: &NginxBalance) -> bool {
        nginx.retries_within.is_zero() || self.relay.age() < nginx.retries_within
    }

    async fn attempt(&mut self, attempt: &mut Attempt<'_>) -> Result<(Lease, Length), Fault> {
        let Attempt { upstream, member, purpose, reuse, .. } = *attempt;
        if self.settings.access_log.is_some() {
            self.clock = Some(UpstreamClock::start(self.clock.as_deref()).into());
        }
        let load = Load::on(upstream, member);
        let pools = &self.worker.pools;
        let wants_tunnel = self.run.exchange.request.wants_tunnel();
        let protocol = if wants_tunnel { upstream.protocol.for_tunnels() } else { upstream.protocol };
        let client_ip = self.run.exchange.client_ip;
        let route = match purpose {
            Purpose::Origin(_) => None,
            Purpose::Legacy(handover) => {
                Some(Route::new(handover.legacy, upstream, member, self.peer, client_ip))
            }
        };
        let slot = route.as_ref().map_or_else(|| self.slot_at(member, protocol), Route::slot);

        let idle = match reuse {
            Reuse::Allowed => poll_fn(|cx| Poll::Ready(pools.take(cx, &slot, protocol))).await,
            Reuse::Forbidden => None,
        };
        let connection = match (idle, &route) {
            (Some(connection), _) => connection,
            (None, Some(route)) => self.connect(upstream, Box::pin(route.connect())).await?.into(),
            (None, None) if let Some(opened) = member.open_at_once(protocol) => {
                opened.map_err(Fault::Connect)?
            }
            (None, None) => {
                self.connect(upstream, Box::pin(pools.connect(upstream, member, protocol, reuse))).await?
            }
        };
        attempt.is_reused = connection.is_reused;
        self.note_attempt(|noted, now| noted.connected = Some(now));
        self.clock.iter_mut().for_each(|clock| clock.connected());
        let begun = match purpose {
            Purpose::Legacy(handover) => {
                member.succeeded();
                connection
                    .begin_with(|wire| self.begin_handover(handover, wire, member, attempt.is_reused))?
            }
            Purpose::Origin(script) => {
                connection.begin(upstream, &self.outgoing(upstream, member, protocol, script))?
            }
        };
        let mut lease = Lease::new(begun, slot, upstream, load);
        let length = self.relay.await_head(lease.side(), &mut self.run.exchange).await;
        if let Some(words) = lease.take_stderr() {
            self.note_trouble(words, member, protocol);
        }
        let length = length.map_err(|fault| lease.explain(fault))?;
        self.clock.iter_mut().for_each(|clock| clock.got_head());
        if self.run.exchange.response.opens_tunnel() && !wants_tunnel {
            return Err(Fault::Upstream(UNSAFE_SWITCH));
        }
        Ok((lease, length))
    }

    /// Readies the head and the body for one more server.
    #[inline]
    fn outgoing<'o>(
        &'o mut self,
        upstream: &Upstream,
        member: &Member,
        protocol: Protocol,
        script: Option<&'o Script>,
    ) -> Outgoing<'o> {
        let exchange = &mut self.run.exchange;
        if !exchange.is_drafted && exchange.request.headers.first(Known::Host).is_none_or(<[u8]>::is_empty) {
            exchange.request.headers.set_known(Known::Host, &member.authority);
        }
        let may_repeat =
            protocol.capabilities().refuses_unread || may_be_repeated(&exchange.request, upstream);
        self.relay.upload.begin_attempt(if may_repeat { KEPT_FOR_RETRY } else { 0 });
        let peer = script.and(Some(self.peer));
        Outgoing {
            protocol,
            exchange,
            length: self.relay.upload.length,
            limits: self.settings.limits.http1(),
            script,
            client_port: peer.filter(|peer| peer.address == Some(exchange.client_ip)).map(|peer| peer.port),
            server_ip: peer.and_then(|peer| Some(peer.local?.ip().to_canonical())),
        }
    }

    /// A connection that a client has signed in stays with that client.
    #[inline]
    fn slot_at(&self, member: &Member, protocol: Protocol) -> Slot {
        let private = &self.peer.private;
        if private.signs_in(&self.run.exchange.request) && protocol == Protocol::Http1 {
            let key = PrivateConnections::key(member.pool_key, self.run.exchange.client_ip);
            return Slot { key, owner: Some(private.clone()) };
        }
        Slot { key: member.pool_key, owner: None }
    }

    #[inline]
    fn choose(&self, upstream: &Upstream, tried: &[Arc<Member>]) -> Option<Arc<Member>> {
        let signed_in =
            (self.peer.private.is_signed_in() && tried.is_empty()).then(|| self.own_server(upstream));
        signed_in.flatten().or_else(|| upstream.choose(self.worker.index, &self.run.exchange, tried))
    }

    /// The server at which the client has signed a connection in.
    #[cold]
    fn own_server(&self, upstream: &Upstream) -> Option<Arc<Member>> {
        let key = |member: &Member| PrivateConnections::key(member.pool_key, self.run.exchange.client_ip);
        upstream.members.load().list.iter().find(|member| self.peer.private.has(key(member))).cloned()
    }

    /// Gives `connecting` as long as `upstream` allows. It is boxed, since few requests need its room.
    async fn connect<T>(
        &mut self,
        upstream: &Upstream,
        connecting: Pin<Box<impl Future<Output = io::Result<T>>>>,
    ) -> Result<T, Fault> {
        let connected = self.relay.deadline.limit(Instant::now() + upstream.connect_timeout, connecting);
        connected.await.ok_or_else(|| self.relay.timed_out(Fault::ConnectTimeout))?.map_err(Fault::Connect)
    }
}

impl Attempt<'_> {
    /// A server may close an idle connection just as we use it. That says nothing of its health, and neither does
    /// refusing a stream that was sent before its limit on streams was known.
    fn met_a_stale_connection(&self, fault: &Fault) -> bool {
        match fault {
            Fault::Upstream(Broken::Refused) => self.reuse == Reuse::Allowed,
            Fault::Upstream(Broken::Unanswered) => self.is_reused,
            _ => false,
        }
    }

    /// Once the legacy proxy has a request, closing is an answer of its own.
    fn blames_server(&self, fault: &Fault) -> bool {
        let has_connected = !matches!(fault, Fault::Connect(_) | Fault::ConnectTimeout);
        fault.blames_server() && !(matches!(self.purpose, Purpose::Legacy(_)) && has_connected)
    }
}

/// An upstream that got the request may have acted before it failed, and a repeat could act twice
/// (RFC 9110 §9.2.2). A timeout is retried only if the operator asks, since that adds to the load.
fn is_safe_to_repeat(fault: &Fault, request: &RequestHead, upstream: &Upstream) -> bool {
    match fault {
        Fault::Connect(_) | Fault::ConnectTimeout | Fault::Upstream(Broken::Refused) => true,
        Fault::Upstream(Broken::Unanswered) => request.is_idempotent(),
        Fault::UpstreamTimeout => upstream.retry_on.timeout && request.is_idempotent(),
        _ => false,
    }
}

#[inline]
fn may_be_repeated(request: &RequestHead, upstream: &Upstream) -> bool {
    request.is_idempotent() || upstream.as_nginx().is_some_and(|nginx| nginx.retries_any_method)
}

const KEPT_FOR_RETRY: usize = 64 * 1024;
const UNSAFE_SWITCH: Broken = Broken::Invalid(
    "switched to a protocol that was not asked for, or that could carry requests past the rules",
);
