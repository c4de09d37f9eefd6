//! Hands one request to the legacy proxy, and its response to the client.
//!
//! Between HTTP/1 connections both travel as the bytes that they came in; we only follow their framing, to know
//! where the next request begins. Any other client's request is translated, with its headers as they came.

pub(crate) mod identity;

use identity::{TrailerWatch, Vouched};
use phasegate_http_head::{Known, Length, ResponseHead};
use phasegate_http1::{BodyDecoder, Decoded, Framing, HeadParser, Limits, write_received};
use phasegate_net::{Broken, Ending, Fault, Wire};
use phasegate_telemetry::Reason;
use phasegate_upstream::{BodySample, Http1Upstream, Lease, Legacy, Member, Upstream};

use super::{Request, forwarding, servers::Purpose, shadow::Shadow};
use crate::{
    legacy::{Answer, Watched},
    peer::Probe,
};

/// One request's hand-over.
pub(super) struct Handover<'a> {
    pub(super) legacy: &'a Legacy,
    upstream: &'a Upstream,
    /// Both messages pass as the bytes that they are.
    is_raw: bool,
    shadow: Option<&'a Shadow>,
    /// The headers that do not pass.
    vouched: Vouched,
}

/// For a shadow: the body of a whole response, and whether the legacy proxy says that it reached an upstream.
type Seen = Option<(BodySample, Option<bool>)>;

impl<'a> Request<'a> {
    /// No upstream has seen any of the request, and no further phase runs.
    pub(super) async fn fall_back(&mut self, reason: Reason, shadow: Option<Box<Shadow>>) -> Ending {
        let settings = self.settings;
        let Some(legacy) = settings.legacy.as_ref().filter(|_| self.peer.probe != Some(Probe::Phases)) else {
            return self.answer_for_legacy(200).await;
        };
        self.fell_back = Some(reason);
        let upstream = legacy.upstream_for(&self.run.exchange);
        let is_raw = self.relay.hand_over(&mut self.run.exchange.body);
        let vouched = self.vouched(reason);
        let handover = Handover { legacy, upstream, is_raw, shadow: shadow.as_deref(), vouched };
        let (ending, answer) = match self.ask_legacy(&handover).await {
            Ok(relayed) => relayed,
            // Closing without an answer is an answer too: NGINX's `return 444`. Tower layers need a
            // response, and get a 502.
            Err(Fault::Upstream(Broken::Unanswered)) if self.worker.shared.layers.is_none() => {
                self.run.exchange.response.reset(Answer::CLOSED);
                (Ending::CutShort, Some(Default::default()))
            }
            Err(fault) => {
                let status = self.fault.insert(fault).status();
                (Box::pin(self.answer_for_legacy(status)).await, None)
            }
        };
        if let Some(shadow) = shadow {
            let answer = answer.map(|(body, reached_upstream)| {
                let head = self.run.exchange.response.clone();
                let request_body = self.kept_request_body(is_raw);
                Answer { head, body, reached_upstream, request_body }
            });
            shadow.finish(self.worker, self.peer, answer);
        }
        ending
    }

    /// An error means that no response has been begun.
    async fn ask_legacy(&mut self, handover: &Handover<'_>) -> Result<(Ending, Seen), Fault> {
        let Handover { legacy, upstream, .. } = *handover;
        if !handover.is_raw {
            legacy.restore_head(&mut self.run.exchange);
            self.settle_length().await?;
        }
        self.guard_identity(&handover.vouched, handover.is_raw)?;
        forwarding::vet_upgrade(&mut self.run.exchange, self.relay.upload.length);
        self.peer.private.signs_in(&self.run.exchange.request);
        self.turn_to(upstream);
        let watched = self.watch_for_loop(upstream).await?;
        let (lease, length) = self.ask_servers(upstream, Purpose::Legacy(handover)).await?;
        drop(watched);
        Ok(self.pass_response(handover, lease, length).await)
    }

    fn vouched(&mut self, reason: Reason) -> Vouched {
        // A malformed request is not given its host's zone, since no module may see it.
        let site = (reason == Reason::MalformedRequest)
            .then(|| self.worker.find(&mut self.run.exchange).1)
            .flatten();
        let zone = self.zone.or_else(|| site.as_ref()?.zone());
        Vouched {
            by_zone: zone.and_then(|zone| zone.plan.identity_headers().cloned()),
            by_others: self.worker.identity_headers(|all| all.for_legacy.as_ref()),
        }
    }

    /// Sees to the parsed head and to the trailers. A head that passes as bytes is mended as it is written.
    fn guard_identity(&mut self, vouched: &Vouched, is_raw: bool) -> Result<(), Fault> {
        self.run.exchange.request.headers.retain(|line| !vouched.has(line.name));
        if self.relay.upload.length == Length::Unknown {
            let watch = TrailerWatch::new(vouched.clone(), is_raw, self.settings.limits.http1());
            self.relay.upload.watch.insert(Box::new(watch)).check_data(&self.run.exchange.body)?;
        }
        Ok(())
    }

