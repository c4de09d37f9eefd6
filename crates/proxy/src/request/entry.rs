//! Who gets a request: a zone's modules, the legacy proxy, or nobody.

use phasegate_engine::{Mode, Run, Zone};
use phasegate_head::{Known, Length};

use super::{Request, forwarding, unix_time};
use crate::{
    config::Site,
    legacy::{Cohort, Reason, Shadow},
};

/// What becomes of a request before any module has seen it.
pub(super) enum Entry {
    /// The phases run, if only those for a refusal.
    Phases,
    Legacy(Reason, Option<Box<Shadow>>),
}

impl Request<'_> {
    /// `admitted` is the status for a request that cannot be served, unless it is merely odd.
    #[inline]
    pub(super) fn enter(&mut self, site: Option<&Site>, admitted: Result<(), u16>, is_odd: bool) -> Entry {
        self.run.can_fall_back = self.settings.legacy.is_some();
        let handed_over = if self.run.can_fall_back { self.reason_to_skip(site) } else { None };
        let checked = match admitted {
            Err(status) if !is_odd || handed_over.is_none() => Err(status),
            _ if handed_over.is_some() && self.names_a_served_zone_by_sni() => Err(421),
            _ if site.is_none() && handed_over.is_some() => Ok(()),
            _ => self.check_client(site),
        };
        let entry = match (checked, handed_over, site) {
            (Ok(()), Some(_), _) if is_odd => Entry::Legacy(Reason::OddRequest, None),
            (Ok(()), Some(Reason::Shadow), Some(Site::Serving { zone, .. })) => {
                let mut copy = self.worker.take_run();
                copy.exchange.clone_from(&self.run.exchange);
                copy.can_fall_back = true;
                std::mem::swap(self.run, &mut copy);
                self.prepare(Ok(()));
                std::mem::swap(self.run, &mut copy);
                if copy.falls_back() {
                    self.worker.recycle_run(copy);
                    Entry::Legacy(Reason::LegacyWhen, None)
                } else {
                    let shadow = Shadow::begin(self.worker, zone.clone(), copy, self.relay.upload.length);
                    Entry::Legacy(Reason::Shadow, Some(shadow))
                }
            }
            (Ok(()), Some(reason), _) => Entry::Legacy(reason, None),
            (checked, ..) => {
                self.prepare(checked);
                Entry::Phases
            }
        };
        if let Some(tracing) = &self.settings.tracing {
            self.begin_trace(tracing, &entry);
        }
        entry
    }

    /// Why the zone's modules do not decide this request at all. Nothing that the client writes has a say here
    /// but its host.
    fn reason_to_skip(&self, site: Option<&Site>) -> Option<Reason> {
        let Some(site) = site else { return Some(Reason::UnknownHost) };
        let zone = site.zone()?;
        let migration = zone.migration.as_ref()?;
        match migration.mode {
            _ if migration.unknown.is_some() => Some(Reason::UnknownConfig),
            Mode::Legacy => Some(Reason::Mode),
            _ if migration.cohort.as_ref().is_some_and(|name| !self.is_in_cohort(name, zone)) => {
                Some(Reason::Cohort)
            }
            Mode::Shadow => Some(Reason::Shadow),
            Mode::Serve => None,
        }
    }

    /// A legacy proxy that is reached over TLS gets the client's SNI, and NGINX gives a host that it does not know
    /// to the server that the SNI names. That must not be a way around a zone that we serve.
    fn names_a_served_zone_by_sni(&self) -> bool {
        let (Some(tls), Some(legacy)) = (&self.peer.tls, &self.settings.legacy) else { return false };
        if tls.server_name.is_empty() || legacy.upstream_for(&self.run.exchange).tls.is_none() {
            return false;
        }
        let name = tls.server_name.trim_end_matches('.').to_ascii_lowercase();
        name != self.run.exchange.host && self.reason_to_skip(self.worker.find(&name).1.as_ref()).is_none()
    }

    fn is_in_cohort(&self, name: &str, zone: &Zone) -> bool {
        let undescribed = Cohort::default();
        let cohort = self.settings.cohorts.get(name).unwrap_or(&undescribed);
        let share = self.worker.shared.cohort_shares.load().shares.get(name).copied().unwrap_or(cohort.share);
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
    fn prepare(&mut self, checked: Result<(), u16>) {
        let (run, length): (&mut Run, _) = (self.run, self.relay.upload.length);
        if checked.is_err() {
            run.exchange.client_certificate = None;
        }
        if let Some(zone) = self.zone.filter(|zone| !zone.plan.is_empty() || zone.migration.is_some()) {
            run.exchange.now = unix_time();
            run.apply_legacy_when(zone);
        }
        let request = &mut run.exchange.request;
        request.headers.remove_connection_options();
        forwarding::vet_upgrade(request, length);
        self.relay.upload.expect_continue(forwarding::take_expectation(request));
        forwarding::annotate(self.peer, &self.settings.trusted_proxies, &mut run.exchange);
        if let Some(fingerprint) = &run.exchange.client_certificate {
            run.exchange.request.headers.set_known(Known::XClientCertSha256, fingerprint);
        }
        run.start(self.plan);
        let is_too_large =
            matches!(length, Length::Exact(length) if length > self.relay.upload.limit) && !run.falls_back();
        if let Some(status) = checked.err().or(is_too_large.then_some(413)) {
            run.refuse(self.plan, status);
        }
    }
}
