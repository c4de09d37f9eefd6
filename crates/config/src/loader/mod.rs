//! Runs a load from start to end: drafts the zones, settles them, and commits the result.

mod check;
mod refresh;
mod snapshot;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use crate::settings::NginxFile;
use crate::{settings::refuse_served_data, zones::Version};
pub use check::check;
use foldhash::{HashMap, HashSet};
use phasegate_budget::memory;
use phasegate_engine::{
    Registry,
    config::{Diagnostic, Node, Source, ZoneCompiler},
};
use phasegate_fleet::Changes;
use phasegate_module::Text;
use phasegate_module::config::ConfigError;
use phasegate_nginx_conf::{Finding, Kind};
use phasegate_telemetry::log;
use phasegate_upstream::UpstreamStats;
pub use snapshot::{Config, Summary};

use crate::{
    settings::{RESERVED_PREFIX, Settings, refuse_own_files},
    source::{ConfigErrors, ConfigSource, DataFiles, Files, NamedFiles},
    zones::{
        self, Draft, Drafter, Entry, IdentityHeaders, LastGood, MANY_ZONES, MAX_ERRORS, Mark, Mirror,
        Misnamed, PAST_IS_REFUSED, PackingPolicy, Proposal, Zones, acme_names, catch_all, check_listeners,
        misnamed_files, tcp_zones,
    },
};

/// Loads the config, at the start and on each reload. A load changes nothing until it is [committed](Self::commit).
pub struct Loader {
    files: Files,
    compiler: ZoneCompiler,
    uses_last_good: bool,
    /// Its zones report the rules that match.
    is_tracked: bool,
    /// By upstream name. They are kept when an upstream goes, so that no counter ever falls.
    stats: HashMap<Text, Arc<UpstreamStats>>,
    current: Option<(Arc<Settings>, Zones)>,
    /// The config that goes with `current`, and its [`Loaded::broken`].
    outcome: Option<(Arc<Config>, Broken)>,
    mirror: Mirror,
    /// As of the last commit.
    passed_over: PassedOver,
    /// Set if the last good copies could not be updated. The next commit tries these again.
    unwritten: Option<Vec<Proposal>>,
    journal_mark: Option<Mark>,
    packing: PackingPolicy,
    watch: watch::Watch,
}

/// A config that is ready to serve.
pub struct Loaded {
    pub config: Arc<Config>,
    pub summary: Summary,
    /// The zones whose file is wrong, with what is wrong and whether an older version serves.
    pub broken: Broken,
    passed_over: PassedOver,
    zones: Zones,
    /// `zones` has only the one that has changed, and the others stay as they are.
    is_partial: bool,
    applied: Vec<Proposal>,
    only: Option<BTreeSet<String>>,
}

type Broken = BTreeMap<String, (String, bool)>;

/// What looks like a zone and is not read.
#[derive(Clone, Default)]
struct PassedOver {
    files: Vec<Misnamed>,
    keys: Vec<Misnamed>,
}

impl Loaded {
    /// A sentence on each key in etcd that is no zone, for up to 100.
    pub fn ignored_keys(&self) -> Vec<String> {
        self.passed_over.keys.iter().map(|key| key.why.clone()).collect()
    }

    /// Each zone that this load compiled and did not pack, with its text.
    pub fn compiled(&self) -> impl Iterator<Item = (&Arc<phasegate_engine::Zone>, &Arc<Source>)> {
        self.applied.iter().filter_map(|it| Some((&it.version.compiled()?.zone, it.text.as_ref()?)))
    }
}

impl Loader {
    pub fn new(registry: Arc<Registry>, source: ConfigSource) -> Self {
        let files = Files::of(source);
        let compiler = ZoneCompiler::new(registry.clone());
        Self {
            files,
            compiler,
            uses_last_good: true,
            is_tracked: false,
            stats: HashMap::default(),
            current: None,
            outcome: None,
            mirror: Mirror::default(),
            passed_over: PassedOver::default(),
            unwritten: None,
            journal_mark: None,
            watch: watch::Watch::default(),
            packing: PackingPolicy { registry, beyond: MOST_UNPACKED, packer: None },
        }
    }

