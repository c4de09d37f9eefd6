//! What a request costs in the engine: finding its zone, and running its phases.
#![allow(missing_docs)]

#[path = "../tests/trivial/mod.rs"]
mod trivial;

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use phasegate_engine::HostMap;

fn zone_lookup(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("zone_lookup");
    for zones in [1, 1_000, 100_000] {
        let mut map = HostMap::default();
        for zone in 0..zones {
            for pattern in [format!("shop{zone}.example"), format!("*.shop{zone}.example")] {
                map.insert(&pattern.parse().unwrap(), zone).unwrap();
            }
        }
        for (case, prefix) in [("exact", "shop"), ("wildcard", "www.shop"), ("unknown", "www.other")] {
            // Every zone in turn, so that a large table is not served from the CPU's cache.
            let hosts: Vec<_> = (0..zones).map(|zone| format!("{prefix}{zone}.example")).collect();
            assert!(hosts.iter().all(|host| map.find(host).is_some() == (case != "unknown")));
            let mut hosts = hosts.iter().cycle();
            group.bench_function(BenchmarkId::new(case, zones), |bencher| {
                bencher.iter(|| map.find(black_box(hosts.next().unwrap())));
            });
        }
    }
    group.finish();
}

fn phase_runner(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("phase_runner");
    for (case, modules, metrics) in [
        ("empty_plan", "{}", 0),
        ("five_phases", "{ trivial.counts = false }", 1),
        ("five_phases_and_a_count", "{ trivial.counts = true }", 2),
    ] {
        let mut worker = trivial::Worker::new(modules);
        worker.serve();
        assert_eq!(worker.run.events.len(), metrics);
        group.bench_function(case, |bencher| bencher.iter(|| black_box(&mut worker).serve()));
    }
    group.finish();
}

criterion_group!(benches, zone_lookup, phase_runner);
criterion_main!(benches);
