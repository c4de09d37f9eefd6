//! One fetch on the wire, on a kept-alive connection if there is one.

use std::{
    fmt::Display,
    task::{Context, Waker},
    time::Duration,
};

use phasegate_config::{Settings, reach, system_tls};
use phasegate_http_head::Length;
use phasegate_http1::Limits;
use phasegate_module::{
    config::Url,
    effect::{Failed, Fetch, Fetched},
};
use phasegate_net::Sink;
use phasegate_net::{Broken, Wire, dial};
use phasegate_upstream::{Address, Http1Upstream, Pools, Protocol, final_head, handshake, read_body};

/// With the reason, for the log.
pub(super) type Failure = (Failed, String);

/// `tenant` is the zone's name, if it is a tenant's.
pub(super) async fn send(
    fetch: &Fetch,
    tenant: Option<&str>,
    settings: &Settings,
    pools: &Pools,
    pool_key: u64,
) -> Result<Fetched, Failure> {
    let request = fetch
        .head()
        .ok_or((Failed::Refused, "its method is not allowed, or its body is over 16 MiB".into()))?;
    let length = if fetch.body.is_empty() { Length::Empty } else { Length::Exact(fetch.body.len() as u64) };
    // What cannot be sent again takes only a connection that its server is not about to close.
    let (pool_key, idle_for) =
        if request.is_idempotent() { (pool_key, IDLE_FOR) } else { (!pool_key, IDLE_FOR_UNSAFE) };
    let max_size = fetch.max_size.min(MAX_SIZE);
    let mut idle = pools.take_idle(&mut Context::from_waker(Waker::noop()), pool_key);
    let (mut upstream, head) = loop {
        let is_reused = idle.is_some();
        let wire = match idle.take() {
            Some(wire) => wire,
            None => Box::pin(connect(&fetch.url, tenant, settings)).await?,
        };
        let mut upstream = Http1Upstream::new(wire, &request, length, Limits::default());
        if !fetch.body.is_empty() {
            upstream.send_data(&fetch.body).map_err(unreachable)?;
        }
        match final_head(&mut upstream).await {
            Ok(head) => break (upstream, head),
            // The server closed the idle connection as we took it. It may be sent again (RFC 9112 §9.3.1).
            Err(Broken::Unanswered) if is_reused && request.is_idempotent() => {}
            Err(broken) => return Err(unreachable(broken)),
        }
    };
    let body = match read_body(&mut upstream, max_size).await.map_err(unreachable)? {
        Some(body) => body,
        None if fetch.drops_large_body => Vec::new(),
        None => return Err((Failed::TooLarge, format!("the body is over {max_size} bytes"))),
    };
    if let Some(wire) = upstream.into_reusable().filter(|_| !request.signs_connection_in()) {
        pools.put_idle(pool_key, wire, MAX_IDLE, idle_for);
    }
    Ok(Fetched::new(head.status, head.headers, body.into()))
}

async fn connect(url: &Url, tenant: Option<&str>, settings: &Settings) -> Result<Wire, Failure> {
    let tls = url.is_secure().then(system_tls).transpose().map_err(unreachable)?;
    // The addresses are checked after resolving, since a tenant's name can point anywhere.
    let mut addresses = dial::resolve(url.host(), url.port()).await.map_err(unreachable)?;
    let mut refusal = String::new();
    addresses.retain(|&address| {
        reach::check_connection(tenant, address, settings).map_err(|why| refusal = why).is_ok()
    });
    if addresses.is_empty() {
        return Err((Failed::Refused, refusal));
    }
    let addresses: Vec<_> = addresses.into_iter().map(Address::Tcp).collect();
    let wire = Address::connect_to_any(&addresses, None).await.map_err(unreachable)?;
    let Some(tls) = tls else { return Ok(wire) };
    handshake(&tls, wire, url.host(), Protocol::Http1).await.map_err(unreachable)
}

fn unreachable(error: impl Display) -> Failure {
    (Failed::Unreachable, error.to_string())
}

const MAX_SIZE: usize = 16 << 20;
/// For each zone, server and worker.
const MAX_IDLE: usize = 128;
const IDLE_FOR: Duration = Duration::from_secs(30);
const IDLE_FOR_UNSAFE: Duration = Duration::from_secs(1);