    pub(crate) fn for_check(registry: Arc<Registry>, source: ConfigSource) -> Self {
        Self { uses_last_good: false, ..Self::new(registry, source) }
    }

    /// Loads as `check` does, with zones that report their rules. The compiler knows where in each zone's text
    /// those are.
    pub fn load_tracked(
        registry: Arc<Registry>,
        source: ConfigSource,
    ) -> Result<(Loaded, ZoneCompiler), ConfigErrors> {
        let mut loader = Self::for_check(registry, source);
        loader.compiler.track_rules();
        loader.is_tracked = true;
        loader.packing.beyond = usize::MAX;
        Ok((loader.load(None)?, loader.compiler))
    }

    /// Reads everything, or only the zone that is named.
    pub fn load(&mut self, only: Option<&str>) -> Result<Loaded, ConfigErrors> {
        if let Some(loaded) = only.and_then(|name| self.load_alone(name)) {
            return Ok(loaded);
        }
        let mut warnings = Vec::new();
        let (settings, draft) = match only.and_then(|name| Some((name, self.current.clone()?))) {
            Some((name, (settings, zones))) => {
                let draft = self.drafter(&settings).draft_one(name, zones)?;
                (settings, draft)
            }
            None => self.draft_all(&mut warnings)?,
        };
        let misnamed = settings.zones_dir.iter().flat_map(|dir| misnamed_files(dir, &draft.zones));
        let misnamed: Vec<_> = misnamed.collect();
        // These are errors.
        warnings.retain(|warning| !misnamed.iter().any(|file| file.why == *warning));
        self.settle(settings, draft, misnamed, warnings, only.map(|name| [name.into()].into()))
    }

    /// The usual change to one zone file of a large fleet, in a time that does not depend on the fleet's size.
    /// `None` if the file is wrong, or if the change could matter to any other zone.
    fn load_alone(&mut self, name: &str) -> Option<Loaded> {
        let (_, zones) = self.current.as_ref()?;
        let (config, broken) = self.outcome.clone()?;
        let is_plain = |entry: &Entry| entry.problem.is_none() && !entry.is_from_etcd;
        let count = zones.len();
        let old = zones.get(name).cloned();
        let was = match &old {
            Some(entry) => Some(entry.version.clone().filter(|it| is_plain(entry) && it.packed().is_some())?),
            None if count > self.packing.beyond => None,
            None => return None,
        };
        let alone = old.map(|entry| (name.into(), entry)).into_iter().collect();
        let mut draft = self.drafter(&config.settings).draft_one(name, alone).ok()?;
        let entry = draft.zones.get_mut(name).filter(|entry| is_plain(entry) && draft.fatal.is_empty())?;
        let version = draft.proposals.first().map(|it| &it.version).or(was.as_ref())?.clone();

        let (had, has): (HashSet<_>, HashSet<_>) =
            (was.iter().flat_map(|was| was.hosts()).collect(), version.hosts().collect());
        let lacks_catch_all =
            version.is_protected() && config.settings.legacy.is_some() && !config.hosts.has_catch_all();
        let keeps_hosts = if config.settings.acme.is_some() { had == has } else { had.is_subset(&has) };
        if entry.is_in_main_file || version.packed().is_none() || lacks_catch_all || !keeps_hosts {
            return None;
        }
        if !IdentityHeaders::stay_the_same(was.as_deref(), &version) {
            return None;
        }
        let hosts = config.hosts.with(&version, &config.settings)?;
        entry.version = Some(version.clone());
        let zones = count + usize::from(was.is_none());
        let compiled = draft.proposals.len();
        Some(Loaded {
            config: Arc::new(Config {
                hosts,
                reads_hello: config.reads_hello || version.reads_hello(),
                ..Config::clone(&config)
            }),
            summary: Summary { zones, compiled, ..Summary::default() },
            broken,
            passed_over: self.passed_over.clone(),
            zones: draft.zones,
            is_partial: true,
            applied: draft.proposals,
            only: Some([name.into()].into()),
        })
    }

