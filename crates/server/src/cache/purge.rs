//! Purging and tidying the cache. Both read many entries, so they run on no worker and not on this thread.

use std::{collections::BTreeMap, future::poll_fn, iter, time::Duration};

use phasegate_cache_store::{Purge, Store};
use phasegate_config::{Config, Loader};
use phasegate_http_head::{host, path};
use phasegate_module::{Text, config::ConfigError};
use phasegate_net::{unix_time, uptime};
use phasegate_telemetry::log;
use serde::{Deserialize, Serialize};
use tokio::{task::spawn_blocking, time::timeout};

use crate::Server;

/// What to remove from the cache.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PurgeRequest {
    /// Needed for all but whole URLs, whose host tells their zone.
    pub zone: Option<String>,
    /// URLs, or paths on any of the zone's hosts.
    pub urls: Vec<String>,
    /// The same, for all that start so.
    pub prefixes: Vec<String>,
    /// Of `Cache-Tag` or `Surrogate-Key`.
    pub tags: Vec<String>,
    /// Everything in the zone.
    pub all: bool,
}

/// In JSON, it is also the value of a purge in etcd.
pub(super) type PurgesByZone = BTreeMap<String, Vec<Purge>>;

impl Server {
    /// Returns how many responses were removed on this machine. A mistake in the request removes none.
    pub(crate) async fn purge(&self, request: PurgeRequest) -> Result<u64, String> {
        if let Some(zone) = &request.zone {
            let config = self.workers.shared.config.load_full();
            let names = self.with_loader(move |loader| zone_names(loader, &config)).await?;
            if !names.iter().any(|name| **name == **zone) {
                return Err(ConfigError::unknown("zone", zone, names.iter().map(|name| &**name)).to_string());
            }
        }
        let by_zone = self.purges_by_zone(&request)?;
        // Just after a start, the disk may not be open yet, and the count would miss what is on its way.
        if let Some(until) = self.store().warm_by() {
            let mut ticket = None;
            _ = tokio::time::timeout_at(until.into(), poll_fn(|cx| self.store().poll_warm(cx, &mut ticket)))
                .await;
        }
        let removed = self.purge_here(by_zone.clone()).await;
        let told = self.tell_fleet(&by_zone).await;
        if timeout(PREDECESSOR_PATIENCE, self.cache.predecessor.lock()).await.is_err() {
            return Err(
                "the generation before this one does not answer, and may still serve what was purged".into(),
            );
        }
        removed.and_then(|count| told.map(|()| count))
    }

    /// After an error too, this process serves none of what they cover.
    pub(super) async fn purge_here(&self, by_zone: PurgesByZone) -> Result<u64, String> {
        let store = self.store().clone();
        let purge = move || {
            let purge_zone = |(zone, purges): (&String, &Vec<Purge>)| {
                let count = store.purge(zone, purges).map_err(|error| {
                    format!(
                        "zone {zone:?}: the purge holds for now, but may not outlast this process: {error}"
                    )
                })?;
                log::info(format_args!("zone {zone:?}: purged {count} from the cache"));
                Ok(count)
            };
            let outcomes: Vec<Result<u64, String>> = by_zone.iter().map(purge_zone).collect();
            outcomes.into_iter().sum()
        };
        spawn_blocking(purge).await.map_err(|error| error.to_string())?
    }

    /// After a load: applies the sizes, and forgets the zones that are gone. Their names may go to other tenants.
    pub(crate) async fn fit_cache(&self) {
        let (store, config) = (self.store().clone(), self.workers.shared.config.clone());
        let fit = self.with_loader(move |loader| {
            let config = config.load();
            let mut gone = store.zones();
            if !gone.is_empty() || store.disk().is_some() {
                let names = zone_names(loader, &config);
                gone.retain(|zone| names.binary_search_by(|name| (**name).cmp(zone)).is_err());
                store.disk().inspect(|disk| disk.keep_only(names.iter().map(|name| &**name)));
            }
            gone.iter().for_each(|zone| _ = store.purge(zone, &[Purge::Everything]));
            store.resize(config.settings.cache.size);
            if let Some((disk, sizes)) = store.disk().zip(config.settings.cache.disk.as_ref()) {
                disk.resize(sizes.size, sizes.slice_size);
            }
        });
        _ = fit.await;
    }

