//! Adds up the metrics of every worker and every generation.

use phasegate_budget::{Shed, descriptors, memory};
use phasegate_host_services::Seat;
use phasegate_telemetry::{Family, Samples, WorkerMetrics, log};
use rustix::{
    process::{Resource, getrlimit},
    time::{ClockId, clock_gettime},
};

use crate::Server;

impl Server {
    /// Everything, for `/metrics`.
    pub(crate) fn scrape(&self) -> Samples {
        let mut samples = self.totals();
        let mut draining = 0;
        self.generations.for_each(|_| draining += 1);
        for (name, upstream) in &self.settings().upstreams {
            let members = upstream.members.load();
            let servers =
                members.list.iter().map(|member| (&member.endpoint.label, member.endpoint.is_available()));
            for (server, is_up) in servers.collect::<std::collections::BTreeMap<_, _>>() {
                samples.add(
                    Family::UpstreamServerUp,
                    &[("upstream", name), ("server", server)],
                    is_up.into(),
                );
            }
        }
        for (name, cohort) in self.cohorts() {
            samples.add_part(Family::CohortShare, "", &[("cohort", &name)], f64::from(cohort.share) / 100.0);
        }
        let broken = self.broken_zones.borrow();
        let unknown = self.workers.shared.config.load().unknown.len();
        let held_back = broken.values().filter(|(_, has_past)| *has_past).count();
        for (state, zones) in [
            ("current", self.zones.get().saturating_sub(broken.len() + unknown)),
            ("unknown_config", unknown),
            ("held_back", held_back),
            ("broken", broken.len() - held_back),
        ] {
            samples.add(Family::Zones, &[("state", state)], zones as u64);
        }
        let cache = self.workers.shared.cache.usage();
        samples.add(Family::CacheBytes, &[], cache.bytes);
        samples.add(Family::CacheEntries, &[], cache.entries);
        self.add_disk_gauges(&mut samples);
        self.add_budgets(&mut samples);
        samples.add(Family::Generation, &[], self.generation);
        samples.add(Family::DrainingGenerations, &[], draining);
        samples.add(Family::BuildInfo, &[("version", env!("CARGO_PKG_VERSION"))], 1);
        self.add_fleet_gauges(&mut samples);
        for (path, expires_at) in &self.workers.shared.config.load().expiries.0 {
            samples.add(Family::CertificateExpiry, &[("source", "file"), ("name", path)], *expires_at);
        }
        self.acme.add_gauges(&mut samples);
        add_process_gauges(&mut samples);
        samples
    }

    fn add_budgets(&self, samples: &mut Samples) {
        let shared = &self.workers.shared;
        let settings = self.settings();
        for (budget, used, limit) in [
            ("memory", Some(memory::used()), memory::limit()),
            ("encoders", Some(Seat::taken()), Seat::ceiling()),
            ("cache", Some(shared.cache.usage().bytes), settings.cache.size),
            ("spool_memory", Some(shared.spool_usage.memory.get()), settings.spool.memory),
            ("spool_disk", Some(shared.spool_usage.disk.get()), settings.spool.disk),
            (
                "connections",
                Some(self.workers.sum(WorkerMetrics::open_connections)),
                settings.max_connections,
            ),
            ("descriptors", descriptors::count_open(), descriptors::limit()),
            ("counters", Some(shared.counters.held()), settings.fixed.max_counters as u64),
            (
                "shared_counters",
                Some(shared.shared_limits.counters.held()),
                settings.fixed.max_counters as u64,
            ),
        ] {
            used.into_iter().for_each(|used| samples.add(Family::BudgetUsed, &[("budget", budget)], used));
            samples.add(Family::BudgetLimit, &[("budget", budget)], limit);
        }
    }

    /// The series that add up, over every generation that has run.
    pub(crate) fn totals(&self) -> Samples {
        let mut samples = self.additive_samples();
        samples.merge(self.inherited_samples.borrow().clone());
        self.generations.for_each(|older| {
            samples.merge(serde_json::from_value(older.report.counters.clone()).unwrap_or_default());
        });
        self.busiest.borrow().trim(&mut samples);
        samples
    }

    /// This process's share of the series that add up across generations.
    pub(crate) fn additive_samples(&self) -> Samples {
        let shared = &self.workers.shared;
        let by_zone = shared.workers.iter().flat_map(|worker| worker.metrics.take_zones());
        self.busiest.borrow_mut().count(
            by_zone,
            self.settings().zone_metrics,
            phasegate_net::uptime(),
            &mut self.own_samples.borrow_mut(),
        );
        let mut samples = self.own_samples.borrow().clone();
        shared.workers.iter().for_each(|worker| worker.metrics.collect(&mut samples));
        for (name, stats) in self.upstream_stats.borrow().iter() {
            let families = [Family::UpstreamRequests, Family::UpstreamFailures, Family::UpstreamRetries];
            families
                .into_iter()
                .zip(stats.totals())
                .for_each(|(family, total)| samples.add(family, &[("upstream", name)], total));
        }
        self.acme.add_counters(&mut samples);
        samples.add(Family::CacheEvictions, &[], shared.cache.usage().evictions);
        self.add_disk_counters(&mut samples);
        for (budget, what, count) in Shed::totals() {
            samples.add(Family::Shed, &[("budget", budget), ("what", what)], count);
        }
        for result in ["applied", "partial", "failed"] {
            samples.add(Family::Reloads, &[("result", result)], 0);
        }
        samples.add(Family::LogLinesDropped, &[("log", "access")], shared.access_log.dropped());
        samples.add(Family::LogLinesDropped, &[("log", "error")], log::dropped());
        shared.spans.collect(&mut samples);
        self.add_fleet_counters(&mut samples);
        let cpu = std::time::Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        samples.add_part(Family::CpuSeconds, "", &[], cpu.as_secs_f64());
        samples
    }
}

/// What cannot be read is left out, and not shown as zero.
fn add_process_gauges(samples: &mut Samples) {
    let pages = std::fs::read_to_string("/proc/self/statm")
        .ok()
        .and_then(|statm| statm.split(' ').nth(1)?.parse::<u64>().ok());
    for (family, value) in [
        (Family::ResidentMemory, pages.map(|pages| pages * rustix::param::page_size() as u64)),
        (Family::OpenDescriptors, descriptors::count_open()),
        (Family::MaxDescriptors, getrlimit(Resource::Nofile).current),
    ] {
        value.into_iter().for_each(|value| samples.add(family, &[], value));
    }
}
