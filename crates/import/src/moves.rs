//! Which of NGINX's addresses Phasegate takes over, and where NGINX listens for each from then on.

use std::net::SocketAddr;

use phasegate_nginx_conf::{Conf, ListenAddress};

use crate::{Error, Options};

pub(crate) struct Moves {
    /// For each of [`Conf::addresses`].
    pub(crate) fates: Vec<Fate>,
    /// Empty if Phasegate listens where NGINX did. Otherwise the positions of some addresses, each with ours.
    pub(crate) listeners: Vec<(usize, String)>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Fate {
    Stays,
    /// Phasegate has it, and NGINX no longer listens for it.
    Taken,
    /// Phasegate has it, and NGINX moves to this address.
    Behind(String),
}

impl Moves {
    pub(crate) fn plan(conf: &Conf, options: &Options) -> Result<Self, Error> {
        if conf.addresses.is_empty() {
            return Err(Error::Unfit("the config has no server that Phasegate can run"));
        }
        let mut moves = Self { fates: vec![Fate::Taken; conf.addresses.len()], listeners: Vec::new() };
        if options.listen.is_some() || options.listen_tls.is_some() {
            moves.take_some(conf, options)?;
        }
        let is_asked = options.legacy.is_some() || options.legacy_tls.is_some() || options.copy.is_some();
        if is_asked || conf.unsupported().next().is_some() {
            moves.move_nginx(conf, options)?;
        }
        Ok(moves)
    }

    pub(crate) fn has_legacy(&self) -> bool {
        self.fates.iter().any(|fate| matches!(fate, Fate::Behind(_)))
    }

    fn take_some(&mut self, conf: &Conf, options: &Options) -> Result<(), Error> {
        self.fates.fill(Fate::Stays);
        for (ours, has_tls) in [(&options.listen, false), (&options.listen_tls, true)] {
            let Some(ours) = ours.as_deref().map(str::trim) else { continue };
            if !is_address(ours) {
                return Err(Error::Address(ours.into()));
            }
            match main_address(conf, has_tls) {
                Some(at) => self.listeners.push((at, ours.into())),
                None if has_tls => {
                    return Err(Error::Unfit("no server listens with TLS; leave out --listen-tls"));
                }
                None if options.listen_tls.is_none() && !options.streams => {
                    return Err(Error::Unfit("no server listens for plain HTTP; leave out --listen"));
                }
                None => {}
            }
        }
        let streams = conf
            .addresses
            .iter()
            .enumerate()
            .filter(|(at, it)| it.is_stream && it.bound_by == *at && options.streams);
        self.listeners
            .extend(streams.map(|(at, address)| (at, address.socket.to_string().replace(" (UDP)", ""))));
        for (at, address) in conf.addresses.iter().enumerate() {
            // One listener stands for all addresses of its port, such as `[::]:80` beside `80`.
            let stands_for_it = |(own, _): &(usize, String)| {
                let own_address = &conf.addresses[*own];
                let is_alike = own_address.socket.is_udp() == address.socket.is_udp();
                *own == at || (is_alike && port(address).is_some_and(|it| port(own_address) == Some(it)))
            };
            if self.listeners.iter().any(stands_for_it) {
                self.fates[at] = Fate::Taken;
            }
        }
        Ok(())
    }

    fn move_nginx(&mut self, conf: &Conf, options: &Options) -> Result<(), Error> {
        let [plain, tls] = [&options.legacy, &options.legacy_tls]
            .map(|given| given.as_deref().map(legacy_address).transpose());
        let mut given = [plain?, tls?];
        if given[1].as_ref().is_some_and(|address| address.starts_with("unix:")) {
            return Err(Error::Unfit("--legacy-tls needs a host and a port"));
        }
        let first = given.iter().flatten().find_map(|address| address.parse().ok());
        let first: SocketAddr = first.unwrap_or(FIRST_LEGACY.into());
        let mut used: Vec<u16> = conf.addresses.iter().filter_map(port).collect();
        used.extend(
            given.iter().flatten().filter_map(|address| Some(address.parse::<SocketAddr>().ok()?.port())),
        );
        let mut free = (first.port()..=u16::MAX).chain(FIRST_LEGACY.1..).filter(|port| !used.contains(port));

        let mains = [false, true].map(|has_tls| main_address(conf, has_tls));
        for (at, address) in conf.addresses.iter().enumerate() {
            let is_reached = self.listeners.is_empty()
                || self.listeners.iter().any(|(own, _)| *own == address.bound_by || *own == at);
            if is_reached && !address.is_stream {
                let own = given[usize::from(address.has_tls)].take_if(|_| mains.contains(&Some(at)));
                let next = || SocketAddr::new(first.ip(), free.next().unwrap_or_default()).to_string();
                self.fates[at] = Fate::Behind(own.unwrap_or_else(next));
            }
        }
        Ok(())
    }
}

/// The one on port 80 or 443, or else the first of its kind.
pub(crate) fn main_address(conf: &Conf, has_tls: bool) -> Option<usize> {
    let of_kind = conf.addresses.iter().enumerate().filter(|(at, it)| {
        !it.is_stream && !it.socket.is_udp() && it.has_tls == has_tls && it.bound_by == *at
    });
    of_kind.min_by_key(|(_, address)| !has_usual_port(address)).map(|(at, _)| at)
}

pub(crate) fn has_usual_port(address: &ListenAddress) -> bool {
    port(address) == Some(if address.has_tls { 443 } else { 80 })
}

fn port(address: &ListenAddress) -> Option<u16> {
    address.socket.on_ip().map(|socket| socket.port())
}

/// The address as both configs will have it.
fn legacy_address(written: &str) -> Result<String, Error> {
    let bare =
        written.trim().trim_start_matches("http://").trim_start_matches("https://").trim_end_matches('/');
    let address = match bare.trim_start_matches("localhost") {
        port if port.starts_with(':') => format!("127.0.0.1{port}"),
        _ => bare.into(),
    };
    let is_named = address.rsplit_once(':').is_some_and(|(host, port)| {
        port.parse::<u16>().is_ok()
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    });
    if is_named || is_address(&address) { Ok(address) } else { Err(Error::Address(written.into())) }
}

fn is_address(text: &str) -> bool {
    let port = text.trim_start_matches("localhost").strip_prefix(':');
    text.parse::<SocketAddr>().is_ok()
        || port.is_some_and(|port| port.parse::<u16>().is_ok())
        || text.strip_prefix("unix:").is_some_and(|path| !path.is_empty() && !path.contains(char::is_control))
}

const FIRST_LEGACY: ([u8; 4], u16) = ([127, 0, 0, 1], 18080);
