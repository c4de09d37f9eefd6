//! A connection of a listener that relays bytes: find its zone, run the zone's `protect` phases, connect, relay.
//!
//! The deciding is done by two plain functions, [`route`] and [`Run::screen_connection`]. A flow on `udp` is decided by the same.

mod nginx;
mod record;
mod relay;
pub(crate) mod udp;

use std::{net::SocketAddr, ops::ControlFlow, sync::Arc};

use crate::request::fair_share::take_place;
use phasegate_config::{Config, Site, TcpRoute};
use phasegate_engine::{Run, Zone};
use phasegate_module::host::Reply;
use phasegate_net::{Deadline, Fault, Wire, unix_time};
use phasegate_peer::hello;
use phasegate_telemetry::TcpOutcome;
use phasegate_upstream::Upstream;
use record::Record;
use relay::Sides;
use tokio::time::Instant;

use crate::{peer::Peer, worker::Worker};

/// Why a connection was not relayed.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Hello(#[from] hello::NoHello),
    #[error("no TCP zone takes it")]
    NoZone,
    #[error("its zone has no good config")]
    BrokenZone,
    #[error("a module refused it")]
    Module(u16),
    #[error(transparent)]
    Upstream(#[from] Fault),
}

impl Refusal {
    fn outcome(&self) -> TcpOutcome {
        match self {
            Self::Hello(_) => TcpOutcome::BadHello,
            Self::NoZone | Self::BrokenZone => TcpOutcome::NoZone,
            Self::Module(_) => TcpOutcome::Refused,
            Self::Upstream(_) => TcpOutcome::UpstreamFailed,
        }
    }
}

/// Serves a connection of the listener with this name, to its end.
pub async fn serve(
    worker: &Worker,
    deadline: &mut Deadline,
    client: Wire,
    peer: &Peer,
    listener: &str,
    hello_by: Instant,
) {
    let mut record = Record::begin(worker, peer, listener);
    // Boxed, so that a connection that lasts for days holds neither the room for this nor the config that it saw.
    let opened = match &peer.link {
        Some(link) => Box::pin(nginx::connect(worker, deadline, client, link, hello_by, &mut record)).await,
        None => Box::pin(connect(worker, deadline, client, peer, hello_by, &mut record)).await.map(Some),
    };
    match opened {
        Ok(opened) => {
            worker.metrics().tcp.count(TcpOutcome::Relayed);
            let count = |received, sent| record.add_bytes(worker, received, sent);
            let relayed = match opened {
                Some(mut both) => relay::relay(&mut both, deadline, count).await,
                None => Ok(()),
            };
            record.finish(worker, Ok(relayed));
        }
        Err(refusal) => {
            worker.metrics().tcp.count(refusal.outcome());
            record.finish(worker, Err(refusal));
        }
    }
}

/// The zone for a connection whose SNI is `server_name`: in normal form, and empty if there is none.
/// It is never one that serves HTTP, whose rules the bytes would pass by.
pub fn route(config: &Config, listener: &TcpRoute, server_name: &str) -> Result<Arc<Zone>, Refusal> {
    match config.hosts.find_for_handshake(server_name).filter(|_| listener.reads_sni) {
        Some(Site::Tcp(zone)) => Ok(zone.clone()),
        Some(Site::Broken(_)) => Err(Refusal::BrokenZone),
        _ => {
            let named = listener.zone.as_ref().and_then(|name| config.tcp_zones.get(name.as_str()));
            named.cloned().ok_or(Refusal::NoZone)
        }
    }
}

async fn connect(
    worker: &Worker,
    deadline: &mut Deadline,
    mut client: Wire,
    peer: &Peer,
    hello_by: Instant,
    record: &mut Record<'_>,
) -> Result<Sides, Refusal> {
    let reads_sni = worker
        .settings()
        .listener(record.listener)
        .and_then(|it| it.tcp.as_ref())
        .is_some_and(|it| it.reads_sni);
    if reads_sni {
        let name = deadline.limit(hello_by, hello::server_name(&mut client)).await;
        record.host = name.unwrap_or(Err(hello::NoHello::Late))?;
    }
    let mut run = Run::default();
    let upstream = screen(worker, deadline, &mut run, record).await?;
    let tcp = upstream.tcp.as_ref().filter(|tcp| !tcp.is_udp).ok_or(Refusal::NoZone)?;
    let ends = peer.address.map(|address| {
        let from = SocketAddr::new(address, peer.port);
        [from, peer.local.unwrap_or((Peer::NO_ADDRESS, 0).into())]
    });
    let mut tried = Vec::new();
    let lease = tcp.lease(&upstream, worker.index, &run.exchange, ends, &mut tried).await;
    record.server = tried.pop();
    Ok(Sides {
        client,
        upstream: lease?,
        idle_timeout: tcp.idle_timeout,
        rates: [0; 2],
        outlasts_one_side: true,
    })
}

/// Finds the zone and runs its phases, under one config. Gives the upstream if they let the connection pass.
async fn screen(
    worker: &Worker,
    deadline: &Deadline,
    run: &mut Run,
    record: &mut Record<'_>,
) -> Result<Arc<Upstream>, Refusal> {
    let config = worker.shared.config.load_full();
    let listener = config.settings.listener(record.listener).and_then(|listener| listener.tcp.as_ref());
    let zone = route(&config, listener.ok_or(Refusal::NoZone)?, &record.host)?;
    record.zone = Some(zone.name.clone());
    take_place(worker, deadline, record.client_ip, Some(&zone))?;

    let exchange = &mut run.exchange;
    exchange.client_ip = record.client_ip;
    exchange.now = unix_time();
    exchange.id = record.id.clone();
    exchange.host = record.host.clone();
    let verdict = loop {
        match run.screen_connection(&zone.plan) {
            ControlFlow::Break(verdict) => break verdict,
            ControlFlow::Continue((module, count)) if count.is_in_flight() => {
                let counted = run.count_in_flight(&worker.shared.counters, &zone.name, module, &count);
                run.reply(&zone.plan, Reply::Counted(counted));
            }
            ControlFlow::Continue((module, count)) => {
                let counting = worker.shared.count(&config.settings, &zone.name, module, &count);
                run.reply(&zone.plan, Reply::Counted(counting.decided().await));
            }
        }
    };
    record.places = run.take_places();
    record.note_events(worker, run.events.drain(..));
    verdict.map_err(Refusal::Module)?;
    zone.upstream
        .as_ref()
        .and_then(|name| config.settings.upstreams.get(name))
        .cloned()
        .ok_or(Refusal::NoZone)
}
