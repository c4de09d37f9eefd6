//! A tenant gets no host inside another zone's wildcard, unless the main file grants it.
//!
//! The host is what gives way, with one exception: a tenant's new wildcard must not evict those who came before it.

use std::cell::LazyCell;

use foldhash::{HashMap, HashSet};
use phasegate_engine::{HostMap, HostPattern};
use phasegate_module::{Text, config::ConfigError};

use super::{Awaited, Proposal, Refusal, Refusals, Zones, hosts::Holder, version::Version};
use crate::{settings::Settings, zones};

/// The wildcard that would serve a tenant's host if the tenant did not list it.
pub(super) struct Trespass<'a> {
    /// The name after `*.`.
    domain: &'a str,
    owner: &'a Version,
    message: String,
}

/// What stands against `tenant` listing `host`, if anything does.
pub(super) fn trespass<'a>(
    tenant: &str,
    host: &'a HostPattern,
    hosts: &'a HostMap<Holder>,
    settings: &Settings,
) -> Option<Trespass<'a>> {
    let (domain, owner) = hosts.wildcards_over(host).find_map(|(domain, holder)| match holder {
        Holder::Zone(owner) => Some((domain, &**owner)),
        Holder::Broken(_) => None,
    })?;
    if **owner.name() == *tenant {
        return None;
    }
    let message = settings.grants.check_host(tenant, host, domain, owner.name()).err()?;
    Some(Trespass { domain, owner, message })
}

/// Some of the zones that must give way, or none if all is well. `hosts` is what would hold with all `proposals`.
///
/// A wildcard that is itself refused is in nobody's way, so the caller asks again after each round.
pub(crate) fn refusals(
    hosts: &HostMap<Holder>,
    zones: &Zones,
    proposals: &[Proposal],
    settings: &Settings,
) -> Refusals {
    if !hosts.has_wildcards() {
        return Refusals::new();
    }
    let turns: HashMap<&Text, usize> =
        proposals.iter().enumerate().map(|(turn, proposal)| (proposal.version.name(), turn)).collect();
    let held: LazyCell<HashSet<(&Text, &HostPattern)>, _> = LazyCell::new(|| {
        zones::versions(zones)
            .flat_map(|version| version.hosts().map(|host| (version.name(), host)))
            .collect()
    });
    let mut late_wildcards = Refusals::new();
    let mut trespassers = Refusals::new();
    for (name, entry) in zones.iter().filter(|(_, entry)| !entry.is_in_main_file) {
        let proposed = turns.get(name).map(|&turn| &proposals[turn].version);
        let Some(version) = proposed.or(entry.version.as_ref().filter(|_| !entry.is_barred)) else {
            continue;
        };
        for host in version.written_hosts() {
            let Some(Trespass { domain, owner, message }) = trespass(name, host, hosts, settings) else {
                continue;
            };
            let wildcard = HostPattern::Below(domain.into());
            let owners_entry = &zones[owner.name()];
            // Files have no order, but etcd's keys are proposed in the order in which they were written.
            let was_written_first = owners_entry.is_from_etcd && turns.get(name) < turns.get(owner.name());
            let came_first = held.contains(&(name, &**host)) || was_written_first;
            let is_new = !owners_entry.is_in_main_file && !held.contains(&(owner.name(), &wildcard));
            if came_first && is_new {
                late_wildcards.entry(owner.name().clone()).or_insert_with(|| {
                    let place = owner.written_hosts().iter().find(|written| ***written == wildcard);
                    let error = place.map_or(ConfigError::new(&message), |place| place.error(&message));
                    Refusal { error, awaited: Awaited::Zone(name.clone()) }
                });
            } else {
                let refusal =
                    Refusal { error: host.error(message), awaited: Awaited::Zone(owner.name().clone()) };
                trespassers.entry(name.clone()).or_insert(refusal);
            }
        }
    }
    if !late_wildcards.is_empty() {
        return late_wildcards;
    }
    let is_in_doubt =
        |refusal: &Refusal| matches!(&refusal.awaited, Awaited::Zone(it) if trespassers.contains_key(it));
    let mut certain = trespassers.clone();
    certain.retain(|_, refusal| !is_in_doubt(refusal));
    // If none is certain, they are inside each other's wildcards.
    if certain.is_empty() { trespassers } else { certain }
}
