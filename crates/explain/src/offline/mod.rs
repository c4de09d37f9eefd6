//! A config that is loaded to be asked about, and serves nothing.

mod connection;
mod describe;
mod nginx;
mod world;

use std::{collections::BTreeMap, io, net::IpAddr, path::PathBuf, sync::Arc};

use describe::describe;
use foldhash::HashMap;
use phasegate_config::own_upstreams;
use phasegate_config::{CohortShares, Config, ConfigErrors, ConfigSource, Loader, Site, Summary};
use phasegate_engine::{
    Counters, Registry, Run, Share,
    config::ZoneCompiler,
    trace::{Step, Trace, ZoneUse},
};
use phasegate_engine::{Graph, Zone};
use phasegate_module::config::ConfigError;
use phasegate_module::{Text, host::Reply};
use phasegate_proxy::{Assumptions, Fate, Inputs, Octets, Outcome, Texts};
use phasegate_redact::Form;
use phasegate_telemetry::Reason;
use serde::Serialize;
use world::{Last, World, normal_name};

use crate::places::Places;

/// A loaded config, and the last request that was played through it.
pub struct Offline {
    /// What loading found.
    pub summary: Summary,
    /// Where its rules are.
    pub places: Places,
    /// For requests that bring none. See [`Self::stored_shares`].
    pub shares: BTreeMap<String, Share>,
    pub(crate) config: Arc<Config>,
    compiler: ZoneCompiler,
    pub(crate) servers: HashMap<Text, String>,
    zones: BTreeMap<Text, Arc<Zone>>,
    counters: Option<Counters>,
    run: Run,
    last: Last,
}

/// One request's way through a config.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The method and the URL.
    pub request: String,
    /// Whether it is a TCP connection, which has no messages.
    pub is_connection: bool,
    /// The client, seen through trusted proxies.
    pub client_ip: IpAddr,
    /// `FILE:LINE` of the zone's hosts.
    pub zone_place: Option<String>,
    /// The zone's phases and what the proxy did between them, in order.
    pub steps: Vec<Step>,
    /// What the zone leaves out.
    #[serde(flatten)]
    pub zone_use: ZoneUse,
    /// Which of the zone's modules can affect which.
    pub influences: Vec<String>,
    /// The end of it.
    pub outcome: Outcome,
    /// In shadow mode, the outcome that the legacy proxy's is compared with.
    pub shadow: Option<Outcome>,
}

impl Offline {
    /// Loads a config as [`check`](phasegate_config::check) does.
    pub fn load(registry: Arc<Registry>, source: ConfigSource) -> Result<Self, ConfigErrors> {
        let home = match &source {
            ConfigSource::File(path) => path.with_file_name(""),
            ConfigSource::Text { .. } => PathBuf::new(),
        };
        let (loaded, compiler) = Loader::load_tracked(registry, source)?;
        let upstreams = loaded.config.settings.upstreams.iter();
        let own = loaded.compiled().flat_map(|(zone, _)| own_upstreams(zone));
        let servers = upstreams
            .map(|(_, upstream)| upstream)
            .chain(own)
            .map(|it| (it.name.clone(), describe(it, &home)));
        let zones = loaded.compiled().map(|(zone, _)| zone).chain(loaded.config.nginx_zones.iter());
        let zones = zones.map(|zone| (zone.name.clone(), zone.clone()));
        Ok(Self {
            places: Places::new(&loaded, compiler.tracked_rules()),
            servers: servers.collect(),
            zones: zones.collect(),
            summary: loaded.summary,
            config: loaded.config,
            shares: BTreeMap::new(),
            compiler,
            counters: None,
            run: Run::default(),
            last: Last::default(),
        })
    }

    /// The cohorts' shares that a proxy with this config was given at run time.
    pub fn stored_shares(&self) -> io::Result<BTreeMap<String, Share>> {
        Ok(CohortShares::read(&self.config.settings.fixed.state_dir)?.shares)
    }

    /// Makes counts add up from request to request, on the clock of their inputs, in room for `capacity` counters.
    pub fn keep_counts(&mut self, capacity: usize) {
        self.counters = Some(Counters::new(capacity.min(self.config.settings.fixed.max_counters), [0, 0]));
    }

    /// The zone of this name, with the top-level modules among its own.
    pub fn zone(&self, name: &str) -> Result<Arc<Zone>, ConfigError> {
        let zone = self
            .zones
            .get(name)
            .ok_or_else(|| ConfigError::unknown("zone", name, self.zones.keys().map(|name| &**name)))?;
        let top_level = self.config.settings.top_level.as_ref().filter(|_| !zone.is_tcp);
        Ok(top_level.map_or_else(|| zone.clone(), |top_level| top_level.over(zone)))
    }

    /// The zones that take connections, and no requests.
    pub fn tcp_zones(&self) -> impl Iterator<Item = &str> {
        self.config.tcp_zones.keys().map(|name| &**name)
    }

    /// A host of the only HTTP zone, if there is just one.
    pub fn only_host(&self) -> Option<&str> {
        (self.summary.zones == self.config.tcp_zones.len() + 1).then_some(&self.config.sample_host)
    }

