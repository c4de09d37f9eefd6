//! A host of the engine that has no sockets. It parses, admits and prepares a request with the proxy's own code.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use phasegate_cache_store::{Wishes, judge};
use phasegate_config::{Config, Settings, Site};
use phasegate_engine::chosen_origin;
use phasegate_engine::{Counters, Need, Plan, Run, Share, Zone, trace::Trace};
use phasegate_http_head::{Known, Length, RequestHead, Version, host, syntax};
use phasegate_http1::HeadParser;
use phasegate_module::host::{Errand, Purpose};
use phasegate_module::{
    effect::Failed,
    host::{Ask, Reply},
};
use phasegate_net::Fault;
use phasegate_proxy::{
    Assumptions, Effect, Failure, FolderAnswer, Gate, Inputs, Message, Octets, Peer, Relay, Surroundings,
    TlsSession, Upload, effects, entry, forwarding, read_static_head,
};
use phasegate_telemetry::Reason;
use phasegate_upstream::{Folder, Patience, Upstream};

/// What stands in for the process around one request.
pub(super) struct World<'a> {
    pub(super) config: &'a Config,
    pub(super) shares: &'a BTreeMap<String, Share>,
    pub(super) inputs: &'a Inputs,
    pub(super) assumed: &'a Assumptions,
    pub(super) counters: Option<&'a Counters>,
}

/// What is known of a request that has been played, beside its run.
#[derive(Default)]
pub(super) struct Last {
    pub(super) trace: Option<Box<Trace>>,
    pub(super) site: Option<Site>,
    pub(super) legacy: Option<Reason>,
    pub(super) failure: Option<Failure>,
    /// The body as the client gets it, if that is known.
    pub(super) body: Option<Vec<u8>>,
}

impl Surroundings for World<'_> {
    fn site(&self, host: &str) -> Option<Site> {
        self.config.hosts.find(host)
    }

    fn share(&self, cohort: &str) -> Option<Share> {
        self.shares.get(cohort).copied()
    }

    fn now(&self) -> Duration {
        self.inputs.time
    }
}

