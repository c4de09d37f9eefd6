use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use foldhash::HashMap;
use phasegate_engine::{
    HostPattern, Registry,
    config::{Diagnostic, Node, Source, ZoneCompiler},
};
use phasegate_module::{Text, config::ConfigError};

use super::{
    ClientCa, Config, ConfigErrors, ConfigSource, Settings, Summary,
    files::{Files, digest, read_source, unreadable},
    last_good::LastGood,
    legacy::RESERVED_PREFIX,
    zones::{self, Entry, Problem, Proposal, Version, Zones},
};
use crate::{observe::log, upstream::UpstreamStats};

/// Loads the config, at the start and on each reload. A load changes nothing until it is [committed](Self::commit).
pub(crate) struct Loader {
    files: Files,
    compiler: ZoneCompiler,
    uses_last_good: bool,
    /// By upstream name. They are kept when an upstream goes, so that no counter ever falls.
    stats: HashMap<Text, Arc<UpstreamStats>>,
    current: Option<(Arc<Settings>, Zones)>,
}

/// A config that is ready to serve.
pub(crate) struct Loaded {
    pub(crate) config: Arc<Config>,
    pub(crate) summary: Summary,
    /// The zones whose file is wrong, with what is wrong and whether an older version serves.
    pub(crate) broken: BTreeMap<String, (String, bool)>,
    zones: Zones,
    applied: Vec<Proposal>,
    only: Option<String>,
}

/// The work of one load.
struct Draft {
    zones: Zones,
    proposals: Vec<Proposal>,
    /// Errors for which the main file is to blame.
    fatal: Vec<Diagnostic>,
    /// An upstream has gone, so zones must be checked again although their text is the same.
    must_recompile: bool,
}

impl Loader {
    pub(crate) fn new(registry: Arc<Registry>, source: ConfigSource) -> Self {
        let (files, compiler) = (Files::of(source), ZoneCompiler::new(registry));
        Self { files, compiler, uses_last_good: true, stats: HashMap::default(), current: None }
    }

    pub(super) fn for_check(registry: Arc<Registry>, source: ConfigSource) -> Self {
        Self { uses_last_good: false, ..Self::new(registry, source) }
    }