    /// Whether the zone of `server_name` lets no client in without a certificate.
    pub fn demands_certificate(&self, server_name: &str) -> bool {
        let site = self.config.hosts.find(&normal_name(server_name));
        matches!(site, Some(Site::Serving { client_ca: Some(ca), .. }) if !ca.is_optional)
    }

    /// Whether the upstream of this name is a folder.
    pub fn is_folder(&self, upstream: &str) -> bool {
        self.config.settings.is_folder(upstream)
    }

    /// The servers of the upstream or legacy proxy that got the last request.
    pub fn last_servers(&self) -> &str {
        let legacy = self.config.settings.legacy.as_ref().filter(|_| self.last.legacy.is_some());
        let name = legacy.map(|legacy| &*legacy.upstream_for(&self.run.exchange).name);
        name.or_else(|| self.last()?.upstream())
            .and_then(|name| self.servers.get(name))
            .map_or("", |urls| urls)
    }

    /// What became of the last request.
    pub fn last(&self) -> Option<Fate<'_>> {
        let Last { trace, site, legacy, failure, .. } = &self.last;
        let site = site.as_ref();
        let failure = failure.as_ref();
        Some(Fate { run: &self.run, trace: trace.as_deref()?, site, legacy: *legacy, failure })
    }

    /// Plays a request quickly, for [`Self::last`].
    pub fn play(&mut self, inputs: &Inputs) {
        let mut trace = self.last.trace.take().unwrap_or_default();
        trace.clear();
        self.play_with(inputs, &Assumptions::default(), trace);
    }

    /// Plays a request, and tells every step.
    pub fn explain(&mut self, inputs: &Inputs, assumed: &Assumptions) -> Explanation {
        self.play_with(inputs, assumed, Box::new(Trace::full()));
        let mut trace = self.last.trace.take().unwrap_or_default();
        let steps = self.placed(std::mem::take(&mut trace.steps));
        let Last { site, legacy, failure, body, .. } = &self.last;
        let site = site.as_ref();
        let failure = failure.as_ref();
        let outcome = |legacy| {
            let mut outcome = Fate { run: &self.run, trace: &trace, site, legacy, failure }.outcome();
            outcome.response.iter_mut().for_each(|response| response.body = body.clone().map(Octets));
            outcome
        };
        let exchange = &self.run.exchange;
        let scheme = if exchange.secure { "https" } else { "http" };
        let explanation = Explanation {
            request: match &*exchange.request.method {
                "" => Octets::lines(&inputs.head.0).first().map_or(String::new(), |line| line.text().into()),
                method => format!("{method} {scheme}://{}{}", exchange.host, exchange.received_target()),
            },
            is_connection: false,
            client_ip: exchange.client_ip,
            zone_place: site.and_then(|site| self.places.zone(site.name())),
            steps,
            zone_use: site
                .and_then(Site::zone)
                .map(|zone| self.compiler.use_of(&zone.name))
                .unwrap_or_default(),
            influences: site
                .and_then(Site::zone)
                .map(|zone| Graph::of_zone(zone).influences())
                .unwrap_or_default(),
            outcome: outcome(*legacy),
            shadow: (*legacy == Some(Reason::Shadow) && exchange.response.status != 0).then(|| outcome(None)),
        };
        self.last.trace = Some(trace);
        explanation
    }

    /// Fills in the place and the text of each rule.
    pub(crate) fn placed(&self, mut steps: Vec<Step>) -> Vec<Step> {
        for note in steps.iter_mut().flat_map(|step| &mut step.notes) {
            if let Some(rule) = note.rule.and_then(|rule| self.places.rule(rule)) {
                note.place = Some(rule.place());
                note.text = rule.condition();
            }
        }
        steps
    }

    fn play_with(&mut self, inputs: &Inputs, assumed: &Assumptions, trace: Box<Trace>) {
        self.run.reset();
        self.run.trace = Some(trace);
        self.last = Last::default();
        let shares = inputs.shares.as_ref().unwrap_or(&self.shares);
        let world = World { config: &self.config, shares, inputs, assumed, counters: self.counters.as_ref() };
        world.serve(&mut self.run, &mut self.last);
        self.run.show_passed_request();
        self.last.trace = self.run.trace.take();
    }
}

impl Explanation {
    /// Replaces its secrets. `inputs` and `fate` are those of the request that it explains.
    pub fn redact(&mut self, inputs: &Inputs, fate: Option<Fate<'_>>) {
        let effects = fate.iter().flat_map(|fate| &fate.trace.effects);
        let verdicts = effects.filter_map(|(_, _, reply)| match reply {
            Some(Reply::Verified(holds)) => Some(*holds),
            _ => None,
        });
        let outcomes = [&mut self.outcome].into_iter().chain(&mut self.shadow).collect();
        let texts = Texts { inputs: &mut inputs.clone(), outcomes, steps: &mut self.steps };
        self.request = texts.redact(verdicts.max()).hide_text(Form::Url, &self.request);
    }
}
