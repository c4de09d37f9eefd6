//! Settles which zone serves which host, when some zones' files may be wrong.
//!
//! One tenant's mistake stays that tenant's: its zone keeps its last good version, and it can never take a host
//! from a zone that already has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use phasegate_engine::{
    HostMap, HostPattern,
    config::{Diagnostic, Source},
};
use phasegate_module::{Text, config::ConfigError};

use super::{
    Settings,
    data_files::Read,
    hosts::{Holder, Hosts},
    version::Version,
};

pub(super) type Zones = BTreeMap<Text, Entry>;

/// One zone, as far as it could be loaded.
#[derive(Clone, Default)]
pub(super) struct Entry {
    pub(super) is_in_main_file: bool,
    pub(super) is_from_etcd: bool,
    /// `version` names an upstream that no longer lets it, so [`settle`] replaces or drops it.
    pub(super) is_barred: bool,
    /// What serves, if anything does.
    pub(super) version: Option<Arc<Version>>,
    /// Set if that is not what its file now says.
    pub(super) problem: Option<Arc<Problem>>,
}

pub(super) struct Problem {
    pub(super) error: Diagnostic,
    /// The hosts that the file seems to name.
    pub(super) hosts: Vec<HostPattern>,
}

/// A zone's new version, which serves unless its hosts are taken.
pub(super) struct Proposal {
    pub(super) version: Arc<Version>,
    /// `None` if the version is packed, and so has it.
    pub(super) text: Option<Arc<Source>>,
    /// For the last good copy.
    pub(super) data: Read,
}

impl Entry {
    /// Whether the version that it would keep needs an upstream or a legacy proxy that the main file has dropped.
    pub(super) fn lacks_upstream(&self, settings: &Settings) -> bool {
        !self.is_barred && self.version.as_ref().is_some_and(|version| version.lacks_upstream(settings))
    }
}

impl Proposal {
    pub(super) fn source(&self) -> Arc<Source> {
        let unpacked = || Some(Arc::new(self.version.packed()?.source()));
        self.text.clone().or_else(unpacked).expect("a proposal without a text is packed")
    }
}

/// The versions that serve.
pub(super) fn versions(zones: &Zones) -> impl Iterator<Item = &Version> {
    zones.values().filter_map(|entry| entry.version.as_deref())
}

/// Applies to `zones` each proposal whose hosts are free, leaves those in `proposals`, and gives the others a
/// problem. Every proposal has an entry, which holds the zone's previous version.
pub(super) fn settle(zones: &mut Zones, proposals: &mut Vec<Proposal>) -> Hosts {
    loop {
        let mut hosts = hosts_that_stay(zones, proposals);
        let before = proposals.len();
        proposals.retain(|proposal| {
            let Err(problem) = claim(&mut hosts, proposal) else { return true };
            zones.entry(proposal.version.name().clone()).or_default().problem = Some(Arc::new(problem));
            false
        });
        // A zone that was turned down keeps hosts that it meant to give up, so the rest must be judged again.
        if proposals.len() < before {
            continue;
        }
        for Proposal { version, .. } in proposals.iter() {
            let entry = zones.entry(version.name().clone()).or_default();
            (entry.version, entry.problem, entry.is_barred) = (Some(version.clone()), None, false);
        }
        for (name, entry) in zones.iter_mut() {
            let Some(problem) = &mut entry.problem else { continue };
            if let Some(barred) = entry.version.take_if(|_| std::mem::take(&mut entry.is_barred)) {
                let hosts = problem.hosts.iter().chain(barred.hosts()).cloned().collect();
                let why = "its last good config names an upstream that the zone may no longer use";
                *problem =
                    Arc::new(Problem { error: Diagnostic::new(format!("{}\n{why}", problem.error)), hosts });
            }
            // A host that the broken text adds gets 503, unless a wildcard of the last good version covers it.
            for host in &problem.hosts {
                let holder = if let HostPattern::Exact(host) = host { hosts.find(host) } else { None };
                if holder.is_none_or(|holder| holder.name() != &**name) {
                    _ = hosts.insert(host, Holder::Broken(name.clone()));
                }
            }
        }
        return Hosts::new(hosts);
    }
}

/// The hosts that zones have, and do not propose to give up.
fn hosts_that_stay(zones: &Zones, proposals: &[Proposal]) -> HostMap<Holder> {
    let mut hosts = HostMap::with_capacity(zones.len());
    let proposed: HashMap<&Text, &Arc<Version>> =
        proposals.iter().map(|proposal| (proposal.version.name(), &proposal.version)).collect();
    for (name, entry) in zones {
        let Some(version) = &entry.version else { continue };
        match proposed.get(name) {
            Some(&next) => {
                let held: HashSet<_> = version.hosts().collect();
                let kept = next.hosts().filter(|host| held.contains(host));
                kept.for_each(|host| _ = hosts.insert(host, Holder::Zone(next.clone())));
            }
            None if entry.is_barred => {
                version.hosts().for_each(|host| _ = hosts.insert(host, Holder::Broken(name.clone())));
            }
            None => version.hosts().for_each(|host| _ = hosts.insert(host, Holder::Zone(version.clone()))),
        }
    }
    hosts
}

fn claim(hosts: &mut HostMap<Holder>, proposal: &Proposal) -> Result<(), Problem> {
    let version = &proposal.version;
    for host in version.written_hosts() {
        if let Some(holder) =
            hosts.holder(host).map(Holder::name).filter(|holder| **holder != **version.name())
        {
            let error = host.error(format!("the host \"{}\" already belongs to the zone {holder:?}", **host));
            return Err(Problem {
                error: proposal.source().diagnose(&error),
                hosts: version.hosts().cloned().collect(),
            });
        }
    }
    version.hosts().for_each(|host| _ = hosts.insert(host, Holder::Zone(version.clone())));
    Ok(())
}

/// A host of the first zone that has modules, or else of any.
pub(super) fn sample_host(zones: &Zones) -> String {
    let serving = || versions(zones).filter(|version| !version.is_tcp());
    let sample = serving().find(|version| version.has_phases()).or_else(|| serving().next());
    match sample.and_then(|version| version.hosts().next()) {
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
    let (mut cohorts, mut unknown) = (BTreeSet::<String>::new(), BTreeMap::new());
    for (name, version) in zones.iter().filter_map(|(name, entry)| Some((name, entry.version.as_ref()?))) {
        if let Some(compiled) = version.compiled()
            && let Some(shown) = &compiled.unknown
            && let Some(error) = compiled.zone.migration.as_ref().and_then(|it| it.unknown.as_ref())
        {
            warn(format!("{shown}\nso the zone {name:?} falls back to the legacy proxy"));
            unknown.insert(name.to_string(), error.to_string());
        }
        let is_new = |cohort: &&Text| !cohorts.contains(&***cohort) && cohorts.insert(cohort.to_string());
        if let Some(cohort) = version.cohort().filter(is_new)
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
