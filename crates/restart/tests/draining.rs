//! Older generations: their reports, their end, and a stop.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn status_lists_each_generation_with_what_it_holds() {
    let site = Site::running(json!({}));
    let (first, mut held) = (site.pid(), vec![site.connect(), site.connect()]);
    let (second, _held) = (site.restart(), site.connect());
    site.restart();
    let listed = || -> Vec<_> {
        let draining = site.client.status().unwrap().draining;
        draining.into_iter().map(|old| (old.pid, old.generation, old.holding)).collect()
    };
    assert_eq!(listed(), [(first, 1, json!(2)), (second, 2, json!(1))]);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!((now - 600..=now).contains(&site.client.status().unwrap().draining[0].since));
    held.pop();
    until("the report arrives", || listed()[0].2 == 1);
}

#[test]
fn killed_generation_is_counted_once() {
    let site = Site::running(json!({}));
    let (old, mut held) = (site.pid(), site.connect());
    site.restart();
    assert_eq!(site.ask("lines"), 1);
    held.line();
    until("the report arrives", || site.ask("lines") == 2);
    signal(old, Signal::KILL);
    until("it leaves the table", || site.draining().is_empty());
    assert_eq!(site.ask("lines"), 2);
    site.restart();
    assert_eq!(site.ask("lines"), 2);
}

#[test]
fn generation_that_ends_after_the_export_is_counted_once() {
    for succeeds in [true, false] {
        let mut site = Site::running(json!({}));
        let mut held = site.connect();
        site.restart();
        let (new, restart) = site.hold_restart("import");
        held.line();
        drop(held);
        site.first_exit();
        if succeeds {
            site.release()
        } else {
            signal(new, Signal::KILL)
        }
        assert_eq!(restart.join().unwrap().is_ok(), succeeds);
        until("the table is empty", || site.draining().is_empty());
        assert_eq!(site.ask("lines"), 2);
    }
}

#[test]
fn draining_generation_reopens_its_logs_too() {
    let site = Site::running(json!({}));
    let (old, _held) = (site.pid(), site.connect());
    signal(site.restart(), Signal::USR1);
    until("it reopens", || site.stderr().contains(&format!("{old} reopens")));
}

#[test]
fn stop_reaches_the_draining_generations_and_waits_for_them() {
    let mut site = Site::running(json!({}));
    let (old, mut held) = (site.pid(), site.connect());
    let new = site.restart();
    signal(new, Signal::TERM);
    until("the old one hears", || site.stderr().contains(&format!("{old} stops")));
    assert_eq!(held.line(), old);
    assert!(site.client.status().unwrap().stopping);
    assert_eq!(site.client.restart(None, None).unwrap_err().to_string(), "the process is stopping");
    drop(held);
    assert_eq!(site.first_exit(), Some(0));
    until("the new one exits", || has_exited(new));
    assert!(!site.path("control.sock").exists());
}

#[test]
fn stop_is_bounded_even_for_a_frozen_generation() {
    let mut site = Site::running(json!({ "stop_ms": 100 }));
    let (first, _first) = (site.pid(), site.connect());
    let (second, _second) = (site.restart(), site.connect());
    let (third, _third) = (site.restart(), site.connect());
    signal(first, Signal::STOP);
    signal(third, Signal::TERM);
    assert_eq!(site.first_exit(), None);
    until("all have exited", || has_exited(second) && has_exited(third));
}

#[test]
fn second_interrupt_ends_the_wait() {
    let mut site = Site::running(json!({ "stop_ms": 600_000 }));
    let (pid, _held) = (site.pid(), site.connect());
    signal(pid, Signal::INT);
    until("it is stopping", || site.client.status().unwrap().stopping);
    signal(pid, Signal::INT);
    assert_eq!(site.first_exit(), Some(0));
}

#[test]
fn draining_generation_survives_a_crash_of_the_current_one_and_blocks_no_fresh_start() {
    let mut site = Site::running(json!({}));
    let (old, mut held, address) = (site.pid(), site.connect(), site.address("main"));
    let new = site.restart();
    signal(new, Signal::KILL);
    until("it is dead", || has_exited(new));
    assert_eq!(held.line(), old);
    let mut first = site.first.take().unwrap();
    site.set(json!({ "listeners": { "main": address } }));
    site.start(&[]);
    drop(held);
    assert!(first.wait().unwrap().success());
    assert_eq!(site.ask("lines"), 0);
}
