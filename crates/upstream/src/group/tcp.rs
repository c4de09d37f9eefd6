//! Connections to an upstream that takes bytes and no requests. None is pooled: each belongs to one client.

use std::{
    future::poll_fn,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use phasegate_module::host::Exchange;
use phasegate_net::{Fault, Stream, Wire};
use proxy_header::{ProxiedAddress, ProxyHeader};
use serde::Deserialize;
use tokio::time::timeout;

use super::{Upstream, lease::Load, members::Member};
use crate::address::{Address, FirstWord};

/// What only an upstream of bytes has: on TCP, or on UDP.
pub struct TcpUpstream {
    /// The header that each connection begins with.
    pub proxy_protocol: Option<ProxyVersion>,
    /// Without a byte moving in either direction.
    pub idle_timeout: Duration,
    pub is_udp: bool,
    /// How many datagrams answer each of a client's. A flow ends once all have come.
    pub responses: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProxyVersion {
    V1,
    V2,
}

/// A client's own connection to a server. It counts as load until it is dropped.
pub struct TcpLease {
    pub wire: Wire,
    _load: Option<Load>,
}

impl TcpUpstream {
    /// Connects to one server of `upstream` after another; `tried` is left with all of them. No byte of
    /// the client's has been sent by then, so trying again is always safe.
    pub async fn lease(
        &self,
        upstream: &Upstream,
        worker: usize,
        exchange: &Exchange,
        ends: Option<[SocketAddr; 2]>,
        tried: &mut Vec<Arc<Member>>,
    ) -> Result<TcpLease, Fault> {
        upstream.count_request(worker);
        loop {
            let member =
                &upstream.choose(worker, exchange, tried).ok_or_else(|| upstream.lack_of_members())?;
            tried.push(member.clone());
            let _load = Load::on(upstream, member);
            let fault =
                match timeout(upstream.connect_timeout, self.connect_to_member(upstream, member, ends)).await
                {
                    Ok(Ok(wire)) => {
                        member.succeeded();
                        return Ok(TcpLease { wire, _load });
                    }
                    Ok(Err(error)) => Fault::Connect(error),
                    Err(_) => Fault::ConnectTimeout,
                };
            if !fault.blames_server() {
                return Err(fault);
            }
            upstream.record_failure(member);
            if !upstream.try_another(worker, tried, &fault) {
                return Err(fault);
            }
        }
    }

    /// TLS begins after the PROXY header.
    async fn connect_to_member(
        &self,
        upstream: &Upstream,
        member: &Member,
        ends: Option<[SocketAddr; 2]>,
    ) -> io::Result<Wire> {
        let wire = self.connect(upstream, &member.endpoint.address, ends).await?;
        let Some(tls) = upstream.tls.as_ref().filter(|_| member.server.url.is_secure()) else {
            return Ok(wire);
        };
        let stream = Box::pin(tls.connect(wire, member.server.url.host(), None)).await?;
        Ok(Wire::new(Stream::Tls(Box::new(stream.into()))))
    }

    /// `ends` are the client's address and the one that it connected to. Without them, the PROXY header says
    /// that we speak for ourselves.
    pub(crate) async fn connect(
        &self,
        upstream: &Upstream,
        address: &Address,
        ends: Option<[SocketAddr; 2]>,
    ) -> io::Result<Wire> {
        let mut wire = address.connect_from(upstream.sources.as_ref(), FirstWord::Unknown).await?;
        if let Some(version) = self.proxy_protocol {
            write_proxy_header(version, ends, wire.output())?;
            poll_fn(|cx| wire.poll_send(cx)).await?;
        }
        Ok(wire)
    }
}

fn write_proxy_header(
    version: ProxyVersion,
    ends: Option<[SocketAddr; 2]>,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let header = ends.map(in_one_family).map_or_else(ProxyHeader::with_local, |[from, to]| {
        ProxyHeader::with_address(ProxiedAddress::stream(from, to))
    });
    let written = match version {
        ProxyVersion::V1 => header.encode_v1(out),
        ProxyVersion::V2 => header.encode_v2(out),
    };
    written.map_err(io::Error::other)
}

/// The protocol has one family for both addresses. That is IPv4 if both have such a form.
fn in_one_family(ends: [SocketAddr; 2]) -> [SocketAddr; 2] {
    let is_v4 = ends.iter().all(|end| end.ip().to_canonical().is_ipv4());
    ends.map(|end| match end.ip().to_canonical() {
        IpAddr::V4(ip) if !is_v4 => (ip.to_ipv6_mapped(), end.port()).into(),
        ip => (ip, end.port()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_has_both_addresses_in_one_family() {
        let header = |ends: Option<[&str; 2]>| {
            let mut out = Vec::new();
            write_proxy_header(
                ProxyVersion::V1,
                ends.map(|ends| ends.map(|end| end.parse().unwrap())),
                &mut out,
            )
            .unwrap();
            String::from_utf8(out).unwrap()
        };
        assert_eq!(
            header(Some(["192.0.2.1:5", "[::ffff:192.0.2.2]:6"])),
            "PROXY TCP4 192.0.2.1 192.0.2.2 5 6\r\n"
        );
        assert_eq!(header(Some(["192.0.2.1:5", "[::1]:6"])), "PROXY TCP6 ::ffff:192.0.2.1 ::1 5 6\r\n");
        assert_eq!(header(None), "PROXY UNKNOWN\r\n");
    }
}