    /// Reads everything, or only the zone that is named.
    pub(crate) fn load(&mut self, only: Option<&str>) -> Result<Loaded, ConfigErrors> {
        let mut warnings = Vec::new();
        let (settings, mut draft) = match (only, self.current.clone()) {
            (Some(name), Some((settings, zones))) => {
                let draft = self.draft_one(name, &settings, zones)?;
                (settings, draft)
            }
            _ => self.draft_all(&mut warnings)?,
        };
        let hosts = zones::settle(&mut draft.zones, &mut draft.proposals);
        let mut broken = BTreeMap::new();
        for (name, entry) in &draft.zones {
            match &entry.problem {
                Some(problem) if entry.is_in_main_file || lacks_upstream(entry, &settings) => {
                    draft.fatal.push(problem.error.clone())
                }
                Some(problem) => {
                    _ = broken.insert(name.to_string(), (problem.error.to_string(), entry.version.is_some()))
                }
                None if entry.version.as_ref().is_some_and(|it| it.client_ca.is_some())
                    && !settings.has_tls() =>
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
        if draft.zones.is_empty() && settings.legacy.is_none() {
            warnings.push("there is no zone, so every request gets 404".into());
        }
        let zone_errors = self.describe(&broken, only);
        let summary =
            Summary { zones: draft.zones.len(), compiled: draft.proposals.len(), zone_errors, warnings };
        let config = Arc::new(Config {
            settings,
            hosts,
            sample_host: zones::sample_host(&draft.zones),
            cohorts_named,
            unknown,
        });
        Ok(Loaded {
            config,
            summary,
            broken,
            zones: draft.zones,
            applied: draft.proposals,
            only: only.map(Into::into),
        })
    }

    /// Makes `loaded` the base of the next load, and keeps the text of its good zone files on disk.
    pub(crate) fn commit(&mut self, loaded: Loaded) {
        let settings = loaded.config.settings.clone();
        if settings.zones_dir.is_some() {
            let store = LastGood::under(&settings.fixed.state_dir);
            let from_file = |name: &str| loaded.zones.get(name).is_some_and(|entry| !entry.is_in_main_file);
            let is_new = |it: &&Proposal| {
                from_file(&it.name) && store.read(&it.name).is_none_or(|kept| kept.text() != it.source.text())
            };
            let written =
                loaded.applied.iter().filter(is_new).try_for_each(|it| store.write(&it.name, &it.source));
            let pruned = match &loaded.only {
                Some(name) if !from_file(name) => store.forget(name),
                Some(_) => Ok(()),
                None => {
                    store.keep_only(loaded.zones.keys().map(|name| &**name).filter(|name| from_file(name)))
                }
            };
            if let Err(error) = written.and(pruned) {
                log::warn(format_args!(
                    "cannot keep the last good zones in {}: {error}; set server.state_dir",
                    store.dir().display()
                ));
            }
        }
        self.current = Some((settings, loaded.zones));
        self.compiler.sweep();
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
        let settings = Settings::build(document.root(), &self.files, &mut stats_for, &mut warn)
            .map_err(|error| main.diagnose(&error))?;
        let changed =
            running.as_ref().map(|running| running.fixed.differences(&settings.fixed)).unwrap_or_default();
        if !changed.is_empty() {
            let message =
                format!("a reload cannot change {}; that needs `phasegate restart`", changed.join(" or "));
            return Err(Diagnostic::new(message).into());
        }
        self.use_upstreams(&settings);

        let must_recompile = running.is_some_and(|running| {
            running.upstreams.keys().any(|name| !settings.upstreams.contains_key(name))
        });
        let mut draft =
            Draft { zones: Zones::new(), proposals: Vec::new(), fatal: Vec::new(), must_recompile };
        let tables = document
            .root()
            .child("zones")
            .map(Node::entries)
            .transpose()
            .map_err(|error| main.diagnose(&error))?;
        for (name, table) in tables.into_iter().flatten() {
            self.draft_table(&mut draft, &name, table, &main);
        }
        if let Some(dir) = &settings.zones_dir {
            let files = zone_files(dir, warnings)
                .map_err(|error| main.diagnose(&dir.error(unreadable(dir, &error))))?;
            files.iter().for_each(|(name, path)| self.draft_file(&mut draft, name, path, &settings));
        }
        Ok((Arc::new(settings), draft))
    }

    fn draft_one(
        &mut self,
        name: &str,
        settings: &Settings,
        mut zones: Zones,
    ) -> Result<Draft, ConfigErrors> {
        self.use_upstreams(settings);
        let known = zones.remove(name);
        let mut draft = Draft { zones, proposals: Vec::new(), fatal: Vec::new(), must_recompile: false };
        let is_plain_name = !name.contains('/') && !name.starts_with('.');
        let spellings = settings
            .zones_dir
            .iter()
            .flat_map(|dir| ["toml", "TOML", "Toml"].map(|end| dir.join(format!("{name}.{end}"))));
        let file = spellings.filter(|_| is_plain_name).find(|path| path.symlink_metadata().is_ok());
        match (file, known.as_ref().map(|entry| entry.is_in_main_file)) {
            (Some(path), None | Some(false)) => self.draft_file(&mut draft, name, &path, settings),
            // Its file is gone, and so is the zone.
            (None, Some(false)) => {}
            (_, Some(true) | None) => {
                let main = Arc::new(self.files.read_main()?);
                let document = main.parse()?;
                let mut tables = document
                    .root()
                    .child("zones")
                    .and_then(|zones| zones.entries().ok())
                    .into_iter()
                    .flatten();
                match tables.find(|(key, _)| **key == name) {
                    Some((_, table)) => self.draft_table(&mut draft, name, table, &main),
                    None if known.is_some() => {}
                    None => {
                        let error =
                            ConfigError::unknown("zone", name, draft.zones.keys().map(|name| &**name));
                        return Err(Diagnostic::new(error.to_string()).into());
                    }
                }
            }
        }
        Ok(draft)
    }

    fn draft_table(&mut self, draft: &mut Draft, name: &str, table: Node<'_>, main: &Arc<Source>) {
        let version = self.running_version(name).cloned();
        draft.zones.insert(name.into(), Entry { is_in_main_file: true, version, problem: None });
        match self.compile(name, table, main, 0) {
            Ok(version) => {
                draft.proposals.push(Proposal { name: name.into(), version, source: main.clone() })
            }
            Err(_) if draft.fatal.len() >= MAX_ERRORS => {}
            Err(error) => draft.fatal.push(main.diagnose(&error)),
        }
    }

    fn draft_file(&mut self, draft: &mut Draft, name: &str, path: &Path, settings: &Settings) {
        if draft.zones.contains_key(name) {
            return draft.fatal.push(Diagnostic::new(format!(
                "{}: there is already a zone named {name:?}",
                path.display()
            )));
        }
        let source = read_source(path);
        let text_digest = source.as_ref().ok().map(|source| digest(source.text()));
        let running = self.running_version(name).cloned();
        // An authority's file may have changed although the zone's has not.
        let is_unchanged =
            running.as_ref().is_some_and(|it| Some(it.digest) == text_digest && it.client_ca.is_none());
        let mut entry = Entry { is_in_main_file: false, version: running, problem: None };
        if !is_unchanged || draft.must_recompile {
            let unread = |error| Problem { error, hosts: hosts_in_undecodable(path) };
            let proposal = source.map_err(unread).and_then(|source| match self.compile_file(name, &source) {
                Ok(version) => Ok(Proposal { name: name.into(), version, source: source.into() }),
                Err(error) => Err(Problem { error, hosts: hosts_in(&source) }),
            });
            if self.current.is_none() && self.uses_last_good {
                entry.version = self.last_good(name, settings, proposal.as_ref().ok().map(|it| &it.version));
            }
            match proposal {
                Ok(proposal) => draft.proposals.push(proposal),
                Err(problem) if is_unchanged || lacks_upstream(&entry, settings) => {
                    draft.fatal.push(problem.error)
                }
                Err(problem) => entry.problem = Some(Arc::new(problem)),
            }
        }
        draft.zones.insert(name.into(), entry);
    }

    /// The version that served before this process started. `current` saves compiling the same text twice.
    fn last_good(&mut self, name: &str, settings: &Settings, current: Option<&Version>) -> Option<Version> {
        let kept = LastGood::under(&settings.fixed.state_dir).read(name)?;
        let same = current.filter(|current| current.digest == digest(kept.text()));
        same.cloned().or_else(|| self.compile_file(name, &kept).ok())
    }

    fn running_version(&self, name: &str) -> Option<&Version> {
        self.current.as_ref()?.1.get(name)?.version.as_ref()
    }

    fn use_upstreams(&mut self, settings: &Settings) {
        let mut names: Vec<_> =
            settings.upstreams.keys().filter(|name| !name.starts_with(RESERVED_PREFIX)).cloned().collect();
        self.compiler.set_has_legacy(settings.legacy.is_some());
        names.sort();
        self.compiler.set_upstreams(names);
    }

    fn compile_file(&mut self, name: &str, source: &Source) -> Result<Version, Diagnostic> {
        self.compile(name, source.parse()?.root(), source, digest(source.text()))
            .map_err(|error| source.diagnose(&error))
    }

    fn compile(
        &mut self,
        name: &str,
        table: Node<'_>,
        source: &Source,
        digest: u128,
    ) -> Result<Version, ConfigError> {
        let zone = self.compiler.compile(name, table)?;
        let client_ca = zone
            .client_certificates
            .as_ref()
            .map(|config| ClientCa::load(config, &self.files))
            .transpose()?;
        let unknown = zone
            .migration
            .as_ref()
            .and_then(|it| it.unknown.as_ref())
            .map(|error| source.diagnose(error).into());
        Ok(Version { unknown, zone: Arc::new(zone), client_ca: client_ca.map(Arc::new), digest })
    }

    fn describe(&self, broken: &BTreeMap<String, (String, bool)>, only: Option<&str>) -> Vec<String> {
        let concerned: Vec<_> =
            broken.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)).collect();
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

/// Whether the version that a zone would keep needs an upstream or a legacy proxy that the main file has dropped.
fn lacks_upstream(entry: &Entry, settings: &Settings) -> bool {
    let upstream = entry.version.as_ref().and_then(|version| version.zone.upstream.as_ref());
    let migration = entry.version.as_ref().and_then(|version| version.zone.migration.as_ref());
    upstream.is_some_and(|name| !settings.upstreams.contains_key(name))
        || (settings.legacy.is_none() && migration.is_some_and(|migration| migration.needs_legacy()))
}

/// The hosts of a broken zone file, as far as they can be made out.
fn hosts_in(source: &Source) -> Vec<HostPattern> {
    let document = source.parse_what_can_be();
    let Some(hosts) = document.root().child("hosts") else { return Vec::new() };
    let written =
        hosts.read::<Vec<String>>().or_else(|_| hosts.read().map(|host| vec![host])).unwrap_or_default();
    written.iter().filter_map(|host| host.parse().ok()).collect()
}

/// One Latin-1 byte in a comment must not hand a zone's hosts to another zone.
fn hosts_in_undecodable(path: &Path) -> Vec<HostPattern> {
    let is_small_file = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= 1 << 20);
    let bytes = if is_small_file { fs::read(path).unwrap_or_default() } else { Vec::new() };
    hosts_in(&Source::new("", String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')))
}

/// Zone names with their files, sorted. Hidden files and editors' backups are not zones.
fn zone_files(dir: &Path, warnings: &mut Vec<String>) -> std::io::Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        match path.extension().map(|extension| extension.to_string_lossy().to_ascii_lowercase()).as_deref() {
            _ if name.starts_with(['.', '#']) => {}
            Some("toml") => files.push((name, path)),
            Some(other) if other.ends_with('~') || warnings.len() >= MAX_ERRORS => {}
            _ => warnings.push(format!("{} is not read: a zone's file ends in .toml", path.display())),
        }
    }
    files.sort();
    Ok(files)
}

/// Of one kind in one report.
const MAX_ERRORS: usize = 20;
