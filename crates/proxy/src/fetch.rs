use std::{cell::RefCell, rc::Rc, time::Duration};

use phasegate_head::{Known, RequestHead};
use phasegate_module::{
    config::Url,
    effect::{Failed, Fetch, Fetched},
};
use tokio::{
    sync::{OnceCell, Semaphore},
    time::Instant,
};

use crate::{
    config::{Settings, system_tls},
    observe::log,
    request::Fault,
    upstream::{Address, Protocol, exchange_once, resolve},
};

/// Performs one worker's `Fetch` effects.
///
/// Fetches that allow caching share one request and then its result. When an origin goes down, every request
/// asks for the error page at once, and the page's server should not go down with it.
pub(crate) struct Fetcher {
    cache: RefCell<foldhash::HashMap<Url, Vec<Rc<Cached>>>>,
    in_flight: Semaphore,
}

impl Default for Fetcher {
    fn default() -> Self {
        Self { cache: RefCell::default(), in_flight: Semaphore::new(MAX_IN_FLIGHT) }
    }
}

struct Cached {
    fetch: Fetch,
    /// With the time until which it may be used.
    result: OnceCell<(Result<Fetched, Failed>, Instant)>,
}

impl Cached {
    fn is_stale(&self, now: Instant) -> bool {
        self.result.get().is_some_and(|(_, until)| *until <= now)
    }

    fn size(&self) -> usize {
        ENTRY_COST
            + self.result.get().and_then(|(result, _)| result.as_ref().ok()).map_or(0, |page| page.body.len())
    }
}

impl Fetcher {
    pub(crate) async fn fetch(&self, fetch: Fetch, settings: &Settings) -> Result<Fetched, Failed> {
        if fetch.cache_for.is_zero() {
            return self.perform(&fetch, settings).await;
        }
        let cached = self.entry(fetch);
        let first = cached.result.get_or_init(async || {
            let result = self.perform(&cached.fetch, settings).await;
            let is_good = result.as_ref().is_ok_and(|page| (200..300).contains(&page.status));
            (
                result,
                Instant::now()
                    + cached.fetch.cache_for.min(if is_good { MAX_CACHE_FOR } else { FAILURE_CACHE_FOR }),
            )
        });
        first.await.0.clone()
    }

    /// Drops what is stale, and what does not fit.
    pub(crate) fn sweep(&self) {
        let (now, mut size) = (Instant::now(), 0);
        self.cache.borrow_mut().retain(|_, entries| {
            entries.retain(|cached| {
                let is_kept = !cached.is_stale(now) && size + cached.size() <= CACHE_SIZE;
                size += if is_kept { cached.size() } else { 0 };
                is_kept
            });
            !entries.is_empty()
        });
    }

    fn entry(&self, fetch: Fetch) -> Rc<Cached> {
        let (mut cache, now) = (self.cache.borrow_mut(), Instant::now());
        let entries = cache.entry(fetch.url.clone()).or_default();
        entries.retain(|cached| !cached.is_stale(now));
        if let Some(found) = entries.iter().find(|cached| cached.fetch == fetch) {
            return found.clone();
        }
        let cached = Rc::new(Cached { fetch, result: OnceCell::new() });
        if entries.len() < VARIANTS {
            entries.push(cached.clone());
        }
        cached
    }

    async fn perform(&self, fetch: &Fetch, settings: &Settings) -> Result<Fetched, Failed> {
        let timed_out = |_| Err((Failed::TimedOut, "timed out".into()));
        let result = match self.in_flight.try_acquire() {
            Ok(_permit) => tokio::time::timeout(fetch.timeout.min(MAX_TIMEOUT), get(fetch, settings))
                .await
                .unwrap_or_else(timed_out),
            Err(_) => Err((Failed::Refused, format!("{MAX_IN_FLIGHT} fetches are under way already"))),
        };
        result.map_err(|(failed, why)| {
            // The query may hold a secret.
            log::warn(format_args!("cannot fetch from {}: {why}", fetch.url.authority()));
            failed
        })
    }
}

