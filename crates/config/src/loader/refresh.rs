//! Puts changed files in force without a reload: keys, certificates, passwords and every other data file.
//!
//! Whatever names such a file is built again from the text that is in force, never from the TOML on disk, which
//! may be half edited. A file that is wrong keeps its last good contents, and holds back no other.

use std::{collections::BTreeMap, mem, path::Path, sync::Arc};

use foldhash::HashMap;
use phasegate_config_reader::Reach;
use phasegate_engine::config::{Diagnostic, Node, Source};
use phasegate_module::Text;

use super::{Loaded, Loader, snapshot::Summary, watch::Watch};
use crate::{
    settings::Settings,
    source::{NamedFiles, Read},
    zones::{Draft, Drafter, MAX_ERRORS, Proposal, Version, Zones},
};

/// What one look at the files has found.
#[derive(Default)]
pub struct Refreshed {
    /// The config with the files that have changed, if any has.
    pub loaded: Option<Loaded>,
    /// Why files were refused. Each state of a file is reported once.
    pub errors: Vec<String>,
}

#[derive(Default)]
struct ZoneNews {
    proposals: Vec<Proposal>,
    /// The zones whose files were read, and are all right.
    sound: Vec<Text>,
}

/// Why a build failed, with the changed file that it read last. A file is checked as it is read, so that is the one.
type Refusal = (Diagnostic, Option<String>);

impl Loader {
    /// Call it once a second.
    pub fn refresh(&mut self) -> Refreshed {
        let (Some((_, zones)), Some((config, _))) = (&self.current, &self.outcome) else {
            return Refreshed::default();
        };
        let running = config.settings.clone();
        let mut watch = mem::take(&mut self.watch);
        watch.look(config, zones, &self.files);

        let mut errors = Vec::new();
        let settings = self.refresh_settings(&running, &mut watch, &mut errors);
        let ZoneNews { proposals, mut sound } = self.refresh_zones(&running, &mut watch, &mut errors);
        self.watch = watch;
        let was_held_back =
            |name: &Text| self.current.as_ref().is_some_and(|(_, zones)| zones[name].has_wrong_data);
        sound.retain(was_held_back);
        let mut loaded = None;
        if settings.is_some() || !proposals.is_empty() || !sound.is_empty() {
            let settled = self.settle_refreshed(settings.unwrap_or(running), proposals, sound);
            loaded = settled.map_err(|error| errors.push(error)).ok();
        }
        errors.truncate(MAX_ERRORS);
        Refreshed { loaded, errors }
    }

    fn refresh_settings(
        &mut self,
        running: &Settings,
        watch: &mut Watch,
        errors: &mut Vec<String>,
    ) -> Option<Arc<Settings>> {
        if !mem::take(&mut watch.settings.is_due) {
            return None;
        }
        let main = &running.main;
        let last_good = &running.named_files;
        let mut unchanged = last_good.clone();
        unchanged.retain(|path, file| {
            phasegate_config_reader::read_named(&self.files.path(""), path)
                .is_ok_and(|now| now.bytes == file.file.bytes)
        });
        let build = |given: NamedFiles| {
            let document = main.parse().map_err(|error| (error, None))?;
            self.files.begin(given, running.own_files.clone());
            let built = self.build_settings(
                main,
                document.root(),
                running.nginx.as_ref().map(|it| it.file.clone()),
                &mut Vec::new(),
            );
            built.map_err(|error| (error, self.files.take_last_read()))
        };
        let (settings, refusals) = build_around_wrong_files(unchanged, last_good.len(), last_good, build);
        watch.settings.was_refused = !refusals.is_empty();
        report(refusals, &self.files.path(""), watch, errors);
        // The machine may have fewer cores by now, but the workers stay.
        Some(Arc::new(Settings { fixed: running.fixed.clone(), ..settings? }))
    }

