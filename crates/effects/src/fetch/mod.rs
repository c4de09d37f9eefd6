//! The `Fetch` effect: requests that modules have the proxy make.

mod cache;
mod exchange;

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use cache::Cache;
use phasegate_config::Settings;
use phasegate_module::Text;
use phasegate_module::{
    config::Url,
    effect::{Failed, Fetch, Fetched},
};
use phasegate_net::uptime;
use phasegate_telemetry::log;
use phasegate_upstream::Pools;
use tokio::sync::Semaphore;

use crate::per_zone::PerZone;

/// Performs one worker's `Fetch` effects. Zones share neither results, connections nor the limit on fetches.
///
/// Fetches that allow caching share one request and then its result. When an origin goes down, every request
/// asks for the error page at once, and the page's server should not go down with it.
#[derive(Default)]
pub struct Fetcher {
    zones: PerZone<ZoneFetches>,
    /// Keyed, so that no tenant can choose a URL whose pool is someone else's.
    pool_keys: RandomState,
}

/// Whose module asks.
pub struct Asker {
    pub zone: Text,
    pub is_tenant: bool,
    /// The module is the operator's, in whichever zone it runs.
    pub is_top_level: bool,
}

struct ZoneFetches {
    cache: Cache,
    in_flight: Semaphore,
}

impl Default for ZoneFetches {
    fn default() -> Self {
        Self { cache: Cache::default(), in_flight: Semaphore::new(MAX_IN_FLIGHT) }
    }
}

impl Fetcher {
    pub async fn fetch(
        &self,
        asker: &Asker,
        fetch: &Fetch,
        settings: &Settings,
        pools: &Pools,
    ) -> Result<Fetched, Failed> {
        let zone = &*asker.zone;
        let tenant = (asker.is_tenant && !asker.is_top_level).then_some(zone);
        // What the top level has fetched or connected to may be closed to the zone.
        let owner = if asker.is_top_level { &format!("\0{zone}") } else { zone };
        let state = self.zones.get(owner);
        let perform = async || {
            let result = match state.in_flight.try_acquire() {
                Ok(_permit) => {
                    let key = self.pool_key(owner, &fetch.url, settings);
                    let exchange = Box::pin(exchange::send(fetch, tenant, settings, pools, key));
                    let result = tokio::time::timeout(fetch.timeout.min(MAX_TIMEOUT), exchange).await;
                    result.unwrap_or_else(|_| Err((Failed::TimedOut, "timed out".into())))
                }
                Err(_) => Err((Failed::Refused, format!("{MAX_IN_FLIGHT} fetches are under way already"))),
            };
            // Old results hide such an answer until they run out. It is kept for a second, which bounds the log.
            if let Ok(page) = &result
                && !fetch.cache_for.is_zero()
                && !fetch.keeps(page)
            {
                let server = fetch.url.authority();
                let status = page.status;
                let why = if status < 300 { ", but not with what was asked for" } else { "" };
                log::warn(format_args!(
                    "zone {zone:?}: cannot fetch from {server}: it answered {status}{why}"
                ));
            }
            result.map_err(|(failed, why)| {
                // The query may hold a secret.
                log::warn(format_args!("zone {zone:?}: cannot fetch from {}: {why}", fetch.url.authority()));
                failed
            })
        };
        if fetch.cache_for.is_zero() { perform().await } else { state.cache.get(fetch, perform).await }
    }

    /// Drops what is stale, and what does not fit. A zone loses nothing while it holds under an equal share.
    pub fn sweep(&self) {
        let mut zones = self.zones.all();
        let mut room = CACHE_SIZE;
        zones.sort_by_cached_key(|zone| std::cmp::Reverse(zone.cache.size()));
        while let Some(smallest) = zones.pop() {
            room = room.saturating_sub(smallest.cache.sweep(room / (zones.len() + 1)));
        }
        self.zones.retain(|zone| zone.cache.size() > 0);
    }

    /// A kept connection skips the resolver and the checks of its address. So the key changes with each reading
    /// of the main file, and with time.
    fn pool_key(&self, zone: &str, url: &Url, settings: &Settings) -> u64 {
        let period = uptime().as_secs() / RESOLVE_EVERY.as_secs();
        self.pool_keys.hash_one((zone, url.is_secure(), url.authority(), settings.id, period))
    }
}

/// For each zone and worker. It also ends the chain when a URL leads back to the zone that asks for it.
const MAX_IN_FLIGHT: usize = 512;
const MAX_TIMEOUT: Duration = Duration::from_secs(30);
const RESOLVE_EVERY: Duration = Duration::from_secs(60);
/// For each worker, enforced once a second.
const CACHE_SIZE: usize = 32 << 20;
