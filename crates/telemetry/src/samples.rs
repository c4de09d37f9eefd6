//! The metrics' names, and their text format.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use std::collections::HashSet;

/// Metric values by family and series. Sets of them add up, also from older and newer generations, which is why
/// they are plain text and not a metrics library's types. `Display` gives Prometheus's text format.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Samples(BTreeMap<String, BTreeMap<String, f64>>);

macro_rules! families {
    ($($family:ident $kind:literal $name:literal $help:literal)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Family {
            $($family,)*
        }

        /// Name, type and help, in the order of [`Family`].
        const FAMILIES: &[(&str, &str, &str)] = &[$(($name, $kind, $help),)*];
    };
}

families! {
    Requests "counter" "phasegate_requests_total" "Requests that have ended, by status class."
    RequestDuration "histogram" "phasegate_request_duration_seconds" "From the first byte of a request to the last of its response."
    ZoneRequests "counter" "phasegate_zone_requests_total" "Requests of each of the busiest zones, by status class."
    ZoneRequestDuration "histogram" "phasegate_zone_request_duration_seconds" "How long the requests of each of the busiest zones took."
    ZoneReceivedBytes "counter" "phasegate_zone_received_bytes_total" "Body bytes from the clients of each of the busiest zones."
    ZoneSentBytes "counter" "phasegate_zone_sent_bytes_total" "Body bytes to the clients of each of the busiest zones."
    Fallbacks "counter" "phasegate_fallbacks_total" "Requests handed to the legacy proxy, by reason."
    Shadow "counter" "phasegate_shadow_total" "Shadow comparisons, by result."
    ShadowMismatches "counter" "phasegate_shadow_mismatches_total" "Shadow mismatches, by what differed."
    ShadowSkipped "counter" "phasegate_shadow_skipped_total" "Shadowed requests that could not be compared."
    CohortShare "gauge" "phasegate_cohort_share_ratio" "The share of a cohort that Phasegate takes, from 0 to 1."
    ReceivedBytes "counter" "phasegate_received_bytes_total" "Body bytes from clients."
    SentBytes "counter" "phasegate_sent_bytes_total" "Body bytes to clients."
    Connections "counter" "phasegate_connections_total" "Client connections accepted."
    OpenConnections "gauge" "phasegate_open_connections" "Client connections now open, in all generations."
    ConnectionsShed "counter" "phasegate_connections_shed_total" "Connections closed at once, for lack of room."
    TlsFailures "counter" "phasegate_tls_handshake_failures_total" "Handshakes with clients that failed."
    TcpConnections "counter" "phasegate_tcp_connections_total" "Connections of TCP listeners, by what became of them."
    TcpReceivedBytes "counter" "phasegate_tcp_received_bytes_total" "Bytes from the clients of TCP listeners."
    TcpSentBytes "counter" "phasegate_tcp_sent_bytes_total" "Bytes to the clients of TCP listeners."
    CertificateExpiry "gauge" "phasegate_certificate_expiry_timestamp_seconds" "When a name's certificate from ACME, or the first in a file, expires."
    AcmeOrders "counter" "phasegate_acme_orders_total" "Attempts to obtain a certificate, by result."
    AcmeCertificates "gauge" "phasegate_acme_certificates" "Names that need a certificate from ACME, by its state."
    AcmeEarliestExpiry "gauge" "phasegate_acme_earliest_expiry_timestamp_seconds" "When the first of those certificates expires."
    UpstreamRequests "counter" "phasegate_upstream_requests_total" "Requests for an upstream, without retries."
    UpstreamFailures "counter" "phasegate_upstream_failures_total" "Attempts that got no response from a server."
    UpstreamRetries "counter" "phasegate_upstream_retries_total" "Attempts at another server."
    UpstreamServerUp "gauge" "phasegate_upstream_server_up" "1 unless the server is ejected or fails its health check."
    CacheRequests "counter" "phasegate_cache_requests_total" "Requests that reached the cache, by result."
    CacheEvictions "counter" "phasegate_cache_evictions_total" "Responses removed to make room."
    CacheBytes "gauge" "phasegate_cache_bytes" "Memory that counts against the cache's size."
    CacheEntries "gauge" "phasegate_cache_entries" "Stored responses."
    CacheDiskBytes "gauge" "phasegate_cache_disk_bytes" "What counts against the cache's size on disk."
    CacheDiskFiles "gauge" "phasegate_cache_disk_files" "Responses and slices on disk."
    CacheDiskEvents "counter" "phasegate_cache_disk_events_total" "Reads, writes, evictions and troubles of the cache's disk."
    BudgetUsed "gauge" "phasegate_budget_used" "What the current generation uses of each budget, in bytes or as a count."
    BudgetLimit "gauge" "phasegate_budget_limit" "The size of each budget."
    Shed "counter" "phasegate_shed_total" "Work that was given up because a budget ran short."
    ModuleEvents "counter" "phasegate_module_events_total" "What modules count."
    ModuleFailures "counter" "phasegate_module_failures_total" "Panics, impossible outputs and failed effects."
    LogLinesDropped "counter" "phasegate_log_lines_dropped_total" "Lines that could not be written in time."
    Spans "counter" "phasegate_spans_total" "Spans of sampled requests, by what became of them."
    Reloads "counter" "phasegate_reloads_total" "Reloads, by result."
    Zones "gauge" "phasegate_zones" "Zones, by the state of their config."
    EtcdUp "gauge" "phasegate_etcd_up" "1 while etcd is being followed."
    EtcdRevision "gauge" "phasegate_etcd_revision" "The last revision of etcd that was applied."
    EtcdUpdates "counter" "phasegate_etcd_updates_total" "Batches of changes from etcd, by result."
    EtcdIgnoredKeys "gauge" "phasegate_etcd_ignored_keys" "Keys under the prefix that are no zone, up to 100."
    RedisUp "gauge" "phasegate_redis_up" "1 while limits are shared, and 0 while they are local."
    RedisInstances "gauge" "phasegate_redis_instances" "Processes that share limits with this one, itself included."
    RedisFailures "counter" "phasegate_redis_failures_total" "Connections to Redis and syncs that failed."
    Generation "gauge" "phasegate_generation" "1 after a fresh start, and one more with each restart."
    DrainingGenerations "gauge" "phasegate_draining_generations" "Older processes that still hold connections."
    BuildInfo "gauge" "phasegate_build_info" "Always 1; the label has the version."
    CpuSeconds "counter" "process_cpu_seconds_total" "User and system CPU time, of all generations."
    ResidentMemory "gauge" "process_resident_memory_bytes" "Resident memory of the current generation."
    OpenDescriptors "gauge" "process_open_fds" "Open file descriptors of the current generation."
    MaxDescriptors "gauge" "process_max_fds" "The limit on file descriptors."
}

