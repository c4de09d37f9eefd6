//! Reads the zones of `zones_dir` and etcd, and packs those of a large fleet on several cores.

use std::{
    fs,
    num::NonZero,
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use phasegate_engine::{
    HostPattern,
    config::{Diagnostic, Source, ZoneCompiler},
};
use phasegate_files::read_zone_file;

use super::{data_files::Fingerprint, packer::Packer, version::Version, zones::Problem};
use crate::etcd::MAX_VALUE_SIZE;

/// A zone that is not in the main file.
pub(super) struct Tenant<'a> {
    pub(super) name: &'a str,
    pub(super) origin: Origin<'a>,
}

pub(super) enum Origin<'a> {
    File(&'a Path),
    Etcd { prefix: &'a str, value: &'a [u8] },
}

impl Tenant<'_> {
    pub(super) fn read(&self) -> Result<Source, Problem> {
        match self.origin {
            Origin::File(path) => {
                read_zone_file(path).map_err(|error| Problem { error, hosts: hosts_in_undecodable(path) })
            }
            Origin::Etcd { prefix, value } => {
                let key = format!("etcd:{prefix}{}", self.name);
                let source = match value.len() {
                    0..=MAX_VALUE_SIZE => Source::decode(&key, value),
                    _ => Err(Diagnostic::new(format!("{key}: the value is over the limit of 1 MiB"))),
                };
                source.map_err(|error| Problem { error, hosts: hosts_in_bytes(value) })
            }
        }
    }
}

/// The texts of a few `tenants`, from all over the list.
pub(super) fn samples(tenants: &[Tenant<'_>]) -> impl Iterator<Item = Source> {
    tenants.iter().step_by(tenants.len().div_ceil(SAMPLES).max(1)).filter_map(|tenant| tenant.read().ok())
}

/// The packed version of each of `tenants` that can have one. `still_valid` gives the version that a zone has,
/// if that holds for as long as its text is the same. With `is_serving`, half the cores are left to the workers.
pub(super) fn pack_all<'a>(
    tenants: &[Tenant<'_>],
    packer: &Arc<Packer>,
    compiler: &ZoneCompiler,
    still_valid: impl Fn(&str) -> Option<&'a Arc<Version>> + Sync,
    is_serving: bool,
) -> Vec<Option<Arc<Version>>> {
    let (versions, next) = (vec![OnceLock::new(); tenants.len()], AtomicUsize::new(0));
    let work = || {
        let Some(mut packing) = packer.begin(compiler) else { return };
        let mut pack = |tenant: &Tenant<'_>| {
            let source = tenant.read().ok()?;
            let digest = Fingerprint::of_zone(tenant.name, &source);
            match still_valid(tenant.name).filter(|version| version.digest == digest) {
                Some(same) => same.packed().map(|_| same.clone()),
                None => packing.pack(tenant.name, &source, digest).map(Arc::new),
            }
        };
        for at in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&at| at < tenants.len()) {
            if let Some(version) = pack(&tenants[at]) {
                _ = versions[at].set(version);
            }
        }
    };
    let cores = || thread::available_parallelism().map_or(1, NonZero::get) >> u8::from(is_serving);
    let wanted = (tenants.len() / ZONES_FOR_A_THREAD).min(MAX_THREADS);
    let threads = if wanted > 1 { wanted.min(cores()) } else { 1 };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If the system has no thread to give, the others do its share.
            _ = thread::Builder::new().name("load".into()).spawn_scoped(scope, work);
        }
        work();
    });
    versions.into_iter().map(OnceLock::into_inner).collect()
}

/// The hosts of a broken zone file, as far as they can be made out.
pub(super) fn hosts_in(source: &Source) -> Vec<HostPattern> {
    let document = source.parse_what_can_be();
    let Some(hosts) = document.root().child("hosts") else { return Vec::new() };
    let written =
        hosts.read::<Vec<String>>().or_else(|_| hosts.read().map(|host| vec![host])).unwrap_or_default();
    written.iter().filter_map(|host| host.parse().ok()).collect()
}

/// One Latin-1 byte in a comment must not hand a zone's hosts to another zone.
fn hosts_in_undecodable(path: &Path) -> Vec<HostPattern> {
    let is_small_file = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= 1 << 20);
    hosts_in_bytes(&if is_small_file { fs::read(path).unwrap_or_default() } else { Vec::new() })
}

fn hosts_in_bytes(bytes: &[u8]) -> Vec<HostPattern> {
    hosts_in(&Source::new("", &String::from_utf8_lossy(bytes)))
}

const SAMPLES: usize = 8;
const ZONES_FOR_A_THREAD: usize = 500;
const MAX_THREADS: usize = 16;