    fn refresh_zones(
        &mut self,
        settings: &Settings,
        watch: &mut Watch,
        errors: &mut Vec<String>,
    ) -> ZoneNews {
        let mut news = ZoneNews::default();
        let mut due = Vec::new();
        for (at, zone) in watch.zones.iter_mut().enumerate() {
            if mem::take(&mut zone.seen.is_due) {
                due.extend(zone.version.recipe().map(|recipe| (recipe.source.clone(), at)));
            }
        }
        if due.is_empty() {
            return news;
        }
        let main_folder = self.files.path("");
        let zones_dir = settings.zones_dir.as_deref().map(|dir| &**dir);
        let mut drafter = self.drafter(settings);
        // The zones of the main file share its text, which is parsed once for all of them.
        due.sort_by_key(|(source, _)| Arc::as_ptr(source));
        for group in due.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
            let source = &group[0].0;
            let Ok(document) = source.parse() else { continue };
            let tables = document.root().child("zones").and_then(|zones| zones.entries().ok());
            let tables: HashMap<_, _> =
                tables.into_iter().flatten().map(|(name, table)| (*name, table)).collect();
            for (_, at) in group {
                let zone = &mut watch.zones[*at];
                let name = &**zone.version.name();
                let (table, reach, folder) = if zone.is_in_main_file() {
                    (tables[name], Reach::Operator(&main_folder), &*main_folder)
                } else {
                    (document.root(), Reach::Tenant { name, zones_dir }, zones_dir.unwrap_or(&main_folder))
                };
                let (proposal, refusals) = refresh_zone(&mut drafter, &zone.version, table, source, reach);
                zone.seen.was_refused = !refusals.is_empty();
                news.proposals.extend(proposal);
                news.sound.extend(refusals.is_empty().then(|| zone.version.name().clone()));
                report(refusals, folder, watch, errors);
            }
        }
        news
    }

    /// No host changes hands, and only the `mended` zones cease to be held back.
    fn settle_refreshed(
        &mut self,
        settings: Arc<Settings>,
        proposals: Vec<Proposal>,
        mended: Vec<Text>,
    ) -> Result<Loaded, String> {
        let mut zones = self.current.as_ref().map_or_else(Zones::new, |(_, zones)| zones.clone());
        for Proposal { version, .. } in &proposals {
            zones.entry(version.name().clone()).or_default().version = Some(version.clone());
        }
        for name in mended {
            let entry = zones.entry(name).or_default();
            entry.problem = None;
            entry.has_wrong_data = false;
        }
        let names = proposals.iter().map(|proposal| proposal.version.name().to_string()).collect();
        let loaded = self.settle(
            settings,
            Draft { zones, ..Draft::default() },
            self.passed_over.files.clone(),
            Vec::new(),
            Some(names),
        );
        let loaded = loaded.map_err(|errors| errors.to_string())?;
        // Its warnings and errors were logged when its texts were loaded.
        let summary =
            Summary { zones: loaded.summary.zones, compiled: proposals.len(), ..Summary::default() };
        Ok(Loaded { summary, applied: proposals, ..loaded })
    }
}

fn refresh_zone(
    drafter: &mut Drafter<'_>,
    running: &Version,
    table: Node<'_>,
    source: &Arc<Source>,
    reach: Reach<'_>,
) -> (Option<Proposal>, Vec<Refusal>) {
    let mut unchanged = Read::new();
    for (path, in_force) in running.data() {
        let file = drafter.data.read(reach, path).ok().filter(|file| file.fingerprint == *in_force);
        unchanged.extend(file.map(|file| (path.clone(), file)));
    }
    let unknown = |version: &Version| version.compiled()?.unknown.clone();
    let build = |given: Read| {
        drafter.data.last_read = None;
        let compiled = drafter.compile(running.name(), table, source, reach, given);
        let culprit = drafter.data.last_read.take();
        let (version, data) = compiled.map_err(|error| (source.diagnose(&error), culprit.clone()))?;
        // `on_unknown = "legacy"` is for a newer config, and must not hand a zone over for a garbled file.
        if let Some(error) = unknown(&version).filter(|_| unknown(running).is_none()) {
            return Err((Diagnostic::clone(&error), culprit));
        }
        let version = Arc::new(Version { digest: running.digest, ..version });
        Ok(Proposal { version, text: Some(source.clone()), data })
    };
    let none = Read::new();
    let last_good = running.recipe().map_or(&none, |recipe| &recipe.files);
    build_around_wrong_files(unchanged, running.data().len(), last_good, build)
}

/// Builds from the files that are `given`, and from the rest of all `count` as they are on disk. After each failure
/// the file to blame is given as it is in `last_good`. So of a certificate and its key, both change or neither does.
///
/// Nothing is built if no changed file is left.
fn build_around_wrong_files<File: Clone, Built>(
    mut given: BTreeMap<String, File>,
    count: usize,
    last_good: &BTreeMap<String, File>,
    mut build: impl FnMut(BTreeMap<String, File>) -> Result<Built, Refusal>,
) -> (Option<Built>, Vec<Refusal>) {
    let mut refusals = Vec::new();
    while given.len() < count {
        let refusal = match build(given.clone()) {
            Ok(built) => return (Some(built), refusals),
            Err(refusal) => refusal,
        };
        let kept = refusal.1.as_ref().and_then(|culprit| last_good.get_key_value(culprit));
        refusals.push(refusal);
        let Some((path, file)) = kept else { break };
        given.insert(path.clone(), file.clone());
    }
    (None, refusals)
}

fn report(refusals: Vec<Refusal>, folder: &Path, watch: &mut Watch, errors: &mut Vec<String>) {
    for (error, culprit) in refusals {
        let path = folder.join(culprit.unwrap_or_default());
        if watch.is_news(path.clone()) {
            errors.push(format!("{error}\nthe last good contents of {} stay in force", path.display()));
        }
    }
}
