//! Holds the promises of `docs/reference/compatibility.md`. `v1/` changes only by a release's upgrade steps.
//!
//! It has a plan, and the state that version 1 left when it was killed in the last bake. By then the instance had got
//! a new config, and its cohort a new share.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use phasegate_testbed::{Proxy, Ran, Site};
use serde_json::{Value, json};

use super::fleet::{Background, get};
use crate::{flamingo, phasegate};

#[test]
fn an_interrupted_rollout_carries_on_and_is_taken_back() {
    let proxy = instance();
    let status: Value = serde_json::from_str(&rollout(&proxy, &["status", "--json"]).stdout).unwrap();
    for (field, value) in [
        ("status", json!("running")),
        ("is_active", json!(false)),
        ("stage", json!("half")),
        ("step", json!("bake")),
        ("reason", json!(null)),
        ("changed", json!(["edge"])),
    ] {
        assert_eq!(status.get(field), Some(&value), "{status}");
    }

    // No request comes, so the bake ends in a pause.
    let resumed = rollout(&proxy, &["--json"]);
    let event: Value = serde_json::from_str(resumed.stdout.lines().next().unwrap_or("null")).unwrap();
    assert_eq!(
        (resumed.code, &event["event"], &event["stage"]),
        (3, &json!("resumed"), &json!("half")),
        "{resumed:?}"
    );
    assert!(event["time"].is_string() && event["message"].is_string(), "{event}");

    let aborted = rollout(&proxy, &["abort"]);
    assert!(aborted.code == 0 && aborted.stdout.contains("rolled back"), "{aborted:?}");
    assert!(get(proxy.address("http"), "/").unwrap().ends_with("old"));
    assert_eq!(proxy.cli("cohort", &[]).stdout, "free: 10%\n");
}

/// The instance as the rollout left it, with the plan and its state in the same folder.
fn instance() -> Proxy {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rollout/v1");
    let read = |name: &str| fs::read_to_string(sample.join(name)).unwrap();
    let site = Site::new(phasegate(), &read("next.toml"));
    site.write("next.toml", read("next.toml")).write("smoke.toml", read("smoke.toml"));
    for entry in fs::read_dir(sample.join("plan.toml.state")).unwrap() {
        let name = format!("plan.toml.state/{}", entry.unwrap().file_name().display());
        site.write(&name, read(&name).replace("@BINARY@", phasegate().to_str().unwrap()));
    }
    let proxy = site.start();
    let plan = read("plan.toml")
        .replace("@BINARY@", phasegate().to_str().unwrap())
        .replace("@HTTP@", &proxy.address("http").to_string())
        .replace("@ADMIN@", &proxy.address("admin").to_string());
    assert_eq!(proxy.write("plan.toml", plan).cli("cohort", &["free", "50"]).code, 0);
    proxy
}

fn rollout(site: &Site, args: &[&str]) -> Ran {
    let mut command = Command::new(flamingo());
    command.args(["rollout", "plan.toml"]).args(args).current_dir(site.path(""));
    Background::start(command.stdout(Stdio::piped()).stderr(Stdio::piped())).finish()
}