    /// Takes in news from etcd, and reads the zones that they change. `None` if they change nothing.
    pub fn load_changes(&mut self, changes: Changes) -> Result<Option<Loaded>, ConfigErrors> {
        let mut changed = self.mirror.receive(changes);
        let Some((settings, zones)) = &self.current else { return Ok(None) };
        if changed.is_empty() && self.keys_ignored_among(zones, settings) == self.passed_over.keys {
            return Ok(None);
        }
        let settings = settings.clone();
        let zones = zones.clone();
        let draft = self.drafter(&settings).draft_changes(&mut changed, zones);
        let names: Vec<_> = changed.iter().map(|name| format!("the zone {name:?}")).collect();
        let misnamed = self.passed_over.files.clone();
        let mut loaded = self.settle(settings, draft, misnamed, Vec::new(), Some(changed))?;
        // Each write would otherwise log the warnings of all other zones again.
        let is_about = |keys: &[Misnamed], warning: &String| keys.iter().any(|key| key.why == *warning);
        loaded.summary.warnings.retain(|warning| match is_about(&loaded.passed_over.keys, warning) {
            true => !is_about(&self.passed_over.keys, warning),
            false => names.iter().any(|name| warning.contains(name)),
        });
        Ok(Some(loaded))
    }

    /// Takes in news from etcd for the next load.
    pub fn receive(&mut self, changes: Changes) {
        self.mirror.receive(changes);
    }

    /// Whether a listing has come from etcd, in this process or an earlier one.
    pub fn knows_etcd(&self) -> bool {
        self.mirror.is_filled()
    }

    /// What the copy of etcd's zones on disk says now.
    pub fn etcd_copy(&self) -> Option<Changes> {
        Mirror::on_disk(&self.current.as_ref()?.0.fixed.state_dir).ok()
    }

    /// Whether the predecessor has had a newer value for this zone from etcd since it was loaded here.
    pub fn is_behind_on(&self, zone: &str, settings: &Settings) -> bool {
        self.mirror.is_behind_disk(&settings.fixed.state_dir, zone)
    }

