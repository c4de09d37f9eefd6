//! Reads the zones of `zones_dir` and etcd, and packs those of a large fleet on several cores.

use std::{
    num::NonZero,
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use phasegate_config_reader::read_zone_file;
use phasegate_engine::config::{Diagnostic, Source, ZoneCompiler};
use phasegate_fleet::MAX_VALUE_SIZE;

use super::{Problem, packer::Packer, unread, version::Version};
use crate::source::Fingerprint;

/// A zone that is not in the main file.
pub(crate) struct Tenant<'a> {
    pub(crate) name: &'a str,
    pub(crate) origin: Origin<'a>,
}

pub(super) enum Origin<'a> {
    File(&'a Path),
    Etcd { prefix: &'a str, value: &'a [u8] },
}

impl Tenant<'_> {
    pub(crate) fn read(&self) -> Result<Source, Problem> {
        match self.origin {
            Origin::File(path) => {
                // If even the bytes cannot be had, a file such as shop.example.toml still tells its host.
                let named_host =
                    |_| self.name.parse().into_iter().filter(|_| self.name.contains('.')).collect();
                let hosts = || unread::hosts_in_file(path).unwrap_or_else(named_host);
                read_zone_file(path).map_err(|error| Problem::new(error, hosts()))
            }
            Origin::Etcd { prefix, value } => {
                let key = format!("etcd:{prefix}{}", self.name);
                let source = match value.len() {
                    0..=MAX_VALUE_SIZE => Source::decode(&key, value),
                    _ => Err(Diagnostic::new(format!("{key}: the value is over the limit of 1 MiB"))),
                };
                source.map_err(|error| Problem::new(error, unread::hosts_in_bytes(value)))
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

const SAMPLES: usize = 8;
const ZONES_FOR_A_THREAD: usize = 500;
const MAX_THREADS: usize = 16;
