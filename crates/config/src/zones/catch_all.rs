//! Beside a legacy proxy, a protected zone requires some zone to take `"*"`.
//!
//! A host that no zone takes falls back, and NGINX gives a host that it does not know to its default server. If that
//! is the protected site, any made-up `Host` is a way round its login. Only the operator knows which site it is.

use super::Version;
use phasegate_engine::{HostMap, HostPattern, Mode, Zone};
use phasegate_module::config::ConfigError;

use super::{
    Awaited, Entry, Proposal, Refusal, Refusals, Zones,
    hosts::{Holder, Hosts},
};
use crate::{settings::Settings, zones};

/// Whether the zone refuses some requests that the legacy proxy might answer.
pub(crate) fn is_protected(zone: &Zone) -> bool {
    let is_on_trial = zone.migration.as_ref().is_some_and(|migration| migration.mode == Mode::Shadow);
    zone.client_certificates.is_some()
        || (zone.plan.protects() && zone.nginx_server.is_none() && !zone.is_tcp && !is_on_trial)
}

/// The tenants that propose to become protected while no zone takes `"*"`. Each must wait, and stops nobody else.
pub(crate) fn refusals(
    hosts: &HostMap<Holder>,
    zones: &Zones,
    proposals: &[Proposal],
    settings: &Settings,
) -> Refusals {
    // The hosts of a broken zone get 503, so they do not fall back either.
    let names_any =
        |entry: &Entry| entry.problem.as_ref().is_some_and(|it| it.hosts.contains(&HostPattern::Any));
    if settings.legacy.is_none() || hosts.holder(&HostPattern::Any).is_some() || zones.values().any(names_any)
    {
        return Refusals::new();
    }
    let is_news =
        |entry: &Entry| !entry.is_in_main_file && !entry.version.as_ref().is_some_and(|it| it.is_protected());
    let protected =
        proposals.iter().map(|proposal| &proposal.version).filter(|version| version.is_protected());
    let refuse = |name: &str| Refusal { error: ConfigError::new(advice(name)), awaited: Awaited::CatchAll };
    protected
        .map(|version| version.name())
        .filter(|&name| zones.get(name).is_some_and(is_news))
        .map(|name| (name.clone(), refuse(name)))
        .collect()
}

/// Checks the zones that would serve. A failure is the main file's, since no tenant's change has caused it.
pub(crate) fn check(hosts: &Hosts, zones: &Zones, settings: &Settings) -> Result<(), String> {
    if settings.legacy.is_none() || hosts.has_catch_all() {
        return Ok(());
    }
    let is_covered = |version: &Version| {
        settings.protects_from_top_level() && !version.is_tcp() && version.hosts().next().is_some()
    };
    zones::versions(zones)
        .find(|version| version.is_protected() || is_covered(version))
        .map_or(Ok(()), |it| Err(advice(it.name())))
}

fn advice(zone: &str) -> String {
    format!(
        "the zone {zone:?} is protected, but no zone takes \"*\", so a request with a made-up host would pass it by \
         and reach the legacy proxy's default server\n\
         add \"*\" to the hosts of the zone that is that server (NGINX's default_server, or else its first); if \
         no zone is, add this to the main file:\n\
         [zones.other_hosts]\nhosts = [\"*\"]\nmode = \"legacy\""
    )
}
