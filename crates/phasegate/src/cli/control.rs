//! The commands that speak to a running process over its control socket.

use std::{
    collections::BTreeMap,
    fmt::Write,
    path::Path,
    time::{Duration, SystemTime},
};

use phasegate_config::{Summary, control_path};
use phasegate_engine::Share;
use phasegate_module::config::ConfigError;
use phasegate_proxy::MismatchLog;
use phasegate_restart::{Client, ClientError, Status};
use phasegate_server::{CohortStatus, ControlCommand};
use serde_json::{Value, json};

use super::{Failure, count, print, show_problems};

pub(super) fn reload(file: &Path, zone: Option<String>) -> Result<u8, Failure> {
    let answer =
        client(file)?.command(json!(ControlCommand::Reload { zone })).map_err(|error| match error {
            ClientError::Failed(why) => Failure::wrong(format!("{why}\nthe reload changed nothing")),
            error => error.into(),
        })?;
    let summary: Summary = serde_json::from_value(answer).map_err(Failure::unable)?;
    show_problems(&summary, "warning");
    print(format!("reloaded: {}, {} compiled\n", count(summary.zones as u64, "zone"), summary.compiled))?;
    Ok(u8::from(!summary.zone_errors.is_empty()))
}

pub(super) fn restart(file: &Path, binary: Option<&Path>, timeout: Option<Duration>) -> Result<u8, Failure> {
    let restarted = client(file)?.restart(binary, timeout)?;
    print(format!("restarted: pid {}, generation {}\n", restarted.pid, restarted.generation))
}

pub(super) fn stop(file: &Path) -> Result<u8, Failure> {
    client(file)?.stop()?;
    print("stopped\n")
}

pub(super) fn status(file: &Path, as_json: bool) -> Result<u8, Failure> {
    let status = client(file)?.status()?;
    print(if as_json { format!("{:#}\n", json!(status)) } else { describe(&status) })
}

/// `change` is the new share, in which `None` is the config's.
pub(super) fn cohort(
    file: &Path,
    name: Option<String>,
    change: Option<Option<Share>>,
    as_json: bool,
) -> Result<u8, Failure> {
    let command = name
        .clone()
        .zip(change)
        .map_or(ControlCommand::Cohorts, |(cohort, share)| ControlCommand::SetShare { cohort, share });
    let mut cohorts: BTreeMap<String, CohortStatus> =
        serde_json::from_value(client(file)?.command(json!(command))?).map_err(Failure::unable)?;
    if let Some(name) = name {
        if change.is_none() && !cohorts.contains_key(&name) {
            return Err(Failure::wrong(ConfigError::unknown(
                "cohort",
                &name,
                cohorts.keys().map(String::as_str),
            )));
        }
        cohorts.retain(|other, _| *other == name);
    }
    if cohorts.is_empty() && !as_json {
        return print("no cohorts\n");
    }
    let line = |(name, cohort): (&String, &CohortStatus)| match (
        f64::from(cohort.share),
        f64::from(cohort.configured),
    ) {
        (share, configured) if cohort.is_overridden => {
            format!("{name}: {share}% (set at run time; the config says {configured}%)\n")
        }
        (share, _) => format!("{name}: {share}%\n"),
    };
    print(if as_json { format!("{:#}\n", json!(cohorts)) } else { cohorts.iter().map(line).collect() })
}

pub(super) fn mismatches(file: &Path, clear: bool, as_json: bool) -> Result<u8, Failure> {
    let answer = client(file)?.command(json!(ControlCommand::Mismatches { clear }))?;
    if as_json {
        return print(format!("{answer:#}\n"));
    }
    print(serde_json::from_value::<MismatchLog>(answer).map_err(Failure::unable)?)
}

pub(super) fn client(file: &Path) -> Result<Client, Failure> {
    Ok(Client::new(control_path(file)?))
}

fn describe(status: &Status) -> String {
    let state = match (status.stopping, status.restarting) {
        (true, _) => "stopping",
        (_, true) => "restarting",
        _ => "serving",
    };
    let generation = status.generation;
    let pid = status.pid;
    let holding = &status.holding;
    let mut text = format!("generation {generation}, pid {pid}: {state}, {}\n", connections(holding));
    _ = writeln!(text, "  binary: {}\n  zones: {}", status.binary.display(), holding["zones"]);
    for name in holding["broken_zone_names"].as_array().into_iter().flatten() {
        _ = writeln!(text, "  the config of the zone {name} is wrong; `phasegate check` says why");
    }
    for (name, why) in holding["unknown_config"].as_object().into_iter().flatten() {
        _ = writeln!(text, "  the zone {name:?} falls back: {}", why.as_str().unwrap_or(""));
    }
    let acme = &holding["acme"];
    if let Some(names) = acme["names"].as_u64() {
        _ = writeln!(text, "  ACME: valid certificates for {} of {}", acme["valid"], count(names, "name"));
    }
    for (state, problem) in [("missing", "has no valid certificate"), ("due", "is due for renewal")] {
        for name in acme[state].as_array().into_iter().flatten() {
            _ = writeln!(text, "  {name} {problem}; the log has each attempt");
        }
    }
    for (service, state) in [("etcd", &holding["etcd"]), ("Redis", &holding["redis"])] {
        let Some(endpoint) = state["endpoint"].as_str() else { continue };
        _ = match state["error"].as_str() {
            _ if state["connected"] == true => writeln!(text, "  {service}: connected to {endpoint}"),
            Some(error) => writeln!(text, "  {service}: cannot use {endpoint}: {}", error.escape_debug()),
            None => writeln!(text, "  {service}: connecting"),
        };
    }
    for ignored in holding["etcd"]["ignored_keys"].as_array().into_iter().flatten() {
        _ = writeln!(text, "  {}", ignored.as_str().unwrap_or(""));
    }
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    for older in &status.draining {
        let generation = older.generation;
        let pid = older.pid;
        let seconds = now.saturating_sub(older.since);
        _ = writeln!(
            text,
            "generation {generation}, pid {pid}: draining for {seconds} s, {}",
            connections(&older.holding)
        );
    }
    text
}

fn connections(holding: &Value) -> String {
    let number = |key: &str| holding[key].as_u64().unwrap_or(0);
    format!("{} ({} upgraded)", count(number("connections"), "connection"), number("upgraded_connections"))
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self { code: error.exit_code(), message: error.to_string() }
    }
}
