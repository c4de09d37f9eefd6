//! How TCP listeners and zones must fit together.

use std::{collections::BTreeMap, sync::Arc};

use phasegate_engine::{Zone, config::Source};
use phasegate_module::{Text, config::ConfigError};

use super::{
    Zones,
    drafter::{Draft, MAX_ERRORS},
    versions,
};
use crate::settings::Settings;

/// The TCP zones that serve, by name.
pub(crate) fn tcp_zones(zones: &Zones) -> BTreeMap<Text, Arc<Zone>> {
    let serving = versions(zones).filter_map(|version| version.tcp_zone());
    serving.map(|zone| (zone.name.clone(), zone.clone())).collect()
}

/// A listener must name a TCP zone. Where that zone is a tenant's to write, a miss is only a warning: removing or
/// changing it must not block every other zone's reload.
pub(crate) fn check_listeners(
    settings: &Settings,
    main: &Source,
    draft: &mut Draft,
    warnings: &mut Vec<String>,
) {
    let routes = || settings.listeners.iter().filter_map(|listener| listener.tcp.as_ref());
    let proposed = || draft.proposals.iter().map(|proposal| &proposal.version);
    let is_on_udp = |zone: &Zone| Some(settings.upstreams.get(zone.upstream.as_ref()?)?.tcp.as_ref()?.is_udp);
    for (route, name) in routes().filter_map(|route| Some((route, route.zone.as_ref()?))) {
        let entry = draft.zones.get(name.as_str());
        let kept = || entry?.version.as_ref();
        let problem = match (entry, proposed().find(|zone| **zone.name() == ***name).or_else(kept)) {
            (None, _) => ConfigError::unknown("zone", name, draft.zones.keys().map(|name| &**name)).at(name),
            (_, Some(zone)) if !zone.is_tcp() => name.error(format!(
                r#"the zone {:?} serves HTTP; a listener like this one needs a zone with protocol = "tcp""#,
                **name
            )),
            (_, Some(zone)) if zone.tcp_zone().and_then(|zone| is_on_udp(zone)) == Some(!route.is_udp) => {
                let scheme = if route.is_udp { "udp" } else { "tcp" };
                name.error(format!("this listener needs a zone whose upstream has {scheme}:// servers"))
            }
            _ => continue,
        };
        match entry
            .map_or(settings.zones_dir.is_none() && settings.etcd.is_none(), |entry| entry.is_in_main_file)
        {
            true => draft.fatal.push(main.diagnose(&problem)),
            false => warnings.push(format!("{}\nso its connections are closed", main.diagnose(&problem))),
        }
    }
    let is_reached = |zone: &Zone| {
        routes().any(|route| {
            (route.reads_sni && !zone.hosts.is_empty())
                || route.zone.as_ref().is_some_and(|it| ***it == *zone.name)
        })
    };
    let unreached =
        proposed().filter_map(|it| it.tcp_zone()).filter(|zone| !is_reached(zone)).take(MAX_ERRORS);
    warnings.extend(unreached.map(|zone| format!("no listener leads to the TCP zone {:?}", zone.name)));
}
