//! Settles which zone serves which host, when some zones' files may be wrong.
//!
//! One tenant's mistake stays that tenant's: its zone keeps its last good version, and it can never take a host
//! from a zone that already has it.

mod acme_names;
pub(crate) mod catch_all;
mod drafter;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hosts;
mod identity;
mod journal;
mod last_good;
mod mirror;
mod nginx;
mod packer;
mod site;
mod tcp;
mod tenants;
mod unread;
mod version;
mod wildcards;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use acme_names::acme_names;
pub(crate) use drafter::{Draft, Drafter, MAX_ERRORS, PackingPolicy};
use foldhash::{HashMap, HashSet};
use hosts::Holder;
pub(crate) use hosts::{Hosts, MANY_ZONES};
pub use identity::IdentityHeaders;
pub(crate) use journal::Mark;
pub(crate) use last_good::LastGood;
pub(crate) use mirror::Mirror;
pub(crate) use nginx::nginx_zones;
#[cfg(test)]
pub(crate) use packer::{MAX_STALL, thread_time};
use phasegate_engine::{
    HostMap, HostPattern,
    config::{Diagnostic, Source},
};
use phasegate_module::{Text, config::ConfigError};
pub use site::Site;
pub(crate) use tcp::{check_listeners, tcp_zones};
pub(crate) use unread::{Misnamed, misnamed_files};
pub(crate) use version::Version;

use crate::{
    settings::{Expiries, Settings},
    source::Read,
};

pub(crate) type Zones = BTreeMap<Text, Entry>;

/// One zone, as far as it could be loaded.
#[derive(Clone, Default)]
pub(crate) struct Entry {
    pub(crate) is_in_main_file: bool,
    pub(crate) is_from_etcd: bool,
    /// `version` names an upstream or an address that it may no longer use, so [`settle`] replaces or drops it.
    pub(crate) is_barred: bool,
    /// What serves, if anything does.
    pub(crate) version: Option<Arc<Version>>,
    /// Set if that is not what its file now says.
    pub(crate) problem: Option<Arc<Problem>>,
    /// `problem` is with a data file, and the zone's own file says what `version` does.
    pub(crate) has_wrong_data: bool,
}

pub(crate) struct Problem {
    pub(crate) error: Diagnostic,
    /// The hosts that the file seems to name.
    pub(crate) hosts: Vec<HostPattern>,
    /// Set if a change to another zone could end it.
    pub(crate) awaited: Option<Awaited>,
}

/// The change that a zone waits for.
#[derive(Clone, PartialEq)]
pub(crate) enum Awaited {
    /// This zone gives up a host.
    Zone(Text),
    /// Any zone takes `"*"`.
    CatchAll,
}

/// Why a version that compiles cannot serve beside the others.
#[derive(Clone)]
pub(crate) struct Refusal {
    pub(crate) error: ConfigError,
    pub(crate) awaited: Awaited,
}

/// By zone. Each is of the zone's proposal if it has one, or else of the version that it has.
pub(crate) type Refusals = BTreeMap<Text, Refusal>;

/// A zone's new version, which serves unless its hosts are taken.
pub(crate) struct Proposal {
    pub(crate) version: Arc<Version>,
    /// `None` if the version is packed, and so has it.
    pub(crate) text: Option<Arc<Source>>,
    /// For the last good copy.
    pub(crate) data: Read,
}

impl Entry {
    /// Whether the version that it would keep [lacks something](Version::lacks_something).
    pub(crate) fn lacks_something(&self, settings: &Settings) -> bool {
        !self.is_barred && self.version.as_ref().is_some_and(|version| version.lacks_something(settings))
    }

    /// Ends the version that it has, and adds `why` to its problem.
    fn evict(&mut self, why: &str, awaited: Option<Awaited>) {
        let Some(version) = self.version.take() else { return };
        let earlier = self.problem.take();
        let named = earlier.iter().flat_map(|problem| &problem.hosts);
        let error = match &earlier {
            Some(problem) if problem.error.to_string().contains(why) => problem.error.clone(),
            Some(problem) => Diagnostic::new(format!("{}\n{PAST_IS_REFUSED}: {why}", problem.error)),
            None => Diagnostic::new(why),
        };
        let hosts = named.chain(version.hosts()).cloned().collect();
        let awaited = earlier.and_then(|problem| problem.awaited.clone()).or(awaited);
        self.problem = Some(Arc::new(Problem { error, hosts, awaited }));
        self.is_barred = false;
    }
}

impl Problem {
    pub(crate) fn new(error: Diagnostic, hosts: Vec<HostPattern>) -> Self {
        Self { error, hosts, awaited: None }
    }
}

impl Proposal {
    pub(crate) fn source(&self) -> Arc<Source> {
        let unpacked = || Some(Arc::new(self.version.packed()?.source()));
        self.text.clone().or_else(unpacked).expect("a proposal without a text is packed")
    }
}

/// The versions that serve.
pub(crate) fn versions(zones: &Zones) -> impl Iterator<Item = &Version> {
    zones.values().filter_map(|entry| entry.version.as_deref())
}

