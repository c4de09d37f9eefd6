//! Keeps a large fleet small. Every zone is compiled at load, so that its mistakes are load errors. Then only its
//! compressed text stays, and a plan is compiled from that for as long as the zone has requests.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use super::version::skips_modules;
use crate::settings::own_upstreams::{self, NoFiles};
use arc_swap::ArcSwapOption;
use phasegate_engine::{
    GuardedHeaders, HostPattern, Registry, Zone,
    config::{CostlyParts, Diagnostic, Source, ZoneCompiler, no_files},
};
use phasegate_module::{Text, config::Spanned};
use phasegate_telemetry::log;
use rustix::time::{ClockId, clock_gettime};
use zstd::{
    bulk::{Compressor, Decompressor},
    dict::{DecoderDictionary, EncoderDictionary},
};

use super::{
    catch_all,
    version::{Form, Version, reached_addresses},
};
use crate::source::Fingerprint;

/// What all packed zones have in common.
pub(crate) struct Packer {
    registry: Arc<Registry>,
    workers: usize,
    encoding: EncoderDictionary<'static>,
    decoding: DecoderDictionary<'static>,
    /// As many as have been needed at once, so that no worker waits for another.
    compilers: Mutex<Vec<ZoneCompiler>>,
}

/// One thread's share of a load.
pub(crate) struct Packing<'a> {
    packer: &'a Arc<Packer>,
    compiler: ZoneCompiler,
    compressor: Compressor<'a>,
}

/// A zone that is known to compile, and what a load needs to know of it.
pub(crate) struct Packed {
    pub(crate) name: Text,
    pub(crate) hosts: Box<[Spanned<HostPattern>]>,
    pub(crate) cohort: Option<Text>,
    pub(super) has_phases: bool,
    pub(crate) is_protected: bool,
    pub(super) needs_legacy: bool,
    pub(super) skips_modules: bool,
    pub(super) reads_hello: bool,
    pub(crate) identity_headers: Option<Arc<GuardedHeaders>>,
    /// The name of its source, a zero byte and the text, compressed.
    bytes: Box<[u8]>,
    /// What it shares with slow zones. Without these, it would be as slow to compile again.
    parts: Box<[CostlyParts]>,
    pub(crate) packer: Arc<Packer>,
    pub(super) awake: ArcSwapOption<Zone>,
    /// The second of the first sweep after its last request, or [`IN_USE`].
    idle_since: AtomicU32,
    /// It held a worker up when it was compiled, so it is not to be compiled again.
    stays_awake: AtomicBool,
}

impl Packer {
    /// `samples` are texts of some zones. Others take little room as far as they resemble these.
    pub(crate) fn new(
        registry: Arc<Registry>,
        workers: usize,
        samples: impl Iterator<Item = Source>,
    ) -> Arc<Self> {
        let mut dictionary = Vec::new();
        for sample in samples {
            dictionary.extend(joined(&sample).into_iter().take(SAMPLE_BYTES));
        }
        Arc::new(Self {
            registry,
            workers,
            encoding: EncoderDictionary::copy(&dictionary, 1),
            decoding: DecoderDictionary::copy(&dictionary),
            compilers: Mutex::default(),
        })
    }

    /// Packs the zones that `compiler` would accept.
    pub(crate) fn begin<'a>(self: &'a Arc<Self>, compiler: &ZoneCompiler) -> Option<Packing<'a>> {
        let compressor = Compressor::with_prepared_dictionary(&self.encoding).ok()?;
        Some(Packing { packer: self, compiler: compiler.for_checking(), compressor })
    }

    /// Frees the remains of shared values that no plan holds. Small as they are, they would keep most pages in use.
    pub(crate) fn sweep(&self) {
        let mut taken = std::mem::take(&mut *self.compilers());
        taken.iter_mut().for_each(ZoneCompiler::sweep);
        self.compilers().append(&mut taken);
    }

    fn compilers(&self) -> MutexGuard<'_, Vec<ZoneCompiler>> {
        self.compilers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn compile(&self, packed: &Packed, upstreams: &[Text]) -> Result<Zone, Diagnostic> {
        let source = packed.source();
        let spare = self.compilers().pop();
        let mut compiler = spare.unwrap_or_else(|| ZoneCompiler::new(self.registry.clone()));
        // The load has checked these against the main file.
        compiler.set_upstreams(upstreams.into());
        compiler.set_has_legacy(true);
        compiler.trust_fields();
        packed.parts.iter().for_each(|parts| compiler.adopt(parts));
        let document = source.parse()?;
        let zone = compiler.compile(&packed.name, document.root(), &mut no_files);
        self.compilers().push(compiler);
        let mut zone = zone.map_err(|error| source.diagnose(&error))?;
        zone.is_tenant = true;
        own_upstreams::attach(&mut zone, document.root(), self.workers, &NoFiles)
            .map_err(|error| source.diagnose(&error))?;
        Ok(zone)
    }
}

