//! Reads and compiles the zones of one load, from the main file, `zones_dir` and the mirror of etcd.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    path::Path,
    sync::Arc,
};

use phasegate_engine::{
    HostPattern,
    config::{Diagnostic, Node, Source, ZoneCompiler},
};
use phasegate_files::{Reach, read_source, unreadable, zone_files};
use phasegate_module::config::ConfigError;

use super::{
    ClientCa, ConfigErrors, Settings,
    data_files::{DataFile, DataFiles, Fingerprint, Read, refuse_too_many},
    files::Files,
    last_good::LastGood,
    mirror::Mirror,
    zones::{Entry, Problem, Proposal, Version, Zones},
};
use crate::etcd::MAX_VALUE_SIZE;

/// Makes a [`Draft`]. It changes nothing that serves, and writes no file.
pub(super) struct Drafter<'a> {
    pub(super) files: &'a Files,
    /// It knows the upstreams of `settings`.
    pub(super) compiler: &'a mut ZoneCompiler,
    pub(super) settings: &'a Settings,
    /// What serves now, unless this is the first load.
    pub(super) running: Option<(&'a Settings, &'a Zones)>,
    pub(super) uses_last_good: bool,
    /// `None` if the config has no etcd.
    pub(super) mirror: Option<&'a Mirror>,
    pub(super) data: DataFiles,
    /// The last good data files that have been read, by their names.
    pub(super) kept_data: BTreeMap<String, Arc<DataFile>>,
}

/// The zones as they stand, and the new versions that are proposed for them.
pub(super) struct Draft {
    pub(super) zones: Zones,
    pub(super) proposals: Vec<Proposal>,
    /// Errors for which the main file is to blame.
    pub(super) fatal: Vec<Diagnostic>,
    /// An upstream has gone, so zones must be checked again although their text is the same.
    must_recompile: bool,
}

