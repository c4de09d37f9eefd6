//! Restarts that succeed.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;

use phasegate_restart::ClientError;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn hundred_restarts_lose_no_connection_count_or_descriptor() {
    let mut site = Site::running(json!({}));
    let first = site.pid();
    let mut oldest = site.connect();
    let mut pids = vec![site.restart()];
    let settled = (0..20).map(|_| descriptors(site.pid()).len()).min().unwrap();

    let (mut lines, mut seen) = (0, 0);
    let watch_counter = || match site.client.command(json!("lines")) {
        Ok(now) => {
            assert!(now.as_u64().unwrap() >= seen, "{seen} fell to {now}");
            seen = now.as_u64().unwrap();
        }
        Err(error) => assert!(matches!(error, ClientError::Busy(_)), "{error}"),
    };
    meanwhile(watch_counter, || {
        lines = under_load(site.address("main"), || pids.extend((0..99).map(|_| site.restart())));
    });

    let current = pids.pop().unwrap();
    assert_eq!(site.client.status().unwrap().generation, 101);
    until("the idle generations exit", || pids.iter().all(|&pid| has_exited(pid)));
    assert_eq!(site.draining(), [first]);
    until("the descriptors are back to their number", || descriptors(current).len() <= settled);
    assert_eq!(leaking(current), []);

    assert_eq!(oldest.line(), first);
    drop(oldest);
    assert_eq!(site.first_exit(), Some(0));
    assert_eq!(site.ask("lines"), lines + 2);
    assert!(site.draining().is_empty());
}

#[test]
fn large_state_arrives_whole() {
    Site::running(json!({ "state_bytes": 300 << 20 })).restart();
}

#[test]
fn listeners_are_kept_added_removed_and_moved() {
    let mut site = Site::new(json!({}));
    let (any, local) = ("127.0.0.1:0", site.path(&"long".repeat(40)));
    site.set(json!({ "listeners": { "kept": any, "removed": any, "moved": any, "local": local } }));
    site.start(&[]);
    let (kept, removed) = (site.address("kept"), site.address("removed"));

    let added = site.path("added.sock");
    site.set(json!({ "listeners": { "kept": any, "added": added, "moved": "127.0.0.2:0", "local": local } }));
    let pid = site.restart();
    site.first_exit();
    assert_eq!(Connection::to(kept).line(), pid);
    assert_eq!(site.address("moved").ip().to_string(), "127.0.0.2");
    assert!(TcpStream::connect(removed).is_err());

    symlink(local, site.path("short.sock")).unwrap();
    for path in [added, site.path("short.sock")] {
        let mut stream = UnixStream::connect(path).unwrap();
        stream.write_all(b"hello\n").unwrap();
        assert_eq!(BufReader::new(stream).lines().next().unwrap().unwrap(), pid.to_string());
    }
}

#[test]
fn file_now_at_the_starting_path_runs_and_a_given_binary_becomes_the_default() {
    let site = Site::running(json!({}));
    let release = |name: &str| script(site.path(name), &format!("echo {name} \"$1\" >&2; exec {TOY} \"$@\""));
    std::fs::remove_file(site.path("toy")).unwrap();
    symlink(release("second"), site.path("toy")).unwrap();
    site.restart();
    assert!(site.stderr().contains("second run"));

    site.client.restart(Some(&release("third")), None).unwrap();
    site.restart();
    assert_eq!(site.stderr().matches("third run").count(), 2);
    assert_eq!(site.client.status().unwrap().binary, site.path("third"));
}

#[test]
fn stderr_of_the_successor_outlives_the_predecessor() {
    let mut site = Site::running(json!({}));
    let pid = site.restart();
    site.first_exit();
    signal(pid, Signal::USR1);
    until("the line arrives", || site.stderr().contains(&format!("{pid} reopens")));
    assert_eq!(site.stderr().matches("generation 2 starts").count(), 1);
}

#[test]
fn second_restart_and_commands_are_told_to_retry_and_signals_reach_the_successor() {
    let mut site = Site::running(json!({}));
    let old = site.pid();
    let address = site.address("main");
    let (new, restart) = site.hold_restart("probe");
    assert!(matches!(site.client.restart(None, None), Err(ClientError::Busy(_))));
    assert!(matches!(site.client.command(json!("lines")), Err(ClientError::Busy(_))));
    assert!(site.client.status().unwrap().restarting);
    assert_eq!(Connection::to(address).line(), old);

    signal(old, Signal::HUP);
    signal(old, Signal::USR1);
    until("the signals are seen", || site.stderr().contains(&format!("{old} reopens")));
    site.release();
    let restarted = restart.join().unwrap().unwrap();
    assert_eq!((restarted.pid, restarted.generation), (new, 2));
    until("the successor reloads", || site.ask("reloads") == 1);
    until("the successor reopens", || site.stderr().contains(&format!("{new} reopens")));
}

#[test]
fn restart_waits_for_a_running_command() {
    let site = Site::running(json!({ "hold": "command" }));
    std::thread::scope(|scope| {
        scope.spawn(|| site.ask("slow"));
        site.held();
        let error = site.client.restart(None, Some(std::time::Duration::from_millis(100))).unwrap_err();
        assert!(error.to_string().contains("a command did not end"), "{error}");
        scope.spawn(|| site.restart());
        until("the restart waits", || site.client.status().unwrap().restarting);
        site.release();
    });
    assert_eq!(site.client.status().unwrap().generation, 2);
}
