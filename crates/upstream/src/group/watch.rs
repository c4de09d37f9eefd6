//! The background work for an upstream: resolving its names again, and checking its servers.

use std::{cell::Cell, rc::Rc, sync::Arc, time::Duration};

use phasegate_budget::descriptors;
use phasegate_http_head::{Known, Length};
use phasegate_http1::Limits;
use phasegate_module::host::Exchange;
use phasegate_net::{Fault, is_exhaustion};
use phasegate_telemetry::log;
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, MissedTickBehavior, sleep, sleep_until, timeout},
};

use super::{Upstream, members::Member, policy::HealthCheck};
use crate::{
    address::resolve,
    protocol::{Outgoing, final_head},
    static_files::{Script, name},
};

/// Adds the tasks that `upstreams` need. They run until they are dropped.
pub fn watch<'a>(upstreams: impl Iterator<Item = &'a Arc<Upstream>> + Clone, tasks: &mut JoinSet<()>) {
    let checks = Rc::new(Turns::for_rate(upstreams.clone().map(|it| it.checks_a_second()).sum()));
    let lookups = Rc::new(Turns::for_rate(upstreams.clone().map(|it| it.lookups_a_second()).sum()));
    for upstream in upstreams {
        if upstream.lookups_a_second() > 0.0 {
            tasks.spawn_local(refresh_addresses(upstream.clone(), lookups.clone()));
        }
        if let Some(policy) = &upstream.health_check {
            tasks.spawn_local(check_health(upstream.clone(), policy.clone(), checks.clone()));
        }
    }
}

/// Spreads out work that would otherwise all fall due at once.
struct Turns {
    gap: Duration,
    next: Cell<Instant>,
    /// Servers that do not answer must not take the descriptors that clients need.
    under_way: Semaphore,
}

impl Turns {
    /// A few turns follow each other almost at once. Many fill nine tenths of their interval.
    fn for_rate(turns_a_second: f64) -> Self {
        let gap = Duration::from_secs_f64(0.9 / turns_a_second.max(450.0));
        let at_once = (descriptors::limit() / 8).clamp(1, 4096) as usize;
        Self { gap, next: Instant::now().into(), under_way: Semaphore::new(at_once) }
    }

    async fn take(&self, work: impl Future<Output = ()>) {
        let turn = self.next.get().max(Instant::now());
        self.next.set(turn + self.gap);
        sleep_until(turn).await;
        let _place = self.under_way.acquire().await;
        work.await;
    }
}

impl Upstream {
    fn checks_a_second(&self) -> f64 {
        let servers = self.servers.len().max(self.members.load().list.len());
        self.health_check.as_ref().map_or(0.0, |check| servers as f64 / check.interval.0.as_secs_f64())
    }

    fn lookups_a_second(&self) -> f64 {
        let has_names = self.servers.iter().any(|server| server.url.fixed_address().is_none());
        if has_names { self.dns_refresh.as_secs_f64().recip() } else { 0.0 }
    }

    /// Resolves the servers' names. One that fails keeps its last good answer.
    pub async fn resolve(self: Arc<Self>) {
        let mut lookups = JoinSet::new();
        for url in
            self.servers.iter().map(|server| server.url.clone()).filter(|url| url.fixed_address().is_none())
        {
            lookups.spawn_local(async move {
                (timeout(LOOKUP_TIMEOUT, resolve(url.host(), url.port())).await, url)
            });
        }
        let mut answers = Vec::new();
        for (answer, url) in lookups.join_all().await {
            match answer.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(addresses) => answers.push((url, addresses)),
                Err(error) => log::warn(format_args!(
                    "upstream {:?}: cannot resolve {}: {error}",
                    self.name,
                    url.host()
                )),
            }
        }
        let answer_for =
            |url: &_| answers.iter().find(|(asked, _)| asked == url).map(|(_, addresses)| addresses.clone());
        self.set_members(&self.members.load(), |server| answer_for(&server.url));
    }
}

async fn refresh_addresses(upstream: Arc<Upstream>, turns: Rc<Turns>) {
    loop {
        let has_none = upstream.members.load().list.is_empty();
        sleep(if has_none { upstream.dns_refresh.min(Duration::from_secs(1)) } else { upstream.dns_refresh })
            .await;
        turns.take(upstream.clone().resolve()).await;
    }
}

async fn check_health(upstream: Arc<Upstream>, policy: HealthCheck, turns: Rc<Turns>) {
    let mut interval = tokio::time::interval(policy.interval.0);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        interval.tick().await;
        let mut checks = JoinSet::new();
        for member in &upstream.members.load().list {
            let turns = turns.clone();
            let check = Box::pin(check_member(upstream.clone(), member.clone(), policy.clone()));
            checks.spawn_local(async move { turns.take(check).await });
        }
        checks.join_all().await;
    }
}

async fn check_member(upstream: Arc<Upstream>, member: Arc<Member>, policy: HealthCheck) {
    let exchange = ask(&upstream, &member, &policy);
    let failure = match timeout(policy.timeout.0, exchange).await.unwrap_or(Err(Fault::UpstreamTimeout)) {
        Ok(Some(status)) if !policy.accepts(status) => Some(format!("status {status}")),
        Ok(_) => None,
        Err(Fault::Connect(error)) if is_exhaustion(&error) => return,
        Err(fault) => Some(fault.to_string()),
    };
    if member.endpoint.checked(failure.is_none(), &policy) {
        let name = &upstream.name;
        let server = &member.endpoint.label;
        match failure {
            Some(why) => {
                let place = policy.port().map_or(String::new(), |port| format!(" on port {port}"));
                log::warn(format_args!(
                    "upstream {name:?}: server {server} fails its health check{place}: {why}"
                ))
            }
            None => {
                log::info(format_args!("upstream {name:?}: server {server} passes its health check again"))
            }
        }
    }
}

/// Makes one check, and returns the status of its response. That of a TCP upstream only connects.
async fn ask(upstream: &Upstream, member: &Member, policy: &HealthCheck) -> Result<Option<u16>, Fault> {
    let address = member.endpoint.address.with_port(policy.port());
    if let Some(tcp) = &upstream.tcp {
        return tcp.connect(upstream, &address, None).await.map(|_| None).map_err(Fault::Connect);
    }
    let mut exchange = Exchange::default();
    let host = policy.host.as_ref().map_or(member.authority.as_bytes(), |host| host.as_bytes());
    _ = phasegate_http_head::host::normalize(host, &mut exchange.host);
    let request = &mut exchange.request;
    request.method = "GET".into();
    request.target = policy.path.to_string();
    request.headers.set_known(Known::Host, host);
    request.headers.append("User-Agent", "phasegate-health-check");

    let path = name::decode(request.raw_path()).unwrap_or_default();
    let script = match upstream.folder.as_ref().and_then(|folder| folder.scripts.as_ref()) {
        Some(scripts) => scripts.for_health_check(path),
        None => Script::unnamed(path),
    };
    let outgoing = Outgoing {
        protocol: upstream.protocol,
        exchange: &exchange,
        length: Length::Empty,
        limits: Limits::default(),
        script: Some(&script),
        client_port: None,
        server_ip: None,
    };
    let connection = upstream.open(member, &address, upstream.protocol).await.map_err(Fault::Connect)?;
    let mut begun = connection.begin(upstream, &outgoing)?;
    Ok(Some(final_head(begun.side()).await.map_err(Fault::Upstream)?.status))
}

pub(super) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
