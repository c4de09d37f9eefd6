//! The keys of a plan file.

use std::collections::BTreeMap;

use phasegate_module::config::{Spanned, TimeSpan};
use serde::Deserialize;

use super::bounds::WrittenBounds;

pub(super) type Text = Spanned<String>;

#[derive(Deserialize)]
pub(super) struct Plan {
    pub(super) version: Option<Spanned<u32>>,
    pub(super) instances: BTreeMap<String, Spanned<Instance>>,
    pub(super) stages: Spanned<Vec<Spanned<Stage>>>,
    pub(super) prometheus: Option<Prometheus>,
    /// The authorities to trust for HTTPS metrics, in place of the system's.
    pub(super) ca: Option<Text>,
    #[serde(default)]
    pub(super) notify: Vec<String>,
    /// Between two looks at the metrics.
    pub(super) interval: Option<Spanned<TimeSpan>>,
    /// For one command on an instance, or one run of the suites.
    pub(super) step_timeout: Option<Spanned<TimeSpan>>,
    #[serde(default)]
    pub(super) suite_args: Vec<String>,

    // The rest are the defaults of every stage.
    pub(super) suites: Option<Vec<Text>>,
    pub(super) warm_up: Option<TimeSpan>,
    pub(super) bake: Option<Spanned<TimeSpan>>,
    pub(super) patience: Option<TimeSpan>,
    pub(super) on_failure: Option<OnFailure>,
    #[serde(default)]
    pub(super) bounds: WrittenBounds,
}

#[derive(Deserialize)]
pub(super) struct Instance {
    /// The main config file, as a path on the instance.
    pub(super) config: Text,
    #[serde(default)]
    pub(super) via: Vec<String>,
    pub(super) phasegate: Option<Text>,
    pub(super) url: Option<Text>,
    pub(super) metrics: Option<Text>,
    pub(super) labels: Option<Spanned<BTreeMap<String, String>>>,
}

#[derive(Deserialize)]
pub(super) struct Prometheus {
    pub(super) url: Text,
    pub(super) token_file: Option<Text>,
}

#[derive(Deserialize)]
pub(super) struct Stage {
    pub(super) name: Text,
    pub(super) instances: Option<Spanned<Vec<Text>>>,
    /// A path on the instance.
    pub(super) binary: Option<Text>,
    /// A file beside the plan, in whose name `{instance}` is replaced.
    pub(super) config: Option<Text>,
    pub(super) restart: Option<Spanned<bool>>,
    pub(super) cohort: Option<Text>,
    pub(super) share: Option<Spanned<f64>>,
    #[serde(default)]
    pub(super) approval: bool,

    pub(super) suites: Option<Vec<Text>>,
    pub(super) warm_up: Option<TimeSpan>,
    pub(super) bake: Option<Spanned<TimeSpan>>,
    pub(super) patience: Option<TimeSpan>,
    pub(super) on_failure: Option<OnFailure>,
    pub(super) bounds: Option<WrittenBounds>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnFailure {
    Rollback,
    Pause,
}
