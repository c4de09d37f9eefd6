//! Reads and compiles the zones of one load, from the main file, `zones_dir` and the mirror of etcd.

use std::{
    cell::{LazyCell, OnceCell},
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use super::version::skips_modules;
use crate::settings::{Certificates, own_upstreams};
use phasegate_config_reader::locate;
use phasegate_config_reader::{Reach, unreadable, zone_files};
use phasegate_engine::{
    HostPattern, Registry,
    config::{Diagnostic, Node, Source, ZoneCompiler},
};
use phasegate_engine::{Zone, config::ReadFile};
use phasegate_module::config::ConfigError;
use std::cell::RefCell;

use super::{
    Awaited, Entry, Problem, Proposal, Zones,
    journal::Journal,
    last_good::LastGood,
    mirror::Mirror,
    packer::Packer,
    tenants::{self, Origin, Tenant},
    unread::{ENDINGS, hosts_in, hosts_in_bytes},
    version::{Compiled, Form, Version, reached_addresses},
};
use crate::{
    settings::{ClientCa, Settings, check_cohort, check_written, refuse_served_data},
    source::{ConfigErrors, DataFile, DataFiles, Files, Fingerprint, Read, Recipe, refuse_too_many},
};

/// Makes a [`Draft`]. It changes nothing that serves, and writes no file.
pub(crate) struct Drafter<'a> {
    pub(crate) files: &'a Files,
    /// It knows the upstreams of `settings`.
    pub(crate) compiler: &'a mut ZoneCompiler,
    pub(crate) settings: &'a Settings,
    /// What serves now, unless this is the first load.
    pub(crate) running: Option<(&'a Settings, &'a Zones)>,
    pub(crate) uses_last_good: bool,
    /// `None` if the config has no etcd.
    pub(crate) mirror: Option<&'a Mirror>,
    pub(crate) data: DataFiles,
    /// The last good data files that have been read, by their names.
    pub(crate) kept_data: BTreeMap<String, Arc<DataFile>>,
    pub(crate) kept_texts: OnceCell<Option<Journal>>,
    pub(crate) packing: &'a mut PackingPolicy,
}

/// When zones are packed, and with what.
pub(crate) struct PackingPolicy {
    pub(crate) registry: Arc<Registry>,
    /// With more zones than this.
    pub(crate) beyond: usize,
    /// Made by the first load that has so many.
    pub(crate) packer: Option<Arc<Packer>>,
}

/// A tenant's zone as it is written now.
enum Written {
    Packed(Arc<Version>),
    Text(Result<Source, Problem>),
}

/// The zones as they stand, and the new versions that are proposed for them.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) zones: Zones,
    pub(crate) proposals: Vec<Proposal>,
    /// Errors for which the main file is to blame.
    pub(crate) fatal: Vec<Diagnostic>,
    /// By zone, why the version that served before this process does not compile, if its file has changed since.
    pub(crate) refused_pasts: BTreeMap<String, Diagnostic>,
    /// An upstream or a cohort has gone, so zones must be checked again although their text is the same.
    pub(crate) must_recompile: bool,
}

