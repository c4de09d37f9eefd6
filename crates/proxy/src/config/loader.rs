use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use phasegate_engine::{
    Registry,
    config::{Diagnostic, ZoneCompiler},
};
use phasegate_module::Text;

use super::{
    Config, ConfigErrors, ConfigSource, Settings, Summary,
    drafter::{Draft, Drafter, MAX_ERRORS, lacks_upstream},
    files::Files,
    last_good::LastGood,
    legacy::RESERVED_PREFIX,
    zones::{self, Proposal, Zones},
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
                let draft = self.drafter(&settings).draft_one(name, zones)?;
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
        let draft = self.drafter(&settings).draft_all(&main, document.root(), warnings)?;
        Ok((Arc::new(settings), draft))
    }

    fn drafter<'a>(&'a mut self, settings: &'a Settings) -> Drafter<'a> {
        let mut names: Vec<_> =
            settings.upstreams.keys().filter(|name| !name.starts_with(RESERVED_PREFIX)).cloned().collect();
        names.sort();
        self.compiler.set_upstreams(names);
        self.compiler.set_has_legacy(settings.legacy.is_some());
        Drafter {
            files: &self.files,
            compiler: &mut self.compiler,
            settings,
            running: self.current.as_ref().map(|(settings, zones)| (&**settings, zones)),
            uses_last_good: self.uses_last_good,
        }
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