/// Applies to `zones` each proposal that can serve beside the others, leaves those in `proposals`, and gives the
/// rest a problem. Every proposal has an entry, which holds the zone's previous version.
pub(crate) fn settle<'a>(
    zones: &mut Zones,
    proposals: &mut Vec<Proposal>,
    misnamed: impl Iterator<Item = &'a Misnamed>,
    settings: &Settings,
) -> Hosts {
    // A zone that is turned down keeps hosts that it meant to give up, so the rest must then be judged again.
    let mut hosts = loop {
        let mut hosts = hosts_that_stay(zones, proposals);
        let mut refusals: Refusals =
            proposals.iter().filter_map(|it| claim(&mut hosts, &it.version)).collect();
        if refusals.is_empty() {
            refusals = wildcards::refusals(&hosts, zones, proposals, settings);
        }
        if refusals.is_empty() {
            refusals = catch_all::refusals(&hosts, zones, proposals, settings);
        }
        if refusals.is_empty() {
            break hosts;
        }
        turn_down(zones, proposals, refusals);
    };
    for Proposal { version, .. } in proposals.iter() {
        let entry = zones.entry(version.name().clone()).or_default();
        entry.version = Some(version.clone());
        entry.problem = None;
        entry.is_barred = false;
    }
    for (name, entry) in zones.iter_mut().filter(|(_, entry)| entry.problem.is_some()) {
        if entry.is_barred {
            entry.evict("it names an upstream or an address that the zone may no longer use", None);
        }
        entry.problem.iter().for_each(|problem| hold_back(&mut hosts, name, &problem.hosts, settings));
    }
    misnamed.for_each(|misnamed| hold_back(&mut hosts, &misnamed.name, &misnamed.hosts, settings));
    Hosts::new(hosts, settings.top_level.clone())
}

fn turn_down(zones: &mut Zones, proposals: &mut Vec<Proposal>, mut refusals: Refusals) {
    proposals.retain(|proposal| {
        let name = proposal.version.name();
        let Some(Refusal { error, awaited }) = refusals.remove(name) else { return true };
        let problem = Problem {
            error: proposal.source().diagnose(&error),
            hosts: proposal.version.hosts().cloned().collect(),
            awaited: Some(awaited),
        };
        zones.entry(name.clone()).or_default().problem = Some(Arc::new(problem));
        false
    });
    for (name, Refusal { error, awaited }) in refusals {
        zones.entry(name).or_default().evict(&error.to_string(), Some(awaited));
    }
}

/// Gives 503 to the hosts that the broken zone `name` seems to name. It takes none that it could not have had if
/// it were right, and none that a wildcard of its own last good version covers.
fn hold_back(hosts: &mut HostMap<Holder>, name: &Text, named: &[HostPattern], settings: &Settings) {
    for host in named {
        let holder = if let HostPattern::Exact(host) = host { hosts.find(host) } else { None };
        if holder.is_none_or(|holder| holder.name() != &**name)
            && wildcards::trespass(name, host, hosts, settings).is_none()
        {
            _ = hosts.insert(host, Holder::Broken(name.clone()));
        }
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

/// Gives `version` its hosts, unless one of them is taken.
fn claim(hosts: &mut HostMap<Holder>, version: &Arc<Version>) -> Option<(Text, Refusal)> {
    for host in version.written_hosts() {
        if let Some(holder) =
            hosts.holder(host).map(Holder::name).filter(|holder| **holder != **version.name())
        {
            let error = host.error(format!("the host \"{}\" already belongs to the zone {holder:?}", **host));
            return Some((version.name().clone(), Refusal { error, awaited: Awaited::Zone(holder.into()) }));
        }
    }
    version.hosts().for_each(|host| _ = hosts.insert(host, Holder::Zone(version.clone())));
    None
}

/// Of the certificates that `settings` and `zones` hold.
pub(crate) fn expiries(zones: &Zones, settings: &Settings) -> Expiries {
    let mut expiries = settings.expiries.clone();
    let client_cas = versions(zones).filter_map(|version| version.compiled()?.client_ca.as_ref());
    client_cas.for_each(|ca| expiries.merge(&ca.expiries));
    versions(zones).filter_map(Version::certificates).for_each(|own| expiries.merge(&own.expiries));
    expiries
}

/// A host of the first zone that has modules, or else of any.
pub(crate) fn sample_host(zones: &Zones) -> String {
    let serving = || versions(zones).filter(|version| !version.is_tcp() && version.hosts().next().is_some());
    let sample = serving().find(|version| version.has_phases()).or_else(|| serving().next());
    match sample.and_then(|version| version.hosts().next()) {
        Some(HostPattern::Exact(host)) => host.to_string(),
        Some(HostPattern::Below(domain)) => format!("probe.{domain}"),
        Some(HostPattern::Any) | None => "probe.invalid".into(),
    }
}

/// The zones that hold something unknown, with what that is. Adds a warning for each.
pub(crate) fn with_unknown_config(zones: &Zones, warn: &mut dyn FnMut(String)) -> BTreeMap<String, String> {
    let mut unknown = BTreeMap::new();
    for compiled in versions(zones).filter_map(Version::compiled) {
        if let Some(shown) = &compiled.unknown
            && let Some(error) = compiled.zone.migration.as_ref().and_then(|it| it.unknown.as_ref())
        {
            let name = &compiled.zone.name;
            warn(format!("{shown}\nso the zone {name:?} falls back to the legacy proxy"));
            unknown.insert(name.to_string(), error.to_string());
        }
    }
    unknown
}

/// A sentence on each name in a cohort's `opt_in` or `opt_out` that is no zone's.
pub(crate) fn unknown_in_cohorts(zones: &Zones, settings: &Settings) -> Vec<String> {
    let mut sentences = Vec::new();
    for (name, cohort) in &settings.cohorts {
        let listed = cohort.opt_in.zones.iter().chain(&cohort.opt_out.zones);
        for missing in listed.filter(|zone| !zones.contains_key(&***zone)).take(MAX_ERRORS - sentences.len())
        {
            let error = ConfigError::unknown("zone", missing, zones.keys().map(|zone| &**zone));
            sentences.push(format!("the cohort {name:?} lists an {error}"));
        }
    }
    sentences
}

/// Joins what is wrong with a zone's file to what is wrong with its last good copy.
pub(crate) const PAST_IS_REFUSED: &str = "its last good config is refused too";