impl Drafter<'_> {
    /// Every zone. `root` is the top table of `main`.
    pub(super) fn draft_all(
        &mut self,
        main: &Arc<Source>,
        root: Node<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Draft, ConfigErrors> {
        let must_recompile = self.running.is_some_and(|(running, _)| {
            running.upstreams.iter().any(|(name, old)| !self.settings.has_upstream(name, old.tcp.is_some()))
        });
        let mut draft =
            Draft { zones: Zones::new(), proposals: Vec::new(), fatal: Vec::new(), must_recompile };
        let tables =
            root.child("zones").map(Node::entries).transpose().map_err(|error| main.diagnose(&error))?;
        for (name, table) in tables.into_iter().flatten() {
            self.draft_table(&mut draft, &name, table, main);
        }
        if let Some(dir) = &self.settings.zones_dir {
            let files = zone_files(dir, warnings)
                .map_err(|error| main.diagnose(&dir.error(unreadable(dir, &error))))?;
            files.iter().for_each(|(name, path)| self.draft_file(&mut draft, name, path));
        }
        for name in self.mirror.map(Mirror::names).unwrap_or_default() {
            self.draft_key(&mut draft, name);
        }
        Ok(draft)
    }

    /// `zones` with those of etcd that have `changed` read again. Zones that wait for a host which one of them had
    /// get another try, and are added to `changed`.
    pub(super) fn draft_changes(&mut self, changed: &mut BTreeSet<String>, mut zones: Zones) -> Draft {
        let before: Vec<_> = zones
            .extract_if(.., |name, entry| entry.is_from_etcd && changed.contains(&**name))
            .filter_map(|(_, entry)| entry.version)
            .collect();
        let held: HashSet<_> = before.iter().flat_map(Version::hosts).collect();
        let waits = |problem: &Arc<Problem>| problem.hosts.iter().any(|host| held.contains(host));
        let waiting =
            zones.extract_if(.., |_, entry| entry.is_from_etcd && entry.problem.as_ref().is_some_and(waits));
        changed.extend(waiting.map(|(name, _)| name.to_string()));

        let mut draft = Draft { zones, proposals: Vec::new(), fatal: Vec::new(), must_recompile: false };
        for name in self.mirror.map(Mirror::names).unwrap_or_default() {
            if changed.contains(name) {
                self.draft_key(&mut draft, name);
            }
        }
        draft
    }

    /// `zones` with the one that is named read again.
    pub(super) fn draft_one(&mut self, name: &str, mut zones: Zones) -> Result<Draft, ConfigErrors> {
        let known = zones.remove(name);
        let mut draft = Draft { zones, proposals: Vec::new(), fatal: Vec::new(), must_recompile: false };
        let is_plain_name = !name.contains('/') && !name.starts_with('.');
        let spellings = self
            .settings
            .zones_dir
            .iter()
            .flat_map(|dir| ["toml", "TOML", "Toml"].map(|end| dir.join(format!("{name}.{end}"))));
        let file = spellings.filter(|_| is_plain_name).find(|path| path.symlink_metadata().is_ok());
        match (file, known.as_ref().map(|entry| entry.is_in_main_file)) {
            (Some(path), None | Some(false)) => self.draft_file(&mut draft, name, &path),
            // Its file is gone, and so is the zone, unless etcd has it.
            (None, Some(false)) => self.draft_key(&mut draft, name),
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
                    None if known.is_some() => self.draft_key(&mut draft, name),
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
        draft.zones.insert(name.into(), Entry { is_in_main_file: true, version, ..Entry::default() });
        match self.compile(name, table, main, Reach::Operator(&self.files.path("")), Read::new()) {
            Ok((version, _)) => draft.proposals.push(Proposal {
                name: name.into(),
                version,
                source: main.clone(),
                data: Read::new(),
            }),
            Err(_) if draft.fatal.len() >= MAX_ERRORS => {}
            Err(error) => draft.fatal.push(main.diagnose(&error)),
        }
    }

    fn draft_file(&mut self, draft: &mut Draft, name: &str, path: &Path) {
        if draft.zones.contains_key(name) {
            return draft.fatal.push(Diagnostic::new(format!(
                "{}: there is already a zone named {name:?}",
                path.display()
            )));
        }
        let source = read_source(path).map_err(|error| Problem { error, hosts: hosts_in_undecodable(path) });
        self.draft_text(draft, name, source, false);
    }

    /// The zone that etcd has under `name`, unless the files have one.
    fn draft_key(&mut self, draft: &mut Draft, name: &str) {
        let value = self.mirror.and_then(|mirror| mirror.value(name));
        let (Some(value), Some(etcd)) = (value, &self.settings.etcd) else { return };
        if draft.zones.contains_key(name) {
            return;
        }
        let key = format!("etcd:{}{name}", etcd.prefix);
        let source = match value.len() {
            0..=MAX_VALUE_SIZE => Source::decode(&key, value),
            _ => Err(Diagnostic::new(format!("{key}: the value is over the limit of 1 MiB"))),
        };
        self.draft_text(
            draft,
            name,
            source.map_err(|error| Problem { error, hosts: hosts_in_bytes(value) }),
            true,
        );
    }

    fn draft_text(
        &mut self,
        draft: &mut Draft,
        name: &str,
        source: Result<Source, Problem>,
        is_from_etcd: bool,
    ) {
        let digest = source.as_ref().ok().map(|source| Fingerprint::of(&[name, source.text()]));
        let (running, reach) = (self.running_version(name).cloned(), tenant(name, self.settings));
        // An authority's file may have changed although the zone's has not.
        let is_unchanged = running.as_ref().is_some_and(|it| {
            Some(it.digest) == digest && it.client_ca.is_none() && self.data.are_unchanged(reach, &it.data)
        });
        let mut entry = Entry { is_from_etcd, version: running, ..Entry::default() };
        if !is_unchanged || draft.must_recompile {
            let proposal = source.and_then(|source| match self.compile_text(name, &source, Read::new()) {
                Ok((version, data)) => {
                    Ok(Proposal { name: name.into(), version, source: source.into(), data })
                }
                Err(error) => Err(Problem { error, hosts: hosts_in(&source) }),
            });
            if self.running.is_none() && self.uses_last_good {
                entry.version = self.last_good(name, proposal.as_ref().ok().map(|it| &it.version));
            }
            match proposal {
                Ok(proposal) => draft.proposals.push(proposal),
                Err(problem) if is_unchanged || lacks_upstream(&entry, self.settings) => {
                    draft.fatal.push(problem.error)
                }
                Err(problem) => entry.problem = Some(Arc::new(problem)),
            }
        }
        draft.zones.insert(name.into(), entry);
    }

    /// The version that served before this process started. `current` saves compiling the same text twice.
    fn last_good(&mut self, name: &str, current: Option<&Version>) -> Option<Version> {
        let store = LastGood::under(&self.settings.fixed.state_dir);
        let kept = store.read(name)?;
        let digest = Fingerprint::of(&[name, kept.text()]);
        current.filter(|current| current.digest == digest).cloned().or_else(|| {
            let data = store.read_data(&digest, &mut self.kept_data);
            Some(self.compile_text(name, &kept, data).ok()?.0)
        })
    }

    fn running_version(&self, name: &str) -> Option<&Version> {
        self.running?.1.get(name)?.version.as_ref()
    }

    fn compile_text(
        &mut self,
        name: &str,
        source: &Source,
        data: Read,
    ) -> Result<(Version, Read), Diagnostic> {
        let (version, data) = self
            .compile(name, source.parse()?.root(), source, tenant(name, self.settings), data)
            .map_err(|error| source.diagnose(&error))?;
        Ok((Version { digest: Fingerprint::of(&[name, source.text()]), ..version }, data))
    }

    /// Files that are in `data` stand in for those on disk. It is given back with the others that were read.
    fn compile(
        &mut self,
        name: &str,
        table: Node<'_>,
        source: &Source,
        reach: Reach<'_>,
        mut data: Read,
    ) -> Result<(Version, Read), ConfigError> {
        let mut read = |path: &str| {
            if !data.contains_key(path) {
                data.insert(path.into(), self.data.read(reach, path)?);
            }
            if matches!(reach, Reach::Tenant { .. }) {
                refuse_too_many(&data)?;
            }
            Ok(data[path].source.clone())
        };
        let zone = self.compiler.compile(name, table, &mut read)?;
        let client_ca = zone.client_certificates.as_ref().map(|config| {
            ClientCa::new(config, read(&config.ca).map_err(|error| config.ca.error(error))?.text())
        });
        let client_ca = client_ca.transpose()?;
        let unknown = zone
            .migration
            .as_ref()
            .and_then(|it| it.unknown.as_ref())
            .map(|error| source.diagnose(error).into());
        let version = Version {
            unknown,
            zone: Arc::new(zone),
            client_ca: client_ca.map(Arc::new),
            digest: Fingerprint::default(),
            data: data.iter().map(|(path, file)| (path.clone(), file.fingerprint)).collect(),
        };
        Ok((version, data))
    }
}

fn tenant<'a>(name: &'a str, settings: &'a Settings) -> Reach<'a> {
    Reach::Tenant { name, zones_dir: settings.zones_dir.as_deref().map(|dir| &**dir) }
}

/// Whether the version that a zone would keep needs an upstream or a legacy proxy that the main file has dropped.
pub(super) fn lacks_upstream(entry: &Entry, settings: &Settings) -> bool {
    let upstream = entry.version.as_ref().and_then(|version| version.zone.upstream.as_ref());
    let migration = entry.version.as_ref().and_then(|version| version.zone.migration.as_ref());
    let is_tcp = entry.version.as_ref().is_some_and(|version| version.zone.is_tcp);
    upstream.is_some_and(|name| !settings.has_upstream(name, is_tcp))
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
    hosts_in_bytes(&if is_small_file { fs::read(path).unwrap_or_default() } else { Vec::new() })
}

fn hosts_in_bytes(bytes: &[u8]) -> Vec<HostPattern> {
    hosts_in(&Source::new("", String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}')))
}

/// Of one kind in one report.
pub(super) const MAX_ERRORS: usize = 20;
