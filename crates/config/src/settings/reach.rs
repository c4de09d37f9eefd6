//! Which addresses a tenant may reach.
//!
//! A tenant writes its own URLs and can read the answers. So it gets no private network that the main file has not
//! granted, and no way round another zone's protection: not our own listeners, and not the servers of an upstream
//! that does not list it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use phasegate_engine::networks::destination;
use phasegate_upstream::{Address, Upstream};

use super::{Settings, legacy::RESERVED_PREFIX};

/// Checks an address that a zone is about to connect to on its own word. `tenant` is its name, if it is held to a tenant's grants.
pub fn check_connection(tenant: Option<&str>, to: SocketAddr, settings: &Settings) -> Result<(), String> {
    if !settings.fetch_deny.allows(to.ip()) {
        return Err("its address is in server.fetch_deny".into());
    }
    let Some(tenant) = tenant else { return Ok(()) };
    check(tenant, to, settings, is_here)
}

/// Like [`check_connection`], for a tunnel to wherever a client has asked. In no zone may that lead back to us.
pub fn check_tunnel(tenant: Option<&str>, to: SocketAddr, settings: &Settings) -> Result<(), String> {
    if is_own_listener(to, settings, is_here) {
        return Err(format!("{to} is one of this proxy's own listeners"));
    }
    check_connection(tenant, to, settings)
}

fn is_here(address: IpAddr) -> bool {
    address.is_loopback() || is_of_this_machine(address)
}

fn is_own_listener(to: SocketAddr, settings: &Settings, is_local: fn(IpAddr) -> bool) -> bool {
    let address = destination(to.ip());
    let takes =
        |own: IpAddr| if own.is_unspecified() { is_local(address) } else { own.to_canonical() == address };
    settings.own_addresses().any(|own| own.port() == to.port() && takes(own.ip()))
}

/// Checks an address that `tenant` has written, as far as the config alone can tell.
pub(crate) fn check_written(tenant: &str, to: SocketAddr, settings: &Settings) -> Result<(), String> {
    // No line under `[tenants]` would open it, so there is no step to ask for. Each such fetch fails.
    if !settings.fetch_deny.allows(to.ip()) {
        return Ok(());
    }
    check(tenant, to, settings, |address| address.is_loopback())
}

/// The address of `host`, unless it takes DNS to find. `localhost` is always loopback (RFC 6761 §6.3).
pub(crate) fn known_address(host: &str, port: u16) -> Option<SocketAddr> {
    let is_localhost = host.trim_end_matches('.').rsplit('.').next() == Some("localhost");
    let address = if is_localhost { Ipv4Addr::LOCALHOST.into() } else { host.parse().ok()? };
    Some(SocketAddr::new(address, port))
}

fn check(
    tenant: &str,
    to: SocketAddr,
    settings: &Settings,
    is_local: fn(IpAddr) -> bool,
) -> Result<(), String> {
    let address = destination(to.ip());
    let port = to.port();
    if is_own_listener(to, settings, is_local) {
        return Err(format!("{to} is one of this proxy's own listeners, which no tenant may reach"));
    }
    let is_granted = |upstream: &Upstream| settings.grants.has_upstream(tenant, &upstream.name);
    let upstreams = || settings.upstreams.values();
    // A server on this machine may listen on all of its addresses.
    let may_be_same = |server: &IpAddr| *server == address || (is_local(*server) && is_local(address));
    if !upstreams().any(|it| is_granted(it) && servers_on(port, it).contains(&address))
        && let Some(other) =
            upstreams().find(|it| !is_granted(it) && servers_on(port, it).iter().any(may_be_same))
    {
        let why = match other.name.starts_with(RESERVED_PREFIX) {
            true => "the legacy proxy, which no tenant may reach".into(),
            false => format!("a server, and {}", settings.grants.upstream_refusal(tenant, &other.name)),
        };
        return Err(format!("{to} is {why}"));
    }
    settings.grants.check_address(address)
}

/// The addresses of those servers of `upstream` that have this port.
fn servers_on(port: u16, upstream: &Upstream) -> Vec<IpAddr> {
    let members = upstream.members.load();
    let resolved = members.list.iter().filter_map(|member| match member.endpoint.address {
        Address::Tcp(address) => Some(address),
        Address::Unix(_) => None,
    });
    let written = upstream.servers.iter().filter_map(|it| known_address(it.url.host(), it.url.port()));
    resolved.chain(written).filter(|it| it.port() == port).map(|it| destination(it.ip())).collect()
}