impl Packing<'_> {
    /// `None` if the zone is wrong, or must stay compiled.
    pub(super) fn pack(&mut self, name: &str, source: &Source, digest: Fingerprint) -> Option<Version> {
        // A carriage return would not come back as it was.
        if source.name().len() + source.text().len() >= MAX_BYTES || source.text().contains('\r') {
            return None;
        }
        let began = thread_time();
        let document = source.parse().ok()?;
        // A handshake compiles nothing, so a zone with certificates stays compiled.
        if document.root().child("certificates").is_some() {
            return None;
        }
        let mut zone = self.compiler.compile_tenant(name, document.root(), &mut no_files).ok()?;
        let servers =
            own_upstreams::attach(&mut zone, document.root(), self.packer.workers, &NoFiles).ok()?;
        if thread_time() - began > MAX_STALL {
            self.compiler.mark_costly();
            return None;
        }
        let migration = zone.migration.as_deref();
        if zone.is_tcp
            || zone.client_certificates.is_some()
            || migration.is_some_and(|it| it.unknown.is_some())
        {
            return None;
        }
        let fetches = reached_addresses(&zone, document.root(), servers);
        let packed = Packed {
            cohort: migration.and_then(|migration| migration.cohort.clone()),
            needs_legacy: migration.is_some_and(|migration| migration.needs_legacy()),
            has_phases: !zone.plan.is_empty(),
            skips_modules: skips_modules(&zone),
            reads_hello: zone.plan.reads_hello(),
            is_protected: catch_all::is_protected(&zone),
            identity_headers: zone.plan.identity_headers().cloned(),
            name: zone.name,
            hosts: zone.hosts.into(),
            bytes: self.compressor.compress(&joined(source)).ok()?.as_slice().into(),
            parts: self.compiler.borrowed_parts().into(),
            packer: self.packer.clone(),
            awake: ArcSwapOption::empty(),
            idle_since: IN_USE.into(),
            stays_awake: false.into(),
        };
        Some(Version {
            digest,
            upstreams: self.compiler.named_upstreams(),
            fetches,
            form: Form::Packed(packed),
        })
    }
}

impl Packed {
    /// Its plan. `None` only if a module refuses a config that it has accepted before.
    #[inline]
    pub(crate) fn zone(&self, upstreams: &[Text]) -> Option<Arc<Zone>> {
        if self.idle_since.load(Relaxed) != IN_USE {
            self.idle_since.store(IN_USE, Relaxed);
        }
        self.awake.load_full().or_else(|| self.wake(upstreams))
    }

    pub(crate) fn source(&self) -> Source {
        let bytes = Decompressor::with_prepared_dictionary(&self.packer.decoding)
            .and_then(|mut decompressor| decompressor.decompress(&self.bytes, MAX_BYTES))
            .expect("this process compressed it with the same dictionary");
        let parts = str::from_utf8(&bytes).ok().and_then(|joined| joined.split_once('\0'));
        let (name, text) = parts.expect("it was joined from two strings");
        Source::new(name, text)
    }

    /// Says whether it dropped the plan. Requests that are under way keep theirs.
    pub(super) fn rest_if_idle(&self, now: Duration) -> bool {
        if self.awake.load().is_none() || self.stays_awake.load(Relaxed) {
            return false;
        }
        let now = now.as_secs() as u32;
        match self.idle_since.compare_exchange(IN_USE, now, Relaxed, Relaxed) {
            Err(since) if now.saturating_sub(since) >= IDLE_SECONDS => self.awake.swap(None).is_some(),
            _ => false,
        }
    }

    /// Workers that meet here each compile it, which takes no longer than waiting would.
    #[cold]
    fn wake(&self, upstreams: &[Text]) -> Option<Arc<Zone>> {
        let began = thread_time();
        let zone = self.packer.compile(self, upstreams);
        let report =
            |error| log::report("error", &format!("{error}\nthe zone {:?} no longer compiles", self.name));
        let zone = Arc::new(zone.map_err(report).ok()?);
        self.stays_awake.store(thread_time() - began > MAX_STALL, Relaxed);
        self.awake.store(Some(zone.clone()));
        Some(zone)
    }
}

/// Neither a path nor a key that names a zone has a zero byte.
fn joined(source: &Source) -> Vec<u8> {
    [source.name().replace('\0', "").as_bytes(), b"\0", source.text().as_bytes()].concat()
}

/// Unlike the clock, it stands still while other threads have the core.
pub(crate) fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// The longest that a zone may take to compile, and so that its first request may hold a worker up.
pub(crate) const MAX_STALL: Duration = Duration::from_millis(if cfg!(debug_assertions) { 100 } else { 2 });
const MAX_BYTES: usize = 32 << 10;
const SAMPLE_BYTES: usize = 4 << 10;
const IDLE_SECONDS: u32 = 60;
const IN_USE: u32 = u32::MAX;
