use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use phasegate_engine::{
    Registry,
    config::{Diagnostic, Source, ZoneCompiler},
};
use phasegate_module::Text;

use super::{
    Config, ConfigErrors, ConfigSource, Settings, Summary,
    data_files::DataFiles,
    drafter::{Draft, Drafter, MAX_ERRORS, PackingPolicy},
    files::Files,
    hosts::{MANY_ZONES, release_free_memory},
    journal::Mark,
    last_good::LastGood,
    legacy::RESERVED_PREFIX,
    mirror::Mirror,
    zones::{self, Entry, Proposal, Zones},
};
use crate::{etcd::Changes, observe::log, upstream::UpstreamStats};

/// Loads the config, at the start and on each reload. A load changes nothing until it is [committed](Self::commit).
pub(crate) struct Loader {
    files: Files,
    compiler: ZoneCompiler,
    uses_last_good: bool,
    /// By upstream name. They are kept when an upstream goes, so that no counter ever falls.
    stats: HashMap<Text, Arc<UpstreamStats>>,
    current: Option<(Arc<Settings>, Zones)>,
    /// The config that goes with `current`, and its [`Loaded::broken`].
    outcome: Option<(Arc<Config>, Broken)>,
    mirror: Mirror,
    /// See [`Loaded::ignored_keys`].
    ignored_keys: Vec<String>,
    /// Set if the last good copies could not be updated. The next commit tries these again.
    unwritten: Option<Vec<Proposal>>,
    journal_mark: Option<Mark>,
    packing: PackingPolicy,
}

/// A config that is ready to serve.
pub(crate) struct Loaded {
    pub(crate) config: Arc<Config>,
    pub(crate) summary: Summary,
    /// The zones whose file is wrong, with what is wrong and whether an older version serves.
    pub(crate) broken: Broken,
    /// A sentence on each key in etcd that is no zone, for up to 100.
    pub(crate) ignored_keys: Vec<String>,
    zones: Zones,
    /// `zones` has only the one that has changed, and the others stay as they are.
    is_partial: bool,
    applied: Vec<Proposal>,
    only: Option<BTreeSet<String>>,
}

type Broken = BTreeMap<String, (String, bool)>;

impl Loaded {
    /// Each zone that this load compiled and did not pack, with its text.
    pub(crate) fn compiled(&self) -> impl Iterator<Item = (&phasegate_engine::Zone, &Arc<Source>)> {
        self.applied.iter().filter_map(|it| Some((&*it.version.compiled()?.zone, it.text.as_ref()?)))
    }
}

impl Loader {
    pub(crate) fn new(registry: Arc<Registry>, source: ConfigSource) -> Self {
        let (files, compiler) = (Files::of(source), ZoneCompiler::new(registry.clone()));
        Self {
            files,
            compiler,
            uses_last_good: true,
            stats: HashMap::default(),
            current: None,
            outcome: None,
            mirror: Mirror::default(),
            ignored_keys: Vec::new(),
            unwritten: None,
            journal_mark: None,
            packing: PackingPolicy { registry, beyond: MOST_UNPACKED, packer: None },
        }
    }

    pub(super) fn for_check(registry: Arc<Registry>, source: ConfigSource) -> Self {
        Self { uses_last_good: false, ..Self::new(registry, source) }
    }

    /// Loads as `check` does, with zones that report their rules. The compiler knows where in each zone's text
    /// those are.
    pub(crate) fn load_tracked(
        registry: Arc<Registry>,
        source: ConfigSource,
    ) -> Result<(Loaded, ZoneCompiler), ConfigErrors> {
        let mut loader = Self::for_check(registry, source);
        loader.compiler.track_rules();
        loader.packing.beyond = usize::MAX;
        Ok((loader.load(None)?, loader.compiler))
    }

    /// Reads everything, or only the zone that is named.
    pub(crate) fn load(&mut self, only: Option<&str>) -> Result<Loaded, ConfigErrors> {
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
        self.settle(settings, draft, warnings, only.map(|name| [name.into()].into()))
    }

    /// The usual change to one zone file of a large fleet, in a time that does not depend on the fleet's size.
    /// `None` if the file is wrong, or if the change could matter to any other zone.
    fn load_alone(&mut self, name: &str) -> Option<Loaded> {
        let ((_, zones), (config, broken)) = (self.current.as_ref()?, self.outcome.clone()?);
        let is_plain = |entry: &Entry| entry.problem.is_none() && !entry.is_from_etcd;
        let (count, old) = (zones.len(), zones.get(name).cloned());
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
        let keeps_cohorts = match &was {
            Some(was) => was.cohort() == version.cohort(),
            None => version.cohort().is_none_or(|cohort| config.cohorts_named.contains(&**cohort)),
        };
        let keeps_hosts = if config.settings.acme.is_some() { had == has } else { had.is_subset(&has) };
        if entry.is_in_main_file || version.packed().is_none() || !keeps_cohorts || !keeps_hosts {
            return None;
        }
        let hosts = config.hosts.with(&version)?;
        entry.version = Some(version.clone());
        let (zones, compiled) = (count + usize::from(was.is_none()), draft.proposals.len());
        Some(Loaded {
            config: Arc::new(Config { hosts, ..Config::clone(&config) }),
            summary: Summary { zones, compiled, ..Summary::default() },
            broken,
            ignored_keys: self.ignored_keys.clone(),
            zones: draft.zones,
            is_partial: true,
            applied: draft.proposals,
            only: Some([name.into()].into()),
        })
    }

