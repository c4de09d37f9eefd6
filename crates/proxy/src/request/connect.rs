//! Opens the tunnel that a `CONNECT` asks for, once the zone's phases have let it pass.

use std::{
    io,
    net::SocketAddr,
    task::{Context, Poll},
    time::Duration,
};

use phasegate_config::reach;
use phasegate_http_head::{Headers, Known, Length, RequestHead, ResponseHead};
use phasegate_http1::Framing;
use phasegate_net::{Broken, Fault, Http1Bodies, Piece, Sink, Source, UpstreamSide, Wire, dial};
use phasegate_upstream::Address;
use tokio::time::Instant;

use super::{
    Request,
    content::{Body, Content},
};

pub(crate) fn port_of(head: &RequestHead) -> Option<u16> {
    let (_, port) = str::from_utf8(head.headers.first(Known::Host)?).ok()?.rsplit_once(':')?;
    port.parse().ok().filter(|&port| port > 0)
}

impl Request<'_> {
    pub(super) async fn open_tunnel(&mut self) -> Result<Content, Fault> {
        let (settings, exchange) = (self.settings, &self.run.exchange);
        let (host, port) = (exchange.host.trim_matches(['[', ']']), port_of(&exchange.request).unwrap_or(0));
        let listed =
            self.zone.and_then(|zone| zone.connect.as_ref()).filter(|listed| listed.has_host(host, port));
        let listed = listed.ok_or_else(|| {
            Fault::Destination(format!("port {port} of this host is not in the zone's connect").into())
        })?;
        let tenant = self.zone.filter(|zone| zone.is_tenant).map(|zone| &*zone.name);
        let check = |address: SocketAddr| match listed.has_address(address.ip(), port) {
            true => reach::check_tunnel(tenant, address, settings),
            false => Err(format!(r#"it is at a private address; to allow that, add "{address}" to connect"#)),
        };
        let connecting = async {
            let (mut allowed, mut refusal) = (Vec::new(), String::new());
            for address in dial::resolve(host, port).await.map_err(Fault::Connect)? {
                check(address).map_or_else(|why| refusal = why, |()| allowed.push(Address::Tcp(address)));
            }
            if allowed.is_empty() {
                return Err(Fault::Destination(refusal.into()));
            }
            Address::connect_to_any(&allowed, None).await.map_err(Fault::Connect)
        };
        let connected = self.relay.deadline.limit(Instant::now() + CONNECT_TIMEOUT, connecting).await;
        let wire = connected.ok_or_else(|| self.relay.timed_out(Fault::ConnectTimeout))??;

        self.run.exchange.response.reset(101);
        self.run.upstream_answered(self.plan);
        let bodies = Http1Bodies::new(Framing::UntilClose, Framing::UntilClose, settings.limits.http1());
        Ok(Content { body: Body::Tunnel(Box::new(Destination { wire, bodies })), length: Length::Unknown })
    }
}

/// The far end of a tunnel.
pub(crate) struct Destination {
    wire: Wire,
    bodies: Http1Bodies,
}

impl UpstreamSide for Destination {
    fn poll_head(&mut self, _: &mut Context<'_>, _: &mut ResponseHead) -> Poll<Result<Length, Broken>> {
        Poll::Ready(Err(io::Error::other("a tunnel has no head").into()))
    }
}

impl Source for Destination {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        self.bodies.poll_piece(&mut self.wire, cx)
    }

    fn limit_pieces(&mut self, most: usize) {
        self.bodies.limit_pieces(most);
    }
}

impl Sink for Destination {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.bodies.send_data(&mut self.wire, data)
    }

    fn send_end(&mut self, _: Option<&Headers>) -> Result<(), Broken> {
        self.bodies.send_end(&mut self.wire, None)
    }

    fn backlog(&self) -> usize {
        self.wire.backlog()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.bodies.poll_flush(&mut self.wire, cx)
    }
}

/// For looking the name up and connecting.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