impl Samples {
    pub fn add(&mut self, family: Family, labels: &[(&str, &str)], value: u64) {
        self.add_part(family, "", labels, value as f64);
    }

    /// Adds to the series whose name is the family's with `suffix`.
    pub fn add_part(&mut self, family: Family, suffix: &str, labels: &[(&str, &str)], value: f64) {
        let series = series(suffix, labels);
        *self.0.entry(FAMILIES[family as usize].0.into()).or_default().entry(series).or_default() += value;
    }

    /// The count in the series with exactly these labels, or 0.
    pub fn value(&self, family: Family, labels: &[(&str, &str)]) -> u64 {
        self.value_of_part(family, "", labels)
    }

    pub(crate) fn value_of_part(&self, family: Family, suffix: &str, labels: &[(&str, &str)]) -> u64 {
        let value = self.0.get(FAMILIES[family as usize].0).and_then(|all| all.get(&series(suffix, labels)));
        value.map_or(0, |&value| value as u64)
    }

    /// Drops the series of all other zones.
    pub fn keep_zones<'a>(&mut self, zones: impl Iterator<Item = &'a str>) {
        let labels: HashSet<_> = zones.map(|zone| series("", &[("zone", zone)])).collect();
        let labels: HashSet<_> = labels.iter().map(|label| label.trim_matches(['{', '}'])).collect();
        for (_, all) in self.0.iter_mut().filter(|(family, _)| family.starts_with("phasegate_zone_")) {
            all.retain(|series, _| {
                let inside = series.split_once('{').map_or("", |(_, rest)| rest.trim_end_matches('}'));
                // The zone comes first, and any label after it has no comma.
                labels.contains(inside)
                    || inside.rsplit_once(',').is_some_and(|(zone, _)| labels.contains(zone))
            });
        }
    }

    /// A family's counts, summed by one label. Its labels must be our own words, which need no escaping.
    pub fn by_label(&self, family: Family, label: &str) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        for (series, &value) in self.0.get(FAMILIES[family as usize].0).into_iter().flatten() {
            let mut pairs = series.split(['{', ',', '}']).filter_map(|pair| pair.split_once('='));
            if let Some((_, word)) = pairs.find(|(name, _)| *name == label) {
                *sums.entry(word.trim_matches('"').to_owned()).or_default() += value as u64;
            }
        }
        sums
    }

    pub fn merge(&mut self, other: Self) {
        for (family, series) in other.0 {
            let own = self.0.entry(family).or_default();
            series.into_iter().for_each(|(series, value)| *own.entry(series).or_default() += value);
        }
    }

    /// What stays true of a process that has ended.
    pub fn without_gauges(mut self) -> Self {
        self.0.retain(|family, _| FAMILIES.iter().any(|(name, kind, _)| name == family && *kind != "gauge"));
        self
    }
}

fn series(suffix: &str, labels: &[(&str, &str)]) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    if labels.is_empty() { suffix.into() } else { format!("{suffix}{{{}}}", labels.join(",")) }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, kind, help) in FAMILIES {
            let Some(series) = self.0.get(*name) else { continue };
            writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
            // The format wants buckets in rising order, which is not the order of their text.
            let order = |series: &'_ str| match series.split_once(",le=\"") {
                Some((start, bound)) => {
                    (start.to_owned(), bound.trim_end_matches("\"}").parse().map_or(0, f64::to_bits))
                }
                None => (series.to_owned(), 0),
            };
            let mut series: Vec<_> = series.iter().collect();
            series.sort_by_cached_key(|(series, _)| order(series));
            series.into_iter().try_for_each(|(series, value)| writeln!(f, "{name}{series} {value}"))?;
        }
        Ok(())
    }
}