async fn get(fetch: &Fetch, settings: &Settings) -> Result<Fetched, (Failed, String)> {
    let unreachable = |error: &dyn std::fmt::Display| (Failed::Unreachable, error.to_string());
    let url = &fetch.url;
    let mut request = RequestHead::default();
    (request.method, request.target) = ("GET".into(), url.target().into());
    for (name, value) in fetch.headers.iter().filter(|(name, _)| !name.is_reserved()) {
        request.headers.append(name.as_str(), value.as_bytes());
    }
    if !request.headers.has(Known::Host) {
        request.headers.set_known(Known::Host, url.authority());
    }
    let tls = url.is_secure().then(system_tls).transpose().map_err(|error| unreachable(&error))?;

    // The addresses are checked after resolving, since a tenant's name can point anywhere.
    let mut addresses = resolve(url.host(), url.port()).await.map_err(|error| unreachable(&error))?;
    addresses
        .retain(|address| matches!(address, Address::Tcp(address) if settings.may_fetch_from(address.ip())));
    let mut failure = (Failed::Refused, "its address is in server.fetch_deny".to_owned());
    for address in addresses {
        let wire = match address.connect(tls.as_ref().map(|tls| (tls, url.host())), Protocol::Http1).await {
            Ok(wire) => wire,
            Err(error) => {
                failure = unreachable(&error);
                continue;
            }
        };
        let max_size = fetch.max_size.min(MAX_SIZE);
        return match exchange_once(wire, (Protocol::Http1, url.is_secure()), &request, Some(max_size)).await {
            Ok((head, body)) => Ok(Fetched::new(head.status, head.headers, body.into())),
            Err(Fault::BodyTooLarge) => Err((Failed::TooLarge, format!("the body is over {max_size} bytes"))),
            Err(fault) => Err(unreachable(&fault)),
        };
    }
    Err(failure)
}

/// For each worker. It also ends the chain when a page's URL leads back to the zone that asks for it.
const MAX_IN_FLIGHT: usize = 128;
const MAX_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SIZE: usize = 16 << 20;
const MAX_CACHE_FOR: Duration = Duration::from_secs(86_400);
/// A failure is remembered this long, so that a dead page server does not make every request wait for it.
const FAILURE_CACHE_FOR: Duration = Duration::from_secs(1);
/// For each worker, enforced once a second.
const CACHE_SIZE: usize = 32 << 20;
const ENTRY_COST: usize = 1024;
/// Cached fetches of one URL that differ in headers or limits.
const VARIANTS: usize = 16;

#[cfg(test)]
mod tests {
    use phasegate_engine::Modules;

    use crate::config::{ConfigSource, Loader};

    /// Loading a config opens no socket.
    #[test]
    fn the_default_deny_list_is_link_local_and_cloud_metadata_in_every_spelling() {
        let text = "[[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n".into();
        let source = ConfigSource::Text { name: "test".into(), text };
        let loaded = Loader::new(Modules::new().into_registry().unwrap(), source).load(None).unwrap();
        let may_fetch = |address: &str| loaded.config.settings.may_fetch_from(address.parse().unwrap());
        for denied in ["169.254.0.0", "169.254.255.255", "::ffff:169.254.1.1", "fe80::1", "febf::1"] {
            assert!(!may_fetch(denied), "{denied}");
        }
        for denied in ["fd00:ec2::254", "100.100.100.200", "::ffff:100.100.100.200"] {
            assert!(!may_fetch(denied), "{denied}");
        }
        for neighbour in ["fd00:ec2::253", "100.100.100.201"] {
            assert!(may_fetch(neighbour), "{neighbour}");
        }
        for allowed in ["169.253.255.255", "169.255.0.0", "127.0.0.1", "10.0.0.1", "::1", "2001:db8::1"] {
            assert!(may_fetch(allowed), "{allowed}");
        }
    }
}
