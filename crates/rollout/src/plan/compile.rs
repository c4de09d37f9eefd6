//! From the keys of a plan to its moves and controls.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use phasegate_module::config::{ConfigError, Spanned, TimeSpan};

use super::{
    Access, Bounds, Change, Control, FiguresFrom, Instance, Move, OnFailure, Plan, Prometheus, Stage,
    bounds::is_identifier,
    read_file,
    written::{self, Text},
};

type Result<T> = std::result::Result<T, ConfigError>;

pub(super) fn plan(file: written::Plan, dir: &Path) -> Result<Plan> {
    if let Some(version) = file.version.as_ref().filter(|version| ***version != 1) {
        return Err(version.error("this build reads plans of version 1"));
    }
    if !(1..=MAX_STAGES).contains(&file.stages.len()) {
        return Err(file.stages.error(format!("a plan has 1 to {MAX_STAGES} stages")));
    }
    if !(1..=MAX_INSTANCES).contains(&file.instances.len()) {
        return Err(ConfigError::new(format!("a plan has 1 to {MAX_INSTANCES} instances")));
    }
    let prometheus = file.prometheus.as_ref().map(|it| {
        let token_file = it.token_file.as_ref().map(|path| existing(path, dir)).transpose()?;
        Ok(Prometheus { url: http_url(&it.url)?.trim_end_matches('/').into(), token_file })
    });
    let mut plan = Plan {
        dir: dir.into(),
        instances: BTreeMap::new(),
        stages: Vec::new(),
        prometheus: prometheus.transpose()?,
        ca: file.ca.as_ref().map(|path| existing(path, dir)).transpose()?,
        notify: file.notify.clone(),
        interval: positive(file.interval.as_ref(), 5)?,
        step_timeout: positive(file.step_timeout.as_ref(), 120)?,
    };
    for (name, written) in &file.instances {
        let instance = instance(name, written, &plan)?;
        plan.instances.insert(name.clone(), instance);
    }
    // The instances of one release. A stage that comes back to one of them begins the next release.
    let mut released = BTreeSet::new();
    for written in file.stages.iter() {
        let stage = stage(written, &file, &plan, &mut released)?;
        plan.stages.push(stage);
    }
    Ok(plan)
}

