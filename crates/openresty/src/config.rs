//! Reads the proxy's config file for its zones. Any mistake fails the whole load, and with it NGINX's reload.

use std::{path::Path, rc::Rc, sync::Arc};

use phasegate_config_reader::{Reach, read_source, read_zone_file, unreadable, zone_files};
use phasegate_engine::networks::{FetchDeny, TrustedProxies};
use phasegate_engine::{
    HostMap, Zone,
    config::{Diagnostic, Grants, Node, Source, ZoneCompiler},
};
use phasegate_http_head::host;
use phasegate_module::{
    config::{ConfigError, Spanned},
    stage::StageId,
};

use crate::{
    Bridge,
    allowance::Allowance,
    nginx::{self, Level},
    support::{self, Options},
    values::Values,
};

pub(crate) struct Config {
    pub(crate) options: Options,
    pub(crate) trusted_proxies: TrustedProxies,
    pub(crate) fetch_deny: FetchDeny,
    pub(crate) grants: Arc<Grants>,
    pub(crate) values: Values,
    /// Whether any zone has work for NGINX's rewrite phase.
    pub(crate) has_rewrite_phases: bool,
    hosts: HostMap<Rc<Site>>,
}

/// A zone, and the hooks that it has work for.
pub(crate) struct Site {
    pub(crate) zone: Zone,
    pub(crate) allowance: Allowance,
    pub(crate) has_access_phases: bool,
    pub(crate) reads_response: bool,
}

impl Config {
    pub(crate) fn load(bridge: Bridge, path: &Path, options: Options) -> Result<Self, String> {
        let compiler = ZoneCompiler::new(bridge.modules.into_registry().map_err(|error| error.to_string())?);
        let config = Self {
            options,
            trusted_proxies: TrustedProxies::default(),
            fetch_deny: FetchDeny::default(),
            grants: Arc::default(),
            values: bridge.values,
            has_rewrite_phases: false,
            hosts: HostMap::default(),
        };
        let mut loader = Loader { config, compiler, names: Default::default() };
        loader.read_all(path).map_err(|error| error.to_string())?;
        Ok(loader.config)
    }

    /// `normal` is room for the host's normal form.
    pub(crate) fn find(&self, host: &[u8], normal: &mut String) -> Option<&Rc<Site>> {
        if host::normalize(host, normal).is_err() {
            *normal = host::read_leniently(host).unwrap_or_default();
        }
        self.hosts.find(normal)
    }
}

struct Loader {
    config: Config,
    compiler: ZoneCompiler,
    names: foldhash::HashSet<String>,
}

impl Loader {
    fn read_all(&mut self, path: &Path) -> Result<(), Diagnostic> {
        let (main, folder) = (read_source(path)?, path.with_file_name(""));
        let zones_dir =
            self.read_main(main.parse()?.root(), &folder).map_err(|error| main.diagnose(&error))?;
        let mut warnings = Vec::new();
        if let Some(written) = zones_dir {
            let dir = folder.join(&*written);
            let files = zone_files(&dir, &mut warnings)
                .map_err(|error| main.diagnose(&written.error(unreadable(&dir, &error))))?;
            for (name, path) in files {
                self.read_zone_file(&name, &read_zone_file(&path)?, &dir)?;
            }
        }
        warnings.iter().for_each(|warning| nginx::log(None, Level::Warn, format_args!("{warning}")));
        self.check_tenants_hosts().map_err(Diagnostic::new)
    }

    /// No tenant has a host inside another zone's wildcard, unless that is granted.
    fn check_tenants_hosts(&self) -> Result<(), String> {
        let Config { hosts, grants, .. } = &self.config;
        let mut seen = foldhash::HashSet::default();
        let tenants = hosts.values().map(|site| &site.zone).filter(|zone| zone.is_tenant);
        for tenant in tenants.filter(|&zone| seen.insert(&zone.name)) {
            for host in &tenant.hosts {
                let nearest = hosts.wildcards_over(host).next();
                if let Some((domain, owner)) = nearest.filter(|(_, owner)| owner.zone.name != tenant.name) {
                    grants.check_host(&tenant.name, host, domain, &owner.zone.name)?;
                }
            }
        }
        Ok(())
    }

    /// Returns `server.zones_dir`.
    fn read_main(&mut self, root: Node<'_>, folder: &Path) -> Result<Option<Spanned<String>>, ConfigError> {
        let version = root.child("version").map(Node::read::<Spanned<i64>>).transpose()?;
        if let Some(version) = version.filter(|version| **version != 1) {
            return Err(version.error(format!("this build reads version 1 of the config, not {}", *version)));
        }
        support::check_main_keys(root)?;
        let setting = |key| root.child("server")?.child(key);
        self.config.trusted_proxies =
            setting("trusted_proxies").map(Node::read).transpose()?.unwrap_or_default();
        self.config.fetch_deny = setting("fetch_deny").map(Node::read).transpose()?.unwrap_or_default();
        let zones_dir = setting("zones_dir").map(Node::read::<Spanned<String>>).transpose()?;
        if let Some(blank) = zones_dir.as_ref().filter(|dir| dir.trim().is_empty()) {
            return Err(blank.error("this is empty; give a path, or leave the key out"));
        }

        let entries = |key| root.child(key).map(Node::entries).transpose().map(|it| it.into_iter().flatten());
        self.compiler
            .set_upstreams(entries("upstreams")?.map(|(name, _)| (*name).to_owned().into()).collect());
        self.config.grants = Grants::read(root)?.into();
        self.compiler.set_grants(self.config.grants.clone());
        for (name, table) in entries("zones")? {
            self.add_zone(&name, table, Reach::Operator(folder))?;
        }
        Ok(zones_dir)
    }

    fn read_zone_file(&mut self, name: &str, source: &Source, dir: &Path) -> Result<(), Diagnostic> {
        let reach = Reach::Tenant { name, zones_dir: Some(dir) };
        self.add_zone(name, source.parse()?.root(), reach).map_err(|error| source.diagnose(&error))
    }

    fn add_zone(&mut self, name: &str, table: Node<'_>, reach: Reach<'_>) -> Result<(), ConfigError> {
        if !self.names.insert(name.into()) {
            return Err(ConfigError::new(format!("there is already a zone named {name:?}")));
        }
        let read = &mut |path: &str| reach.read(path);
        let compiled = match reach {
            Reach::Operator(_) => self.compiler.compile(name, table, read),
            Reach::Tenant { .. } => self.compiler.compile_tenant(name, table, read),
        };
        // A misspelt key is no unsupported one, and the compiler knows the nearest name.
        if !compiled.as_ref().is_err_and(ConfigError::is_unknown) {
            support::check_zone_keys(table)?;
        }
        let zone = compiled?;
        support::check_phases(&zone.plan, table, self.config.options)?;

        let has =
            |is_wanted: fn(StageId) -> bool| zone.plan.declarations().any(|(_, it)| is_wanted(it.stage));
        self.config.has_rewrite_phases |= has(|stage| stage < StageId::Protect);
        let has_access_phases = has(|stage| stage >= StageId::Protect && !stage.has_response());
        let site = Rc::new(Site {
            allowance: Allowance::default(),
            has_access_phases,
            reads_response: has(StageId::has_response),
            zone,
        });
        for host in &site.zone.hosts {
            if let Err(holder) = self.config.hosts.insert(host, site.clone())
                && !Rc::ptr_eq(holder, &site)
            {
                let holder = &*holder.zone.name;
                return Err(
                    host.error(format!("the host \"{}\" already belongs to the zone {holder:?}", **host))
                );
            }
        }
        Ok(())
    }
}
