//! The table in which a request finds its zone.

use std::{sync::Arc, time::Duration};

use crate::settings::Certificates;
use foldhash::HashMap;
use phasegate_engine::TopLevel;
use phasegate_engine::{HostMap, HostPattern};
use phasegate_module::Text;

use super::{site::Site, version::Version, wildcards};
use crate::settings::Settings;

/// Which zone serves which host.
#[derive(Clone)]
pub struct Hosts {
    /// As of the last load that looked at all zones.
    settled: Arc<HostMap<Holder>>,
    /// The exact hosts of the zones that have changed since.
    newer_hosts: HashMap<Text, Holder>,
    /// Those of the zones that have wildcards too, by name.
    newer_zones: HashMap<Text, Holder>,
    top_level: Option<Arc<TopLevel>>,
}

#[derive(Clone)]
pub(crate) enum Holder {
    Zone(Arc<Version>),
    /// See [`Site::Broken`].
    Broken(Text),
}

impl Hosts {
    pub(crate) fn new(settled: HostMap<Holder>, top_level: Option<Arc<TopLevel>>) -> Self {
        Self {
            settled: settled.into(),
            newer_hosts: HashMap::default(),
            newer_zones: HashMap::default(),
            top_level,
        }
    }

    /// These hosts with `version` in place of its zone's last, whose hosts it must all keep. `None` if it adds one
    /// that it may not have or a wildcard, or if so much has changed that it is time to settle all again.
    pub(crate) fn with(&self, version: &Arc<Version>, settings: &Settings) -> Option<Self> {
        let mut next = self.clone();
        let name = version.name();
        let is_own = |holder: &Holder| holder.name() == &**name;
        for host in version.hosts() {
            if wildcards::trespass(name, host, &self.settled, settings).is_some() {
                return None;
            }
            let settled = self.settled.holder(host);
            match host {
                HostPattern::Exact(host) if self.newer_hosts.get(host).or(settled).is_none_or(is_own) => {
                    next.newer_hosts.insert(host.clone(), Holder::Zone(version.clone()))
                }
                HostPattern::Below(_) | HostPattern::Any if settled.is_some_and(is_own) => {
                    next.newer_zones.insert(name.clone(), Holder::Zone(version.clone()))
                }
                _ => return None,
            };
        }
        (next.newer_hosts.len() + next.newer_zones.len() <= MAX_NEWER).then_some(next)
    }

    /// Whether every host leads somewhere.
    pub(crate) fn has_catch_all(&self) -> bool {
        self.settled.holder(&HostPattern::Any).is_some()
    }

    /// What `host`, in normal form, leads to.
    #[inline]
    pub fn find(&self, host: &str) -> Option<Site> {
        let mut site = match self.holder(host)? {
            Holder::Zone(version) => version.site(),
            Holder::Broken(name) => Site::Broken(name.clone()),
        };
        if let (Some(top_level), Site::Serving { zone, .. }) = (&self.top_level, &mut site) {
            *zone = top_level.over(zone);
        }
        Some(site)
    }

    /// The certificates that the zone for `host` brings.
    pub fn certificates(&self, host: &str) -> Option<Arc<Certificates>> {
        match self.holder(host)? {
            Holder::Zone(version) => version.certificates().cloned(),
            Holder::Broken(_) => None,
        }
    }

    /// Like [`Self::find`], but it passes over packed zones, which have no client CA and take no TCP connections.
    /// So a handshake alone compiles nothing.
    pub fn find_for_handshake(&self, host: &str) -> Option<Site> {
        match self.holder(host)? {
            Holder::Zone(version) if version.packed().is_some() => None,
            _ => self.find(host),
        }
    }

    /// Whether a zone has `host` by its name or by a wildcard, and not only as one that takes `"*"`.
    pub(crate) fn names(&self, host: &str) -> bool {
        let any = self.settled.holder(&HostPattern::Any);
        self.newer_hosts.contains_key(host)
            || self.settled.find(host).is_some_and(|found| any.is_none_or(|any| !std::ptr::eq(found, any)))
    }

    /// The name of the zone that has `host`.
    pub fn owner(&self, host: &str) -> Option<&str> {
        self.holder(host).map(Holder::name)
    }

    /// Drops the plans of packed zones that have had no request since a call a minute or more ago.
    pub fn rest_idle_zones(&self, now: Duration) {
        let holders = self.settled.values().chain(self.newer_hosts.values()).chain(self.newer_zones.values());
        let packed = holders.filter_map(|holder| match holder {
            Holder::Zone(version) => version.packed(),
            Holder::Broken(_) => None,
        });
        let rested: Vec<_> = packed.filter(|zone| zone.rest_if_idle(now)).collect();
        if let Some(zone) = rested.first() {
            zone.packer.sweep();
        }
        if rested.len() >= MANY_ZONES {
            phasegate_budget::memory::release_free();
        }
    }

    #[inline]
    fn holder(&self, host: &str) -> Option<&Holder> {
        self.newer_hosts.get(host).or_else(|| {
            let settled = self.settled.find(host)?;
            if self.newer_zones.is_empty() {
                return Some(settled);
            }
            self.newer_zones.get(settled.name()).or(Some(settled))
        })
    }
}

impl Holder {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Zone(version) => version.name(),
            Self::Broken(name) => name,
        }
    }
}

/// Each change copies them.
const MAX_NEWER: usize = 1000;
/// Fewer leave too little behind to be worth returning to the system.
pub(crate) const MANY_ZONES: usize = 100;
