//! Plans and metrics, for the fuzz targets. Nothing here runs a command or reads from an instance.

use std::{path::Path, time::Duration};

pub use crate::metrics::fuzzing::metrics;
use crate::{
    plan::{Change, Plan},
    verdict::{Baseline, Samples, Verdict, judge},
};

/// Loads a plan, and with it the files that it names. No argument of a command can pass for an option, no instance
/// is its own control, and no stage passes without figures.
pub fn plan(path: &Path) -> Result<(), String> {
    let plan = Plan::load(path)?;
    plan.fingerprint();
    let mut words =
        Vec::from_iter(plan.instances.values().flat_map(|it| [&it.access.phasegate, &it.access.config]));
    for stage in plan.stages.iter().filter(|stage| !stage.moves.is_empty()) {
        words.extend(stage.moves.iter().filter_map(|it| match &it.change {
            Change::Release { binary, .. } => binary.as_ref(),
            Change::Share { cohort, .. } => Some(cohort),
        }));
        assert!(stage.changed().iter().all(|name| !stage.witnesses().contains(name)));
        for now in [Duration::ZERO, stage.bake + stage.patience] {
            assert!(!matches!(judge(stage, &Samples::new(), &Baseline::new(), now), Verdict::Pass(_)));
        }
    }
    assert!(words.iter().all(|word| !word.starts_with('-') && !word.contains(['\n', '\0'])));
    Ok(())
}
