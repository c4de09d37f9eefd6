//! A plan, checked so that carrying it out has nothing to check again.

mod bounds;
mod compile;
#[cfg(test)]
mod tests;
mod written;

use std::{
    collections::BTreeMap,
    fs,
    hash::Hasher,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

pub(crate) use bounds::{Bound, Bounds, Measure, Unit};
use phasegate_engine::config::Source;
use serde::{Deserialize, Serialize};
use serde_json::json;
pub(crate) use written::OnFailure;

pub(crate) struct Plan {
    /// Where relative paths start, and commands run.
    pub(crate) dir: PathBuf,
    pub(crate) instances: BTreeMap<String, Instance>,
    pub(crate) stages: Vec<Stage>,
    pub(crate) prometheus: Option<Prometheus>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) notify: Vec<String>,
    pub(crate) interval: Duration,
    pub(crate) step_timeout: Duration,
}

pub(crate) struct Instance {
    pub(crate) access: Access,
    /// Where suites connect.
    pub(crate) url: Option<String>,
    pub(crate) figures: FiguresFrom,
}

/// How to run commands on an instance.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Access {
    pub(crate) name: String,
    pub(crate) via: Vec<String>,
    pub(crate) phasegate: String,
    pub(crate) config: String,
}

pub(crate) enum FiguresFrom {
    Url(String),
    /// The labels that tell this instance's series from the others'.
    Prometheus(BTreeMap<String, String>),
}

pub(crate) struct Prometheus {
    pub(crate) url: String,
    pub(crate) token_file: Option<PathBuf>,
}

pub(crate) struct Stage {
    pub(crate) name: String,
    /// Empty for an approval.
    pub(crate) moves: Vec<Move>,
    pub(crate) control: Control,
    pub(crate) suites: Vec<PathBuf>,
    pub(crate) suite_args: Vec<String>,
    pub(crate) warm_up: Duration,
    pub(crate) bake: Duration,
    /// How much longer than `bake` to wait for enough evidence.
    pub(crate) patience: Duration,
    pub(crate) bounds: Bounds,
    pub(crate) on_failure: OnFailure,
}

pub(crate) struct Move {
    pub(crate) instance: String,
    pub(crate) change: Change,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Change {
    Release { binary: Option<String>, config: Option<Vec<u8>>, needs_restart: bool },
    Share { cohort: String, percent: f64 },
}

/// What the changed instances are compared with, over the same time.
#[derive(Debug, PartialEq)]
pub(crate) enum Control {
    Unchanged(Vec<String>),
    /// None is unchanged; these passed in earlier stages. There may be none of them either.
    Passed(Vec<String>),
    /// The requests that the same instance sends to legacy.
    Legacy,
}

impl Plan {
    pub(crate) fn load(path: &Path) -> Result<Self, String> {
        let name = path.display().to_string();
        let bytes = read_file(path).map_err(|error| format!("cannot read {name}: {error}"))?;
        let source = Source::decode(&name, &bytes).map_err(|error| error.to_string())?;
        Self::parse(&source, &real_path(path).with_file_name(""))
    }

    fn parse(source: &Source, dir: &Path) -> Result<Self, String> {
        let document = source.parse().map_err(|error| error.to_string())?;
        let plan = document.root().read().and_then(|written| compile::plan(written, dir));
        plan.map_err(|error| source.diagnose(&error).to_string())
    }

    /// Stands for what the plan changes, and not for how that is judged, which may be edited during a pause.
    pub(crate) fn fingerprint(&self) -> String {
        let of_move = |Move { instance, change }: &Move| {
            let change = match change {
                Change::Release { binary, config, needs_restart } => {
                    json!([binary, config.as_deref().map(digest), needs_restart])
                }
                Change::Share { cohort, percent } => json!([cohort, percent]),
            };
            json!([instance, self.instances[instance].access.config, change])
        };
        let of_stage = |stage: &Stage| json!([stage.name, Vec::from_iter(stage.moves.iter().map(of_move))]);
        digest(json!(Vec::from_iter(self.stages.iter().map(of_stage))).to_string().as_bytes())
    }
}

impl Stage {
    /// Without an unchanged instance, figures are also taken before the change.
    pub(crate) fn needs_baseline(&self) -> bool {
        !matches!(self.control, Control::Unchanged(_)) && self.bounds.has_relative()
    }

    pub(crate) fn changed(&self) -> Vec<&str> {
        self.moves.iter().map(|it| &*it.instance).collect()
    }

    pub(crate) fn witnesses(&self) -> Vec<&str> {
        match &self.control {
            Control::Unchanged(names) | Control::Passed(names) => names.iter().map(|it| &**it).collect(),
            Control::Legacy => Vec::new(),
        }
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Share { cohort, percent } => write!(f, "serve {percent}% of the cohort {cohort}"),
            Self::Release { binary, config, needs_restart } => {
                f.write_str(if config.is_some() { "install the config and " } else { "" })?;
                match binary {
                    Some(binary) => write!(f, "restart with {binary}"),
                    None => f.write_str(if *needs_restart { "restart" } else { "reload" }),
                }
            }
        }
    }
}

/// One name for a plan, by whichever link it is reached, and also once it is deleted.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.into())
}

/// Tells versions of a file apart. It is the same in every build, and no defence against forgery.
pub(crate) fn digest(bytes: &[u8]) -> String {
    let mut hasher = siphasher::sip::SipHasher13::new();
    hasher.write(bytes);
    format!("{:016x}", hasher.finish())
}

pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other("it is larger than the limit of 16 MiB"));
    }
    Ok(bytes)
}

const MAX_FILE_SIZE: u64 = 16 << 20;
