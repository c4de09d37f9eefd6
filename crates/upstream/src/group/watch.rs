//! The background work for an upstream: resolving its names again, and checking its servers.

use std::{sync::Arc, time::Duration};

use phasegate_http_head::{Known, Length};
use phasegate_http1::Limits;
use phasegate_module::host::Exchange;
use phasegate_net::{Fault, is_exhaustion};
use phasegate_telemetry::log;
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, sleep, timeout},
};

use super::{Upstream, members::Member, policy::HealthCheck};
use crate::{
    address::resolve,
    protocol::{Outgoing, final_head},
    static_files::{Script, name},
};

/// Adds the tasks that `upstream` needs. They run until they are dropped.
pub fn watch(upstream: &Arc<Upstream>, tasks: &mut JoinSet<()>) {
    if upstream.servers.iter().any(|server| server.url.fixed_address().is_none()) {
        tasks.spawn_local(refresh_addresses(upstream.clone()));
    }
    if let Some(policy) = &upstream.health_check {
        tasks.spawn_local(check_health(upstream.clone(), policy.clone()));
    }
}

impl Upstream {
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

async fn refresh_addresses(upstream: Arc<Upstream>) {
    loop {
        let has_none = upstream.members.load().list.is_empty();
        sleep(if has_none { upstream.dns_refresh.min(Duration::from_secs(1)) } else { upstream.dns_refresh })
            .await;
        upstream.clone().resolve().await;
    }
}

async fn check_health(upstream: Arc<Upstream>, policy: HealthCheck) {
    let mut interval = tokio::time::interval(policy.interval.0);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        interval.tick().await;
        let mut checks = JoinSet::new();
        for member in &upstream.members.load().list {
            checks.spawn_local(check_member(upstream.clone(), member.clone(), policy.clone()));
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
                log::warn(format_args!("upstream {name:?}: server {server} fails its health check{place}: {why}"))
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

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