    fn settle(
        &mut self,
        settings: Arc<Settings>,
        mut draft: Draft,
        misnamed: Vec<Misnamed>,
        mut warnings: Vec<String>,
        only: Option<BTreeSet<String>>,
    ) -> Result<Loaded, ConfigErrors> {
        let passed_over =
            PassedOver { files: misnamed, keys: self.keys_ignored_among(&draft.zones, &settings) };
        let misnamed = passed_over.files.iter().chain(&passed_over.keys);
        let hosts = zones::settle(&mut draft.zones, &mut draft.proposals, misnamed, &settings);
        let mut broken = BTreeMap::new();
        for (name, entry) in &draft.zones {
            match &entry.problem {
                Some(problem) if entry.is_in_main_file || entry.lacks_something(&settings) => {
                    draft.fatal.push(problem.error.clone())
                }
                Some(problem) => {
                    let error = match draft.refused_pasts.get(&**name) {
                        Some(past) => format!("{}\n{PAST_IS_REFUSED}: {past}", problem.error),
                        None => problem.error.to_string(),
                    };
                    broken.insert(name.to_string(), (error, entry.version.is_some()));
                }
                None if !settings.has_tls()
                    && entry.version.as_ref().is_some_and(|it| it.has_client_ca()) =>
                {
                    warnings.push(format!(
                        "the zone {name:?} asks for client certificates, but no listener has TLS"
                    ));
                }
                None if !settings.has_tls()
                    && entry.version.as_ref().is_some_and(|it| it.certificates().is_some())
                    && warnings.len() < MAX_ERRORS =>
                {
                    warnings.push(format!(
                        "the zone {name:?} has certificates, but no listener has TLS; give one tls = true"
                    ));
                }
                None => {}
            }
        }
        let unknown_in_cohorts = zones::unknown_in_cohorts(&draft.zones, &settings);
        // A tenant may come and go, and must not stop a start by that.
        match settings.zones_dir.is_some() || settings.etcd.is_some() {
            true => warnings.extend(unknown_in_cohorts),
            false => draft.fatal.extend(unknown_in_cohorts.into_iter().map(Diagnostic::new)),
        }
        // A zone that is wrong may be the one that takes "*".
        if draft.fatal.is_empty() {
            draft.fatal.extend(catch_all::check(&hosts, &draft.zones, &settings).err().map(Diagnostic::new));
        }
        if !draft.fatal.is_empty() {
            draft.fatal.truncate(MAX_ERRORS);
            return Err(draft.fatal.into());
        }
        let nginx_zones = zones::nginx_zones(&draft.zones, &settings, self.is_tracked)?;
        let mut warn = |warning| warnings.extend((warnings.len() < MAX_ERRORS).then_some(warning));
        let unknown = zones::with_unknown_config(&draft.zones, &mut warn);
        if draft.zones.is_empty()
            && settings.nginx.is_none()
            && settings.legacy.is_none()
            && settings.etcd.is_none()
        {
            warnings.push("there is no zone, so every request gets 404".into());
        }
        let acme_names = Arc::new(acme_names(&draft.zones, &settings, &mut warnings));
        warnings.extend(passed_over.keys.iter().map(|key| key.why.clone()));
        let mut zone_errors = self.describe(&broken, only.as_ref());
        let is_to_report = |file: &&Misnamed| only.is_none() || !self.passed_over.files.contains(file);
        let files = passed_over.files.iter().filter(is_to_report).take(MAX_ERRORS);
        zone_errors.extend(files.map(|file| format!("{}\nthe hosts that only it names get 503", file.why)));
        let additions = zones::versions(&draft.zones)
            .filter(|it| it.compiled().is_some_and(|it| it.zone.nginx_server.is_some()));
        let findings =
            settings.nginx.iter().filter(|_| only.is_none()).flat_map(|nginx| &nginx.conf().findings);
        let notice = |finding: &Finding| match finding.kind {
            Kind::Notice => finding.to_string(),
            _ => format!("{finding}; it is left to NGINX"),
        };
        let summary = Summary {
            notices: findings.map(notice).collect(),
            zones: draft.zones.len() - additions.count() + nginx_zones.len(),
            compiled: draft.proposals.len(),
            zone_errors,
            warnings,
            ..Summary::default()
        };
        let config = Arc::new(Config {
            identity_headers: IdentityHeaders::of(&draft.zones, &settings).into(),
            expiries: zones::expiries(&draft.zones, &settings).into(),
            reads_hello: zones::versions(&draft.zones).any(Version::reads_hello)
                || settings.top_level.as_ref().is_some_and(|it| it.plan.reads_hello()),
            settings,
            hosts,
            nginx_zones: nginx_zones.into(),
            tcp_zones: tcp_zones(&draft.zones),
            acme_names,
            sample_host: zones::sample_host(&draft.zones),
            unknown,
        });
        Ok(Loaded {
            config,
            summary,
            broken,
            zones: draft.zones,
            is_partial: false,
            applied: draft.proposals,
            passed_over,
            only,
        })
    }

    /// Makes `loaded` the base of the next load, and keeps its good zones and the mirror of etcd on disk.
    pub fn commit(&mut self, loaded: Loaded) {
        let settings = loaded.config.settings.clone();
        let state_dir = &settings.fixed.state_dir;
        let has_etcd = settings.etcd.is_some();
        let is_large = loaded.only.is_none() || loaded.applied.len() >= MANY_ZONES;
        let has_new_settings =
            self.current.as_ref().is_some_and(|(old, _)| old.top_level.is_some() && old.id != settings.id);
        if has_new_settings {
            zones::versions(&loaded.zones).for_each(Version::forget_top_level);
        }
        // Listing the folder takes long in a large fleet, and a zone that is new leaves nothing behind in it.
        let is_known =
            |name: &String| self.current.as_ref().is_some_and(|(_, zones)| zones.contains_key(&**name));
        let only_adds =
            loaded.is_partial || loaded.only.as_ref().is_some_and(|only| !only.iter().any(is_known));
        match &mut self.current {
            Some((_, zones)) if loaded.is_partial => zones.extend(loaded.zones),
            current => *current = Some((settings.clone(), loaded.zones)),
        }
        self.outcome = Some((loaded.config, loaded.broken));
        self.passed_over = loaded.passed_over;
        let mut applied = loaded.applied;
        if settings.zones_dir.is_some() || has_etcd || self.mirror.is_filled() {
            let store = LastGood::under(state_dir);
            if let Err(error) = self.keep_last_good(&store, &mut applied, loaded.only, only_adds) {
                log::warn(format_args!(
                    "cannot keep the last good zones in {}: {error}; set server.state_dir",
                    store.dir().display()
                ));
            }
        }
        if let Err(error) =
            if has_etcd { self.mirror.save(state_dir) } else { self.mirror.discard(state_dir) }
        {
            let dir = state_dir.display();
            log::warn(format_args!(
                "cannot update the copy of etcd's zones in {dir}: {error}; set server.state_dir"
            ));
        }
        drop(applied);
        self.compiler.sweep();
        if is_large {
            memory::release_free();
        }
    }

