//! Compiles the keys of one zone into a [`Zone`] with its plan.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use super::{FileBytes, setup::ZoneSetup};
use crate::Destinations;
use crate::{TopLevel, order};
use foldhash::{HashMap, HashSet};
use phasegate_config_reader::Shape;
use phasegate_module::stage::StageId;
use phasegate_module::{
    Text,
    config::{ConfigError, Setup, Spanned},
};
use phasegate_rules::{Lists, ListsConfig};
use serde::{Deserialize, de::IgnoredAny};
use siphasher::sip128::SipHasher13;

use super::{CostlyParts, Diagnostic, Grants, Node, RuleList, reading::Reading, shared::SharedValues, tcp};
use crate::{
    BodyLimit, ClientCertificates, HostPattern, Migration, Mode, Plan, Registry, ShadowConfig, Zone,
    migration::{MigrationConfig, OnUnknown},
    plan::Step,
    run::panic_text,
    trace::ZoneUse,
};

/// Compiles zones. Keep one for the life of the process: zones share matchers through it, across reloads too.
pub struct ZoneCompiler {
    pub(super) registry: Arc<Registry>,
    pub(super) upstreams: Vec<Text>,
    pub(super) tcp_upstreams: Vec<Text>,
    pub(super) folders: HashSet<Text>,
    pub(super) grants: Arc<Grants>,
    /// Of the zone that is being compiled.
    pub(super) is_tcp: bool,
    pub(super) is_tenant: bool,
    pub(super) named_upstreams: BTreeSet<Text>,
    pub(super) reading: Reading,
    pub(super) own_upstreams: Vec<String>,
    /// The fields that the top-level modules publish. `None` if they are not checked.
    top_level_fields: Option<Vec<(&'static str, StageId)>>,
    pub(super) has_legacy: bool,
    pub(super) shared: SharedValues,
    pub(super) tracked: Option<Vec<RuleList>>,
    pub(super) uses: HashMap<Text, ZoneUse>,
}

/// Its secret keeps a tenant from writing a key that collides with another's.
static HASHER: LazyLock<SipHasher13> = LazyLock::new(|| {
    let secret = RandomState::new();
    SipHasher13::new_with_keys(secret.hash_one(0), secret.hash_one(1))
});

/// Gives the file that a zone names by this path, if the zone may read it.
pub type ReadFile<'a> = &'a mut dyn FnMut(&str) -> Result<FileBytes, Diagnostic>;

/// The [`ReadFile`] of a host that has no files.
pub fn no_files(path: &str) -> Result<FileBytes, Diagnostic> {
    Err(Diagnostic::new(format!("cannot read {path}: there are no files here")))
}

/// The keys of `[zones.NAME]`.
#[derive(Deserialize)]
struct ZoneConfig {
    hosts: Option<Spanned<Vec<Spanned<HostPattern>>>>,
    nginx_server: Option<Box<Spanned<String>>>,
    #[serde(default)]
    protocol: tcp::ZoneProtocol,
    upstream: Option<Spanned<String>>,
    max_body_size: Option<BodyLimit>,
    client_certificates: Option<Box<ClientCertificates>>,
    /// Where clients may open tunnels to, such as `"*.partner.example:443"`.
    connect: Option<Spanned<Destinations>>,
    mode: Option<Spanned<Mode>>,
    cohort: Option<Text>,
    legacy_when: Option<Spanned<String>>,
    on_unknown: Option<Spanned<OnUnknown>>,
    shadow: Option<ShadowConfig>,
    lists: Option<ListsConfig>,
    modules: Option<IgnoredAny>,
    /// The host reads these two.
    #[serde(rename = "upstreams")]
    _upstreams: Option<IgnoredAny>,
    #[serde(rename = "certificates")]
    _certificates: Option<IgnoredAny>,
}

/// The shape of a zone's table, but for the keys that the host reads.
pub fn zone_shape(registry: &Registry) -> Shape {
    Shape::of::<ZoneConfig>().with("modules", registry.shape())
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
            reading: Reading::default(),
            own_upstreams: Vec::new(),
            top_level_fields: Some(Vec::new()),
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
            top_level_fields: self.top_level_fields.clone(),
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
        let mut own = self.uses.get(zone).cloned().unwrap_or_else(|| ZoneUse::none(&self.registry));
        if let Some(top_level) = self.uses.get("") {
            own.modules_unused.retain(|module| top_level.modules_unused.contains(module));
        }
        own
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

    /// Sets the modules whose fields every HTTP zone may read.
    pub fn set_top_level(&mut self, top_level: Option<&TopLevel>) {
        self.top_level_fields = Some(top_level.iter().flat_map(|it| it.plan.fields()).collect());
    }

    /// Lets rules read any field, for zones that have been checked before.
    pub fn trust_fields(&mut self) {
        self.top_level_fields = None;
    }

    /// Compiles the keys `modules` and `lists` of the main file, whose top table is `root`. Their rules are tracked under the
    /// zone with the empty name.
    pub fn compile_top_level(
        &mut self,
        root: Node<'_>,
        read: ReadFile<'_>,
    ) -> Result<Option<TopLevel>, ConfigError> {
        let Some(modules) = root.child("modules") else {
            let unused = |lists: Node<'_>| {
                lists.spot().error("only top-level modules use these lists; a zone has its own")
            };
            return root.child("lists").map_or(Ok(None), |lists| Err(unused(lists)));
        };
        self.is_tcp = false;
        self.is_tenant = false;
        self.own_upstreams.clear();
        self.reading = Reading::default();
        let lists = root.child("lists").map(|lists| self.lists("", &lists.read()?, read)).transpose()?;
        // Any zone may publish a field for them.
        let mut plan = self.plan("", modules, lists.as_ref(), read)?;
        plan.steps.iter_mut().for_each(|step| step.is_top_level = true);
        Ok(Some(TopLevel { plan }))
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
        self.reading = Reading::default();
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
                    connect: None,
                    plan: Plan::default(),
                    own_upstreams: None,
                    nginx_server: None,
                    base: None,
                    joined: Default::default(),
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
        let own = table.child("upstreams").map(Node::entries).transpose()?;
        self.own_upstreams = own.into_iter().flatten().map(|(name, _)| (*name).into()).collect();
        if let Some(name) = config.upstream.as_ref().filter(|name| !self.own_upstreams.contains(name)) {
            tcp::check_upstream(name, self.is_tcp, [&self.upstreams, &self.tcp_upstreams])?;
        }
        match &config.hosts {
            _ if self.is_tcp => tcp::check_keys(table)?,
            _ if let Some(server) = &config.nginx_server => self.check_addition(server, table)?,
            None => return Err(table.spot().error(r#"the key "hosts" is missing"#)),
            Some(hosts) if hosts.is_empty() => {
                return Err(hosts.error(r#"a zone needs at least one host; "*" takes every other host"#));
            }
            Some(_) => {}
        }
        if config.upstream.is_none()
            && config.nginx_server.is_none()
            && config.modules.is_none()
            && config.connect.is_none()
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
        if let Some(list) = config.connect.as_ref().filter(|_| migration.is_some()) {
            return Err(
                list.error("a zone that opens tunnels cannot share its traffic with the legacy proxy")
            );
        }
        let upstream = config.upstream.map(|name| Setup::new(&mut host).upstream(&name)).transpose()?;
        let plan = table.child("modules").map(|modules| self.plan(name, modules, lists, read)).transpose()?;
        let plan = plan.unwrap_or_default();
        self.check_fields(&plan)?;
        if let Some((server, module)) = config.nginx_server.as_ref().zip(plan.router()) {
            return Err(server.error(format!(
                "this server chooses its own upstreams, so the zone cannot have the module {module:?}"
            )));
        }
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
            connect: config.connect.map(|list| list.into_inner().into()),
            plan,
            own_upstreams: None,
            nginx_server: config.nginx_server,
            base: None,
            joined: Default::default(),
        })
    }

    /// Checks a zone that adds to the `server` of nginx.conf.
    fn check_addition(&self, server: &Spanned<String>, table: Node<'_>) -> Result<(), ConfigError> {
        if self.is_tenant {
            return Err(server.error("only a zone of the main file can add to a server of nginx.conf"));
        }
        let of_server = [
            "hosts",
            "upstream",
            "upstreams",
            "certificates",
            "client_certificates",
            "on_unknown",
            "connect",
        ];
        match of_server.into_iter().find_map(|key| Some((key, table.child(key)?))) {
            Some((key, value)) => Err(value.spot().error(format!(
                "{key:?} has no use beside nginx_server: the server has its own say on that"
            ))),
            None => Ok(()),
        }
    }

    /// Checks the fields that the zone which has `plan` reads.
    pub(crate) fn check_fields(&self, plan: &Plan) -> Result<(), ConfigError> {
        let Some(top_level) = &self.top_level_fields else { return Ok(()) };
        self.reading.check_fields(plan, if self.is_tcp { &[] } else { top_level }, &self.registry)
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
    pub(super) fn hash(&self, key: &[u8]) -> u128 {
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
        let tracked_before = self.tracked_rules().len();
        let mut plan = self.plan_once(zone, modules, lists, read)?;
        if self.reading.start_over() {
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
                self.reading.note_guards(module.name, &guards);
                guarded.extend(guards);
                if self.tracked.is_some() {
                    let used = self.uses.entry(zone.into()).or_insert_with(|| ZoneUse::none(&registry));
                    used.add(&registry, module.name, &*settings);
                }
                let phases = registry.phases.iter().enumerate();
                let active = phases
                    .filter(|(_, p)| p.module == module.name && (p.info.passes_zone_filters)(&*settings));
                steps.extend(active.map(|(at, phase)| {
                    (
                        at,
                        Step {
                            phase: phase.clone(),
                            settings: settings.clone(),
                            reads: None,
                            is_top_level: false,
                        },
                    )
                }));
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
        let with_reads =
            |(_, step): (_, Step)| Step { reads: self.reading.of(step.phase.module, step.stage()), ..step };
        let mut steps = steps.drain(..).map(with_reads).collect();
        order::arrange(&mut steps).map_err(|module| {
            let place = modules.child(module).unwrap_or(modules).spot();
            place.error(format!(
                "the rules of {module:?} and of another module each read what the other gives"
            ))
        })?;
        Ok(Plan::new(steps, guarded))
    }
}