    /// Takes in news from etcd, and reads the zones that they change. `None` if they change nothing.
    pub(crate) fn load_changes(&mut self, changes: Changes) -> Result<Option<Loaded>, ConfigErrors> {
        let mut changed = self.mirror.receive(changes);
        let Some((settings, zones)) = &self.current else { return Ok(None) };
        if changed.is_empty() && self.keys_ignored_among(zones, settings) == self.ignored_keys {
            return Ok(None);
        }
        let (settings, zones) = (settings.clone(), zones.clone());
        let draft = self.drafter(&settings).draft_changes(&mut changed, zones);
        let names: Vec<_> = changed.iter().map(|name| format!("the zone {name:?}")).collect();
        let mut loaded = self.settle(settings, draft, Vec::new(), Some(changed))?;
        // Each write would otherwise log the warnings of all other zones again.
        loaded.summary.warnings.retain(|warning| match loaded.ignored_keys.contains(warning) {
            true => !self.ignored_keys.contains(warning),
            false => names.iter().any(|name| warning.contains(name)),
        });
        Ok(Some(loaded))
    }

    /// Takes in news from etcd for the next load.
    pub(crate) fn receive(&mut self, changes: Changes) {
        self.mirror.receive(changes);
    }

    /// Whether a listing has come from etcd, in this process or an earlier one.
    pub(crate) fn knows_etcd(&self) -> bool {
        self.mirror.is_filled()
    }

    /// What the copy of etcd's zones on disk says now.
    pub(crate) fn etcd_copy(&self) -> Option<Changes> {
        Mirror::on_disk(&self.current.as_ref()?.0.fixed.state_dir).ok()
    }

    /// Whether the predecessor has had a newer value for this zone from etcd since it was loaded here.
    pub(crate) fn is_behind_on(&self, zone: &str, settings: &Settings) -> bool {
        self.mirror.is_behind_disk(&settings.fixed.state_dir, zone)
    }

    fn settle(
        &mut self,
        settings: Arc<Settings>,
        mut draft: Draft,
        mut warnings: Vec<String>,
        only: Option<BTreeSet<String>>,
    ) -> Result<Loaded, ConfigErrors> {
        let hosts = zones::settle(&mut draft.zones, &mut draft.proposals);
        let mut broken = BTreeMap::new();
        for (name, entry) in &draft.zones {
            match &entry.problem {
                Some(problem) if entry.is_in_main_file || entry.lacks_upstream(&settings) => {
                    draft.fatal.push(problem.error.clone())
                }
                Some(problem) => {
                    _ = broken.insert(name.to_string(), (problem.error.to_string(), entry.version.is_some()))
                }
                None if !settings.has_tls()
                    && entry.version.as_ref().is_some_and(|it| it.has_client_ca()) =>
                {
                    warnings.push(format!(
                        "the zone {name:?} asks for client certificates, but no listener has TLS"
                    ));
                }
                None => {}
            }
        }
        if !draft.fatal.is_empty() {
            draft.fatal.truncate(MAX_ERRORS);
            return Err(draft.fatal.into());
        }
        let mut warn = |warning| warnings.extend((warnings.len() < MAX_ERRORS).then_some(warning));
        let (cohorts_named, unknown) = zones::survey(&draft.zones, &settings, &mut warn);
        if draft.zones.is_empty() && settings.legacy.is_none() && settings.etcd.is_none() {
            warnings.push("there is no zone, so every request gets 404".into());
        }
        let acme_names = Arc::new(super::acme::names(&draft.zones, &settings, &mut warnings));
        let ignored_keys = self.keys_ignored_among(&draft.zones, &settings);
        warnings.extend(ignored_keys.iter().cloned());
        let zone_errors = self.describe(&broken, only.as_ref());
        let summary = Summary {
            zones: draft.zones.len(),
            compiled: draft.proposals.len(),
            zone_errors,
            warnings,
            ..Summary::default()
        };
        let config = Arc::new(Config {
            settings,
            hosts,
            tcp_zones: super::tcp::zones(&draft.zones),
            acme_names,
            sample_host: zones::sample_host(&draft.zones),
            cohorts_named,
            unknown,
        });
        Ok(Loaded {
            config,
            summary,
            broken,
            zones: draft.zones,
            is_partial: false,
            applied: draft.proposals,
            ignored_keys,
            only,
        })
    }

