//! Gathers what the status page says.

use std::{cmp::Reverse, time::Duration};

use super::history::RECENT_COLUMNS;
use phasegate_proxy::MismatchLog;
use phasegate_restart::Draining;
use phasegate_telemetry::{Family, Samples};

use super::history::Counts;
use crate::{Server, commands::CohortStatus};

/// What the page says. Each list has what most needs attention first, so a cap never hides it.
pub(super) struct Overview {
    pub(crate) generation: u64,
    pub time: jiff::Timestamp,
    /// Oldest first.
    pub(super) columns: Vec<Counts>,
    pub(super) hour: Counts,
    /// The last five minutes.
    pub(super) recent: Counts,
    /// How long those have been counting, and how long the last column has.
    pub(super) recent_seconds: f64,
    pub(super) last_column_seconds: f64,
    /// In the last five minutes, the busiest first.
    pub(super) top_zones: Vec<(String, phasegate_telemetry::Traffic)>,
    pub(super) has_legacy: bool,
    /// Those of the last hour, the most frequent first.
    pub(super) reasons: Vec<(String, u64)>,
    pub(crate) mismatches: MismatchLog,
    pub(super) shadow_matches: u64,
    pub(super) shadow_mismatches: u64,
    pub(crate) cohorts: Vec<(String, CohortStatus)>,
    pub(super) zone_count: usize,
    pub zones: Vec<TroubledZone>,
    pub servers: Vec<UpstreamServer>,
    pub(crate) draining: Vec<OlderGeneration>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TroubledZone {
    pub(super) trouble: Trouble,
    pub name: String,
    pub why: String,
}

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Broken,
    HeldBack,
    UnknownConfig,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UpstreamServer {
    pub(crate) health: ServerHealth,
    pub upstream: String,
    pub address: String,
    /// These two are the whole upstream's.
    pub(super) requests: u64,
    pub(crate) failures: u64,
}

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ServerHealth {
    Down,
    /// Its name does not resolve.
    NoAddress,
    Up,
}

pub(super) struct OlderGeneration {
    pub(crate) generation: u64,
    pub(super) pid: u32,
    pub(super) age: Duration,
    /// `None` if it did not say.
    pub(crate) connections: Option<u64>,
    pub(super) upgraded: Option<u64>,
}

impl Server {
    pub(super) fn overview(&self, totals: &Samples, now: Duration) -> Overview {
        let columns = self.history.borrow().last_hour(now);
        let hour = Counts::sum(&columns);
        let mut reasons: Vec<_> = hour.fallbacks.clone().into_iter().collect();
        reasons.sort_by_key(|(_, count)| Reverse(*count));
        let mut cohorts: Vec<_> = self.cohorts().into_iter().collect();
        cohorts.sort_by_key(|(_, cohort)| !cohort.is_overridden);
        let mut draining = Vec::new();
        self.generations.for_each(|older| draining.push(older.into()));
        Overview {
            generation: self.generation,
            recent_seconds: self.history.borrow().seconds_in(RECENT_COLUMNS, now),
            last_column_seconds: self.history.borrow().seconds_in(1, now),
            top_zones: self.busiest.borrow().recent(),
            has_legacy: self.settings().legacy.is_some(),
            time: jiff::Timestamp::now(),
            recent: Counts::sum(&columns[columns.len() - RECENT_COLUMNS as usize..]),
            columns,
            hour,
            reasons,
            mismatches: self.workers.shared.mismatches.snapshot(),
            shadow_matches: totals.value(Family::Shadow, &[("result", "match")]),
            shadow_mismatches: totals.value(Family::Shadow, &[("result", "mismatch")]),
            cohorts,
            zone_count: self.zones.get(),
            zones: self.troubled_zones(),
            servers: self.upstream_servers(totals),
            draining,
        }
    }

    fn troubled_zones(&self) -> Vec<TroubledZone> {
        let zone = |trouble, name: &str, why| TroubledZone { trouble, name: name.into(), why: summary(why) };
        let broken = self.broken_zones.borrow();
        let config = self.workers.shared.config.load();
        let mut zones = Vec::new();
        for (name, (error, has_past)) in broken.iter() {
            zones.push(zone(if *has_past { Trouble::HeldBack } else { Trouble::Broken }, name, error));
        }
        zones.extend(config.unknown.iter().map(|(name, error)| zone(Trouble::UnknownConfig, name, error)));
        zones.sort();
        zones
    }

    fn upstream_servers(&self, totals: &Samples) -> Vec<UpstreamServer> {
        let mut servers = Vec::new();
        for (name, upstream) in &self.settings().upstreams {
            let total = |family| totals.value(family, &[("upstream", name)]);
            let requests = total(Family::UpstreamRequests);
            let failures = total(Family::UpstreamFailures);
            let mut add = |health, address| {
                servers.push(UpstreamServer {
                    health,
                    upstream: name.to_string(),
                    address,
                    requests,
                    failures,
                });
            };
            let members = upstream.members.load();
            for member in &members.list {
                let health =
                    if member.endpoint.is_available() { ServerHealth::Up } else { ServerHealth::Down };
                add(health, member.endpoint.label.clone());
            }
            if let Some(folder) = &upstream.folder {
                add(ServerHealth::Up, folder.root.display().to_string());
            } else if members.list.is_empty() {
                add(ServerHealth::NoAddress, String::new());
            }
        }
        servers.sort();
        servers.dedup();
        servers
    }
}

impl From<Draining<'_>> for OlderGeneration {
    fn from(older: Draining<'_>) -> Self {
        Self {
            generation: older.generation,
            pid: older.pid,
            age: older.since.elapsed().unwrap_or_default(),
            connections: older.report.holding["connections"].as_u64(),
            upgraded: older.report.holding["upgraded_connections"].as_u64(),
        }
    }
}

/// A config error's message and place, without the lines that it quotes: the admin port asks for no password.
fn summary(error: &str) -> String {
    let mut lines = error.lines().map(str::trim);
    let message = lines.next().unwrap_or_default().trim_start_matches("error: ");
    match lines.find_map(|line| line.strip_prefix("--> ")) {
        Some(place) => format!("{place}: {message}"),
        None => message.into(),
    }
}
