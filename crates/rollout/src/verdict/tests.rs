//! Bakes of simulated instances, on a pretend clock.

use super::*;
use crate::{
    metrics::{Key, Reading},
    plan::Plan,
};

/// One second of an instance.
#[derive(Clone, Copy)]
struct Second {
    requests: u32,
    errors: f64,
    client_errors: f64,
    millis: f64,
    cpu_millis: f64,
    growth_mib: f64,
    side: ServedBy,
}

const USUAL: Second = Second {
    requests: 100,
    errors: 0.0,
    client_errors: 0.0,
    millis: 8.0,
    cpu_millis: 1.0,
    growth_mib: 0.0,
    side: ServedBy::Phasegate,
};
const SLOW: Second = Second { millis: 300.0, ..USUAL };
const CANARY: &str = "stages = [{ name = 's', binary = '/2', instances = ['a'] }]";
const LAST: &str =
    "stages = [{ name = 'r', binary = '/2', instances = ['b', 'c'] }, { name = 's', binary = '/2' }]";
const COHORT: &str = "stages = [{ name = 's', cohort = 'free', share = 50, instances = ['a'] }]";

type Life<'a> = &'a dyn Fn(u64) -> Vec<Second>;

fn live(life: Life, seconds: u64, random: &mut fastrand::Rng) -> Vec<Sample> {
    let mut reading = Reading { counters: [(Key::Cpu, 0.0)].into(), memory: Some(1e7) };
    let sample = |at| {
        let before = reading.clone();
        for second in life(at) {
            let (side, count) = (second.side, f64::from(second.requests));
            let errors = (0..second.requests).filter(|_| random.f64() < second.errors).count() as f64;
            let mut add = |key, value| *reading.counters.entry(key).or_default() += value;
            add(Key::Requests(side), count);
            add(Key::Errors(side), errors);
            add(Key::ClientErrors(side), count * second.client_errors);
            add(Key::Seconds(side), count * second.millis / 1e3);
            add(Key::Cpu, count * second.cpu_millis / 1e3);
            for micros in [5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, u64::MAX] {
                add(
                    Key::Within(side, micros),
                    if second.millis * 1e3 <= micros as f64 { count } else { 0.0 },
                );
            }
            reading.memory = reading.memory.map(|memory| memory + second.growth_mib * f64::from(1 << 20));
        }
        Sample { at: Duration::from_secs(at), reading: before }
    };
    (0..=seconds).map(sample).collect()
}

/// The first verdict of a 20 s bake of a, beside b and c, after usual times; and its second.
fn seeded(seed: u64, keys: &str, a: Life, others: Life) -> (Verdict, u64) {
    let plan = Plan::with(&format!("bake = '20s'\n{keys}")).unwrap();
    let random = &mut fastrand::Rng::with_seed(seed);
    let baseline = [("a".into(), Window::over(&live(&|_| vec![USUAL], 20, random)))].into();
    let lives = [("a", a), ("b", others), ("c", others)].map(|(name, life)| (name, live(life, 60, random)));
    let at = |now: u64| {
        let samples = lives.iter().map(|(name, all)| (*name, all[..=now as usize].to_vec())).collect();
        (judge(plan.stages.last().unwrap(), &samples, &baseline, Duration::from_secs(now)), now)
    };
    (0..=60).map(at).find(|(verdict, _)| *verdict != Verdict::Wait).unwrap()
}

fn steady(keys: &str, a: Second, others: Second) -> String {
    format!("{:?}", seeded(1, keys, &|_| vec![a], &|_| vec![others]).0)
}

#[track_caller]
fn starts(verdict: String, start: &str) {
    assert!(verdict.starts_with(start), "{verdict}");
}

#[test]
fn twins_pass_when_the_bake_ends_and_no_sooner() {
    assert!(matches!(seeded(1, CANARY, &|_| vec![USUAL], &|_| vec![USUAL]), (Verdict::Pass(_), 20)));
}

#[test]
fn each_fault_fails_by_its_own_bound() {
    starts(steady(CANARY, Second { errors: 0.1, ..USUAL }, USUAL), "Fail(\"error_rate of a");
    starts(steady(CANARY, SLOW, USUAL), "Fail(\"latency of a");
    starts(steady(CANARY, Second { cpu_millis: 3.0, ..USUAL }, USUAL), "Fail(\"cpu of a");
    starts(steady(CANARY, Second { growth_mib: 4.0, ..USUAL }, USUAL), "Fail(\"memory_growth of a");
    let capped = format!("bounds.memory.max = '20MiB'\n{CANARY}");
    starts(steady(&capped, Second { growth_mib: 3.0, ..USUAL }, USUAL), "Fail(\"memory of a");
}

