//! What a later process needs to carry a rollout on, or to take it back without the plan.

use serde::{Deserialize, Serialize};

use crate::{
    plan::{Access, Plan},
    verdict::Baseline,
};

/// Any change to these types that an older build would misread needs a new version.
pub(crate) const VERSION: u64 = 1;

#[derive(Deserialize, Serialize)]
pub(crate) struct State {
    pub(crate) version: u64,
    pub(crate) fingerprint: String,
    pub(crate) status: Status,
    /// Why it is paused, or being taken back.
    pub(crate) reason: Option<String>,
    pub(crate) stages: Vec<String>,
    /// The stage and the step to take next. The step may have been taken already, wholly or in part.
    pub(crate) stage: usize,
    pub(crate) step: Step,
    pub(crate) baseline: Baseline,
    /// Oldest first. Each is written before its change, and removed once that is seen to be undone.
    pub(crate) undo: Vec<Undo>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Running,
    Paused,
    RollingBack,
    RolledBack,
    Complete,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    Prepare,
    Approval,
    Baseline,
    /// The number is that of the move within its stage.
    Record(usize),
    Change(usize),
    Suites,
    Bake,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Undo {
    pub(crate) access: Access,
    pub(crate) before: Before,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Before {
    Release { binary: String, config: Option<OldConfig>, needs_restart: bool, broken_zones: Vec<String> },
    Share { cohort: String, percent: f64, is_overridden: bool },
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct OldConfig {
    /// The name of its copy in the state folder, which is the digest of its bytes.
    pub(crate) copy: String,
    /// The digest of the file that takes its place.
    pub(crate) successor: String,
}

impl State {
    pub(crate) fn new(plan: &Plan) -> Self {
        Self {
            version: VERSION,
            fingerprint: plan.fingerprint(),
            status: Status::Running,
            reason: None,
            stages: plan.stages.iter().map(|stage| stage.name.clone()).collect(),
            stage: 0,
            step: Step::Prepare,
            baseline: Baseline::new(),
            undo: Vec::new(),
        }
    }

    pub(crate) fn stage_name(&self) -> Option<&str> {
        self.stages.get(self.stage).map(|name| &**name)
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.status, Status::Complete | Status::RolledBack)
    }

    pub(crate) fn awaits_approval(&self) -> bool {
        self.status == Status::Paused && self.step == Step::Approval
    }
}

impl Status {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::RollingBack => "rolling_back",
            Self::RolledBack => "rolled_back",
            Self::Complete => "complete",
        }
    }

    pub(crate) fn exit_code(self) -> u8 {
        match self {
            Self::Complete => 0,
            Self::RolledBack => 1,
            Self::Running | Self::RollingBack => 2,
            Self::Paused => 3,
        }
    }
}

impl Step {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Prepare => "prepare",
            Self::Approval => "approval",
            Self::Baseline => "baseline",
            Self::Record(_) => "record",
            Self::Change(_) => "change",
            Self::Suites => "suites",
            Self::Bake => "bake",
        }
    }
}
