//! Getting a response's head from an upstream: choosing a server, and trying again when that is safe.

use std::{future::poll_fn, io, pin::Pin, sync::Arc, task::Poll};

use phasegate_http_head::{Known, Length, RequestHead, Version};
use phasegate_net::{Broken, Fault};
use phasegate_telemetry::log;
use phasegate_upstream::{Connection, Lease, Member, PrivateConnections, Protocol, Reuse, Upstream};
use tokio::time::Instant;

use super::{Request, relay::Timeouts};

impl Request<'_> {
    /// Leaves the response's head in the exchange, and returns the connection that has its body.
    pub(super) async fn forward(&mut self, upstream: &Upstream) -> Result<(Lease, Length), Fault> {
        if let Some(trace) = self.trace.take() {
            return Box::pin(self.forward_traced(upstream, trace)).await;
        }
        self.relay.client.keep_framing(false);
        self.settle_length().await?;
        if self.relay.upload.length != Length::Empty {
            self.relay.upload.guarded.extend(self.plan.guarded_headers().cloned());
        }
        self.turn_to(upstream);
        if let Some(folder) = &upstream.folder {
            return Box::pin(self.read_folder(folder)).await;
        }

        // Without its id, nothing in a request shows that it has been here before.
        let is_unmarked = !self.run.exchange.request.headers.has(Known::XRequestId);
        let _watched = if is_unmarked { self.watch_for_loop(upstream).await? } else { None };

        let mut tried = Vec::new();
        let mut reuse = Reuse::Allowed;
        loop {
            let member = self.choose(upstream, &tried)?;
            let mut is_reused = false;
            let attempt = self.attempt(upstream, &member, reuse, &mut is_reused).await;
            let fault = match attempt {
                Ok(answered) => {
                    member.endpoint.succeeded();
                    return Ok(answered);
                }
                Err(fault) => fault,
            };
            self.run.exchange.response.reset(0);
            let is_safe = is_safe_to_repeat(&fault, &self.run.exchange.request)
                && self.relay.upload.can_repeat(&self.run.exchange.body);

            // A server may close an idle connection just as we use it. That says nothing of its health, and
            // neither does refusing a stream that was sent before its limit on streams was known.
            let is_refused = reuse == Reuse::Allowed && matches!(fault, Fault::Upstream(Broken::Refused));
            if is_refused || (is_reused && matches!(fault, Fault::Upstream(Broken::Unanswered))) {
                if !is_safe {
                    return Err(fault);
                }
                reuse = Reuse::Forbidden;
                continue;
            }
            if !fault.blames_server() {
                return Err(fault);
            }
            // A server may hang up on a body that is too slow in coming. Any client could eject it that way.
            if self.relay.upload.has_ended() || !matches!(fault, Fault::Upstream(_)) {
                upstream.record_failure(&member);
            }
            tried.push(member.clone());
            if !is_safe || !upstream.may_retry(self.worker.index, &tried) {
                return Err(fault);
            }
            log::warn(format_args!(
                "upstream {:?}, server {}: {fault}; trying another",
                upstream.name, member.endpoint.label
            ));
        }
    }

    async fn attempt(
        &mut self,
        upstream: &Upstream,
        member: &Arc<Member>,
        reuse: Reuse,
        is_reused: &mut bool,
    ) -> Result<(Lease, Length), Fault> {
        self.server = Some(member.clone());
        let is_upgrade = self.run.exchange.request.headers.has(Known::Upgrade);
        let protocol = if is_upgrade { Protocol::Http1 } else { upstream.protocol };
        if self.run.exchange.request.headers.first(Known::Host).is_none_or(<[u8]>::is_empty) {
            self.run.exchange.request.headers.set_known(Known::Host, &member.authority);
        }

        let pools = &self.worker.pools;
        let private = &self.peer.private;
        let private_key = (private.signs_in(&self.run.exchange.request) && protocol == Protocol::Http1)
            .then(|| PrivateConnections::key(member.pool_key, self.run.exchange.client_ip));
        let idle = poll_fn(|cx| {
            Poll::Ready(match private_key.filter(|_| reuse == Reuse::Allowed) {
                Some(key) => private.take(cx, key).map(Connection::reused),
                None => pools.take(cx, member, protocol, reuse),
            })
        });
        let idle = idle.await;
        let connection = match idle {
            Some(connection) => connection,
            None => {
                self.connect(upstream, Box::pin(pools.connect(upstream, member, protocol, reuse))).await?
            }
        };
        *is_reused = connection.is_reused();
        let request = &self.run.exchange.request;
        let limits = self.settings.limits.http1();
        let mut lease =
            Lease::begin(connection, upstream, member, request, self.relay.upload.length, limits)?;
        if let Some(key) = private_key {
            lease.reserve(private, key);
        }

        // HTTP/2 can promise that it has not acted on a request, so there any method may be sent again.
        let may_repeat = protocol == Protocol::Http2 || request.is_idempotent();
        self.relay.upload.begin_attempt(if may_repeat { KEPT_FOR_RETRY } else { 0 });
        let length = self.relay.await_head(lease.side(), &mut self.run.exchange).await?;
        if self.run.exchange.response.status == 101 && !is_upgrade {
            return Err(Fault::Upstream(Broken::Invalid("switched protocols without being asked")));
        }
        Ok((lease, length))
    }

    /// From here on the request waits by the timeouts of `upstream`, and counts as one of its requests.
    #[inline]
    pub(super) fn turn_to(&mut self, upstream: &Upstream) {
        self.relay.timeouts = Timeouts {
            header: upstream.header_timeout,
            upstream: upstream.idle_timeout,
            ..self.relay.timeouts
        };
        upstream.count_request(self.worker.index);
    }

    #[inline]
    pub(crate) fn choose(&self, upstream: &Upstream, tried: &[Arc<Member>]) -> Result<Arc<Member>, Fault> {
        let signed_in =
            (self.peer.private.is_signed_in() && tried.is_empty()).then(|| self.own_server(upstream));
        signed_in
            .flatten()
            .or_else(|| upstream.choose(self.worker.index, &self.run.exchange, tried))
            .ok_or(Fault::NoAddress)
    }

    /// The server at which the client has signed a connection in.
    #[cold]
    fn own_server(&self, upstream: &Upstream) -> Option<Arc<Member>> {
        let key = |member: &Member| PrivateConnections::key(member.pool_key, self.run.exchange.client_ip);
        upstream.members.load().list.iter().find(|member| self.peer.private.has(key(member))).cloned()
    }

    /// Gives `connecting` as long as `upstream` allows. It is boxed, since few requests need its room.
    pub(crate) async fn connect<T>(
        &mut self,
        upstream: &Upstream,
        connecting: Pin<Box<impl Future<Output = io::Result<T>>>>,
    ) -> Result<T, Fault> {
        let connected = self.relay.deadline.limit(Instant::now() + upstream.connect_timeout, connecting);
        connected.await.ok_or(Fault::ConnectTimeout)?.map_err(Fault::Connect)
    }

    /// Makes the head say of the body what an HTTP/1 origin expects to hear.
    pub(crate) async fn settle_length(&mut self) -> Result<(), Fault> {
        let exchange = &mut self.run.exchange;
        let usually_has_body =
            !matches!(&*exchange.request.method, "GET" | "HEAD" | "OPTIONS" | "DELETE" | "TRACE");
        // Some HTTP/2 clients end even a GET with an empty DATA frame, and many origins refuse a chunked GET.
        if self.relay.upload.length == Length::Unknown && !usually_has_body {
            Box::pin(self.relay.read_body(exchange, 0)).await?;
            if exchange.body_ended && exchange.body.is_empty() {
                self.relay.upload.length = Length::Empty;
            }
        }
        // HTTP/2 allows trailers after a body of known length; in HTTP/1 only chunks can carry them.
        if exchange.request.version == Version::Http2
            && matches!(self.relay.upload.length, Length::Exact(_))
            && exchange.request.headers.get("trailer").is_some()
        {
            exchange.request.headers.remove_known(Known::ContentLength);
            self.relay.upload.length = Length::Unknown;
        }
        let is_implied =
            exchange.request.version == Version::Http2 && self.relay.upload.length == Length::Empty;
        if is_implied && usually_has_body && !exchange.request.headers.has(Known::ContentLength) {
            exchange.request.headers.set_known(Known::ContentLength, "0");
        }
        Ok(())
    }
}

/// An upstream that got the request may have acted before it failed, and a repeat could act twice
/// (RFC 9110 §9.2.2). One that is only slow is not asked again: that would add to its load.
fn is_safe_to_repeat(fault: &Fault, request: &RequestHead) -> bool {
    match fault {
        Fault::Connect(_) | Fault::ConnectTimeout | Fault::Upstream(Broken::Refused) => true,
        Fault::Upstream(Broken::Unanswered) => request.is_idempotent(),
        _ => false,
    }
}

const KEPT_FOR_RETRY: usize = 64 * 1024;