    /// Purges every zone.
    pub(super) async fn empty_cache(&self) {
        let (store, config) = (self.store().clone(), self.workers.shared.config.clone());
        let empty = self.with_loader(move |loader| {
            if let Some(disk) = store.disk() {
                let names = zone_names(loader, &config.load());
                let names = || names.iter().map(|name| &**name);
                // As if every zone had gone and come back.
                disk.keep_only(names());
                disk.keep_only(iter::empty());
                disk.keep_only(names());
            }
            store.zones().iter().for_each(|zone| _ = store.purge(zone, &[Purge::Everything]));
        });
        _ = empty.await;
    }

    fn purges_by_zone(&self, request: &PurgeRequest) -> Result<PurgesByZone, String> {
        let count = request.urls.len() + request.prefixes.len() + request.tags.len();
        if count > MAX_PURGES {
            return Err(format!("{count} URLs, prefixes and tags are over the limit of {MAX_PURGES}"));
        }
        let named = || {
            request.zone.clone().ok_or_else(|| "without a whole URL, name the zone with --zone".to_owned())
        };
        let mut by_zone = BTreeMap::<_, Vec<_>>::new();
        let urls = request.urls.iter().map(|url| (url, Purge::Url as fn(_, _) -> _));
        for (url, purge) in
            urls.chain(request.prefixes.iter().map(|url| (url, Purge::Prefix as fn(_, _) -> _)))
        {
            let (host, target) = split_url(url)?;
            for zone in
                host.as_deref().map_or_else(|| Ok(vec![named()?]), |host| self.zones_for(request, host))?
            {
                by_zone.entry(zone).or_default().push(purge(host.clone(), target.clone()));
            }
        }
        for tag in &request.tags {
            if tag.is_empty() || tag.contains([',', ' ', '\t']) {
                return Err(format!("{tag:?} is not one tag; repeat --tag for several"));
            }
            by_zone.entry(named()?).or_default().push(Purge::Tag(tag.as_str().into()));
        }
        if request.all {
            by_zone.insert(named()?, vec![Purge::Everything]);
        }
        Ok(by_zone)
    }

    /// In nginx.conf, a host may have a server on each address.
    fn zones_for(&self, request: &PurgeRequest, host: &str) -> Result<Vec<String>, String> {
        let config = self.workers.shared.config.load();
        let owners = config.zones_of(host);
        let owner = owners.first().ok_or_else(|| format!("no zone serves the host {host:?}"))?;
        match &request.zone {
            Some(zone) if owners.contains(zone.as_str()) => Ok(vec![zone.clone()]),
            Some(zone) => Err(format!("the host {host:?} belongs to the zone {owner:?}, not {zone:?}")),
            None => Ok(owners.into_iter().map(Into::into).collect()),
        }
    }
}

/// Sorted, with those of nginx.conf's servers.
fn zone_names(loader: &Loader, config: &Config) -> Vec<Text> {
    let mut names = loader.zone_names();
    names.extend(config.nginx_zones.iter().map(|zone| zone.name.clone()));
    names.sort();
    names
}

/// The host, unless it is only a path, and the target as a browser would send it.
fn split_url(url: &str) -> Result<(Option<String>, String), String> {
    let invalid = || format!("{url:?} is neither a URL such as https://shop.example/cart nor a path");
    let written = url.trim().split('#').next().unwrap_or_default();
    let (host, rest) = match written.split_once("://") {
        _ if written.starts_with('/') => (None, written),
        Some((scheme, rest)) if ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) => {
            let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            let mut host = String::new();
            host::normalize(authority.as_bytes(), &mut host)
                .ok()
                .filter(|()| !host.is_empty())
                .ok_or_else(invalid)?;
            (Some(host), rest)
        }
        _ => return Err(invalid()),
    };
    let mut target = String::from(if rest.starts_with('/') { "" } else { "/" });
    for byte in rest.bytes() {
        if byte.is_ascii_graphic() { target.push(byte.into()) } else { path::push_escape(byte, &mut target) }
    }
    Ok((host, target))
}

/// Frees what has long been stale, for ever.
pub(crate) async fn sweep(store: Store) {
    loop {
        // By the clock, so that frequent reloads cannot put it off.
        tokio::time::sleep(Duration::from_secs(SWEEP_EVERY - uptime().as_secs() % SWEEP_EVERY)).await;
        if !store.zones().is_empty() {
            let store = store.clone();
            _ = spawn_blocking(move || store.sweep(unix_time())).await;
        }
    }
}

const PREDECESSOR_PATIENCE: Duration = Duration::from_secs(10);
const MAX_PURGES: usize = 256;
/// In seconds.
const SWEEP_EVERY: u64 = 300;
