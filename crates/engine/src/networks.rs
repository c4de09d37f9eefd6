//! `server.trusted_proxies` and `server.fetch_deny`, which mean the same in every host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::Deserialize;

/// The peers whose word on a client's address is taken.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct TrustedProxies(Vec<Peers>);

/// `None` stands for Unix sockets.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Peers(Option<Network>);

impl TryFrom<String> for Peers {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        (!text.eq_ignore_ascii_case("unix")).then(|| text.try_into()).transpose().map(Self)
    }
}

impl TrustedProxies {
    /// Whether nobody is trusted.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` is a peer on a Unix socket.
    #[inline]
    pub fn contains(&self, peer: Option<IpAddr>) -> bool {
        self.0.iter().any(|Peers(network)| match (network, peer) {
            (Some(Network(network)), Some(address)) => network.contains(&address),
            (network, peer) => network.is_none() && peer.is_none(),
        })
    }
}

/// The addresses that modules may not fetch from.
#[derive(Deserialize, Hash)]
pub struct FetchDeny(Vec<Network>);

impl Default for FetchDeny {
    /// Where clouds serve a machine its credentials.
    fn default() -> Self {
        let blocks = ["169.254.0.0/16", "fe80::/10", "fd00:ec2::254/128", "100.100.100.200/32"];
        Self(blocks.iter().filter_map(|block| block.parse().ok().map(Network)).collect())
    }
}

impl FetchDeny {
    /// Connecting to the unspecified address reaches loopback, so it counts as that.
    pub fn allows(&self, address: IpAddr) -> bool {
        let address = match address.to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        !self.0.iter().any(|Network(denied)| denied.contains(&address))
    }
}

/// An address or a CIDR block.
#[derive(Clone, Copy, Debug, Deserialize, Hash)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network: IpNet =
            (text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from)))
                .map_err(|_| format!(r#"{text:?} is not an address or a block such as "10.0.0.0/8""#))?;
        // Addresses are compared in their IPv4 form, so a block of mapped ones must take that form too.
        let plain = network.addr().to_canonical();
        let length = network.prefix_len().checked_sub(96).filter(|_| plain != network.addr());
        Ok(Self(length.and_then(|length| IpNet::new(plain, length).ok()).unwrap_or(network)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It opens no socket.
    #[test]
    fn metadata_services_are_denied_by_default() {
        let allows = |address: &str| FetchDeny::default().allows(address.parse().unwrap());
        for denied in ["169.254.0.0", "::ffff:169.254.1.1", "febf::1", "fd00:ec2::254", "100.100.100.200"] {
            assert!(!allows(denied), "{denied}");
        }
        for allowed in ["169.255.0.0", "127.0.0.1", "10.0.0.1", "::1", "100.100.100.201"] {
            assert!(allows(allowed), "{allowed}");
        }
    }

    #[test]
    fn denying_loopback_covers_its_other_spellings() {
        let deny = FetchDeny(vec!["::ffff:127.0.0.0/104".to_owned().try_into().unwrap()]);
        for denied in ["127.0.0.1", "::ffff:127.0.0.2", "0.0.0.0"] {
            assert!(!deny.allows(denied.parse().unwrap()), "{denied}");
        }
    }
}
