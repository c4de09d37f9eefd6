//! What the config asks of ACME.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::Dns;
use instant_acme::ExternalAccountKey;
use phasegate_fleet::EtcdSettings;
use phasegate_module::Text;
use phasegate_net::TlsClient;
use serde::{Deserialize, Serialize};

/// The settings and the names, from one config.
pub struct Demand {
    pub settings: Option<Arc<AcmeSettings>>,
    pub names: Arc<AcmeNames>,
}

/// `[acme]`, checked.
pub struct AcmeSettings {
    pub directory: String,
    /// As `mailto:` URLs.
    pub contact: Vec<String>,
    /// For connections to the authority.
    pub tls: TlsClient,
    pub external_account: Option<ExternalAccountKey>,
    /// Not empty. Each failure moves on to the next.
    pub challenges: Vec<ChallengeKind>,
    /// The wait after a name's first failure.
    pub retry_after: Duration,
    pub orders_per_hour: u32,
    /// In place of the zones' exact hosts.
    pub names: Option<Vec<Text>>,
    pub dns: Option<Dns>,
    /// Where the fleet shares its certificates, if it does.
    pub fleet: Option<Arc<EtcdSettings>>,
}

impl AcmeSettings {
    /// Those that can validate `name`, in the order to try. Only DNS can validate a wildcard.
    pub fn challenges_for(&self, name: &str) -> Vec<ChallengeKind> {
        let listed = if name.starts_with("*.") { &[ChallengeKind::Dns][..] } else { &self.challenges };
        let has_dns = self.dns.as_ref().is_some_and(|dns| dns.covers(name));
        listed.iter().copied().filter(|&kind| has_dns || kind != ChallengeKind::Dns).collect()
    }
}

/// Each name, with its position among those of its zone. Ordering by that lets zones take turns.
pub type AcmeNames = BTreeMap<Text, usize>;

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, Serialize)]
pub enum ChallengeKind {
    #[serde(rename = "tls-alpn-01")]
    TlsAlpn,
    #[serde(rename = "http-01")]
    Http,
    #[serde(rename = "dns-01")]
    Dns,
}