/// Whether the kernel would send to `address` from `address` itself. Connecting a UDP socket sends nothing.
///
/// For IPv6 it picks that source by itself (RFC 6724 §5). For IPv4 it picks an interface's first address, so we
/// ask for the one in question. Binding alone proves nothing where `ip_nonlocal_bind` is set.
fn is_of_this_machine(address: IpAddr) -> bool {
    let source = if address.is_ipv4() { address } else { Ipv6Addr::UNSPECIFIED.into() };
    let chosen = UdpSocket::bind((source, 0)).and_then(|socket| {
        socket.connect((address, 1))?;
        socket.local_addr()
    });
    chosen.is_ok_and(|chosen| chosen.ip() == address)
}

#[cfg(test)]
mod tests {
    use phasegate_engine::Modules;

    use super::*;
    use crate::{loader::Loader, source::ConfigSource};

    /// It opens no socket.
    #[test]
    fn a_granted_network_leaves_out_our_listeners_and_other_zones_servers() {
        let text = "server.admin = '10.8.0.1:9901'
            listeners = [{ address = '0.0.0.0:80' }]
            legacy = { address = '10.8.0.2:8080', client_address = 'none' }
            tenants.networks = ['10.8.0.0/16', '127.0.0.0/8']
            upstreams.own = { servers = ['http://10.8.0.3', 'http://10.8.0.4'], zones = ['a'] }
            upstreams.other.servers = ['http://10.8.0.4', 'http://192.0.2.5', 'http://localhost:3000']";
        let source = ConfigSource::Text { name: "test".into(), text: text.into() };
        let loaded = Loader::new(Modules::new().into_registry().unwrap(), source).load(None).unwrap();
        let is_local = |address: IpAddr| address.is_loopback() || address == IpAddr::from([192, 0, 2, 1]);
        let check = |to: &str| check("a", to.parse().unwrap(), &loaded.config.settings, is_local);
        for (to, says) in [
            ("10.8.0.1:9901", "own listeners"),
            ("[::ffff:10.8.0.1]:9901", "own listeners"),
            ("192.0.2.1:80", "own listeners"),
            ("0.0.0.0:80", "own listeners"),
            ("10.8.0.2:8080", "the legacy proxy"),
            ("192.0.2.5:80", "[upstreams.other]"),
            ("127.0.0.2:3000", "[upstreams.other]"),
            ("192.0.2.1:3000", "[upstreams.other]"),
            ("10.9.0.1:80", r#"networks = ["10.9.0.1"]"#),
        ] {
            assert!(check(to).unwrap_err().contains(says), "{to}");
        }
        for to in ["10.8.0.1:80", "10.8.0.3:80", "10.8.0.4:80", "192.0.2.5:443", "192.0.2.9:80"] {
            assert_eq!(check(to), Ok(()), "{to}");
        }
    }

    #[test]
    fn a_second_address_of_an_interface_is_this_machines() {
        assert!(is_of_this_machine([127, 0, 0, 2].into()));
    }

    /// Loading a config opens no socket.
    #[test]
    fn the_default_deny_list_is_link_local_and_cloud_metadata_in_every_spelling() {
        let text = "[[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n".into();
        let source = ConfigSource::Text { name: "test".into(), text };
        let loaded = Loader::new(Modules::new().into_registry().unwrap(), source).load(None).unwrap();
        let may_fetch = |address: &str| loaded.config.settings.fetch_deny.allows(address.parse().unwrap());
        for denied in ["169.254.0.0", "169.254.255.255", "::ffff:169.254.1.1", "fe80::1", "febf::1"] {
            assert!(!may_fetch(denied), "{denied}");
        }
        for denied in ["fd00:ec2::254", "100.100.100.200", "::ffff:100.100.100.200"] {
            assert!(!may_fetch(denied), "{denied}");
        }
        for neighbour in ["fd00:ec2::253", "100.100.100.201"] {
            assert!(may_fetch(neighbour), "{neighbour}");
        }
        for allowed in ["169.253.255.255", "169.255.0.0", "127.0.0.1", "10.0.0.1", "::1", "2001:db8::1"] {
            assert!(may_fetch(allowed), "{allowed}");
        }
    }
}
