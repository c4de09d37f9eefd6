//! Compiles the keys of one zone into a [`Zone`] with its plan.

use std::{
    any::TypeId,
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use foldhash::{HashMap, HashSet};
use phasegate_module::{
    Text,
    config::{ConfigError, Setup, Spanned},
    host::{Compiler, Erased, RulePlaces},
};
use phasegate_rules::{Lists, ListsConfig};
use serde::{Deserialize, de::IgnoredAny};
use siphasher::sip128::SipHasher13;

use super::{
    CostlyParts, Diagnostic, Grants, Node, RuleList, Source, logins::Logins, shared::SharedValues, tcp,
};
use crate::{
    BodyLimit, ClientCertificates, HostPattern, Migration, Mode, Plan, Registry, ShadowConfig, Zone,
    migration::{MigrationConfig, OnUnknown},
    plan::Step,
    run::panic_text,
    trace::ZoneUse,
};

/// Compiles zones. Keep one for the life of the process: zones share matchers through it, across reloads too.
pub struct ZoneCompiler {
    registry: Arc<Registry>,
    upstreams: Vec<Text>,
    tcp_upstreams: Vec<Text>,
    folders: HashSet<Text>,
    grants: Arc<Grants>,
    /// Of the zone that is being compiled.
    is_tcp: bool,
    is_tenant: bool,
    named_upstreams: BTreeSet<Text>,
    logins: Logins,
    has_legacy: bool,
    shared: SharedValues,
    tracked: Option<Vec<RuleList>>,
    uses: HashMap<Text, ZoneUse>,
}

/// Its secret keeps a tenant from writing a key that collides with another's.
static HASHER: LazyLock<SipHasher13> = LazyLock::new(|| {
    let secret = RandomState::new();
    SipHasher13::new_with_keys(secret.hash_one(0), secret.hash_one(1))
});

/// Gives the file that a zone names by this path, if the zone may read it.
pub type ReadFile<'a> = &'a mut dyn FnMut(&str) -> Result<Source, Diagnostic>;

/// The [`ReadFile`] of a host that has no files.
pub fn no_files(path: &str) -> Result<Source, Diagnostic> {
    Err(Diagnostic::new(format!("cannot read {path}: there are no files here")))
}

/// The keys of `[zones.NAME]`.
#[derive(Deserialize)]
struct ZoneConfig {
    hosts: Option<Spanned<Vec<Spanned<HostPattern>>>>,
    #[serde(default)]
    protocol: tcp::ZoneProtocol,
    upstream: Option<Spanned<String>>,
    max_body_size: Option<BodyLimit>,
    client_certificates: Option<Box<ClientCertificates>>,
    mode: Option<Spanned<Mode>>,
    cohort: Option<Text>,
    legacy_when: Option<Spanned<String>>,
    on_unknown: Option<Spanned<OnUnknown>>,
    shadow: Option<ShadowConfig>,
    lists: Option<ListsConfig>,
    modules: Option<IgnoredAny>,
}

impl ZoneCompiler {
    /// A compiler for the modules of `registry`.
    pub fn new(registry: Arc<Registry>) -> Self {
        Self {
            registry,
            upstreams: Vec::new(),
            tcp_upstreams: Vec::new(),
            folders: HashSet::default(),
            grants: Arc::default(),
            is_tcp: false,
            is_tenant: false,
            named_upstreams: BTreeSet::new(),
            logins: Logins::default(),
            has_legacy: false,
            shared: SharedValues::default(),
            tracked: None,
            uses: HashMap::default(),
        }
    }

    /// A compiler that accepts the same zones, for another thread that checks many and keeps none.
    pub fn for_checking(&self) -> Self {
        Self {
            upstreams: self.upstreams.clone(),
            tcp_upstreams: self.tcp_upstreams.clone(),
            folders: self.folders.clone(),
            grants: self.grants.clone(),
            has_legacy: self.has_legacy,
            shared: SharedValues::for_checking(),
            ..Self::new(self.registry.clone())
        }
    }

    /// Tells a compiler [for checking](Self::for_checking) that the last zone was slow, so that it keeps its parts.
    pub fn mark_costly(&mut self) {
        self.shared.mark_costly();
    }

    /// Those of such parts that the last zone shares.
    pub fn borrowed_parts(&self) -> &[CostlyParts] {
        self.shared.borrowed()
    }

    /// Lets zones share parts that another compiler has built, for as long as those live.
    pub fn adopt(&mut self, parts: &CostlyParts) {
        self.shared.adopt(parts);
    }

    /// Makes the zones that are compiled from now on report which of their rules match.
    pub fn track_rules(&mut self) {
        self.tracked.get_or_insert_default();
    }

    /// The lists that those reports refer to, by position.
    pub fn tracked_rules(&self) -> &[RuleList] {
        self.tracked.as_deref().unwrap_or_default()
    }

    /// What a zone that was compiled since [`Self::track_rules`] leaves out of its plan.
    pub fn use_of(&self, zone: &str) -> ZoneUse {
        self.uses.get(zone).cloned().unwrap_or_else(|| ZoneUse::none(&self.registry))
    }

    /// Sets the upstreams that zones may name.
    pub fn set_upstreams(&mut self, mut names: Vec<Text>) {
        names.sort();
        self.upstreams = names;
    }

    /// Sets the upstreams that zones with `protocol = "tcp"` may name, in place of the others.
    pub fn set_tcp_upstreams(&mut self, mut names: Vec<Text>) {
        names.sort();
        self.tcp_upstreams = names;
    }

    /// Sets which of the upstreams are folders of static files.
    pub fn set_folders(&mut self, names: impl IntoIterator<Item = Text>) {
        self.folders = names.into_iter().collect();
    }

    /// Sets what tenants are granted.
    pub fn set_grants(&mut self, grants: Arc<Grants>) {
        self.grants = grants;
    }

    /// The upstreams that the zone which was compiled last names, in its modules too.
    pub fn named_upstreams(&self) -> Box<[Text]> {
        self.named_upstreams.iter().cloned().collect()
    }

    /// Sets whether there is a legacy proxy for zones to fall back to.
    pub fn set_has_legacy(&mut self, has_legacy: bool) {
        self.has_legacy = has_legacy;
    }

    /// Forgets shared values that no zone holds any more.
    pub fn sweep(&mut self) {
        self.shared.sweep();
    }

    /// Compiles the zone whose keys are in `table`. It may name any upstream.
    pub fn compile(&mut self, name: &str, table: Node<'_>, read: ReadFile<'_>) -> Result<Zone, ConfigError> {
        self.is_tenant = false;
        self.compile_any(name, table, read)
    }

    /// Compiles a tenant's zone, which may name only the upstreams that it is [granted](Self::set_grants).
    pub fn compile_tenant(
        &mut self,
        name: &str,
        table: Node<'_>,
        read: ReadFile<'_>,
    ) -> Result<Zone, ConfigError> {
        self.is_tenant = true;
        self.compile_any(name, table, read)
    }

    fn compile_any(&mut self, name: &str, table: Node<'_>, read: ReadFile<'_>) -> Result<Zone, ConfigError> {
        let on_unknown = table.child("on_unknown").and_then(|choice| choice.read().ok());
        self.named_upstreams.clear();
        self.shared.begin_zone();
        match self.compile_known(name, table, read) {
            Err(error) if error.is_unknown() && self.has_legacy && on_unknown == Some(OnUnknown::Legacy) => {
                self.named_upstreams.clear();
                Ok(Zone {
                    name: name.into(),
                    hosts: table.child("hosts").ok_or_else(|| error.clone())?.read()?,
                    upstream: None,
                    is_tcp: false,
                    is_tenant: self.is_tenant,
                    max_body_size: None,
                    // We end TLS, so the legacy proxy cannot check these for us.
                    client_certificates: table.child("client_certificates").map(Node::read).transpose()?,
                    migration: Some(Box::new(Migration { unknown: Some(error), ..Migration::default() })),
                    plan: Plan::default(),
                })
            }
            compiled => compiled,
        }
    }

    fn compile_known(
        &mut self,
        name: &str,
        table: Node<'_>,
        read: ReadFile<'_>,
    ) -> Result<Zone, ConfigError> {
        let config: ZoneConfig = table.read()?;
        self.is_tcp = config.protocol == tcp::ZoneProtocol::Tcp;
        if let Some(name) = &config.upstream {
            tcp::check_upstream(name, self.is_tcp, [&self.upstreams, &self.tcp_upstreams])?;
        }
        match &config.hosts {
            _ if self.is_tcp => tcp::check_keys(table)?,
            None => return Err(table.spot().error(r#"the key "hosts" is missing"#)),
            Some(hosts) if hosts.is_empty() => {
                return Err(hosts.error(r#"a zone needs at least one host; "*" takes every other host"#));
            }
            Some(_) => {}
        }
        if config.upstream.is_none()
            && config.modules.is_none()
            && config.mode.as_deref() != Some(&Mode::Legacy)
        {
            return Err(table
                .spot()
                .error(r#"the key "upstream" is missing, and there is no module to answer"#));
        }
        let ZoneConfig { mode, cohort, legacy_when, on_unknown, shadow, .. } = config;
        let has_legacy = self.has_legacy;
        let lists = config.lists.map(|lists| self.lists(name, &lists, read)).transpose()?;
        let lists = lists.as_ref();
        let mut host = ZoneSetup { zone: name, module: None, lists, compiler: self, read };
        let migration = MigrationConfig { mode, cohort, legacy_when, on_unknown, shadow };
        let migration = migration.compile(has_legacy, &mut Setup::new(&mut host))?;
        let upstream = config.upstream.map(|name| Setup::new(&mut host).upstream(&name)).transpose()?;
        let plan = table.child("modules").map(|modules| self.plan(name, modules, lists, read)).transpose()?;
        // A copy has no spare room, and leaves no gap behind as shrinking would.
        let hosts = config.hosts.map(|hosts| hosts.to_vec()).unwrap_or_default();
        Ok(Zone {
            name: name.into(),
            hosts,
            upstream: upstream.map(Text::from),
            is_tcp: self.is_tcp,
            is_tenant: self.is_tenant,
            max_body_size: config.max_body_size.map(|size| size.0),
            client_certificates: config.client_certificates,
            migration,
            plan: plan.unwrap_or_default(),
        })
    }

    pub(crate) fn lists(
        &mut self,
        zone: &str,
        config: &ListsConfig,
        read: ReadFile<'_>,
    ) -> Result<Lists, ConfigError> {
        let mut host = ZoneSetup { zone, module: None, lists: None, compiler: self, read };
        Lists::compile(config, &|bytes| HASHER.hash(bytes).as_u128(), &mut Setup::new(&mut host))
    }

    /// TCP zones share only among themselves: a rule that an HTTP zone has compiled may be refused in them.
    fn hash(&self, key: &[u8]) -> u128 {
        HASHER.hash(key).as_u128() ^ u128::from(self.is_tcp)
    }

    /// Compiles a table with a key for each module that `zone` uses.
    pub(crate) fn plan(
        &mut self,
        zone: &str,
        modules: Node<'_>,
        lists: Option<&Lists>,
        read: ReadFile<'_>,
    ) -> Result<Plan, ConfigError> {
        self.logins = Logins::default();
        let tracked_before = self.tracked_rules().len();
        let mut plan = self.plan_once(zone, modules, lists, read)?;
        if self.logins.start_over() {
            self.tracked.iter_mut().for_each(|tracked| tracked.truncate(tracked_before));
            self.uses.remove(zone);
            plan = self.plan_once(zone, modules, lists, read)?;
        }
        Ok(plan)
    }

    fn plan_once(
        &mut self,
        zone: &str,
        modules: Node<'_>,
        lists: Option<&Lists>,
        read: ReadFile<'_>,
    ) -> Result<Plan, ConfigError> {
        let registry = self.registry.clone();
        let mut used = Vec::new();
        let mut steps = Vec::new();
        let mut guarded = Vec::new();
        for (name, table) in modules.entries()? {
            let unknown =
                || ConfigError::unknown("module", &name, registry.modules.iter().map(|m| m.name)).at(&name);
            let module = registry
                .modules
                .iter()
                .find(|module| name.eq_ignore_ascii_case(module.name))
                .ok_or_else(unknown)?;
            if used.contains(&module.name) {
                return Err(name
                    .error(format!("the module {:?} is given twice, in different spellings", module.name)));
            }
            used.push(module.name);

            let compile = AssertUnwindSafe(|| {
                let mut host = ZoneSetup { zone, module: Some(module.name), lists, compiler: self, read };
                let settings = (module.compile)(table, &mut Setup::new(&mut host))?;
                let guards = (module.guarded_headers)(&*settings);
                self.logins.note_guards(module.name, &guards);
                guarded.extend(guards);
                if self.tracked.is_some() {
                    let used = self.uses.entry(zone.into()).or_insert_with(|| ZoneUse::none(&registry));
                    used.add(&registry, module.name, &*settings);
                }
                let phases = registry.phases.iter().enumerate();
                let active = phases
                    .filter(|(_, p)| p.module == module.name && (p.info.passes_zone_filters)(&*settings));
                steps.extend(
                    active.map(|(at, phase)| (at, Step { phase: phase.clone(), settings: settings.clone() })),
                );
                Ok(())
            });
            let panicked =
                |panic| Err(ConfigError::new(format!("the module panicked: {}", panic_text(panic))));
            catch_unwind(compile).unwrap_or_else(panicked).map_err(|error| error.at(&name))?;
            if self.is_tcp {
                steps
                    .iter()
                    .try_for_each(|(_, step)| tcp::check_step(step))
                    .map_err(|error| error.at(&name))?;
            }
        }
        steps.sort_by_key(|&(at, _)| at);
        let mut steps = steps.drain(..).map(|(_, step)| step).collect();
        self.logins.arrange(&mut steps);
        Ok(Plan::new(steps, guarded))
    }
}

struct ZoneSetup<'a> {
    zone: &'a str,
    module: Option<&'static str>,
    lists: Option<&'a Lists>,
    compiler: &'a mut ZoneCompiler,
    read: ReadFile<'a>,
}

impl Compiler for ZoneSetup<'_> {
    fn zone(&self) -> &str {
        self.zone
    }

    fn upstreams(&self) -> &[Text] {
        if self.compiler.is_tcp { &self.compiler.tcp_upstreams } else { &self.compiler.upstreams }
    }

    fn use_upstream(&mut self, name: &Text) -> Result<(), String> {
        let compiler = &mut *self.compiler;
        let zone = self.zone;
        if compiler.is_tenant && !compiler.grants.has_upstream(zone, name) {
            return Err(compiler.grants.upstream_refusal(zone, name));
        }
        compiler.named_upstreams.insert(name.clone());
        Ok(())
    }

    fn is_folder(&self, name: &str) -> bool {
        self.compiler.folders.contains(name)
    }

    fn reads_header(&mut self, name: &[u8]) -> bool {
        self.module.is_some_and(|module| self.compiler.logins.note_read(module, name))
    }

    fn is_tcp(&self) -> bool {
        self.compiler.is_tcp
    }

    fn find_shared(&mut self, kind: TypeId, key: &[u8]) -> Option<Arc<Erased>> {
        let hash = self.compiler.hash(key);
        self.compiler.shared.find(kind, hash)
    }

    fn keep_shared(&mut self, kind: TypeId, key: &[u8], value: &Arc<Erased>) {
        let hash = self.compiler.hash(key);
        self.compiler.shared.keep(kind, hash, value);
    }

    fn read(&mut self, path: &str) -> Result<(String, String), String> {
        (self.read)(path).map(Source::into_parts).map_err(|error| error.to_string())
    }

    fn lists(&self) -> Option<&Erased> {
        self.lists.map(|lists| lists as &Erased)
    }

    fn track(&mut self, rules: RulePlaces<'_>) -> Option<usize> {
        let tracked = self.compiler.tracked.as_mut()?;
        tracked.push(RuleList { zone: self.zone.into(), module: self.module, at: rules.into() });
        Some(tracked.len() - 1)
    }
}