    fn keep_last_good(
        &mut self,
        store: &LastGood,
        applied: &mut Vec<Proposal>,
        mut only: Option<BTreeSet<String>>,
        outdates_no_data: bool,
    ) -> io::Result<()> {
        let Some((_, zones)) = &self.current else { return Ok(()) };
        if let Some(unwritten) = self.unwritten.take() {
            let serves = |Proposal { version, .. }: &Proposal| {
                let current = zones.get(version.name()).and_then(|entry| entry.version.as_ref());
                current.is_some_and(|current| Arc::ptr_eq(current, version))
            };
            applied.extend(unwritten.into_iter().filter(serves));
            // The copies of zones that have gone since may still be there.
            only = None;
        }
        let is_tenant = |name: &str| zones.get(name).is_some_and(|entry| !entry.is_in_main_file);
        let written = store.update(applied, only.as_ref(), is_tenant, &mut self.journal_mark);
        written.inspect_err(|_| self.unwritten = Some(std::mem::take(applied)))?;
        if outdates_no_data {
            return Ok(());
        }
        let tenants = zones.values().filter(|entry| !entry.is_in_main_file);
        store.keep_data_of(tenants.filter_map(|entry| entry.version.as_deref()))
    }

    /// The zones of the last load that was committed.
    pub fn zone_names(&self) -> Vec<Text> {
        self.current.iter().flat_map(|(_, zones)| zones.keys().cloned()).collect()
    }

    /// Every upstream name that this process has had, with its counters.
    pub fn upstream_stats(&self) -> Vec<(Text, Arc<UpstreamStats>)> {
        self.stats.iter().map(|(name, stats)| (name.clone(), stats.clone())).collect()
    }

    fn draft_all(&mut self, warnings: &mut Vec<String>) -> Result<(Arc<Settings>, Draft), ConfigErrors> {
        let main = Arc::new(self.files.read_main()?);
        let document = main.parse()?;
        self.files.begin(NamedFiles::new(), Arc::default());
        let nginx = NginxFile::read(&main, document.root(), &self.files)?;
        let settings = self.build_settings(&main, document.root(), nginx, warnings)?;
        refuse_own_files(document.root(), &settings, &self.files).map_err(|error| main.diagnose(&error))?;
        let running = self.current.as_ref().map(|(settings, _)| settings);
        let changed = running.map(|running| running.fixed.differences(&settings.fixed)).unwrap_or_default();
        if !changed.is_empty() {
            let message =
                format!("a reload cannot change {}; that needs `phasegate restart`", changed.join(" or "));
            return Err(Diagnostic::new(message).into());
        }
        if settings.etcd.is_some() {
            self.mirror.open(&settings.fixed.state_dir, warnings);
        }
        let mut draft = self.drafter(&settings).draft_all(&main, document.root(), warnings)?;
        check_listeners(&settings, &main, &mut draft, warnings);
        Ok((Arc::new(settings), draft))
    }

