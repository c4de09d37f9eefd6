//! A connection to a server of nginx.conf's `stream` block.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use phasegate_config::NginxFile;
use phasegate_module::host::{Attempt, Destination, Exchange, Link};
use phasegate_net::{Deadline, Fault, Wire, unix_time};
use phasegate_nginx_server::{Nginx, Relayed, Totals, Visit};
use phasegate_upstream::TcpLease;
use tokio::time::Instant;

use super::{Refusal, hello, record::Record};
use crate::{request::fair_share::take_place, worker::Worker};

/// What the server's own access logs need when the connection has ended.
pub(super) struct Session {
    file: Arc<NginxFile>,
    nginx: Nginx,
    exchange: Exchange,
    visit: Visit,
}

pub(super) async fn connect(
    worker: &Worker,
    deadline: &mut Deadline,
    client: &mut Wire,
    link: &Arc<Link>,
    hello_by: Instant,
    record: &mut Record<'_>,
) -> Result<(TcpLease, Duration), Refusal> {
    let settings = worker.settings();
    let config = settings.nginx.as_ref().ok_or(Refusal::NoZone)?;
    let conf = config.conf();
    let address =
        config.address_of(link).filter(|&at| conf.addresses[at].is_stream).ok_or(Refusal::NoZone)?;
    let at = conf.addresses[address].default_server;
    let server = &conf.streams[at];
    record.zone = Some(conf.lines[server.line].0.to_string().into());
    take_place(worker, deadline, record.client_ip, None)?;
    if server.scope().reads_hello {
        // Whatever is not TLS has no name, and passes too.
        record.host = deadline
            .limit(hello_by, hello::server_name(client))
            .await
            .ok_or(hello::NoHello::Late)?
            .unwrap_or_default();
    }

    let mut exchange = Exchange {
        link: Some(link.clone()),
        host: record.host.clone(),
        now: unix_time(),
        ..Exchange::default()
    };
    exchange.draft.get_mut().address = address;
    let nginx = Nginx::stream(conf.clone(), at);
    let client_ip = nginx.vouched_client(&exchange);
    record.client_ip = client_ip.unwrap_or(record.client_ip);
    let (visit, routed) = nginx.route_connection(&exchange);
    let began = Instant::now();
    let leasing = async {
        let upstream = match routed.map_err(Refusal::Module)? {
            Destination::Named(name) => settings.upstreams.get(&name).cloned().ok_or(Fault::NoAddress)?,
            Destination::Chosen(chosen) => worker.chosen.get(&chosen, &settings).await?,
        };
        let tcp = upstream.tcp.as_ref().ok_or(Refusal::NoZone)?;
        let from: Option<SocketAddr> =
            link.proxied.filter(|_| client_ip.is_some()).map(|[from, _]| from).or(link.remote);
        let ends = from.zip(link.local).map(Into::into);
        Ok((tcp.lease(&upstream, worker.index, &exchange, ends, &mut record.server).await?, tcp.idle_timeout))
    };
    let leased: Result<_, Refusal> = leasing.await;
    if !server.scope().logs.is_empty() {
        let attempt = |server: &Arc<phasegate_upstream::Member>| Attempt {
            server: server.endpoint.label.clone(),
            is_retry: false,
            began: Duration::ZERO,
            connected: leased.is_ok().then(|| began.elapsed()),
            answered: None,
            has_head: false,
            status: 0,
        };
        exchange.draft.get_mut().attempts.extend(record.server.as_ref().map(attempt));
        record.session = Some(Box::new(Session { file: config.file.clone(), nginx, exchange, visit }));
    }
    leased
}

impl Session {
    pub(super) fn log(&self, worker: &Worker, status: u16, totals: Totals) {
        let Some(files) = self.file.logs.get() else { return };
        let write = &mut |file: usize, line: &[u8]| worker.shared.access_log.write_to(&files[file], line);
        self.nginx.log_connection(&self.exchange, &self.visit, Relayed { status }, totals, write);
    }
}
