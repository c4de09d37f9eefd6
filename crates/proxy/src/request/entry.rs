//! Who gets a request: a zone's modules, the legacy proxy, or nobody. `explain` goes through the same [`Gate`].

use std::time::Duration;

use phasegate_config::{Settings, Site};
use phasegate_engine::{Mode, Plan, Run, Share, Zone};
use phasegate_http_head::{Known, Length};
use phasegate_net::{Fault, unix_time};
use phasegate_telemetry::Reason;

use super::{Request, forwarding, shadow::Shadow, upload::Upload};
use crate::{peer::Peer, worker::Worker};

/// What becomes of a request before any module has seen it.
pub(crate) enum Entry {
    /// The phases run, if only those for a refusal.
    Phases,
    Legacy(Reason, Option<Box<Shadow>>),
}

impl Request<'_> {
    /// `admitted` and `is_malformed` are from [`admit`].
    #[inline]
    pub(crate) fn enter(
        &mut self,
        site: Option<&Site>,
        admitted: Result<(), u16>,
        is_malformed: bool,
    ) -> Entry {
        let Self { worker, peer, settings, zone, plan, .. } = *self;
        let upload = &mut self.relay.upload;
        let mut gate = Gate { around: worker, peer, settings, zone, plan, run: self.run, upload };
        let entry = match (gate.decide(site, admitted, is_malformed), site) {
            (None, _) => Entry::Phases,
            (Some(Reason::Shadow), Some(Site::Serving { zone, .. })) => {
                let mut copy = worker.take_run();
                copy.exchange.clone_from(&gate.run.exchange);
                copy.can_fall_back = true;
                Gate { run: &mut copy, ..gate }.prepare(Ok(()));
                if copy.falls_back() {
                    worker.recycle_run(copy);
                    Entry::Legacy(Reason::LegacyWhen, None)
                } else {
                    let shadow = Shadow::begin(worker, zone.clone(), copy, self.relay.upload.length);
                    Entry::Legacy(Reason::Shadow, Some(shadow))
                }
            }
            (Some(reason), _) => Entry::Legacy(reason, None),
        };
        if self.run.exchange.response.status == Fault::Loop.status() {
            self.fault = Some(Fault::Loop);
        }
        if let Some(tracing) = &settings.tracing {
            self.begin_trace(tracing, &entry);
        }
        entry
    }
}

/// Gives the status for a request that cannot be served, and whether it is merely malformed.
#[inline]
pub fn admit(run: &mut Run, body: Result<Length, u16>, has_malformed_head: bool) -> (Result<(), u16>, bool) {
    let admitted = body.and_then(|_| run.admit());
    let is_malformed = run.is_malformed || (has_malformed_head && admitted.is_ok());
    (if is_malformed { Err(400) } else { admitted }, is_malformed)
}

/// If `site` is a server of nginx.conf, takes its word on who the client is, and counts the request among its connection's.
#[inline]
pub fn meet_server(
    site: Option<&Site>,
    requests: Option<&std::sync::atomic::AtomicUsize>,
    exchange: &mut phasegate_module::host::Exchange,
    now: impl FnOnce() -> Duration,
) {
    let Some(nginx) = exchange.link.as_ref().and_then(|_| super::drafts::nginx_of(site?.zone()?)) else {
        return;
    };
    let earlier = requests.map_or(0, |count| count.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
    exchange.draft.get_mut().request_number = earlier + 1;
    exchange.client_ip = nginx.vouched_client(exchange).unwrap_or(exchange.client_ip);
    exchange.now = now();
}

/// The limit on the request's body.
#[inline]
pub fn body_limit(zone: Option<&Zone>, settings: &Settings) -> u64 {
    zone.and_then(|zone| zone.max_body_size).unwrap_or(settings.limits.max_body_size.0)
}

/// What a [`Gate`] needs to know beside the request and the settings.
pub trait Surroundings {
    fn site(&self, host: &str) -> Option<Site>;

    /// A cohort's share, if it was set at run time.
    fn share(&self, cohort: &str) -> Option<Share>;

    fn now(&self) -> Duration;
}

impl Surroundings for Worker {
    fn site(&self, host: &str) -> Option<Site> {
        self.with_config(|config| config.hosts.find(host))
    }

    fn share(&self, cohort: &str) -> Option<Share> {
        self.shared.cohort_shares.load().shares.get(cohort).copied()
    }

    #[inline]
    fn now(&self) -> Duration {
        unix_time()
    }
}

/// One request before its first phase.
pub struct Gate<'a, S> {
    pub around: &'a S,
    pub peer: &'a Peer,
    pub settings: &'a Settings,
    pub zone: Option<&'a Zone>,
    pub plan: &'a Plan,
    pub run: &'a mut Run,
    pub upload: &'a mut Upload,
}