fn instance(name: &str, written: &Spanned<written::Instance>, plan: &Plan) -> Result<Instance> {
    let figures = match (&written.metrics, &written.labels) {
        (Some(url), None) => FiguresFrom::Url(http_url(url)?),
        (None, Some(labels)) if plan.prometheus.is_none() => {
            return Err(labels.error("labels select series in Prometheus; add [prometheus] with its url"));
        }
        (None, Some(labels)) if labels.is_empty() || !labels.keys().all(|name| is_identifier(name)) => {
            return Err(labels.error(r#"expected labels such as { instance = "edge-1:9901" }"#));
        }
        (None, Some(labels)) => FiguresFrom::Prometheus((**labels).clone()),
        _ => return Err(written.error(r#"give either "metrics", a URL, or "labels" for Prometheus"#)),
    };
    let access = Access {
        name: name.into(),
        via: written.via.clone(),
        phasegate: written.phasegate.as_ref().map_or(Ok("phasegate".into()), word)?,
        config: word(&written.config)?,
    };
    let is_twin =
        |other: &&Instance| (&other.access.via, &other.access.config) == (&access.via, &access.config);
    if let Some(twin) = plan.instances.values().find(is_twin) {
        return Err(written.config.error(format!("the instance {:?} has this file too", twin.access.name)));
    }
    Ok(Instance { access, url: written.url.as_ref().map(http_url).transpose()?, figures })
}

fn stage(
    written: &Spanned<written::Stage>,
    file: &written::Plan,
    plan: &Plan,
    released: &mut BTreeSet<String>,
) -> Result<Stage> {
    let name = word(&written.name)?;
    if plan.stages.iter().any(|earlier| earlier.name == name) {
        return Err(written.name.error(format!("two stages are named {name:?}")));
    }
    let is_release = written.binary.is_some() || written.config.is_some();
    if [is_release, written.cohort.is_some(), written.approval].iter().filter(|it| **it).count() != 1 {
        let advice = r#"a stage has one of: "binary" or "config" (or both), "cohort", and "approval = true""#;
        return Err(written.name.error(advice));
    }
    refuse_idle_keys(written)?;
    let moves = if written.approval { Vec::new() } else { moves(written, plan)? };

    let suites = written.suites.as_ref().or(file.suites.as_ref()).map_or(&[][..], |it| it);
    let without_url = moves.iter().find(|it| plan.instances[&it.instance].url.is_none());
    if let (Some(suite), Some(Move { instance, .. })) = (suites.first(), without_url) {
        return Err(
            suite.error(format!(r#"the instance {instance:?} needs a "url" for suites to run against"#))
        );
    }
    let bake = positive(written.bake.as_ref().or(file.bake.as_ref()), 600)?;
    let patience = written.patience.or(file.patience).map_or(bake, |it| it.0);
    if !written.approval && (bake + patience).div_duration_f64(plan.interval) > MAX_LOOKS {
        let advice = format!(r#""bake" and "patience" may last {MAX_LOOKS} intervals; raise "interval""#);
        return Err(written.name.error(advice));
    }
    Ok(Stage {
        name,
        control: if is_release { control(&moves, plan, released) } else { Control::Legacy },
        moves,
        suites: suites.iter().map(|suite| existing(suite, &plan.dir)).collect::<Result<_>>()?,
        suite_args: file.suite_args.clone(),
        warm_up: written.warm_up.or(file.warm_up).map_or(Duration::ZERO, |it| it.0),
        bake,
        patience,
        bounds: Bounds::compile([Some(&file.bounds), written.bounds.as_ref()].into_iter().flatten())?,
        on_failure: written.on_failure.or(file.on_failure).unwrap_or(OnFailure::Rollback),
    })
}

fn refuse_idle_keys(stage: &written::Stage) -> Result<()> {
    if let (Some(share), None) = (&stage.share, &stage.cohort) {
        return Err(share.error(r#""share" needs a "cohort""#));
    }
    if let (Some(restart), true) = (&stage.restart, stage.config.is_none() || stage.binary.is_some()) {
        return Err(restart.error(r#""restart" is for a stage that has a "config" and no "binary""#));
    }
    let has_times = stage.warm_up.is_some() || stage.bake.is_some() || stage.patience.is_some();
    let has_checks = stage.suites.is_some() || stage.bounds.is_some() || stage.on_failure.is_some();
    if stage.approval && (has_times || has_checks || stage.instances.is_some()) {
        return Err(stage.name.error(r#"an approval stage has only a "name""#));
    }
    Ok(())
}

/// Leaves out the instances that an earlier stage has taken to the same place.
fn moves(stage: &written::Stage, plan: &Plan) -> Result<Vec<Move>> {
    let mut names: Vec<&String> = Vec::new();
    for name in stage.instances.iter().flat_map(|names| names.iter()) {
        if !plan.instances.contains_key(&**name) {
            return Err(
                ConfigError::unknown("instance", name, plan.instances.keys().map(|it| &**it)).at(name)
            );
        } else if names.contains(&&**name) {
            return Err(name.error(format!("{:?} is listed twice", **name)));
        }
        names.push(name);
    }
    if stage.instances.is_none() {
        names.extend(plan.instances.keys());
    }
    let mut moves = Vec::new();
    for name in names {
        let change = change(stage, name, &plan.dir)?;
        let latest = plan.stages.iter().flat_map(|it| &it.moves).rfind(|it| it.instance == *name);
        if latest.is_none_or(|latest| latest.change != change) {
            moves.push(Move { instance: name.clone(), change });
        }
    }
    if moves.is_empty() {
        return Err(stage.name.error("this stage has no instance left to change"));
    }
    Ok(moves)
}

fn change(stage: &written::Stage, instance: &str, dir: &Path) -> Result<Change> {
    if let Some(cohort) = &stage.cohort {
        let share = stage.share.as_ref().ok_or_else(|| cohort.error(r#"a cohort needs a "share""#))?;
        if **share != 0.0 && !(0.01..=100.0).contains(&**share) {
            return Err(share.error("a share is a percentage: 0, or from 0.01 to 100"));
        }
        return Ok(Change::Share { cohort: word(cohort)?, percent: **share });
    }
    let binary = stage.binary.as_ref().map(word).transpose()?;
    let config = stage.config.as_ref().map(|written| {
        let path = dir.join(written.replace("{instance}", instance));
        read_file(&path).map_err(|error| written.error(format!("cannot read {}: {error}", path.display())))
    });
    let needs_restart = binary.is_some() || stage.restart.as_ref().is_some_and(|it| **it);
    Ok(Change::Release { binary, config: config.transpose()?, needs_restart })
}

fn control(moves: &[Move], plan: &Plan, released: &mut BTreeSet<String>) -> Control {
    if moves.iter().any(|it| released.contains(&it.instance)) {
        released.clear();
    }
    let passed = released.iter().cloned().collect();
    released.extend(moves.iter().map(|it| it.instance.clone()));
    let unchanged: Vec<_> = plan.instances.keys().filter(|name| !released.contains(*name)).cloned().collect();
    if unchanged.is_empty() { Control::Passed(passed) } else { Control::Unchanged(unchanged) }
}

/// Text that becomes an argument of a command.
fn word(text: &Text) -> Result<String> {
    if text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
        return Err(text.error(r#"this must not be empty, start with "-" or hold a control character"#));
    }
    Ok(text.to_string())
}

fn http_url(text: &Text) -> Result<String> {
    let uri = text.parse::<ureq::http::Uri>().ok();
    let is_http = |uri: &ureq::http::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    let url = uri.filter(is_http).map(|_| text.to_string());
    url.ok_or_else(|| text.error(format!("{:?} is not a URL that starts with http:// or https://", **text)))
}

fn existing(written: &Text, dir: &Path) -> Result<PathBuf> {
    let path = dir.join(&**written);
    path.metadata().map_err(|error| written.error(format!("cannot read {}: {error}", path.display())))?;
    Ok(path)
}

fn positive(written: Option<&Spanned<TimeSpan>>, default_seconds: u64) -> Result<Duration> {
    match written {
        Some(span) if span.0.is_zero() => Err(span.error("this must be longer than zero")),
        Some(span) => Ok(span.0),
        None => Ok(Duration::from_secs(default_seconds)),
    }
}

const MAX_STAGES: usize = 100;
const MAX_INSTANCES: usize = 1000;
const MAX_LOOKS: f64 = 5000.0;
