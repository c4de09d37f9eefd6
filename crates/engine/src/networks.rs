//! `server.trusted_proxies`, `server.fetch_deny` and `tenants.networks`, which mean the same in every host.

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
#[derive(Deserialize)]
#[serde(from = "Vec<Network>")]
pub struct FetchDeny(Vec<Network>);

impl From<Vec<Network>> for FetchDeny {
    /// Denying one more network must not open the default ones. Only an empty list does that.
    fn from(mut networks: Vec<Network>) -> Self {
        if !networks.is_empty() {
            networks.extend(Self::default().0);
        }
        Self(networks)
    }
}

impl Default for FetchDeny {
    /// Where clouds serve a machine its credentials.
    fn default() -> Self {
        let blocks = ["169.254.0.0/16", "fe80::/10", "fd00:ec2::254/128", "100.100.100.200/32"];
        Self(blocks.iter().filter_map(|block| block.parse().ok().map(Network)).collect())
    }
}

impl FetchDeny {
    /// Whether a fetch may connect to `address`.
    pub fn allows(&self, address: IpAddr) -> bool {
        let address = destination(address);
        !self.0.iter().any(|Network(denied)| denied.contains(&address))
    }
}

/// The private networks that tenants may reach.
#[derive(Default, Deserialize)]
pub struct TenantNetworks(Vec<Network>);

impl TenantNetworks {
    /// Whether `address` is public, or in one of them.
    pub fn allows(&self, address: IpAddr) -> bool {
        let address = destination(address);
        is_public(address) || self.0.iter().any(|Network(granted)| granted.contains(&address))
    }
}

/// Where a connection to `address` ends up. An IPv4-mapped address is IPv4, and the unspecified one is loopback.
pub fn destination(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}

/// Whether `address` leads to the Internet, and not to a machine or network of the operator's (RFC 6890).
pub(crate) fn is_public(address: IpAddr) -> bool {
    let embedded = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
    match address {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224..=255, ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0, _]
                | [198, 18..=19, ..]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 deliver to the IPv4 address inside.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => is_public(embedded(high, low)),
            // Teredo is a tunnel to IPv4 too.
            [0x2001, 0, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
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

    /// It opens no socket.
    #[test]
    fn a_tenant_reaches_only_public_addresses_by_default() {
        let allows = |address: &str| TenantNetworks::default().allows(address.parse().unwrap());
        let private = "0.0.0.0 0.1.2.3 10.255.255.255 100.64.0.0 100.127.255.255 127.8.0.1 169.254.0.1 172.16.0.0 \
                       172.31.255.255 192.0.0.8 192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 \
                       ::ffff:10.0.0.1 ::ffff:0.0.0.0 fc00::1 fd12::1 fe80::1 fec0::1 ff02::1 64:ff9b::10.0.0.1 \
                       64:ff9b:1::1 2002:7f00:1:: 2001::1";
        for address in private.split(' ') {
            assert!(!allows(address), "{address}");
        }
        let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 192.169.0.0 \
                      ::ffff:192.0.2.1 64:ff9b::192.0.2.1 2002:c000:201:: 2001:db8::1";
        for address in public.split(' ') {
            assert!(allows(address), "{address}");
        }
    }

    #[test]
    fn a_granted_network_opens_itself_in_any_spelling_and_nothing_else() {
        let networks = TenantNetworks(vec!["10.8.0.0/16".to_owned().try_into().unwrap()]);
        let allowed = ["10.8.0.1", "::ffff:10.8.0.1", "10.9.0.1", "127.0.0.1"];
        assert_eq!(allowed.map(|it| networks.allows(it.parse().unwrap())), [true, true, false, false]);
    }

    /// It opens no socket.
    #[test]
    fn a_deny_list_adds_to_the_default_unless_it_is_empty() {
        let link_local = "fe80::1".parse().unwrap();
        let own = "10.0.0.0/8".to_owned().try_into().unwrap();
        assert!(!FetchDeny::from(vec![own]).allows(link_local));
        assert!(FetchDeny::from(Vec::new()).allows(link_local));
    }

    #[test]
    fn denying_loopback_covers_its_other_spellings() {
        let deny = FetchDeny(vec!["::ffff:127.0.0.0/104".to_owned().try_into().unwrap()]);
        for denied in ["127.0.0.1", "::ffff:127.0.0.2", "0.0.0.0"] {
            assert!(!deny.allows(denied.parse().unwrap()), "{denied}");
        }
    }
}
