//! `source_addresses`: each address of ours has a whole range of ports for each server.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use phasegate_module::config::{ConfigError, Spanned};
use phasegate_net::{OutOfPorts, defer_port_choice};
use phasegate_telemetry::log;
use socket2::Socket;

use super::{Address, FirstWord, servers::Server};

/// The addresses that an upstream's connections come from.
pub struct SourceAddresses {
    pub(crate) addresses: Vec<IpAddr>,
    /// For IPv4 and for IPv6.
    turns: [AtomicUsize; 2],
}

impl SourceAddresses {
    pub fn of_one(address: IpAddr) -> Self {
        Self { addresses: vec![address], turns: Default::default() }
    }

    /// Checks the list, also against those of `servers` whose address is known.
    pub fn build(
        written: Option<&Spanned<Vec<Spanned<String>>>>,
        servers: &[Server],
    ) -> Result<Option<Self>, ConfigError> {
        let Some(written) = written else { return Ok(None) };
        if !(1..=MAX_SOURCES).contains(&written.len()) {
            return Err(written.error(format!("list from 1 to {MAX_SOURCES} addresses")));
        }
        let mut addresses = Vec::new();
        for text in written.iter() {
            let address = text.trim().parse().ok().map(|address: IpAddr| address.to_canonical());
            match address.filter(|address| !address.is_unspecified() && !address.is_multicast()) {
                None => return Err(text.error(r#"write one address of this machine, like "10.0.0.5""#)),
                Some(address) if addresses.contains(&address) => {
                    return Err(text.error("this address is listed twice"));
                }
                Some(address) => addresses.push(address),
            }
        }
        let sources = Self { addresses, turns: Default::default() };
        for address in servers.iter().filter_map(|server| server.url.fixed_address()) {
            if !matches!(address, Address::Tcp(to) if sources.for_family_of(to).next().is_some()) {
                return Err(written.error(format!("none of these can connect to the server {address}")));
            }
        }
        Ok(Some(sources))
    }

    /// Takes the addresses in turn, and passes over one that has no port left or is not this machine's.
    pub(crate) async fn connect(&self, to: SocketAddr, first_word: FirstWord) -> io::Result<Socket> {
        let count = self.for_family_of(to).count();
        if count == 0 {
            return Err(io::Error::other("source_addresses has no address of this server's IP version"));
        }
        let turn = self.turns[usize::from(to.is_ipv6())].fetch_add(1, Relaxed) % count;
        for source in self.for_family_of(to).cycle().skip(turn).take(count) {
            let socket = super::new_socket(to, first_word)?;
            defer_port_choice(&socket)?;
            if let Err(error) = socket.bind(&SocketAddr::new(source, 0).into()) {
                log::warn(format_args!("cannot connect from the source address {source}: {error}"));
                continue;
            }
            match super::connect(socket, to).await {
                Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {}
                outcome => return outcome,
            }
        }
        Err(io::Error::other(OutOfPorts))
    }

    fn for_family_of(&self, to: SocketAddr) -> impl Iterator<Item = IpAddr> + Clone {
        self.addresses.iter().copied().filter(move |source| source.is_ipv6() == to.is_ipv6())
    }
}

const MAX_SOURCES: usize = 256;