    /// Writes the head, and readies the body to follow it.
    #[inline]
    pub(super) fn begin_handover(
        &mut self,
        handover: &Handover<'_>,
        mut wire: Wire,
        member: &Member,
        is_reused: bool,
    ) -> Http1Upstream {
        let may_repeat = is_reused && self.run.exchange.request.is_idempotent();
        let for_shadow = handover.shadow.map_or(0, Shadow::body_wanted);
        // Pieces are kept whole and with their framing, so there must be room beyond what is wanted.
        let keep = if may_repeat || for_shadow > 0 { 2 * for_shadow + KEPT } else { 0 };
        self.relay.upload.begin_attempt(keep);

        let exchange = &mut self.run.exchange;
        let limits = self.settings.limits.http1();
        if handover.is_raw {
            let out = wire.output();
            let start = out.len();
            handover.legacy.write_head(exchange, out);
            identity::remove_lines(&handover.vouched, out, start);
            return Http1Upstream::raw(wire, &exchange.request, limits);
        }
        if !exchange.request.headers.has(Known::Host) {
            exchange.request.headers.set_known(Known::Host, &member.authority);
        }
        Http1Upstream::new(wire, &exchange.request, self.relay.upload.length, limits)
    }

    /// Gives the client the response whose head is in the exchange.
    async fn pass_response(
        &mut self,
        handover: &Handover<'_>,
        mut lease: Lease,
        length: Length,
    ) -> (Ending, Seen) {
        let reached_upstream = self.take_upstream_status(handover.legacy, handover.is_raw);
        if let Some(sample) = lease.sample() {
            *sample = handover.shadow.map(Shadow::body_sample);
        }
        let _tunnel =
            self.run.exchange.response.opens_tunnel().then(|| self.worker.metrics().tunnels.enter());
        let sent = self.relay.respond_from(self.worker, lease.side(), length, self.run).await.map(drop);
        let body = lease.sample().and_then(Option::take).filter(|_| sent.is_ok());
        lease.release(&self.worker.pools);
        (self.relay.conclude(sent, &mut self.fault).await, body.map(|body| (*body, reached_upstream)))
    }

    /// For a request that leaves without a mark of ours. Drop the result when it has its answer.
    pub(super) async fn watch_for_loop(&mut self, upstream: &Upstream) -> Result<Option<Watched<'a>>, Fault> {
        if !self.could_be_looping(upstream) {
            return Ok(None);
        }
        Box::pin(self.worker.shared.loop_guard.pass(&self.run.exchange.request))
            .await
            .map(Some)
            .ok_or(Fault::Loop)
    }

    /// A request that `upstream` sends back comes from its machine or through our balancer, and needs a new
    /// connection each time round.
    #[inline]
    fn could_be_looping(&self, upstream: &Upstream) -> bool {
        let is_legacy =
            |from| upstream.members.load().list.iter().any(|member| member.endpoint.address.is_at(from));
        self.is_first
            && self.peer.socket_address.is_none_or(|from| {
                from.is_loopback()
                    || is_legacy(from)
                    || self.peer.is_local(from)
                    || self.settings.trusted_proxies.contains(Some(from))
            })
    }

    /// Removes the header by which the legacy proxy reports to us, and returns whether it reached an upstream.
    #[inline]
    fn take_upstream_status(&mut self, legacy: &Legacy, is_raw: bool) -> Option<bool> {
        let name = legacy.upstream_status_header.as_ref()?.as_str();
        let response = &mut self.run.exchange.response;
        let Some(reached) = response.headers.get(name).map(|value| !matches!(value, b"" | b"-")) else {
            return Some(false);
        };
        response.headers.remove(name);
        if is_raw {
            let mut bytes = Vec::new();
            let mut cleaned = ResponseHead::default();
            write_received(response.headers.received(), &[name], b"", &mut bytes);
            let limits = Limits { head_size: bytes.len(), headers: bytes.len() / 3 };
            if let Ok(Some(_)) = HeadParser::new(limits).response(&bytes, false, &mut cleaned) {
                *response = cleaned;
            }
        }
        Some(reached)
    }

    /// What was kept of the request's body, without framing, and whether that is all of it.
    fn kept_request_body(&mut self, is_raw: bool) -> (Vec<u8>, bool) {
        let kept = std::mem::take(&mut self.run.exchange.body);
        let is_whole = self.relay.upload.has_ended() && self.relay.upload.can_repeat(&kept);
        if !is_raw || self.relay.upload.length != Length::Unknown {
            return (kept, is_whole);
        }
        let mut decoder = BodyDecoder::new(Framing::Chunked, self.settings.limits.http1());
        let mut rest = &kept[..];
        let mut body = Vec::new();
        while let Ok((used, Decoded::Data(data))) = decoder.decode(rest) {
            body.extend_from_slice(&rest[data]);
            rest = &rest[used..];
        }
        (body, is_whole)
    }

    /// Our own answer when the legacy proxy gives none. No module's page or header goes on it.
    async fn answer_for_legacy(&mut self, status: u16) -> Ending {
        self.run.refuse(self.plan, status);
        if status == Fault::CLIENT_LEFT {
            return Ending::CutShort;
        }
        self.relay.client.answer_normally();
        let sent = self.relay.respond_itself(self.worker, self.run).await;
        self.relay.conclude(sent, &mut self.fault).await
    }
}

const KEPT: usize = 128 * 1024;
