//! What the main file grants to tenants: upstreams, hosts inside other zones' wildcards, and private networks.

use std::{collections::BTreeMap, net::IpAddr};

use foldhash::{HashMap, HashSet};
use phasegate_module::{
    Text,
    config::{ConfigError, Spanned},
};
use serde::Deserialize;

use super::Node;
use crate::{HostMap, HostPattern, networks::TenantNetworks};

/// `[tenants]`, and the `zones` key of each upstream. By default a tenant is granted nothing.
///
/// Each check fails with a message that has the line to write.
#[derive(Default)]
pub struct Grants {
    upstreams: HashMap<Text, Grantees>,
    hosts: HostMap<Grantees>,
    networks: TenantNetworks,
}

/// The keys of `[tenants]`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TenantsConfig {
    /// The private addresses that tenants may reach.
    networks: TenantNetworks,
    /// Hosts and wildcards, each with the tenants that may list it although another zone's wildcard covers it.
    hosts: BTreeMap<Spanned<String>, Vec<Spanned<Text>>>,
}

/// Names of zones, among which `*` stands for all.
struct Grantees(HashSet<Text>);

impl Grants {
    /// The shape of `[tenants]`.
    pub fn shape() -> phasegate_config_reader::Shape {
        phasegate_config_reader::Shape::of::<TenantsConfig>()
    }

    /// `root` is the top table of the main file.
    pub fn read(root: Node<'_>) -> Result<Self, ConfigError> {
        let config: TenantsConfig = root.child("tenants").map(Node::read).transpose()?.unwrap_or_default();
        let mut grants = Self { networks: config.networks, ..Self::default() };
        for (written, zones) in config.hosts {
            let pattern = written.parse::<HostPattern>().map_err(|error| error.at(&written))?;
            if pattern == HostPattern::Any {
                return Err(written.error(r#"name the host or the wildcard, such as "*.shop.example""#));
            }
            if grants.hosts.insert(&pattern, Grantees::new(zones)?).is_err() {
                return Err(written.error("this host is given twice, in different spellings"));
            }
        }
        let upstreams = root.child("upstreams").map(Node::entries).transpose()?;
        for (name, table) in upstreams.into_iter().flatten() {
            if let Some(zones) = table.child("zones") {
                grants.upstreams.insert(Text::from(*name), Grantees::new(zones.read()?)?);
            }
        }
        Ok(grants)
    }

    /// Whether the `zones` of `upstream` include `tenant`.
    pub fn has_upstream(&self, tenant: &str, upstream: &str) -> bool {
        self.upstreams.get(upstream).is_some_and(|zones| zones.include(tenant))
    }

    /// What to say to a `tenant` that does not [have](Self::has_upstream) `upstream`.
    pub fn upstream_refusal(&self, tenant: &str, upstream: &str) -> String {
        let step = match self.upstreams.contains_key(upstream) {
            true => format!("add {tenant:?} to upstreams.{upstream}.zones"),
            false => format!(
                r#"write zones = [{tenant:?}], or zones = ["*"] for all, under [upstreams.{upstream}]"#
            ),
        };
        format!(
            "the zone {tenant:?} may not use the upstream {upstream:?}; to allow it, {step} in the main file"
        )
    }

    /// Whether `tenant` may list `host`, which is inside another zone's wildcard `*.domain`.
    ///
    /// A grant that is wider than that wildcard does not count. Otherwise, opening `*.saas.example` to all would
    /// also open each tenant's own `*.NAME.saas.example`.
    pub fn has_host(&self, tenant: &str, host: &HostPattern, domain: &str) -> bool {
        let wider = self.hosts.wildcards_over(host).take_while(|(granted, _)| granted.len() >= domain.len());
        let mut grants = self.hosts.holder(host).into_iter().chain(wider.map(|(_, zones)| zones));
        grants.any(|zones| zones.include(tenant))
    }

    /// Like [`Self::has_host`]. `owner` is the zone that has the wildcard.
    pub fn check_host(
        &self,
        tenant: &str,
        host: &HostPattern,
        domain: &str,
        owner: &str,
    ) -> Result<(), String> {
        if self.has_host(tenant, host, domain) {
            return Ok(());
        }
        Err(format!(
            "the host \"{host}\" of the zone {tenant:?} is inside \"*.{domain}\" of the zone {owner:?}; to allow \
             that, write \"{host}\" = [{tenant:?}] under [tenants.hosts] in the main file"
        ))
    }

    /// Checks that `address` is public, or in a network that tenants may reach.
    pub fn check_address(&self, address: IpAddr) -> Result<(), String> {
        if self.networks.allows(address) {
            return Ok(());
        }
        let address = crate::networks::destination(address);
        Err(format!(
            "{address} is a private address; to let tenants reach it, write networks = [\"{address}\"] under \
             [tenants] in the main file"
        ))
    }
}

impl Grantees {
    fn new(zones: Vec<Spanned<Text>>) -> Result<Self, ConfigError> {
        match zones.iter().find(|zone| zone.contains('*') && zone.len() > 1) {
            Some(pattern) => Err(pattern.error(r#"a name has no wildcard; list each zone, or "*" for all"#)),
            None => Ok(Self(zones.into_iter().map(Spanned::into_inner).collect())),
        }
    }

    fn include(&self, zone: &str) -> bool {
        self.0.contains(zone) || self.0.contains("*")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Source;

    fn grants(main: &str) -> Result<Grants, ConfigError> {
        Grants::read(Source::new("main.toml", main).parse().unwrap().root())
    }

    #[test]
    fn an_upstream_is_for_the_tenants_that_it_lists() {
        let main = "[upstreams]\nnone = {}\nempty.zones = []\nown.zones = ['a']\nall.zones = ['*']";
        let grants = grants(main).unwrap();
        let has = |tenant| ["none", "empty", "own", "all"].map(|name| grants.has_upstream(tenant, name));
        assert_eq!(has("a"), [false, false, true, true]);
        assert_eq!(has("b"), [false, false, false, true]);
    }

    #[test]
    fn a_grant_opens_no_narrower_wildcard_than_its_own() {
        let grants = grants("[tenants.hosts]\n'*.saas' = ['*']\n'WWW.a.saas' = ['b']").unwrap();
        let has = |tenant, host: &str, domain| grants.has_host(tenant, &host.parse().unwrap(), domain);
        assert!(has("b", "b.saas", "saas") && has("b", "*.b.saas", "saas"));
        assert!(has("b", "www.a.saas", "a.saas"));
        assert!(!has("c", "www.a.saas", "a.saas"));
        assert!(!has("b", "login.a.saas", "a.saas") && !has("b", "b.other", "other"));
    }

    #[test]
    fn a_grant_that_could_mislead_is_refused() {
        for (main, says) in [
            ("tenants.hosts.'*' = ['a']", "name the host"),
            ("tenants.hosts = { a = ['a'], A = ['b'] }", "given twice"),
            ("upstreams.app.zones = ['shop-*']", "no wildcard"),
            ("tenants.network = []", "networks"),
        ] {
            assert!(grants(main).err().unwrap().to_string().contains(says), "{main}");
        }
    }
}
