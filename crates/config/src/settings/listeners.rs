//! The `[[listeners]]` tables.

use std::net::{Ipv4Addr, SocketAddr};

use phasegate_engine::networks::TrustedProxies;
use phasegate_module::{
    Text,
    config::{ByteSize, ConfigError, Spanned},
};
use phasegate_restart::Address;
use serde::Deserialize;

use super::tls::{TlsServer, certificates::CertificateConfig};
use crate::source::Files;

/// One entry of `[[listeners]]`, ready for connections.
pub struct Listener {
    pub name: Text,
    pub protocols: Protocols,
    pub proxy_protocol: bool,
    pub tls: Option<TlsServer>,
    /// Set if it relays bytes, and speaks no HTTP.
    pub tcp: Option<TcpRoute>,
    /// Set if it is nginx.conf's, to the position of its address there. That says the rest.
    pub nginx: Option<usize>,
}

/// What a listener asks of its TCP sockets.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Tuning {
    pub reuse_port: bool,
    pub(crate) multipath: bool,
    pub max_unsent: Option<u32>,
}

/// How a listener that relays bytes finds a connection's zone.
pub struct TcpRoute {
    /// It waits for a ClientHello, whose SNI is looked up among the hosts of TCP zones.
    pub reads_sni: bool,
    pub is_udp: bool,
    /// For the connections that no SNI leads to a zone.
    pub zone: Option<Spanned<String>>,
}

/// For the process's connections to itself.
pub static PLAIN_LISTENER: Listener = Listener {
    name: Text::from_static(""),
    protocols: Protocols { http1: true, http2: false, http3: false },
    proxy_protocol: false,
    tls: None,
    tcp: None,
    nginx: None,
};

#[derive(Clone, Copy)]
pub struct Protocols {
    pub http1: bool,
    pub http2: bool,
    pub http3: bool,
}

