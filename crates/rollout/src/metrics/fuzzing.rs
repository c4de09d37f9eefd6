//! Pages of metrics, for the fuzz targets.

use std::time::Duration;

use super::{Reading, Sample, Series, text};
use crate::{
    plan::{Bounds, Change, Control, Move, OnFailure, Stage},
    verdict::{Baseline, Samples, Verdict, judge},
};

/// The input is pages of metrics with a line `~` between them, which a changed instance and its control give in
/// turn. A page reads the same once it is written out, and the bake comes to a verdict.
pub fn metrics(input: &str) -> bool {
    let (stage, mut samples) = (canary(), Samples::new());
    for (page, turn) in input.split("\n~\n").zip(0..) {
        let Ok(all) = text::parse(page) else { return false };
        let written = write(&all);
        assert_eq!(text::parse(&written).as_deref().map(write), Ok(written));
        let sample = Sample { at: stage.bake * (turn / 2), reading: Reading::of(&all, &stage.bounds) };
        samples.entry(if turn % 2 == 0 { "changed" } else { "control" }).or_default().push(sample);
    }
    judge(&stage, &samples, &Baseline::new(), stage.bake * 2);
    assert_ne!(judge(&stage, &samples, &Baseline::new(), stage.bake * 10_000), Verdict::Wait);
    true
}

fn write(all: &[Series]) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let line = |Series { name, labels, value }: &Series| {
        // A name that the format forbids cannot be written.
        let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let labels = labels.iter().filter(|(name, _)| is_plain(name));
        let labels: String = labels.map(|(name, value)| format!("{name}=\"{}\",", escape(value))).collect();
        format!("{name}{{{labels}}} {value:e}\n")
    };
    all.iter().map(line).collect()
}

fn canary() -> Stage {
    let change = Change::Release { binary: None, config: None, needs_restart: true };
    Stage {
        name: "canary".into(),
        moves: vec![Move { instance: "changed".into(), change }],
        control: Control::Unchanged(vec!["control".into()]),
        suites: Vec::new(),
        suite_args: Vec::new(),
        warm_up: Duration::ZERO,
        bake: Duration::from_secs(10),
        patience: Duration::from_secs(10),
        bounds: Bounds::default(),
        on_failure: OnFailure::Rollback,
    }
}
