//! The background work for an upstream: resolving its names again, and checking its servers.

use std::{sync::Arc, time::Duration};

use phasegate_http_head::{Known, RequestHead};
use phasegate_net::{Fault, is_exhaustion};
use phasegate_telemetry::log;
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, sleep, timeout},
};

use super::{Upstream, members::Member, policy::HealthCheck};
use crate::{address::resolve, protocol::exchange_once};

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
    let mut request = RequestHead::default();
    request.method = "GET".into();
    request.target = policy.path.to_string();
    request.headers.set_known(
        Known::Host,
        policy.host.as_ref().map_or(member.authority.as_bytes(), |host| host.as_bytes()),
    );
    request.headers.append("User-Agent", "phasegate-health-check");
    let exchange = async {
        if let Some(tcp) = &upstream.tcp {
            return tcp.connect(&upstream, &member, None).await.map(|_| None).map_err(Fault::Connect);
        }
        let wire = upstream.connect(&member, upstream.protocol).await.map_err(Fault::Connect)?;
        exchange_once(wire, upstream.protocol, member.server.url.is_secure(), &request).await.map(Some)
    };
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
                log::warn(format_args!("upstream {name:?}: server {server} fails its health check: {why}"))
            }
            None => {
                log::info(format_args!("upstream {name:?}: server {server} passes its health check again"))
            }
        }
    }
}

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