    /// Makes `loaded` the base of the next load, and keeps its good zones and the mirror of etcd on disk.
    pub(crate) fn commit(&mut self, loaded: Loaded) {
        let settings = loaded.config.settings.clone();
        let (state_dir, has_etcd) = (&settings.fixed.state_dir, settings.etcd.is_some());
        let is_large = loaded.only.is_none() || loaded.applied.len() >= MANY_ZONES;
        match &mut self.current {
            Some((_, zones)) if loaded.is_partial => zones.extend(loaded.zones),
            current => *current = Some((settings.clone(), loaded.zones)),
        }
        (self.outcome, self.ignored_keys) = (Some((loaded.config, loaded.broken)), loaded.ignored_keys);
        let mut applied = loaded.applied;
        if settings.zones_dir.is_some() || has_etcd || self.mirror.is_filled() {
            let store = LastGood::under(state_dir);
            if let Err(error) = self.keep_last_good(&store, &mut applied, loaded.only, loaded.is_partial) {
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
            release_free_memory();
        }
    }

    fn keep_last_good(
        &mut self,
        store: &LastGood,
        applied: &mut Vec<Proposal>,
        mut only: Option<BTreeSet<String>>,
        is_partial: bool,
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
        if is_partial {
            return Ok(());
        }
        let tenants = zones.values().filter(|entry| !entry.is_in_main_file);
        store.keep_data_of(tenants.filter_map(|entry| entry.version.as_deref()))
    }

    /// The zones of the last load that was committed.
    pub(crate) fn zone_names(&self) -> Vec<Text> {
        self.current.iter().flat_map(|(_, zones)| zones.keys().cloned()).collect()
    }

    /// Every upstream name that this process has had, with its counters.
    pub(crate) fn upstream_stats(&self) -> Vec<(Text, Arc<UpstreamStats>)> {
        self.stats.iter().map(|(name, stats)| (name.clone(), stats.clone())).collect()
    }

    fn draft_all(&mut self, warnings: &mut Vec<String>) -> Result<(Arc<Settings>, Draft), ConfigErrors> {
        let main = Arc::new(self.files.read_main()?);
        let document = main.parse()?;
        let running = self.current.as_ref().map(|(settings, _)| settings.clone());
        let mut stats_for = |name: &str, workers| {
            let workers = running.as_ref().map_or(workers, |running| running.fixed.workers);
            self.stats.entry(name.into()).or_insert_with(|| Arc::new(UpstreamStats::new(workers))).clone()
        };
        let mut warn = |warning| warnings.push(main.diagnose(&warning).to_string());
        self.files.begin_anew();
        let settings = Settings::build(document.root(), &self.files, &mut stats_for, &mut warn)
            .map_err(|error| main.diagnose(&error))?;
        super::folder::refuse_own_files(document.root(), &settings, &self.files)
            .map_err(|error| main.diagnose(&error))?;
        let changed =
            running.as_ref().map(|running| running.fixed.differences(&settings.fixed)).unwrap_or_default();
        if !changed.is_empty() {
            let message =
                format!("a reload cannot change {}; that needs `phasegate restart`", changed.join(" or "));
            return Err(Diagnostic::new(message).into());
        }
        if settings.etcd.is_some() {
            self.mirror.open(&settings.fixed.state_dir, warnings);
        }
        let mut draft = self.drafter(&settings).draft_all(&main, document.root(), warnings)?;
        super::tcp::check_listeners(&settings, &main, &mut draft, warnings);
        Ok((Arc::new(settings), draft))
    }

    fn drafter<'a>(&'a mut self, settings: &'a Settings) -> Drafter<'a> {
        let mut names: Vec<_> =
            settings.upstreams.keys().filter(|name| !name.starts_with(RESERVED_PREFIX)).cloned().collect();
        names.sort();
        let (tcp_names, names) = names.into_iter().partition(|name| settings.has_upstream(name, true));
        self.compiler.set_tcp_upstreams(tcp_names);
        self.compiler.set_upstreams(names);
        self.compiler.set_upstream_zones(settings.upstream_zones.clone());
        self.compiler.set_has_legacy(settings.legacy.is_some());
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

    fn keys_ignored_among(&self, zones: &Zones, settings: &Settings) -> Vec<String> {
        let is_local = |name: &str| zones.get(name).is_some_and(|entry| !entry.is_from_etcd);
        if settings.etcd.is_some() { self.mirror.ignored(is_local) } else { Vec::new() }
    }

    fn describe(&self, broken: &Broken, only: Option<&BTreeSet<String>>) -> Vec<String> {
        let concerned: Vec<_> =
            broken.iter().filter(|(name, _)| only.is_none_or(|only| only.contains(*name))).collect();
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

#[cfg(test)]
mod tests;