impl World<'_> {
    /// Follows `request::serve`.
    pub(super) fn serve(&self, run: &mut Run, last: &mut Last) {
        let settings = &*self.config.settings;
        let (body, has_malformed_head) = match self.parse(&mut run.exchange.request) {
            Ok((length, is_malformed)) => (Ok(length), is_malformed),
            Err(failure) => (Err(last.failure.insert(failure).status), false),
        };
        let (admitted, is_malformed) = entry::admit(run, body, has_malformed_head);
        run.exchange.link = self.link(&run.exchange.request, &run.exchange.host);
        last.site = self.config.find(&mut run.exchange).filter(|_| admitted.is_ok() || is_malformed);
        let (peer, has_connected) = self.peer();
        let write_id = |id: &mut String| id.push_str(&self.inputs.request_id);
        forwarding::identify(write_id, &peer, &settings.trusted_proxies, &mut run.exchange);
        entry::meet_server(last.site.as_ref(), None, &mut run.exchange, || self.now());
        if !has_connected {
            let why = "the TLS handshake fails, since the zone demands a client certificate".into();
            last.failure = Some(Failure { status: 0, why });
            return trace(run, |trace| trace.refusal = Some(0));
        }

        let site = last.site.clone();
        let no_phases = Plan::default();
        let limit = entry::body_limit(site.as_ref().and_then(Site::zone), settings);
        let zone = site.as_ref().and_then(Site::zone).filter(|_| admitted.is_ok());
        let plan = zone.map_or(&no_phases, |zone| &zone.plan);
        let length = body.unwrap_or(Length::Empty);
        let upload = &mut Upload::new(length, limit);
        let mut gate = Gate { around: self, peer: &peer, settings, zone, plan, run, upload };
        last.legacy = gate.decide(site.as_ref(), admitted, is_malformed);
        match last.legacy {
            None => {}
            Some(Reason::Shadow) => gate.prepare(Ok(())),
            Some(_) => return,
        }
        if let Some(tracing) = settings.tracing.as_ref().filter(|_| last.legacy.is_none()) {
            let headers = &mut run.exchange.request.headers;
            phasegate_telemetry::Trace::begin(tracing, headers, run.exchange.client_ip).propagate(headers);
        }
        if let Some(trace) = &mut run.trace {
            trace.remark_rules(&run.exchange.matched.borrow());
        }
        if last.legacy.is_some() && run.falls_back() {
            last.legacy = Some(Reason::LegacyWhen);
            return;
        }
        let limit = if run.falls_back() { u64::MAX } else { limit };
        self.drive(run, last, zone, plan, (length, limit));
    }

    /// Follows `Request::drive`.
    fn drive(&self, run: &mut Run, last: &mut Last, zone: Option<&Zone>, plan: &Plan, upload: (Length, u64)) {
        let mut unused = Vec::from_iter(&self.inputs.effects);
        let mut length = Length::Empty;
        loop {
            let outcome = match run.advance(plan) {
                Need::Effect(module, ask) => {
                    self.perform(run, zone, plan, (module, &ask), &mut unused);
                    continue;
                }
                Need::Body(wanted) => self.read_body(run, wanted, upload),
                Need::Upstream => self.ask_upstream(run, zone, plan, upload).map(|its| length = its),
                Need::Send => {
                    last.body = self.send(run, length);
                    run.finish(plan);
                    continue;
                }
                Need::Legacy(cause) => return last.legacy = last.legacy.or(Some(cause.into())),
                Need::Done => return,
            };
            if let Err(failure) = outcome {
                run.refuse(plan, failure.status);
                if last.failure.insert(failure).status == Fault::CLIENT_LEFT {
                    run.finish(plan);
                }
            }
        }
    }

    /// Gives the body's length, and whether the head is malformed.
    fn parse(&self, head: &mut RequestHead) -> Result<(Length, bool), Failure> {
        let Settings { limits, legacy, .. } = &*self.config.settings;
        let mut parser = HeadParser::new(limits.http1()).allowing_malformed(legacy.is_some());
        let failure = match parser.request(&self.inputs.head.0, head) {
            Ok(Some(parsed)) => {
                if self.inputs.is_http2 {
                    head.version = Version::Http2;
                } else if self.inputs.is_http3 {
                    head.version = Version::Http3;
                }
                let length = if self.inputs.is_streamed { Length::Unknown } else { parsed.framing.into() };
                return Ok((length, parsed.is_malformed));
            }
            Ok(None) => Failure { status: 408, why: "the head does not end".into() },
            Err(error) => Failure { status: error.status(), why: error.to_string() },
        };
        *head = RequestHead::default();
        Err(failure)
    }

    /// Also says whether the handshake, if there is one, succeeds.
    fn peer(&self) -> (Peer, bool) {
        let session = self.inputs.tls.as_ref().map(|tls| {
            let name = normal_name(&tls.server_name);
            let site = self.config.hosts.find(&name);
            let ca = match &site {
                Some(Site::Serving { client_ca, .. }) => client_ca.as_deref(),
                _ => None,
            };
            let mut session = TlsSession::assumed(name, ca, tls.certificate.as_deref().map(Into::into))?;
            session.hello = tls.hello.clone().map(Arc::new);
            Some(Arc::new(session))
        });
        let address = self.inputs.peer.map(|ip| ip.to_canonical());
        let has_connected = !matches!(session, Some(None));
        let peer = Peer {
            address,
            address_text: address.unwrap_or(Peer::NO_ADDRESS).to_string().into(),
            port: 0,
            socket_address: address,
            local: None,
            requests: None,
            private: Default::default(),
            tls: session.flatten(),
            probe: None,
            link: None,
        };
        (peer, has_connected)
    }

    /// `unused` are the recorded effects that have not been asked for yet.
    fn perform(
        &self,
        run: &mut Run,
        zone: Option<&Zone>,
        plan: &Plan,
        (module, ask): (&str, &Ask),
        unused: &mut Vec<&Effect>,
    ) {
        let recorded = run.trace.as_ref().and_then(|trace| trace.effects.last()).and_then(|(_, asks, _)| {
            let at = unused.iter().position(|effect| effect.is_for(module, asks))?;
            Some(unused.remove(at).result.to_reply(ask))
        });
        // A capture has no file's bytes.
        let recorded = recorded.filter(|_| {
            !matches!(
                ask,
                Ask::Errand(Errand::Look { purpose: Purpose::Read | Purpose::List | Purpose::Resolve, .. })
            )
        });
        let (reply, origin) = match (self.assumed.reply(ask), recorded, ask, self.counters) {
            (Some(reply), ..) => (reply, "assumed"),
            (_, Some(reply), ..) => (reply, "recorded"),
            (_, _, Ask::Count(count), Some(counters)) if !count.is_in_flight() => {
                let counted = counters.count(zone.map_or("", |zone| &zone.name), module, count, self.now());
                (Reply::Counted(counted), "counted")
            }
            (_, _, Ask::FindFile(ask), _) if let Some(folder) = self.folder(&ask.folder) => (
                folder.perform(ask, Patience::Wait).unwrap_or(Reply::Failed(Failed::Unreachable)),
                "read from the folder",
            ),
            (_, _, Ask::Errand(errand), _) if let Some(replied) = self.run_errand(errand) => replied,
            _ => effects::by_default(ask),
        };
        trace(run, |trace| trace.origin = origin);
        run.reply(plan, reply);
    }

    fn folder(&self, upstream: &str) -> Option<&Folder> {
        self.config.settings.upstreams.get(upstream)?.folder.as_deref()
    }

    /// What the upstream that is being asked answers, if that is given.
    fn answer(&self, run: &Run) -> Option<&Message> {
        let asked = run.trace.as_ref().map_or(0, |trace| trace.upstreams_asked);
        match asked.checked_sub(2) {
            Some(later) => self.inputs.later_upstreams.get(later),
            None if run.has_dropped_body() => {
                self.inputs.upstream.as_ref().filter(|_| self.inputs.is_recorded)
            }
            None => self.inputs.upstream.as_ref(),
        }
    }

    fn read_body(&self, run: &mut Run, wanted: usize, (length, limit): (Length, u64)) -> Result<(), Failure> {
        let Inputs { body: Octets(body), body_ended, failure, .. } = self.inputs;
        let exchange = &mut run.exchange;
        exchange.body_ended = *body_ended || length == Length::Empty;
        if body.len().min(wanted + 1) as u64 > limit {
            return Err(too_large());
        }
        exchange.body.clone_from(body);
        if !exchange.body_ended && body.len() <= wanted {
            failure.clone().map_or(Ok(()), Err)?;
            // Redaction has shortened it, or this config reads more than was recorded.
            exchange.body.resize(wanted + 1, b' ');
        }
        Ok(())
    }

    /// Gives the length of the upstream's body.
    fn ask_upstream(
        &self,
        run: &mut Run,
        zone: Option<&Zone>,
        plan: &Plan,
        (sent, limit): (Length, u64),
    ) -> Result<Length, Failure> {
        let name = run.upstream_name(zone);
        let settings = &self.config.settings;
        let of_module = || name.and_then(|name| settings.chosen_origin(name, chosen_origin(name)?).ok());
        let chosen = self.chosen_by_draft(run).or_else(of_module).map(Arc::new);
        let upstream =
            name.ok_or(404).and_then(|name| settings.upstream(zone, name).or(chosen.as_ref()).ok_or(502));
        if let Some(others) = name.and_then(|name| self.config.identity_headers.for_upstream(name)) {
            run.remove_identity_of_others(others);
        }
        let upstream =
            match upstream.and_then(|upstream| forwarding::count_hop(&mut run.exchange).map(|()| upstream)) {
                Ok(upstream) => upstream,
                Err(status) => {
                    run.refuse(plan, status);
                    return Ok(Length::Empty);
                }
            };
        let request = &mut run.exchange.request;
        let lacks_host =
            !run.exchange.is_drafted && request.headers.first(Known::Host).is_none_or(<[u8]>::is_empty);
        if let Some(server) = upstream.servers.first().filter(|_| lacks_host) {
            request.headers.set_known(Known::Host, server.url.authority());
        }
        let is_first =
            !run.has_dropped_body() && run.trace.as_ref().is_none_or(|trace| trace.upstreams_asked <= 1);
        let sent = if is_first { sent } else { Length::Empty };
        if is_first && self.inputs.body.0.len() as u64 > limit {
            return Err(too_large());
        }
        let wishes = meet_cache(run);
        self.inputs.failure.clone().filter(|_| is_first).map_or(Ok(()), Err)?;

        let message = self.answer(run);
        let is_full = run.trace.as_ref().is_some_and(|it| it.is_full());
        let mut origin = if self.inputs.is_recorded { "recorded" } else { "assumed" };
        // `diff` leaves folders alone, since two copies of a file have different dates.
        let may_read =
            is_full && (message.is_none() || (!upstream.servers.is_empty() && !self.inputs.is_recorded));
        if may_read && read_folder(upstream, plan, run)? {
            origin = "read from the folder";
        } else {
            if sent != Length::Empty && upstream.buffers_requests {
                remark(run, "collects the body, and sends it with its length");
            }
            run.exchange.response.reset(message.map_or(200, |message| message.status));
            message.inspect(|message| message.add_headers_to(&mut run.exchange.response.headers));
        }
        let response = &mut run.exchange.response;
        response.headers.remove_connection_options();
        if let Some(body) =
            message.and_then(|message| message.body.as_ref()).filter(|_| !response.forbids_body())
        {
            response.headers.set_known(Known::ContentLength, body.0.len().to_string());
        }
        let length = response.headers.first(Known::ContentLength).and_then(syntax::decimal);
        // A recorded answer may be the cache's own, and has a Cache-Status that tells.
        let wishes = wishes.filter(|_| is_full && !self.inputs.is_recorded);
        let storing = wishes.and_then(|wishes| self.storing(run, &wishes, sent, length));
        trace(run, |trace| trace.origin = origin);
        run.upstream_answered(plan);
        storing.inspect(|words| remark(run, words));
        if let rate @ 1.. = run.delivery.max_rate.unwrap_or(upstream.max_rate)
            && run.exchange.response.status != 0
        {
            remark(run, &format!("sends the body at up to {rate} bytes a second"));
        }
        Ok(length
            .map_or(Length::Unknown, |bytes| if bytes == 0 { Length::Empty } else { Length::Exact(bytes) }))
    }

    /// What an empty cache does with the upstream's answer, whose body has `length`.
    fn storing(&self, run: &Run, wishes: &Wishes, sent: Length, length: Option<u64>) -> Option<String> {
        let exchange = &run.exchange;
        let now = self.now();
        let policy = exchange.cache.as_ref().map(|cache| cache.policy()).filter(|policy| !policy.bypass)?;
        let why_not = match judge(&exchange.response, wishes, policy, now, now) {
            _ if exchange.request.method != "GET" => "the method is not GET",
            _ if wishes.is_for_origin || sent != Length::Empty => "the request bypasses it",
            _ if wishes.no_store => "the request says no-store",
            _ if length.is_some_and(|length| length > self.config.settings.cache.max_object_size) => {
                "it is over max_object_size"
            }
            Some(freshness) => {
                return Some(format!("stores it in the cache, fresh for {}s", freshness.ttl(now).max(0)));
            }
            None if wishes.has_credentials => "it is not for all, and the request has credentials",
            None => "it has no lifetime, or is never shared",
        };
        Some(format!("does not store it in the cache: {why_not}"))
    }

    /// Gives the body that the client gets, if it is known and the trace is a full one.
    fn send(&self, run: &mut Run, upstreams: Length) -> Option<Vec<u8>> {
        let length = run.answer.as_ref().map_or(upstreams, |body| Length::Exact(body.len() as u64));
        let length = Relay::frame(run, length);
        run.trace.as_ref().filter(|trace| trace.is_full())?;
        let body = match &run.answer {
            _ if length == Length::Empty && run.exchange.draft.borrow().file_parts.is_none() => &[][..],
            None if run.exchange.draft.borrow().file_parts.is_some() => return None,
            Some(answer) => answer,
            None => &self.answer(run)?.body.as_ref()?.0,
        };
        if run.transforms.is_empty() {
            return Some(body.into());
        }
        let transformed = run.transforms.apply(body, true).map(Vec::from);
        transformed
            .inspect_err(|failed| {
                let module = failed.module;
                let message = &failed.message;
                let words =
                    format_args!("cuts the response short: the transform of {module} panicked: {message}");
                trace(run, |trace| trace.remark(Trace::PROXY, words));
            })
            .ok()
    }
}