#[derive(Deserialize)]
pub(super) struct ListenerConfig {
    /// The address, unless given.
    name: Option<Spanned<String>>,
    address: Spanned<String>,
    #[serde(default)]
    protocol: ListenerProtocol,
    /// See [`TcpRoute::zone`].
    zone: Option<Spanned<String>>,
    certificates: Option<Spanned<Vec<CertificateConfig>>>,
    /// Whether it speaks TLS with the certificates that `[acme]` obtains.
    acme: Option<Spanned<bool>>,
    /// Whether it speaks TLS although only zones bring certificates.
    tls: Option<Spanned<bool>>,
    /// HTTP/1 and HTTP/2, unless given.
    protocols: Option<Spanned<Vec<Protocol>>>,
    /// Trusted peers must then begin with a PROXY header, and others must not.
    proxy_protocol: Option<Spanned<bool>>,
    /// A socket for each worker, among which the kernel spreads connections.
    reuse_port: Option<Spanned<bool>>,
    /// Whether it also takes Multipath TCP.
    multipath: Option<Spanned<bool>>,
    /// What the kernel may hold for a client beyond the bytes in flight. The system's setting, unless given.
    max_unsent: Option<Spanned<ByteSize>>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
enum ListenerProtocol {
    #[default]
    Http,
    Tcp,
    TlsPassthrough,
    Udp,
}

/// The name under which the admin port's socket is inherited.
pub(super) const ADMIN: &str = "admin";

impl ListenerConfig {
    /// Checks the listener, also against the sockets in `taken`, and adds its own there.
    pub(crate) fn build(
        self,
        files: &Files,
        trusted: &TrustedProxies,
        taken: &mut Vec<phasegate_restart::Listener>,
    ) -> Result<Listener, ConfigError> {
        let name = self.name.as_ref().unwrap_or(&self.address);
        if **name == ADMIN || name.is_empty() {
            return Err(name.error(format!("a listener cannot be named {:?}", **name)));
        }
        if taken.iter().any(|other| other.name == **name) {
            let is_its_address = self.name.is_none() && !self.address.trim().ends_with(":0");
            let advice =
                if is_its_address { "; if they differ in their protocol, give one a name" } else { "" };
            self.claim_sockets(name, files, &mut taken.clone())?;
            return Err(name.error(format!("two listeners are named {:?}{advice}", **name)));
        }
        self.claim_sockets(name, files, taken)?;
        let tcp = self.tcp_route()?;
        let proxy_protocol = self.proxy_protocol.as_ref().filter(|is_on| ***is_on);
        if let Some(setting) = proxy_protocol.filter(|_| !self.has_stream()) {
            return Err(setting.error("this has no use here: no PROXY header is read on UDP"));
        }
        if let Some(setting) = proxy_protocol.filter(|_| trusted.is_empty()) {
            return Err(
                setting.error("the PROXY protocol is only taken from server.trusted_proxies, which is empty")
            );
        }
        if let Some(none) = self.protocols.as_ref().filter(|protocols| protocols.is_empty()) {
            return Err(none.error(r#"list at least one of "http1", "http2" and "http3""#));
        }
        let protocols = self.protocols();
        let tls = TlsServer::new(
            self.certificates.as_ref(),
            self.acme.clone().filter(|is_on| **is_on),
            self.tls.as_ref(),
            protocols,
            files,
        )?;
        if let Some(listed) = self.protocols.as_ref().filter(|_| protocols.http3 && tls.is_none()) {
            return Err(listed.error(r#""http3" needs TLS; give the listener certificates, or acme = true"#));
        }
        Ok(Listener {
            name: name.as_str().into(),
            protocols,
            proxy_protocol: proxy_protocol.is_some(),
            tls,
            tcp,
            nginx: None,
        })
    }

    fn protocols(&self) -> Protocols {
        let speaks = |protocol| {
            self.protocols.as_ref().map_or(protocol != Protocol::Http3, |listed| listed.contains(&protocol))
        };
        Protocols {
            http1: speaks(Protocol::Http1),
            http2: speaks(Protocol::Http2),
            http3: speaks(Protocol::Http3),
        }
    }

    /// Whether it takes connections, beside any datagrams.
    fn has_stream(&self) -> bool {
        let Protocols { http1, http2, .. } = self.protocols();
        self.protocol != ListenerProtocol::Udp && (http1 || http2)
    }

    fn claim_sockets(
        &self,
        name: &str,
        files: &Files,
        taken: &mut Vec<phasegate_restart::Listener>,
    ) -> Result<(), ConfigError> {
        let has_datagrams = self.protocol == ListenerProtocol::Udp || self.protocols().http3;
        for (_, is_udp) in
            [(self.has_stream(), false), (has_datagrams, true)].into_iter().filter(|(has, _)| *has)
        {
            let address = claim_address(&self.address, is_udp, files, taken)?;
            taken.push(phasegate_restart::Listener::new(name, address));
        }
        Ok(())
    }

    /// Returns it with the listener's name.
    pub(crate) fn tuning(&self, steer_by_cpu: bool) -> Result<(String, Tuning), ConfigError> {
        let [reuse_port, multipath] =
            [&self.reuse_port, &self.multipath].map(|key| key.as_ref().filter(|is_on| ***is_on));
        if self.address.trim().starts_with("unix:") || !self.has_stream() {
            const UNUSED: &str =
                "this has no use here: it tunes TCP, and the listener is a Unix socket or on UDP";
            let unused = reuse_port.or(multipath).map(|key| key.error(UNUSED));
            unused.or(self.max_unsent.as_ref().map(|key| key.error(UNUSED))).map_or(Ok(()), Err)?;
        }
        if let Some(key) = multipath.filter(|_| reuse_port.is_some() || steer_by_cpu) {
            return Err(key.error("Multipath TCP cannot be combined with reuse_port or server.steer_by_cpu"));
        }
        let max_unsent = self.max_unsent.as_ref().map(|size| match size.0 {
            bytes @ 0x1000..=0x4000_0000 => Ok(bytes as u32),
            _ => Err(size.error("expected a size from 4KiB to 1GiB")),
        });
        let tuning = Tuning {
            reuse_port: reuse_port.is_some(),
            multipath: multipath.is_some(),
            max_unsent: max_unsent.transpose()?,
        };
        Ok((self.name.as_ref().unwrap_or(&self.address).to_string(), tuning))
    }

    fn tcp_route(&self) -> Result<Option<TcpRoute>, ConfigError> {
        const UNUSED: &str =
            "this has no use here: the listener relays bytes, and speaks neither TLS nor HTTP";
        let unused = [
            self.certificates.as_ref().map(|it| it.error(UNUSED)),
            self.acme.as_ref().filter(|is_on| ***is_on).map(|it| it.error(UNUSED)),
            self.tls.as_ref().filter(|is_on| ***is_on).map(|it| it.error(UNUSED)),
            self.protocols.as_ref().map(|it| it.error(UNUSED)),
        ];
        match (self.protocol, &self.zone, unused.into_iter().flatten().next()) {
            (ListenerProtocol::Http, None, _) => Ok(None),
            (ListenerProtocol::Http, Some(zone), _) => {
                Err(zone.error(r#"an HTTP listener serves every zone; naming one needs protocol = "tcp""#))
            }
            (_, _, Some(error)) => Err(error),
            (ListenerProtocol::Udp, None, _) => Err(self
                .address
                .error(r#"a listener with protocol = "udp" must name its zone; add zone = "NAME""#)),
            (ListenerProtocol::Tcp, None, _) => Err(self
                .address
                .error(r#"a listener with protocol = "tcp" must name its zone; add zone = "NAME""#)),
            (protocol, zone, None) => Ok(Some(TcpRoute {
                reads_sni: protocol == ListenerProtocol::TlsPassthrough,
                is_udp: protocol == ListenerProtocol::Udp,
                zone: zone.clone(),
            })),
        }
    }
}

/// Parses an address that none of `taken` has.
pub(super) fn claim_address(
    written: &Spanned<String>,
    is_udp: bool,
    files: &Files,
    taken: &[phasegate_restart::Listener],
) -> Result<Address, ConfigError> {
    let address = parse_address(written.trim(), files).ok_or_else(|| {
        let advice = r#"write it like "127.0.0.1:8080", "[::]:443", ":80" or "unix:proxy.sock""#;
        written.error(format!("{:?} is not an address to listen on; {advice}", **written))
    })?;
    let address = match address {
        Address::Tcp(address) if is_udp => Address::Udp(address),
        Address::Unix(_) if is_udp => return Err(written.error("UDP and HTTP/3 need an address with a port")),
        address => address,
    };
    match taken.iter().find(|other| other.address == address && !address.any_port()) {
        Some(other) => Err(written.error(format!("the listener {:?} already has this address", other.name))),
        None => Ok(address),
    }
}

fn parse_address(text: &str, files: &Files) -> Option<Address> {
    if let Some(path) = text.strip_prefix("unix:") {
        return (!path.is_empty()).then(|| Address::Unix(files.path(path)));
    }
    let (host, port) = text.rsplit_once(':')?;
    let ip = match &*host.to_ascii_lowercase() {
        "" if has_ipv6() => std::net::Ipv6Addr::UNSPECIFIED.into(),
        "" => Ipv4Addr::UNSPECIFIED.into(),
        "localhost" => Ipv4Addr::LOCALHOST.into(),
        _ => return text.parse().ok().map(Address::Tcp),
    };
    Some(Address::Tcp(SocketAddr::new(ip, port.parse().ok()?)))
}

fn has_ipv6() -> bool {
    socket2::Socket::new(socket2::Domain::IPV6, socket2::Type::STREAM, None).is_ok()
}

/// What a listener's clients may speak.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
enum Protocol {
    Http1,
    Http2,
    Http3,
}
