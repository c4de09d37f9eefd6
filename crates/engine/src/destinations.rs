//! A zone's `connect`: where its clients may open tunnels to.

use std::{net::IpAddr, ops::RangeInclusive};

use serde::Deserialize;

use crate::{
    HostPattern,
    networks::{Network, destination, is_public},
};

/// The hosts and networks, each with its ports.
#[derive(Deserialize)]
#[serde(try_from = "Vec<Destination>")]
pub struct Destinations(Vec<Destination>);

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Destination {
    place: Place,
    ports: RangeInclusive<u16>,
}

enum Place {
    Hosts(HostPattern),
    Network(Network),
}

impl Destinations {
    /// Whether a client may ask for `host`, which is in normal form and without brackets.
    pub fn has_host(&self, host: &str, port: u16) -> bool {
        self.places(port).any(|place| match place {
            Place::Hosts(HostPattern::Any) => true,
            Place::Hosts(HostPattern::Exact(name)) => **name == *host,
            Place::Hosts(HostPattern::Below(name)) => {
                host.strip_suffix(&**name).is_some_and(|start| start.ends_with('.'))
            }
            Place::Network(_) => host.parse().is_ok_and(|address| place.has_address(address)),
        })
    }

    /// Whether an allowed host may lead to `address`. Whoever owns a name can point it anywhere, so a private address must be listed itself.
    pub fn has_address(&self, address: IpAddr, port: u16) -> bool {
        is_public(destination(address)) || self.places(port).any(|place| place.has_address(address))
    }

    fn places(&self, port: u16) -> impl Iterator<Item = &Place> {
        self.0.iter().filter(move |it| it.ports.contains(&port)).map(|it| &it.place)
    }
}

impl Place {
    fn has_address(&self, address: IpAddr) -> bool {
        matches!(self, Self::Network(Network(network)) if network.contains(&destination(address)))
    }
}

impl TryFrom<Vec<Destination>> for Destinations {
    type Error = String;

    fn try_from(list: Vec<Destination>) -> Result<Self, String> {
        match list.len() {
            1..=MAX_DESTINATIONS => Ok(Self(list)),
            _ => Err(format!("list from 1 to {MAX_DESTINATIONS} destinations")),
        }
    }
}

impl TryFrom<String> for Destination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let wrong = || {
            format!(
                r#"{text:?} is not a destination with its port, such as "*.partner.example:443", "10.0.0.0/8:22" or "[::1]:8000-8999""#
            )
        };
        let (place, ports) = text.trim().rsplit_once(':').ok_or_else(wrong)?;
        let (first, last) =
            if ports == "*" { ("1", "65535") } else { ports.split_once('-').unwrap_or((ports, ports)) };
        let ports = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
        let ports = ports.filter(|ports| !ports.is_empty() && !ports.contains(&0)).ok_or_else(wrong)?;
        let place = match Network::try_from(place.replace(['[', ']'], "")) {
            _ if place.contains(':') && !place.starts_with('[') => return Err(wrong()),
            Ok(network) => Place::Network(network),
            Err(_) => Place::Hosts(place.parse().map_err(|_| wrong())?),
        };
        Ok(Self { place, ports })
    }
}

const MAX_DESTINATIONS: usize = 1000;

#[cfg(test)]
mod tests {
    use super::*;

    fn list(written: &str) -> Destinations {
        Destinations(written.split(' ').map(|it| it.to_owned().try_into().unwrap()).collect())
    }

    #[test]
    fn a_host_needs_its_port_and_a_whole_label() {
        let list = list("*.Partner.example:443 git.example:20-22 10.0.0.0/8:*");
        let asked =
            [("a.b.partner.example", 443), ("git.example", 22), ("10.1.2.3", 9), ("::ffff:10.0.0.1", 9)];
        assert!(asked.iter().all(|(host, port)| list.has_host(host, *port)));
        let asked = [
            ("partner.example", 443),
            ("apartner.example", 443),
            ("a.partner.example", 80),
            ("git.example", 23),
            ("11.0.0.1", 9),
        ];
        assert!(!asked.iter().any(|(host, port)| list.has_host(host, *port)));
    }

    /// It opens no socket.
    #[test]
    fn no_name_opens_a_private_address() {
        let list = list("*:* [fd00::/8]:22");
        let has = |address: &str, port| list.has_address(address.parse().unwrap(), port);
        assert_eq!([has("192.0.2.1", 1), has("fd00::1", 22)], [true; 2]);
        assert_eq!(
            [has("fd00::1", 23), has("127.0.0.1", 22), has("0.0.0.0", 22), has("::ffff:10.0.0.1", 22)],
            [false; 4]
        );
    }
}
