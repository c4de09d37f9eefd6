//! The upstreams that nginx.conf's variables have chosen.

use std::{cell::RefCell, io, sync::Arc, time::Duration};

use foldhash::HashMap;
use phasegate_config::Settings;
use phasegate_module::host::Chosen;
use phasegate_net::{Fault, dial::ask_name_servers, uptime};
use phasegate_nginx_conf::Resolver;
use phasegate_upstream::{Address, Upstream};

/// One worker's, by the id of their settings. Each is kept until its addresses must be found again.
#[derive(Default)]
pub struct ChosenUpstreams(RefCell<HashMap<(u64, Chosen), Kept>>);

struct Kept {
    upstream: Arc<Upstream>,
    until: Duration,
}

impl ChosenUpstreams {
    pub async fn get(&self, chosen: &Chosen, settings: &Settings) -> Result<Arc<Upstream>, Fault> {
        let key = (settings.id, chosen.clone());
        if let Some(kept) = self.0.borrow().get(&key).filter(|kept| uptime() < kept.until) {
            return Ok(kept.upstream.clone());
        }
        let nginx = settings.nginx.as_ref().ok_or(Fault::NoAddress)?;
        let upstream =
            Arc::new(nginx.chosen_upstream(chosen).map_err(|error| Fault::Connect(io::Error::other(error)))?);
        let mut lifetime = KEPT_FOR;
        if upstream.servers.iter().all(|server| server.url.fixed_address().is_some()) {
            upstream.set_members(&Default::default(), |_| None);
        } else if chosen.group.is_some() {
            upstream.clone().resolve().await;
        } else {
            let resolver = nginx.conf().transports[chosen.transport].resolver.as_ref();
            let explain =
                |error| Fault::Connect(io::Error::other(format!("cannot resolve {}: {error}", chosen.host)));
            let addresses;
            (addresses, lifetime) = resolve(resolver, chosen).await.map_err(explain)?;
            upstream.set_members(&Default::default(), |_| Some(addresses.clone()));
        }
        let mut all = self.0.borrow_mut();
        if all.len() < MAX_KEPT && !upstream.members.load().list.is_empty() {
            all.insert(key, Kept { upstream: upstream.clone(), until: uptime() + lifetime });
        }
        Ok(upstream)
    }

    pub fn sweep(&self) {
        self.0.borrow_mut().retain(|_, kept| uptime() < kept.until);
    }
}

/// Also says for how long the addresses hold.
async fn resolve(resolver: Option<&Resolver>, chosen: &Chosen) -> io::Result<(Vec<Address>, Duration)> {
    let resolver = resolver.ok_or_else(|| io::Error::other("the location has no resolver"))?;
    let ask = |wants_ipv6, is_wanted| async move {
        if is_wanted {
            ask_name_servers(&resolver.servers, &chosen.host, wants_ipv6).await
        } else {
            Ok(Default::default())
        }
    };
    let (ipv4, ipv6) = tokio::join!(ask(false, resolver.asks_ipv4), ask(true, resolver.asks_ipv6));
    let answers = || [&ipv4, &ipv6].into_iter().flatten();
    let addresses: Vec<_> =
        answers().flat_map(|it| &it.addresses).map(|&ip| Address::Tcp((ip, chosen.port).into())).collect();
    let lifetime = resolver.valid_for.or(answers().filter_map(|it| it.lifetime).min()).unwrap_or_default();
    if addresses.is_empty() {
        return Err(ipv4.and(ipv6).err().unwrap_or_else(|| io::Error::other("it has no address")));
    }
    Ok((addresses, lifetime))
}

const MAX_KEPT: usize = 10_000;
const KEPT_FOR: Duration = Duration::from_secs(600);
