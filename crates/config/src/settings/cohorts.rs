//! Cohorts: the share of a group of zones' traffic that Phasegate takes from the legacy proxy.

use std::{collections::BTreeMap, fs, hash::Hasher, io, net::IpAddr, path::Path};

use ipnet::IpNet;
use phasegate_config_reader::{Outlasts, replace};
use phasegate_engine::{Share, config::Source};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

/// A group of zones of whose traffic Phasegate takes a share.
pub struct Cohort {
    pub share: Share,
    /// Whether the share is of the clients, and not of the zones.
    pub(crate) is_by_client: bool,
    pub(crate) opt_in: CohortMembers,
    pub(crate) opt_out: CohortMembers,
}

#[derive(Default)]
pub(crate) struct CohortMembers {
    pub(crate) zones: foldhash::HashSet<String>,
    pub(crate) networks: Vec<IpNet>,
}

impl Cohort {
    /// Whether Phasegate takes the request. The answer is the same on every machine and in every release, and a
    /// yes stays a yes as `share` grows.
    pub fn takes(&self, name: &str, share: Share, zone: &str, client: IpAddr) -> bool {
        let client = client.to_canonical();
        let lists = |members: &CohortMembers| {
            members.zones.contains(zone) || members.networks.iter().any(|it| it.contains(&client))
        };
        if lists(&self.opt_out) || lists(&self.opt_in) {
            return !lists(&self.opt_out);
        }
        let mut hasher = SipHasher13::new();
        hasher.write(name.as_bytes());
        hasher.write_u8(0);
        match client {
            _ if !self.is_by_client => hasher.write(zone.as_bytes()),
            IpAddr::V4(client) => hasher.write(&client.octets()),
            // One subscriber's addresses change within a /64.
            IpAddr::V6(client) => hasher.write(&client.octets()[..8]),
        }
        share.includes(hasher.finish())
    }
}

/// The shares that were set at run time. They count over those in the config, and are kept on disk.
#[derive(Clone, Deserialize, Serialize)]
pub struct CohortShares {
    version: u32,
    pub shares: BTreeMap<String, Share>,
}

impl CohortShares {
    /// A file that cannot be read is an error: going on with the config's shares could undo a rollback.
    pub fn read(state_dir: &Path) -> io::Result<Self> {
        let path = state_dir.join(FILE);
        let read = match fs::read(&path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(Self { version: VERSION, shares: BTreeMap::new() });
            }
            read => read.and_then(|bytes| {
                Ok(serde_json::from_str::<Self>(Source::decode_lossily("", &bytes).0.text())?)
            }),
        };
        let newer = || io::Error::other("a newer build wrote it");
        read.and_then(|read| if read.version == VERSION { Ok(read) } else { Err(newer()) }).map_err(|error| {
            io::Error::other(format!(
                "cannot read {}: {error}; remove it to use the config's shares",
                path.display()
            ))
        })
    }

    /// Returns once the shares would survive a power cut.
    pub fn write(&self, state_dir: &Path) -> io::Result<()> {
        fs::create_dir_all(state_dir)?;
        replace(&state_dir.join(FILE), 0o666, Outlasts::PowerCut, |file| {
            Ok(serde_json::to_writer_pretty(file, self)?)
        })
    }
}

const FILE: &str = "cohorts.json";
const VERSION: u32 = 1;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_growing_share_only_adds_members() {
        let cohort = Cohort {
            share: Share::ALL,
            is_by_client: true,
            opt_in: CohortMembers::default(),
            opt_out: CohortMembers::default(),
        };
        let taken = |percent: f64| {
            let takes = |&client: &u32| {
                cohort.takes("free", percent.try_into().unwrap(), "shop", IpAddr::V4(client.into()))
            };
            (0..10_000).filter(takes).collect::<std::collections::BTreeSet<_>>()
        };
        let none = taken(0.0);
        let few = taken(5.0);
        let half = taken(50.0);
        let all = taken(100.0);
        assert!(few.is_subset(&half));
        assert_eq!((none.len(), all.len()), (0, 10_000));
        assert!((400..600).contains(&few.len()) && (4800..5200).contains(&half.len()));
    }
}
