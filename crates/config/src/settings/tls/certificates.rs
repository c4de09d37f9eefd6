//! The `certificates` of a listener or a zone, found by the name that a client asks for.

use std::sync::Arc;

use foldhash::HashMap;
use phasegate_engine::{HostMap, HostPattern};
use phasegate_module::config::{ConfigError, Spanned};
use phasegate_net::validity;
use rustls::{
    ServerConfig,
    server::ClientHello,
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde::Deserialize;

use super::{certified_key, expiry::Expiries, is_inline, shown};
use crate::source::ReadSecret;

/// Certificates with their keys.
pub struct Certificates {
    /// Several for one name differ in their kind of key; the first that the client can use is taken.
    by_name: HostMap<Vec<Arc<CertifiedKey>>>,
    /// For a client that names nothing that a listener has.
    pub(super) first: Option<Arc<CertifiedKey>>,
    /// Of a zone's.
    pub(crate) expiries: Expiries,
}

/// Each is a path, or the PEM itself.
#[derive(Deserialize)]
pub(crate) struct CertificateConfig {
    cert: Spanned<String>,
    key: Spanned<String>,
}

impl Certificates {
    pub(super) fn new(list: &[CertificateConfig], files: &dyn ReadSecret) -> Result<Self, ConfigError> {
        let keys = list.iter().map(|config| certified_key(&config.cert, &config.key, files).map(Arc::new));
        Ok(Self::of_keys(&keys.collect::<Result<Vec<_>, _>>()?))
    }

    /// Those of the zone `name`. They are only ever shown for its `hosts`, so each must be for one of those.
    pub(crate) fn of_zone(
        list: &Spanned<Vec<CertificateConfig>>,
        name: &str,
        hosts: &[Spanned<HostPattern>],
        files: &dyn ReadSecret,
    ) -> Result<Self, ConfigError> {
        if list.len() > MAX_OF_A_ZONE {
            return Err(list.error(format!("a zone may have {MAX_OF_A_ZONE} certificates")));
        }
        let mut own_hosts = HostMap::default();
        hosts.iter().for_each(|host| _ = own_hosts.insert(host, ()));
        let mut keys = Vec::new();
        let mut expiries = Expiries::default();
        for CertificateConfig { cert, key } in list.iter() {
            let certified = Arc::new(certified_key(cert, key, files)?);
            let names = names_in(&certified);
            let alone = Self::of_keys(std::slice::from_ref(&certified));
            if !names.iter().any(|name| own_hosts.find(name).is_some())
                && !hosts.iter().any(|host| alone.covers(&host.to_string()))
            {
                return Err(cert
                    .error(format!("{} is for {names:?}, and for none of this zone's hosts", shown(cert))));
            }
            let label = if is_inline(cert) { format!("zone {name}") } else { cert.to_string() };
            certified
                .cert
                .iter()
                .flat_map(|it| validity(it))
                .for_each(|(_, expires_at)| expiries.add(&label, expires_at));
            keys.push(certified);
        }
        Ok(Self { expiries, ..Self::of_keys(&keys) })
    }

    /// `config` with the one of these that is for the client, if any is.
    pub fn in_place_of(&self, config: &ServerConfig, hello: &ClientHello<'_>) -> Option<Arc<ServerConfig>> {
        let key = self.for_client(hello)?;
        let mut config = config.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(key));
        Some(config.into())
    }

    pub(crate) fn covers(&self, name: &str) -> bool {
        self.by_name.find_within(name, 1).is_some()
    }

    pub(super) fn for_client(&self, hello: &ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let named = self.by_name.find_within(hello.server_name()?, 1)?;
        named.iter().find(|it| it.key.choose_scheme(hello.signature_schemes()).is_some()).cloned()
    }

    fn of_keys(keys: &[Arc<CertifiedKey>]) -> Self {
        let mut grouped = HashMap::<String, Vec<_>>::default();
        for key in keys {
            names_in(key).into_iter().for_each(|name| grouped.entry(name).or_default().push(key.clone()));
        }
        let mut by_name = HostMap::default();
        for (name, keys) in grouped {
            if let Ok(pattern) = name.parse() {
                _ = by_name.insert(&pattern, keys);
            }
        }
        Self { by_name, first: keys.first().cloned(), expiries: Expiries::default() }
    }
}

fn names_in(key: &CertifiedKey) -> Vec<String> {
    let leaf = webpki::EndEntityCert::try_from(&key.cert[0]);
    leaf.iter().flat_map(|leaf| leaf.valid_dns_names()).map(str::to_ascii_lowercase).collect()
}

const MAX_OF_A_ZONE: usize = 200;
