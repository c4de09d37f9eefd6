//! The names that certificates are obtained for.

use phasegate_acme::AcmeNames;
use phasegate_engine::HostPattern;
use phasegate_module::Text;

use super::{Zones, drafter::MAX_ERRORS, versions};
use crate::settings::{Settings, certifiable};

/// The names for which some listener would show a certificate from ACME. Warns of hosts that cannot have one.
pub(crate) fn acme_names(zones: &Zones, settings: &Settings, warnings: &mut Vec<String>) -> AcmeNames {
    let Some(acme) = &settings.acme else { return AcmeNames::new() };
    let is_needed =
        |name: &str| settings.listeners.iter().flat_map(|it| &it.tls).any(|tls| tls.needs_acme_for(name));
    if let Some(listed) = &acme.names {
        return listed.iter().filter(|name| is_needed(name)).cloned().zip(0..).collect();
    }
    let mut warn = |warning| warnings.extend((warnings.len() < MAX_ERRORS).then_some(warning));
    let mut names = AcmeNames::new();
    for zone in versions(zones).filter(|zone| !zone.is_tcp()) {
        let mut own = Vec::new();
        let is_needed =
            |name: &str| is_needed(name) && !zone.certificates().is_some_and(|brought| brought.covers(name));
        // A catch-all promises no name a certificate.
        for host in zone
            .written_hosts()
            .iter()
            .filter(|host| ***host != HostPattern::Any && is_needed(&host.to_string()))
        {
            match certifiable(host, acme) {
                Ok(name) => own.push(name),
                Err(why) => {
                    warn(format!("ACME leaves out \"{}\" of the zone {:?}: {why}", **host, zone.name()))
                }
            }
        }
        if own.len() > NAMES_FOR_A_ZONE {
            warn(format!("ACME takes only the first {NAMES_FOR_A_ZONE} hosts of the zone {:?}", zone.name()));
        }
        names.extend(own.into_iter().zip(0..NAMES_FOR_A_ZONE));
    }
    // Hosts under a wildcard that is ordered need no certificate of their own.
    let wildcards: Vec<Text> =
        names.keys().filter_map(|name| name.strip_prefix("*.")).map(Text::from).collect();
    names.retain(|name, _| {
        name.split_once('.').is_none_or(|(first, domain)| {
            first == "*" || wildcards.binary_search_by(|it| (**it).cmp(domain)).is_err()
        })
    });
    names
}

/// All zones order through one account, whose allowance at the authority one tenant must not use up.
const NAMES_FOR_A_ZONE: usize = 100;
