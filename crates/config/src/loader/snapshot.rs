//! The config that is in force, and what loading it found.

use std::{collections::BTreeMap, sync::Arc};

use phasegate_acme::AcmeNames;
use phasegate_engine::Zone;
use phasegate_module::Text;
use serde::{Deserialize, Serialize};

use crate::{
    settings::{Expiries, Settings},
    zones::{Hosts, IdentityHeaders},
};

/// All that is in force at one time.
#[derive(Clone)]
pub struct Config {
    pub settings: Arc<Settings>,
    pub hosts: Hosts,
    /// One for each server of nginx.conf.
    pub nginx_zones: Arc<[Arc<Zone>]>,
    pub identity_headers: Arc<IdentityHeaders>,
    /// By name, for the listeners that name their zone.
    pub tcp_zones: BTreeMap<Text, Arc<Zone>>,
    /// The names to hold certificates for.
    pub acme_names: Arc<AcmeNames>,
    /// Of the certificates that the settings and the zones name.
    pub expiries: Arc<Expiries>,
    /// Whether any module reads `TlsHello`. A connection may carry requests for any zone, so each then keeps its hello.
    pub reads_hello: bool,
    /// A host that some zone serves, for the probe.
    pub sample_host: String,
    /// The zones that fall back for holding something unknown, with what that is.
    pub unknown: BTreeMap<String, String>,
}

/// What a load found, when the main file was good.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Summary {
    /// How many zones there are.
    pub zones: usize,
    /// How many of them were compiled, because they were new or had changed.
    pub compiled: usize,
    /// What is wrong with zones in `zones_dir` or from etcd, each with what that means for its zone.
    pub zone_errors: Vec<String>,
    /// What is valid but probably not meant.
    pub warnings: Vec<String>,
    /// Where nginx.conf is honoured in a stricter way, or left to the legacy proxy.
    #[serde(skip)]
    pub notices: Vec<String>,
    /// The limits of this machine that would hurt. Only [`check`](crate::check) looks for them.
    #[serde(skip)]
    pub machine_warnings: Vec<String>,
}
