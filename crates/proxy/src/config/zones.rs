//! Settles which zone serves which host, when some zones' files may be wrong.
//!
//! One tenant's mistake stays that tenant's: its zone keeps its last good version, and it can never take a host
//! from a zone that already has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use phasegate_engine::{
    HostMap, HostPattern, Zone,
    config::{Diagnostic, Source},
};
use phasegate_module::{Text, config::ConfigError};

use super::{
    ClientCa, Settings, Site,
    data_files::{Fingerprint, Read},
};

pub(super) type Zones = BTreeMap<Text, Entry>;

/// One zone, as far as it could be loaded.
#[derive(Clone, Default)]
pub(super) struct Entry {
    pub(super) is_in_main_file: bool,
    pub(super) is_from_etcd: bool,
    /// What serves, if anything does.
    pub(super) version: Option<Version>,
    /// Set if that is not what its file now says.
    pub(super) problem: Option<Arc<Problem>>,
}

#[derive(Clone)]
pub(super) struct Version {
    pub(super) zone: Arc<Zone>,
    pub(super) client_ca: Option<Arc<ClientCa>>,
    /// Of its name and the text that it was compiled from.
    pub(super) digest: Fingerprint,
    /// The files that its modules read, by the paths that it wrote.
    pub(super) data: Arc<[(String, Fingerprint)]>,
    /// What it holds that this build does not know, shown in its place.
    pub(super) unknown: Option<Arc<Diagnostic>>,
}

pub(super) struct Problem {
    pub(super) error: Diagnostic,
    /// The hosts that the file seems to name.
    pub(super) hosts: Vec<HostPattern>,
}

/// A zone's new version, which serves unless its hosts are taken.
pub(super) struct Proposal {
    pub(super) name: Text,
    pub(super) version: Version,
    pub(super) source: Arc<Source>,
    /// For the last good copy.
    pub(super) data: Read,
}

impl Version {
    pub(super) fn hosts(&self) -> impl Iterator<Item = &HostPattern> {
        self.zone.hosts.iter().map(|host| &**host)
    }

    fn site(&self) -> Site {
        if self.zone.is_tcp {
            return Site::Tcp(self.zone.clone());
        }
        Site::Serving { zone: self.zone.clone(), client_ca: self.client_ca.clone() }
    }
}

/// Applies to `zones` each proposal whose hosts are free, leaves those in `proposals`, and gives the others a
/// problem. Every proposal has an entry, which holds the zone's previous version.
pub(super) fn settle(zones: &mut Zones, proposals: &mut Vec<Proposal>) -> HostMap<Site> {
    loop {
        let mut hosts = HostMap::default();
        let proposed: BTreeMap<&str, &Proposal> =
            proposals.iter().map(|proposal| (&*proposal.name, proposal)).collect();
        // First the hosts that stay where they are, then those that are asked for.
        for (name, version) in zones.iter().filter_map(|(name, entry)| Some((name, entry.version.as_ref()?)))
        {
            let Some(next) = proposed.get(&**name).map(|proposal| &proposal.version) else {
                version.hosts().for_each(|host| _ = hosts.insert(host, version.site()));
                continue;
            };
            let held: std::collections::HashSet<_> = version.hosts().collect();
            next.hosts()
                .filter(|host| held.contains(host))
                .for_each(|host| _ = hosts.insert(host, next.site()));
        }
        let before = proposals.len();
        proposals.retain(|proposal| {
            let Err(problem) = claim(&mut hosts, proposal) else { return true };
            zones.entry(proposal.name.clone()).or_default().problem = Some(Arc::new(problem));
            false
        });
        // A zone that was turned down keeps hosts that it meant to give up, so the rest must be judged again.
        if proposals.len() < before {
            continue;
        }
        for proposal in proposals.iter() {
            let entry = zones.entry(proposal.name.clone()).or_default();
            (entry.version, entry.problem) = (Some(proposal.version.clone()), None);
        }
        for (name, problem) in zones.iter().filter_map(|(name, entry)| Some((name, entry.problem.as_ref()?)))
        {
            // A host that the broken text adds gets 503, unless a wildcard of the last good version covers it.
            let is_own = |hosts: &HostMap<Site>, host: &HostPattern| matches!(host, HostPattern::Exact(host) if hosts.find(host).is_some_and(|site| site.name() == &**name));
            for host in &problem.hosts {
                if !is_own(&hosts, host) {
                    _ = hosts.insert(host, Site::Broken(name.clone()));
                }
            }
        }
        return hosts;
    }
}

fn claim(hosts: &mut HostMap<Site>, proposal: &Proposal) -> Result<(), Problem> {
    for host in &proposal.version.zone.hosts {
        if let Some(holder) = hosts.holder(host).map(Site::name).filter(|holder| *holder != &*proposal.name) {
            let error = host.error(format!("the host \"{}\" already belongs to the zone {holder:?}", **host));
            return Err(Problem {
                error: proposal.source.diagnose(&error),
                hosts: proposal.version.hosts().cloned().collect(),
            });
        }
    }
    proposal.version.hosts().for_each(|host| _ = hosts.insert(host, proposal.version.site()));
    Ok(())
}

/// A host of the first zone that has modules, or else of any.
pub(super) fn sample_host(zones: &Zones) -> String {
    let versions = zones.values().filter_map(|entry| entry.version.as_ref());
    match versions
        .filter(|version| !version.zone.is_tcp)
        .min_by_key(|version| version.zone.plan.is_empty())
        .and_then(|version| version.hosts().next())
    {
        Some(HostPattern::Exact(host)) => host.to_string(),
        Some(HostPattern::Below(domain)) => format!("probe.{domain}"),
        Some(HostPattern::Any) | None => "probe.invalid".into(),
    }
}

/// The cohorts that zones name, and the zones that hold something unknown. Adds the warnings that go with them.
pub(super) fn survey(
    zones: &Zones,
    settings: &Settings,
    warn: &mut dyn FnMut(String),
) -> (BTreeSet<String>, BTreeMap<String, String>) {
    let (mut cohorts, mut unknown) = (BTreeSet::new(), BTreeMap::new());
    for (name, version) in zones.iter().filter_map(|(name, entry)| Some((name, entry.version.as_ref()?))) {
        let Some(migration) = &version.zone.migration else { continue };
        if let Some((error, shown)) = migration.unknown.as_ref().zip(version.unknown.as_ref()) {
            warn(format!("{shown}\nso the zone {name:?} falls back to the legacy proxy"));
            unknown.insert(name.to_string(), error.to_string());
        }
        let is_new = |cohort: &&Text| cohorts.insert(cohort.to_string());
        if let Some(cohort) = migration.cohort.as_ref().filter(is_new)
            && !settings.cohorts.is_empty()
            && !settings.cohorts.contains_key(&**cohort)
        {
            let error = ConfigError::unknown("cohort", cohort, settings.cohorts.keys().map(String::as_str));
            warn(format!("the zone {name:?} is served in full: {error}"));
        }
    }
    for (name, cohort) in &settings.cohorts {
        for listed in cohort
            .opt_in
            .zones
            .iter()
            .chain(&cohort.opt_out.zones)
            .filter(|zone| !zones.contains_key(&***zone))
        {
            warn(format!(
                "the cohort {name:?} lists an {}",
                ConfigError::unknown("zone", listed, zones.keys().map(|zone| &**zone))
            ));
        }
    }
    (cohorts, unknown)
}
