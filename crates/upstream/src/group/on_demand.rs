//! Upstreams that find their addresses when a request needs them: a zone's own, and the origins that modules choose.
//!
//! There may be a hundred thousand, most of them idle, so none has a task. Their names are a tenant's to point anywhere, so each
//! address is checked as it is found.

use std::{net::SocketAddr, time::Duration};

use arc_swap::ArcSwapOption;
use phasegate_net::uptime;
use tokio::{sync::Mutex, time::timeout};

use super::{Upstream, watch::LOOKUP_TIMEOUT};
use crate::address::{Address, Server, resolve};

/// When an upstream last found its addresses.
#[derive(Default)]
pub struct OnDemand {
    last: ArcSwapOption<Lookup>,
    /// Held by the request that is looking.
    turn: Mutex<()>,
}

struct Lookup {
    /// Stands for the rules that the addresses were checked by.
    rules: u64,
    good_until: Duration,
    /// Why there is no address.
    failure: Option<String>,
}

impl Upstream {
    /// Sees that the members are current, and have passed `check`. `rules` changes whenever `check` may. An error says why there is none.
    pub async fn find_members(
        &self,
        on_demand: &OnDemand,
        rules: u64,
        check: impl Fn(SocketAddr) -> Result<(), String>,
    ) -> Result<(), String> {
        let last = || on_demand.last.load_full().filter(|last| last.rules == rules);
        let outcome = |lookup: &Lookup| lookup.failure.clone().map_or(Ok(()), Err);
        // While one request looks again, the others use what is known.
        if let Some(last) =
            last().filter(|last| uptime() < last.good_until || on_demand.turn.try_lock().is_err())
        {
            return outcome(&last);
        }
        let _turn = on_demand.turn.lock().await;
        if let Some(found_meanwhile) = last().filter(|last| uptime() < last.good_until) {
            return outcome(&found_meanwhile);
        }
        let failure = self.look_up(check).await.err();
        let good_for = if failure.is_some() { RETRY_AFTER } else { self.dns_refresh.max(RETRY_AFTER) };
        on_demand
            .last
            .store(Some(Lookup { rules, good_until: uptime() + good_for, failure: failure.clone() }.into()));
        failure.map_or(Ok(()), Err)
    }

    async fn look_up(&self, check: impl Fn(SocketAddr) -> Result<(), String>) -> Result<(), String> {
        let previous = self.members.load_full();
        let mut failure = String::new();
        let mut found = Vec::new();
        for server in &self.servers {
            let mut addresses = addresses_of(server).await.unwrap_or_else(|why| {
                failure = why;
                let known = previous.list.iter().filter(|member| member.server.url == server.url);
                known.map(|member| member.endpoint.address.clone()).collect()
            });
            addresses.retain(|address| matches!(address, Address::Tcp(it) if check(*it).map_err(|why| failure = why).is_ok()));
            found.push((&server.url, addresses));
        }
        self.set_members(&previous, |server| {
            found.iter().find(|(url, _)| **url == server.url).map(|(_, all)| all.clone())
        });
        if self.members.load().list.is_empty() { Err(failure) } else { Ok(()) }
    }
}

async fn addresses_of(server: &Server) -> Result<Vec<Address>, String> {
    if let Some(address) = server.url.fixed_address() {
        return Ok(vec![address]);
    }
    let answer = timeout(LOOKUP_TIMEOUT, resolve(server.url.host(), server.url.port())).await;
    answer
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .map_err(|error| format!("cannot resolve {}: {error}", server.url.host()))
}

const RETRY_AFTER: Duration = Duration::from_secs(1);
