//! Writes and removes the TXT records of the DNS-01 challenge (RFC 8555 §8.4).

mod command;
mod update;

use std::{io, path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use phasegate_net::within;
pub use update::{TsigAlgorithm, Updates};

use crate::proof::Proof;

/// `[acme.dns]`, checked.
pub struct Dns {
    pub provider: DnsProvider,
    /// The DNS zones that it can write to, in normal form. Only a command may have none, and then takes any name.
    pub zones: Vec<String>,
    /// How long a record takes to reach every server of its zone.
    pub wait: Duration,
}

pub enum DnsProvider {
    Updates(Updates),
    /// A program with its first arguments.
    Command(PathBuf, Vec<String>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Edit {
    Add,
    Remove,
}

impl Dns {
    pub(crate) fn covers(&self, name: &str) -> bool {
        self.zones.is_empty() || self.zone_of(name).is_some()
    }

    /// A name and its wildcard have their records side by side, so only the one with this value is touched.
    pub(crate) async fn edit(&self, edit: Edit, name: &str, proof: &Proof) -> io::Result<()> {
        let record = format!("_acme-challenge.{}", name.trim_start_matches("*."));
        let value = BASE64_URL_SAFE_NO_PAD.encode(proof.digest);
        match &self.provider {
            DnsProvider::Updates(server) => {
                within(
                    UPDATE_TIMEOUT,
                    server.send(edit, self.zone_of(name).unwrap_or_default(), &record, &value),
                )
                .await
            }
            DnsProvider::Command(program, args) => {
                within(COMMAND_TIMEOUT, command::run(program, args, edit, &record, &value)).await
            }
        }
    }

    fn zone_of(&self, name: &str) -> Option<&str> {
        let holds =
            |zone: &&str| name.strip_suffix(zone).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        self.zones.iter().map(String::as_str).filter(holds).max_by_key(|zone| zone.len())
    }
}

const UPDATE_TIMEOUT: Duration = Duration::from_secs(10);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
