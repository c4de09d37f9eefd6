//! The first process stays for whatever watches it.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn anchor_reaps_forwards_signals_and_exits_last() {
    let mut site = Site::running(json!({ "anchor": true }));
    let anchor = site.pid();
    let current = (0..5).fold(anchor, |_, _| site.restart());
    until("only the current generation is left", || children(anchor) == [current]);
    until("the anchor counts as ended", || site.draining().is_empty());
    signal(anchor, Signal::HUP);
    until("it reloads", || site.ask("reloads") == 1);
    signal(anchor, Signal::TERM);
    assert_eq!(site.first_exit(), Some(0));
    assert!(is_reaped(current));
}

#[test]
fn anchor_with_nothing_to_drain_stays() {
    for _ in 0..50 {
        let site = Site::running(json!({ "anchor": true }));
        let (anchor, current) = (site.pid(), site.restart());
        until("it has drained", || site.draining().is_empty());
        signal(anchor, Signal::USR1);
        until("it forwards", || site.stderr().contains(&format!("{current} reopens")));
    }
}

#[test]
fn anchor_that_still_drains_forwards_a_stop() {
    let mut site = Site::running(json!({ "anchor": true, "stop_ms": 100 }));
    let (anchor, _held) = (site.pid(), site.connect());
    let current = site.restart();
    signal(anchor, Signal::TERM);
    assert_eq!(site.first_exit(), Some(0));
    assert!(is_reaped(current));
}

#[test]
fn crash_of_the_current_generation_stops_the_rest_and_sets_the_exit_code() {
    let mut site = Site::running(json!({ "anchor": true, "stop_ms": 100 }));
    let _first = site.connect();
    let (second, _second) = (site.restart(), site.connect());
    signal(site.restart(), Signal::KILL);
    assert_eq!(site.first_exit(), Some(128 + 9));
    assert!(is_reaped(second));
}

#[test]
fn death_of_the_anchor_stops_the_current_generation() {
    let site = Site::running(json!({ "anchor": true }));
    let anchor = site.pid();
    let current = site.restart();
    signal(anchor, Signal::KILL);
    until("it exits", || has_exited(current));
}

#[test]
fn container_lives_on() {
    assert!(rustix::process::geteuid().is_root(), "this test makes a pid namespace, so run it as root");
    let mut site = Site::new(json!({ "anchor": null }));
    site.start(&["unshare", "--pid", "--mount-proc", "--kill-child"]);
    assert_eq!(site.pid(), 1);
    let init = children(site.first.as_ref().unwrap().id())[0];
    under_load(site.address("main"), || (0..5).for_each(|_| _ = site.restart()));
    site.set(json!({ "fail": "probe" }));
    assert!(site.client.restart(None, None).unwrap_err().to_string().contains("exit code 3"));
    until("no zombie is left", || children(init).len() == 1);
    signal(init, Signal::TERM);
    assert_eq!(site.first_exit(), Some(0));
}

#[test]
fn ctrl_c_in_a_terminal_stops_the_current_generation() {
    let mut site = Site::new(json!({ "anchor": null }));
    let run = format!("exec {TOY} run {}", site.path("config.json").display());
    let mut terminal = Command::new("script");
    terminal.args(["--quiet", "--return", "--command", &run, "/dev/null"]);
    terminal.stdin(Stdio::piped()).stdout(Stdio::null());
    site.launch(terminal);
    site.restart();
    let current = site.restart();
    until("the others have drained", || site.draining().is_empty());
    site.first.as_mut().unwrap().stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    assert_eq!(site.first_exit(), Some(0));
    assert!(is_reaped(current));
}