/// Follows `Request::read_folder`, and returns whether the exchange now has a response.
fn read_folder(upstream: &Upstream, plan: &Plan, run: &mut Run) -> Result<bool, Failure> {
    let Some(folder) = &upstream.folder else { return Ok(false) };
    let unreadable =
        |error| Failure { status: 502, why: format!("cannot read {}: {error}", folder.root.display()) };
    match read_static_head(folder, plan, &mut run.exchange).map_err(unreadable)? {
        FolderAnswer::Body(_) => {}
        FolderAnswer::NotRun(why, _) => remark(run, &format!("the script is not run: {why}")),
        FolderAnswer::Script(script) => {
            let mut words = format!("runs {}", String::from_utf8_lossy(script.name()));
            if !script.path_info().is_empty() {
                words += &format!(" with PATH_INFO {}", String::from_utf8_lossy(script.path_info()));
            }
            remark(run, &words);
            return Ok(false);
        }
    }
    Ok(true)
}

fn remark(run: &mut Run, words: &str) {
    trace(run, |trace| trace.remark(Trace::PROXY, format_args!("{words}")));
}

/// Follows the start of `Request::ask_cache`. `None` if no module has asked for the cache.
fn meet_cache(run: &mut Run) -> Option<Wishes> {
    let exchange = &mut run.exchange;
    let wishes = Wishes::of(exchange, exchange.cache.as_ref()?.policy());
    if wishes.has_credentials && exchange.request.headers.get("authorization").is_none() {
        exchange.request.headers.set(Wishes::CREDENTIALS_HEADER, "?1");
    }
    Some(wishes)
}

fn trace(run: &mut Run, change: impl FnOnce(&mut Trace)) {
    if let Some(trace) = &mut run.trace {
        change(trace);
    }
}

fn too_large() -> Failure {
    Failure { status: Fault::BodyTooLarge.status(), why: Fault::BodyTooLarge.to_string() }
}

pub(super) fn normal_name(server_name: &str) -> String {
    let mut name = String::new();
    _ = host::normalize(server_name.as_bytes(), &mut name);
    name
}
