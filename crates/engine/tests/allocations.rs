//! The phase runner does not allocate. This is a binary of its own because it replaces the allocator.

mod trivial;

use allocation_counter::measure;
use phasegate_engine::Event::Metric;

#[test]
fn a_warm_run_allocates_nothing() {
    let mut worker = trivial::Worker::new("{ trivial.counts = true }");
    assert_ne!(measure(|| worker.serve()).count_total, 0, "a cold run allocates, and that must show");
    assert_eq!(measure(|| (0..100).for_each(|_| worker.serve())).count_total, 0);
    assert_eq!(worker.run.events, [("trivial", Metric("counted")), ("trivial", Metric("measured"))]);
}