impl<'a> Drafter<'a> {
    /// Every zone. `root` is the top table of `main`.
    pub(crate) fn draft_all(
        &mut self,
        main: &Arc<Source>,
        root: Node<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Draft, ConfigErrors> {
        let must_recompile = self.running.is_some_and(|(running, _)| self.settings.has_less_than(running));
        let mut draft = Draft { must_recompile, ..Draft::default() };
        let tables =
            root.child("zones").map(Node::entries).transpose().map_err(|error| main.diagnose(&error))?;
        for (name, table) in tables.into_iter().flatten() {
            self.draft_table(&mut draft, &name, table, main);
        }
        let mut files = match &self.settings.zones_dir {
            Some(dir) => zone_files(dir, warnings)
                .map_err(|error| main.diagnose(&dir.error(unreadable(dir, &error))))?,
            None => Vec::new(),
        };
        // Of a zone's files, the first is read, and this is the order of `ENDINGS`.
        files.sort_by(|(a, a_path), (b, b_path)| a.cmp(b).then_with(|| b_path.cmp(a_path)));
        let files = files.iter().map(|(name, path)| Tenant { name, origin: Origin::File(path) });
        let keys = self.mirror.map(Mirror::names).unwrap_or_default();
        let tenants: Vec<_> = files.chain(keys.into_iter().filter_map(|name| self.key(name))).collect();
        self.draft_tenants(&mut draft, &tenants);
        Ok(draft)
    }

    /// `zones` with those of etcd that have `changed` read again. Zones that wait for such a change get another
    /// try, and are added to `changed`.
    pub(crate) fn draft_changes(&mut self, changed: &mut BTreeSet<String>, mut zones: Zones) -> Draft {
        let brings_catch_all = LazyCell::new(|| {
            let mut values = changed.iter().filter_map(|name| self.mirror?.value(name));
            values.any(|value| hosts_in_bytes(value).contains(&HostPattern::Any))
        });
        let has_come = |awaited: &Awaited| match awaited {
            Awaited::Zone(name) => changed.contains(&**name),
            Awaited::CatchAll => *brings_catch_all,
        };
        let waits =
            |entry: &Entry| entry.problem.as_ref().and_then(|it| it.awaited.as_ref()).is_some_and(has_come);
        let waiting = zones.iter().filter(|(_, entry)| entry.is_from_etcd && waits(entry));
        let waiting: Vec<_> = waiting.map(|(name, _)| name.to_string()).collect();
        changed.extend(waiting);
        zones.retain(|name, entry| !entry.is_from_etcd || !changed.contains(&**name));

        let mut draft = Draft { zones, ..Draft::default() };
        let names = self.mirror.map(Mirror::names).unwrap_or_default().into_iter();
        let keys: Vec<_> =
            names.filter(|name| changed.contains(*name)).filter_map(|name| self.key(name)).collect();
        self.draft_tenants(&mut draft, &keys);
        draft
    }

    /// `zones` with the one that is named read again.
    pub(crate) fn draft_one(&mut self, name: &str, mut zones: Zones) -> Result<Draft, ConfigErrors> {
        let known = zones.remove(name);
        let mut draft = Draft { zones, ..Draft::default() };
        let is_plain_name = !name.contains('/') && !name.starts_with('.');
        let spellings = self
            .settings
            .zones_dir
            .iter()
            .flat_map(|dir| ENDINGS.map(|end| dir.join(format!("{name}.{end}"))));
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
                version: version.into(),
                text: Some(main.clone()),
                data: Read::new(),
            }),
            Err(_) if draft.fatal.len() >= MAX_ERRORS => {}
            Err(error) => draft.fatal.push(main.diagnose(&error)),
        }
    }

    fn draft_file(&mut self, draft: &mut Draft, name: &str, path: &Path) {
        self.draft_tenants(draft, &[Tenant { name, origin: Origin::File(path) }]);
    }

    fn draft_key(&mut self, draft: &mut Draft, name: &str) {
        let key = self.key(name);
        self.draft_tenants(draft, key.as_slice());
    }

    /// The zone that etcd has under `name`.
    fn key<'n>(&self, name: &'n str) -> Option<Tenant<'n>>
    where
        'a: 'n,
    {
        let settings = self.settings;
        let value = self.mirror?.value(name)?;
        Some(Tenant { name, origin: Origin::Etcd { prefix: &settings.etcd.as_ref()?.prefix, value } })
    }

    fn draft_tenants(&mut self, draft: &mut Draft, tenants: &[Tenant<'_>]) {
        let mut packed = self.pack(draft, tenants).into_iter();
        // Texts are read in runs. Each between two plans, they would leave gaps that cannot be given back.
        for run in tenants.chunks(256) {
            let read = |tenant: &Tenant<'_>| match packed.next().flatten() {
                Some(version) => Written::Packed(version),
                None => Written::Text(tenant.read()),
            };
            for (tenant, written) in run.iter().zip(run.iter().map(read).collect::<Vec<_>>()) {
                // A file or a key whose name is taken is reported as misnamed.
                if !draft.zones.contains_key(tenant.name) {
                    self.draft_tenant(draft, tenant, written);
                }
            }
        }
    }

    /// The packed version of each of `tenants` that can have one, or nothing at all in a small fleet.
    fn pack(&mut self, draft: &Draft, tenants: &[Tenant<'_>]) -> Vec<Option<Arc<Version>>> {
        let running = self.running.map_or(0, |(_, zones)| zones.len());
        if tenants.is_empty() || running.max(draft.zones.len() + tenants.len()) <= self.packing.beyond {
            return Vec::new();
        }
        let PackingPolicy { registry, packer, .. } = &mut *self.packing;
        let packer = packer.get_or_insert_with(|| {
            Packer::new(registry.clone(), self.settings.fixed.workers, tenants::samples(tenants))
        });
        let running = self.running.filter(|_| !draft.must_recompile);
        let settings = self.settings;
        let still_valid = |name: &str| {
            running?.1.get(name)?.version.as_ref().filter(|version| !version.is_barred(settings))
        };
        let mut packed =
            tenants::pack_all(tenants, packer, self.compiler, still_valid, self.running.is_some());
        // These are compiled again, for an error with its place.
        for version in &mut packed {
            version.take_if(|version| version.is_barred(settings) || version.lacks_something(settings));
        }
        packed
    }

    fn draft_tenant(&mut self, draft: &mut Draft, zone: &Tenant<'_>, written: Written) {
        let name = zone.name;
        let is_from_etcd = matches!(zone.origin, Origin::Etcd { .. });
        let digest = match &written {
            Written::Packed(version) => Some(version.digest),
            Written::Text(source) => source.as_ref().ok().map(|source| Fingerprint::of_zone(name, source)),
        };
        let running = self.running_version(name).cloned();
        let reach = tenant(name, self.settings);
        let is_barred = running.as_ref().is_some_and(|version| version.is_barred(self.settings));
        // An authority's file may have changed although the zone's has not.
        let is_unchanged = running.as_ref().filter(|_| !is_barred).is_some_and(|it| {
            Some(it.digest) == digest && !it.has_client_ca() && self.data.are_unchanged(reach, it.data())
        });
        let mut entry = Entry { is_from_etcd, is_barred, version: running, ..Entry::default() };
        let mut key = None;
        if !is_unchanged || draft.must_recompile {
            let proposal = self.propose(name, written);
            if self.running.is_none() && self.uses_last_good {
                match self.last_good(name, proposal.as_ref().ok().map(|it| &it.version)) {
                    Some((_, Ok(version))) => entry.version = Some(version),
                    Some((kept, Err(error))) if Some(kept) != digest => {
                        draft.refused_pasts.insert(name.into(), error);
                    }
                    _ => {}
                }
            }
            match proposal {
                Ok(proposal) => {
                    key = Some(proposal.version.name().clone());
                    draft.proposals.push(proposal);
                }
                Err(problem) if is_unchanged || entry.lacks_something(self.settings) => {
                    draft.fatal.push(problem.error)
                }
                Err(problem) => {
                    entry.has_wrong_data = entry.version.as_ref().is_some_and(|it| Some(it.digest) == digest);
                    entry.problem = Some(Arc::new(problem));
                }
            }
        }
        let key = key.or_else(|| Some(entry.version.as_ref()?.name().clone()));
        draft.zones.insert(key.unwrap_or_else(|| name.into()), entry);
    }

    fn propose(&mut self, name: &str, written: Written) -> Result<Proposal, Problem> {
        let source = match written {
            Written::Packed(version) => return Ok(Proposal { version, text: None, data: Read::new() }),
            Written::Text(source) => Arc::new(source?),
        };
        match self.compile_text(name, &source, Read::new()) {
            Ok((version, data)) => Ok(Proposal { version: version.into(), text: Some(source), data }),
            Err(error) => Err(Problem::new(error, hosts_in(&source))),
        }
    }

    /// The text that served before this process started, by its digest and compiled. `current` saves compiling the
    /// same text twice.
    fn last_good(
        &mut self,
        name: &str,
        current: Option<&Arc<Version>>,
    ) -> Option<(Fingerprint, Result<Arc<Version>, Diagnostic>)> {
        let store = || LastGood::under(&self.settings.fixed.state_dir);
        // The commit warns of a file that cannot be read.
        let journal = self.kept_texts.get_or_init(|| Journal::read(&store().journal_path()).ok()).as_ref()?;
        let digest = journal.digest(name)?;
        if let Some(same) = current.filter(|current| current.digest == digest) {
            return Some((digest, Ok(same.clone())));
        }
        let store = store();
        let kept = Source::new(format!("{}:{name}", store.journal_path().display()), &journal.text(name)?);
        let data = store.read_data(&digest, &mut self.kept_data);
        Some((digest, self.compile_text(name, &kept.into(), data).map(|(version, _)| version.into())))
    }

    fn running_version(&self, name: &str) -> Option<&'a Arc<Version>> {
        self.running?.1.get(name)?.version.as_ref()
    }

    fn compile_text(
        &mut self,
        name: &str,
        source: &Arc<Source>,
        data: Read,
    ) -> Result<(Version, Read), Diagnostic> {
        let (version, data) = self
            .compile(name, source.parse()?.root(), source, tenant(name, self.settings), data)
            .map_err(|error| source.diagnose(&error))?;
        Ok((Version { digest: Fingerprint::of_zone(name, source), ..version }, data))
    }

    /// Files that are in `data` stand in for those on disk. It is given back with the others that were read.
    pub(crate) fn compile(
        &mut self,
        name: &str,
        table: Node<'_>,
        source: &Arc<Source>,
        reach: Reach<'_>,
        mut data: Read,
    ) -> Result<(Version, Read), ConfigError> {
        let mut read = |path: &str| {
            if let Reach::Operator(base) = reach {
                locate(base, path).map_or(Ok(()), |file| refuse_served_data(self.settings, &file))?;
            }
            if !data.contains_key(path) {
                data.insert(path.into(), self.data.read(reach, path)?);
            }
            if matches!(reach, Reach::Tenant { .. }) {
                refuse_too_many(&data)?;
            }
            Ok(data[path].contents.clone())
        };
        let mut zone = match reach {
            Reach::Operator(_) => self.compiler.compile(name, table, &mut read)?,
            Reach::Tenant { .. } => self.compiler.compile_tenant(name, table, &mut read)?,
        };
        check_cohort(&zone, table, self.settings)?;
        refuse_way_round_top_level(&zone, table, self.settings)?;
        let secrets = RefCell::new(&mut read as ReadFile<'_>);
        let servers = own_upstreams::attach(&mut zone, table, self.settings.fixed.workers, &secrets)?;
        let certificates = table
            .child("certificates")
            .map(|list| Certificates::of_zone(&list.read()?, name, &zone.hosts, &secrets));
        let certificates = certificates.transpose()?.map(Arc::new);
        let fetches = reached_addresses(&zone, table, servers);
        for address in &fetches {
            check_written(name, **address, self.settings).map_err(|why| address.error(why))?;
        }
        let client_ca = zone.client_certificates.as_ref().map(|config| {
            let pem = read(&config.ca).and_then(|file| file.decode());
            ClientCa::new(config, pem.map_err(|error| config.ca.error(error))?.text())
        });
        let client_ca = client_ca.transpose()?;
        let unknown = zone
            .migration
            .as_ref()
            .and_then(|it| it.unknown.as_ref())
            .map(|error| source.diagnose(error).into());
        let compiled = Compiled {
            unknown,
            recipe: Recipe::of(source, &data),
            zone: Arc::new(zone),
            client_ca: client_ca.map(Arc::new),
            certificates,
            data: data.iter().map(|(path, file)| (path.clone(), file.fingerprint)).collect(),
        };
        let upstreams = self.compiler.named_upstreams();
        Ok((
            Version { digest: Fingerprint::default(), upstreams, fetches, form: Form::Compiled(compiled) },
            data,
        ))
    }
}

/// In shadow mode and outside a cohort's share, the legacy proxy answers and no module has a say. A tenant must not choose that.
fn refuse_way_round_top_level(zone: &Zone, table: Node<'_>, settings: &Settings) -> Result<(), ConfigError> {
    if !(settings.protects_from_top_level() && skips_modules(zone)) {
        return Ok(());
    }
    let key = ["cohort", "mode", "on_unknown"].into_iter().find_map(|key| table.child(key)).unwrap_or(table);
    Err(key.spot().error("this would send a tenant's requests past the top-level modules; move the zone to the main file for it"))
}

fn tenant<'a>(name: &'a str, settings: &'a Settings) -> Reach<'a> {
    Reach::Tenant { name, zones_dir: settings.zones_dir.as_deref().map(|dir| &**dir) }
}

/// Of one kind in one report.
pub(crate) const MAX_ERRORS: usize = 20;