    /// `root` is the top table of `main`. Call [`Files::begin`] first.
    fn build_settings(
        &mut self,
        main: &Arc<Source>,
        root: Node<'_>,
        nginx: Option<Arc<NginxFile>>,
        warnings: &mut Vec<String>,
    ) -> Result<Settings, Diagnostic> {
        let running = self.current.as_ref().map(|(settings, _)| settings.clone());
        let mut stats_for = |name: &str, workers| {
            let workers = running.as_ref().map_or(workers, |running| running.fixed.workers);
            self.stats.entry(name.into()).or_insert_with(|| Arc::new(UpstreamStats::new(workers))).clone()
        };
        let mut warn = |warning| warnings.push(main.diagnose(&warning).to_string());
        let mut settings = Settings::build(main, root, &self.files, nginx, &mut stats_for, &mut warn)
            .map_err(|error| main.diagnose(&error))?;
        self.add_top_level(&mut settings, root).map_err(|error| main.diagnose(&error))?;
        if let Some(running) = running {
            settings.bound = running.bound.clone();
        } else {
            // The zones are parsed within it. From the start on, the server keeps it up to date.
            memory::set_limit(settings.memory);
        }
        Ok(settings)
    }

    /// The files of the top-level modules count among those of the settings, so a change to one builds these again, and no zone.
    fn add_top_level(&mut self, settings: &mut Settings, root: Node<'_>) -> Result<(), ConfigError> {
        self.prepare_compiler(settings);
        let mut read = |path: &str| {
            self.files.locate(path).map_or(Ok(()), |file| refuse_served_data(settings, &file))?;
            self.files.read_named(path)
        };
        settings.top_level = self.compiler.compile_top_level(root, &mut read)?.map(Arc::new);
        settings.named_files = self.files.named();
        Ok(())
    }

    fn prepare_compiler(&mut self, settings: &Settings) {
        let mut names: Vec<_> =
            settings.upstreams.keys().filter(|name| !name.starts_with(RESERVED_PREFIX)).cloned().collect();
        names.sort();
        let (tcp_names, names): (Vec<Text>, Vec<Text>) =
            names.into_iter().partition(|name| settings.has_upstream(name, true));
        self.compiler.set_tcp_upstreams(tcp_names);
        self.compiler.set_folders(names.iter().filter(|name| settings.is_folder(name)).cloned());
        self.compiler.set_upstreams(names);
        self.compiler.set_grants(settings.grants.clone());
        self.compiler.set_has_legacy(settings.legacy.is_some());
        self.compiler.set_top_level(settings.top_level.as_deref());
    }

    fn drafter<'a>(&'a mut self, settings: &'a Settings) -> Drafter<'a> {
        self.prepare_compiler(settings);
        Drafter {
            files: &self.files,
            compiler: &mut self.compiler,
            settings,
            running: self.current.as_ref().map(|(settings, zones)| (&**settings, zones)),
            uses_last_good: self.uses_last_good,
            mirror: settings.etcd.as_ref().map(|_| &self.mirror),
            data: DataFiles::default(),
            kept_data: BTreeMap::new(),
            kept_texts: OnceCell::new(),
            packing: &mut self.packing,
        }
    }

    fn keys_ignored_among(&self, zones: &Zones, settings: &Settings) -> Vec<Misnamed> {
        let is_local = |name: &str| zones.get(name).is_some_and(|entry| !entry.is_from_etcd);
        if settings.etcd.is_some() { self.mirror.ignored(is_local) } else { Vec::new() }
    }

    fn describe(&self, broken: &Broken, only: Option<&BTreeSet<String>>) -> Vec<String> {
        // A change to one zone can break another, as a new wildcard in the main file does.
        let was_broken =
            |name: &str| self.outcome.as_ref().is_some_and(|(_, broken)| broken.contains_key(name));
        let is_concerned = |name: &str| only.is_none_or(|only| only.contains(name)) || !was_broken(name);
        let concerned: Vec<_> = broken.iter().filter(|(name, _)| is_concerned(name)).collect();
        let described = concerned.iter().take(MAX_ERRORS).map(|(name, (error, has_past))| match has_past {
            _ if !self.uses_last_good => error.clone(),
            true => format!("{error}\nthe zone {name:?} keeps its last good config"),
            false => {
                format!("{error}\nthe zone {name:?} has no good config to fall back on, so its hosts get 503")
            }
        });
        let rest = concerned.len().checked_sub(MAX_ERRORS).filter(|&rest| rest > 0);
        described.chain(rest.map(|rest| format!("and {rest} more zone files are wrong"))).collect()
    }
}

/// A fleet up to this size takes a few megabytes compiled, which is not worth any delay to a request.
const MOST_UNPACKED: usize = 2000;
