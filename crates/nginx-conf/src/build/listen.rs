//! `listen`, and which socket takes the connections of each address.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    os::unix::fs::MetadataExt,
};

use super::{Builder, Outcome, Problem, invalid};
use crate::{ListenAddress, Names, Socket, syntax::Directive};

impl Builder {
    /// Adds the server at position `server` to the address that `listen` names, and returns that.
    pub(super) fn listen(&mut self, listen: &Directive, server: usize) -> Outcome<usize> {
        if listen.has(if self.is_in_stream { "quic" } else { "udp" }) {
            return invalid("`quic` is for the http block, and `udp` for stream");
        }
        if listen.has("udp") && (listen.has("ssl") || listen.has("proxy_protocol")) {
            return invalid("`udp` goes with neither `ssl` nor `proxy_protocol`");
        }
        let is_known =
            |word: &&String| FLAGS.split(' ').any(|flag| flag == word.split('=').next().unwrap_or_default());
        if let Some(word) = listen.args.iter().skip(1).find(|word| !is_known(word)) {
            return Err(Problem::Blocks(format!("{word:?} is not supported")));
        }
        let socket =
            Socket::of_listen(listen).ok_or_else(|| Problem::Invalid("this is not an address".into()))?;
        let at = self.address(socket, listen, server);
        let address = &mut self.conf.addresses[at];
        if address.is_stream != self.is_in_stream || (address.is_stream && address.default_server != server) {
            return invalid("another server has this address");
        }
        address.has_tls |= listen.has("ssl") || listen.has("quic");
        address.has_http2 |= listen.has("http2");
        address.has_proxy_protocol |= listen.has("proxy_protocol");
        address.reuses_port |= listen.has("reuseport");
        address.takes_ipv4 |= listen.has("ipv6only=off");
        if listen.has("default_server") || listen.has("default") {
            if !self.has_default.insert(at) {
                return invalid("this address already has a default server");
            }
            address.default_server = server;
        }
        Ok(at)
    }

    /// For a server without `listen`.
    pub(super) fn listen_by_default(&mut self, block: &Directive, server: usize) -> usize {
        let is_root = std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0);
        self.address(
            Socket::Tcp((Ipv4Addr::UNSPECIFIED, if is_root { 80 } else { 8000 }).into()),
            block,
            server,
        )
    }

    fn address(&mut self, socket: Socket, directive: &Directive, server: usize) -> usize {
        *self.addresses.entry(socket).or_insert_with_key(|socket| {
            let at = self.conf.addresses.len();
            self.conf.addresses.push(ListenAddress {
                socket: socket.clone(),
                bound_by: at,
                narrower: Vec::new(),
                has_tls: false,
                has_http2: false,
                has_proxy_protocol: false,
                reuses_port: false,
                takes_ipv4: false,
                is_stream: self.is_in_stream,
                default_server: server,
                names: Names::default(),
                place: directive.place.clone(),
            });
            at
        })
    }

    /// A port's wildcard takes the connections of its other addresses, which could not be bound beside it.
    pub(super) fn bind_addresses(&mut self) {
        for server in self.conf.servers.iter_mut().chain(&mut self.conf.streams) {
            server.has_tls = server.addresses.iter().any(|&at| self.conf.addresses[at].has_tls);
        }
        for at in 0..self.conf.addresses.len() {
            let socket = &self.conf.addresses[at].socket;
            let Some(own) = socket.on_ip() else { continue };
            let alike = if socket.is_udp() { Socket::Udp } else { Socket::Tcp };
            let any: IpAddr =
                if own.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            if let Some(&wildcard) =
                self.addresses.get(&alike((any, own.port()).into())).filter(|&&it| it != at)
            {
                self.conf.addresses[at].bound_by = wildcard;
                self.conf.addresses[wildcard].narrower.push((own.ip(), at));
            }
        }
    }
}

impl Socket {
    pub fn of_listen(listen: &Directive) -> Option<Self> {
        if listen.has("quic") || listen.has("udp") {
            return Self::read_tcp(listen.arg(0)).map(Self::Udp);
        }
        Self::read(listen.arg(0))
    }

    /// Reads an address as `listen` has it, such as `80`, `*:80`, `[::1]`, `localhost:8080` or `unix:PATH`, or as we print it.
    pub fn read(word: &str) -> Option<Self> {
        if let Some(address) = word.strip_suffix(" (UDP)") {
            return Self::read_tcp(address).map(Self::Udp);
        }
        word.strip_prefix("unix:")
            .map(|path| Self::Unix(path.into()))
            .or_else(|| Self::read_tcp(word).map(Self::Tcp))
    }

    fn read_tcp(word: &str) -> Option<SocketAddr> {
        let (host, port) = match word.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None if let Ok(port) = word.parse() => ("*", port),
            None => (word, 80),
        };
        match host {
            "*" | "" => Some((Ipv4Addr::UNSPECIFIED, port).into()),
            "localhost" => Some((Ipv4Addr::LOCALHOST, port).into()),
            _ => (host.trim_matches(['[', ']']), port).to_socket_addrs().ok()?.next(),
        }
    }
}

const FLAGS: &str = "default_server default ssl http2 quic udp proxy_protocol reuseport ipv6only deferred bind backlog rcvbuf sndbuf fastopen so_keepalive";
