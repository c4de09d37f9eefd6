use std::{sync::Arc, time::Duration};

use phasegate_engine::HostMap;
use phasegate_module::Text;

use super::{Site, version::Version};

/// Which zone serves which host.
pub(crate) struct Hosts(pub(super) HostMap<Holder>);

pub(super) enum Holder {
    Zone(Arc<Version>),
    /// See [`Site::Broken`].
    Broken(Text),
}

impl Hosts {
    /// What `host`, in normal form, leads to.
    #[inline]
    pub(crate) fn find(&self, host: &str) -> Option<Site> {
        Some(match self.0.find(host)? {
            Holder::Zone(version) => version.site(),
            Holder::Broken(name) => Site::Broken(name.clone()),
        })
    }

    /// The name of the zone that has `host`.
    pub(crate) fn owner(&self, host: &str) -> Option<&str> {
        self.0.find(host).map(Holder::name)
    }

    /// Drops the plans of packed zones that have had no request since a call a minute or more ago.
    pub(crate) fn rest_idle_zones(&self, now: Duration) {
        let packed = self.0.values().filter_map(|holder| match holder {
            Holder::Zone(version) => version.packed(),
            Holder::Broken(_) => None,
        });
        if packed.filter(|zone| zone.rest_if_idle(now)).count() >= MANY_ZONES {
            release_free_memory();
        }
    }
}

impl Holder {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Zone(version) => version.name(),
            Self::Broken(name) => name,
        }
    }
}

/// glibc keeps freed pages that lie between used ones, unless it is asked.
pub(super) fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "no safe wrapper has this call")]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Fewer leave too little behind to be worth [`release_free_memory`].
pub(super) const MANY_ZONES: usize = 100;