impl<S: Surroundings> Gate<'_, S> {
    /// Says why the legacy proxy gets the request, or else [prepares](Self::prepare) it.
    #[inline]
    pub fn decide(
        &mut self,
        site: Option<&Site>,
        admitted: Result<(), u16>,
        is_malformed: bool,
    ) -> Option<Reason> {
        let is_connect = self.run.exchange.request.method == "CONNECT";
        let may_connect = self.zone.is_some_and(|zone| zone.connect.is_some());
        let admitted = if is_connect && !may_connect { admitted.and(Err(501)) } else { admitted };
        self.run.can_fall_back = self.settings.legacy.is_some() && !is_connect;
        let handed_over = if self.run.can_fall_back { self.reason_to_skip(site) } else { None };
        let checked = match admitted {
            Err(status) if !is_malformed || handed_over.is_none() => Err(status),
            _ if handed_over.is_some() && self.names_a_served_zone_by_sni() => Err(421),
            _ if site.is_none() && handed_over.is_some() => Ok(()),
            _ => self.check_client(site),
        };
        match (checked, handed_over) {
            (Ok(()), Some(_)) if is_malformed => Some(Reason::MalformedRequest),
            (Ok(()), Some(reason)) => Some(reason),
            (checked, _) => {
                self.prepare(checked);
                None
            }
        }
    }

    /// Why the zone's modules do not decide this request at all. Nothing that the client writes has a say here
    /// but its host.
    fn reason_to_skip(&self, site: Option<&Site>) -> Option<Reason> {
        let Some(site) = site else { return Some(Reason::UnknownHost) };
        let zone = site.zone()?;
        let migration = zone.migration.as_ref()?;
        match migration.mode {
            _ if migration.unknown.is_some() => Some(Reason::UnknownConfig),
            Mode::Legacy if !zone.plan.protects() => Some(Reason::Mode),
            _ if migration.cohort.as_ref().is_some_and(|name| !self.is_in_cohort(name, zone)) => {
                Some(Reason::Cohort)
            }
            Mode::Shadow => Some(Reason::Shadow),
            Mode::Serve | Mode::Legacy => None,
        }
    }

    /// A legacy proxy that is reached over TLS gets the client's SNI, and may give a host that it does not know
    /// to the server that the SNI names. That must not be a way around a zone that we serve.
    fn names_a_served_zone_by_sni(&self) -> bool {
        let (Some(tls), Some(legacy)) = (&self.peer.tls, &self.settings.legacy) else { return false };
        if tls.server_name.is_empty() || legacy.upstream_for(&self.run.exchange).tls.is_none() {
            return false;
        }
        let name = tls.server_name.trim_end_matches('.').to_ascii_lowercase();
        name != self.run.exchange.host && self.reason_to_skip(self.around.site(&name).as_ref()).is_none()
    }

    fn is_in_cohort(&self, name: &str, zone: &Zone) -> bool {
        let Some(cohort) = self.settings.cohorts.get(name) else { return false };
        let share = self.around.share(name).unwrap_or(cohort.share);
        cohort.takes(name, share, &zone.name, self.run.exchange.client_ip)
    }

    /// What a zone demands of the connection holds whoever answers.
    #[inline]
    fn check_client(&mut self, site: Option<&Site>) -> Result<(), u16> {
        let exchange = &mut self.run.exchange;
        exchange.client_certificate = match (site, &self.peer.tls) {
            (None, _) => return Err(404),
            (Some(Site::Broken(_)), _) => return Err(503),
            (Some(Site::Tcp(_)), _) => return Err(421),
            (Some(Site::Serving { client_ca: Some(ca), .. }), Some(tls)) => {
                tls.certificate_for(&exchange.host, ca)?
            }
            (Some(Site::Serving { client_ca: Some(ca), .. }), None) if !ca.is_optional => return Err(403),
            (Some(Site::Serving { .. }), _) => None,
        };
        Ok(())
    }

    /// Readies the run for its first phase. `legacy_when` sees the head as it came; modules see it as the
    /// upstream will.
    #[inline]
    pub fn prepare(&mut self, checked: Result<(), u16>) {
        let (run, length): (&mut Run, _) = (self.run, self.upload.length);
        if checked.is_err() {
            run.exchange.client_certificate = None;
        }
        if let Some(zone) = self.zone.filter(|zone| !zone.plan.is_empty() || zone.migration.is_some()) {
            run.exchange.now = self.around.now();
            run.apply_legacy_when(zone);
        }
        // nginx.conf says by itself which headers pass, and which are added.
        let is_annotated = run.exchange.link.is_none();
        if is_annotated {
            run.exchange.request.headers.remove_connection_options();
        }
        forwarding::vet_upgrade(&mut run.exchange, length);
        self.upload.expect_continue(forwarding::take_expectation(&mut run.exchange.request));
        if is_annotated {
            let is_trusted = self.settings.trusted_proxies.contains(self.peer.address);
            forwarding::mark_hop(&mut run.exchange.request, is_trusted);
            run.annotate(self.peer.address_text.as_bytes(), is_trusted);
        }
        // The upstream knows the user of such a connection without any header.
        run.exchange.had_credentials |= self.peer.private.is_signed_in();
        if let Some(fingerprint) = &run.exchange.client_certificate {
            run.exchange.request.headers.set_known(Known::XClientCertSha256, fingerprint);
        }
        run.start(self.plan);
        if run.falls_back() {
            self.upload.limit = u64::MAX;
        }
        let is_too_large = matches!(length, Length::Exact(length) if length > self.upload.limit);
        let is_looping = forwarding::is_looping(&run.exchange.request);
        if let Some(status) = checked.err().or(is_looping.then_some(508)) {
            run.shut_out(self.plan, status);
        } else if is_too_large {
            run.refuse(self.plan, 413);
        }
    }
}