#[test]
fn a_canary_that_got_two_requests_is_inconclusive_even_if_both_failed() {
    let two = |at| vec![Second { requests: u32::from(at < 2), errors: 1.0, ..USUAL }];
    let expected = Verdict::Inconclusive("a had 2 requests, and min_requests is 200".into());
    assert_eq!(seeded(1, CANARY, &two, &|_| vec![USUAL]).0, expected);
}

#[test]
fn an_idle_control_is_no_control() {
    starts(steady(CANARY, USUAL, Second { requests: 0, ..USUAL }), "Inconclusive(\"the control has too few");
}

#[test]
fn a_missing_metric_never_passes() {
    for bound in [
        "counters = [{ metric = 'typo', rate.max = '1%' }]",
        "shadow_mismatches.max = '1%'",
        "fallback_rate.max = '1%'",
    ] {
        starts(steady(&format!("bounds.{bound}\n{CANARY}"), USUAL, USUAL), "Inconclusive(\"a has no metric");
    }
}

#[test]
fn everything_slowing_down_at_once_is_no_rollback() {
    starts(steady(CANARY, SLOW, SLOW), "Pass");
    starts(steady(&format!("bounds.latency.max = '100ms'\n{CANARY}"), SLOW, SLOW), "Inconclusive");
    starts(steady(LAST, SLOW, SLOW), "Inconclusive");
}

#[test]
fn the_last_stage_is_held_to_the_instances_that_passed() {
    starts(steady(LAST, USUAL, USUAL), "Pass");
    starts(steady(LAST, SLOW, USUAL), "Fail");
}

#[test]
fn a_cohort_is_held_to_legacy_or_else_to_the_time_before() {
    let of = |own: Second, legacy: Second| {
        let both = |_| vec![own, Second { side: ServedBy::Legacy, ..legacy }];
        format!("{:?}", seeded(1, COHORT, &both, &|_| vec![]).0)
    };
    starts(of(SLOW, USUAL), "Fail");
    starts(of(SLOW, SLOW), "Pass");
    starts(of(USUAL, Second { errors: 1.0, ..USUAL }), "Pass");
    starts(of(USUAL, Second { requests: 0, ..USUAL }), "Pass");
    starts(of(SLOW, Second { requests: 0, ..USUAL }), "Inconclusive");
    starts(of(Second { errors: 0.5, ..USUAL }, Second { requests: 0, ..USUAL }), "Fail");
    starts(of(Second { errors: 1.0, ..USUAL }, Second { errors: 1.0, ..USUAL }), "Inconclusive");
    starts(of(Second { requests: 0, ..USUAL }, USUAL), "Inconclusive");
}

#[test]
fn one_stall_or_one_jump_in_memory_is_no_rollback() {
    for (odd, second) in
        [SLOW, Second { growth_mib: 100.0, ..USUAL }].into_iter().flat_map(|it| [(it, 0), (it, 14)])
    {
        let life = |at: u64| vec![if (second..second + 2).contains(&at) { odd } else { USUAL }];
        let (verdict, _) = seeded(1, CANARY, &life, &|_| vec![USUAL]);
        assert!(!matches!(verdict, Verdict::Fail(_)), "{verdict:?}");
    }
}

#[test]
fn the_edge_of_a_bucket_is_no_slowdown() {
    starts(steady(CANARY, Second { millis: 101.0, ..USUAL }, Second { millis: 99.0, ..USUAL }), "Pass");
    starts(steady(CANARY, Second { millis: 240.0, ..USUAL }, Second { millis: 60.0, ..USUAL }), "Fail");
}

#[test]
fn chance_rolls_back_no_twin_and_saves_no_fault() {
    for seed in 0..50 {
        let flaky = |errors| move |_| vec![Second { requests: 20, errors, ..USUAL }];
        assert!(!matches!(seeded(seed, CANARY, &flaky(0.05), &flaky(0.05)).0, Verdict::Fail(_)), "{seed}");
        assert!(matches!(seeded(seed, CANARY, &flaky(0.25), &flaky(0.05)).0, Verdict::Fail(_)), "{seed}");
    }
}

#[test]
fn client_errors_fail_only_well_beyond_the_control() {
    let refusing = |client_errors| Second { client_errors, ..USUAL };
    starts(steady(CANARY, refusing(1.0), refusing(0.2)), "Fail(\"client_error_rate of a");
    starts(steady(CANARY, refusing(0.25), refusing(0.2)), "Pass");
    starts(steady(COHORT, refusing(1.0), USUAL), "Fail(\"client_error_rate of a");
    let allowed = format!("bounds.client_error_rate.off = true\n{CANARY}");
    starts(steady(&allowed, refusing(1.0), USUAL), "Pass");
}

#[test]
fn failing_as_badly_as_the_control_is_no_pass() {
    for failing in [Second { errors: 0.6, ..USUAL }, Second { client_errors: 1.0, ..USUAL }] {
        starts(steady(CANARY, failing, failing), "Inconclusive(\"a answered");
    }
}
