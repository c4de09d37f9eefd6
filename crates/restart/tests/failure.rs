//! Restarts that fail.

use std::path::Path;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

/// Returns the error of a restart under load, having checked that the old process is as it was.
#[track_caller]
fn failed_restart(site: &Site, binary: Option<&Path>, timeout: Option<Duration>) -> String {
    let before = site.client.status().unwrap();
    let open = descriptors(before.pid).len();
    let mut message = String::new();
    under_load(site.address("main"), || {
        let error = site.client.restart(binary, timeout).unwrap_err();
        assert_eq!(error.exit_code(), 1);
        message = error.to_string();
    });
    assert_eq!(site.connect().line(), before.pid);
    let after = site.client.status().unwrap();
    assert_eq!((after.generation, after.binary, after.restarting), (1, before.binary, false));
    assert_eq!(children(before.pid), [0; 0]);
    until("nothing has leaked", || descriptors(before.pid).len() <= open);
    message.replace(site.path("").to_str().unwrap(), "")
}

#[test]
fn missing_binary_is_named() {
    let site = Site::running(json!({}));
    assert_eq!(
        failed_restart(&site, Some(&site.path("absent")), None),
        "restart failed: absent could not be run: No such file or directory (os error 2)"
    );
}

#[test]
fn caller_gets_the_error_of_a_process_that_exits_at_any_step() {
    let mut site = Site::running(json!({}));
    site.set(json!({ "fail": "check" }));
    assert_eq!(
        failed_restart(&site, None, None),
        "restart failed: toy failed the config check (exit code 3):\ntoy: broken at check"
    );
    for step in ["start", "probe", "import", "accept"] {
        site.set(json!({ "fail": step, "crash": "" }));
        let message = failed_restart(&site, None, None);
        assert!(
            message.starts_with("restart failed: toy ended before it took over (exit code 3):\n"),
            "{message}"
        );
        assert!(message.ends_with(&format!("toy: broken at {step}")), "{message}");

        site.set(json!({ "fail": "", "crash": step }));
        assert!(failed_restart(&site, None, None).contains("(signal 9)"));
    }
    site.set(json!({ "crash": "" }));
    site.restart();
}

#[test]
fn process_that_hangs_at_any_step_is_killed_and_reaped() {
    let tasks = [
        ("check", "check the config"),
        ("start", "ask for the sockets"),
        ("probe", "become healthy"),
        ("import", "import the state"),
        ("accept", "start accepting"),
    ];
    for (step, task) in tasks {
        let mut site = Site::running(json!({}));
        site.set(json!({ "hold": step }));
        let message = failed_restart(&site, None, Some(Duration::from_secs(2)));
        assert!(message.contains(&format!("did not {task} within 2s")), "{message}");
        assert!(is_reaped(site.held()));
    }
}

#[test]
fn clients_wait_for_a_hung_import_only_as_long_as_the_pause_may_last() {
    let mut site = Site::running(json!({ "pause_ms": 100 }));
    site.set(json!({ "hold": "import" }));
    assert!(failed_restart(&site, None, None).contains("import the state and start accepting within 100ms"));
}

#[test]
fn errors_of_start_up_reach_the_caller() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        (
            json!({ "state_bytes": 1 }),
            "cannot import the previous process's state: unexpected filler of 0 bytes",
        ),
        (json!({ "listeners": { "main": taken.local_addr().unwrap() } }), "Address already in use"),
        (json!({ "control": "elsewhere.sock" }), "a restart cannot move the control socket"),
    ];
    for (settings, cause) in cases {
        let mut site = Site::running(json!({}));
        site.set(settings);
        let message = failed_restart(&site, None, None);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn other_programs_are_refused() {
    let site = Site::running(json!({}));
    let run = |name, body: &str| {
        let program = script(site.path(name), &format!("[ \"$1\" = check ] && exit\n{body}"));
        failed_restart(&site, Some(&program), None)
    };
    assert_eq!(run("quiet", "exit 0"), "restart failed: quiet ended before it took over (exit code 0)");

    let message = run("loud", "{ echo first; seq 100000; echo last; } >&2; exit 1");
    assert!(message.len() < 17 << 10 && message.contains(":\nfirst\n") && message.ends_with("\nlast"));

    let pid_file = site.path("held");
    let message =
        run("babbler", &format!("sleep 600 & printf $! >{}; echo hello >&0; wait", pid_file.display()));
    assert!(message.contains("over the limit"), "{message}");
    until("its own child is gone too", || has_exited(site.held()));
}

#[test]
fn stop_aborts_a_restart() {
    for step in ["check", "probe", "import", "accept"] {
        let mut site = Site::running(json!({}));
        let old = site.pid();
        let (new, restart) = site.hold_restart(step);
        signal(old, Signal::TERM);
        let message = restart.join().unwrap().unwrap_err().to_string();
        assert!(message.contains("the running process was told to stop"), "{message}");
        assert!(is_reaped(new));
        assert_eq!(site.first_exit(), Some(0));
    }
}

#[test]
fn successor_dies_with_its_predecessor_and_a_fresh_start_works() {
    for step in ["start", "probe", "import", "accept"] {
        let mut site = Site::running(json!({}));
        let old = site.pid();
        let (new, restart) = site.hold_restart(step);
        signal(old, Signal::KILL);
        assert_eq!(restart.join().unwrap().unwrap_err().exit_code(), 2);
        until("the successor is gone", || is_reaped(new));
        site.first_exit();
        site.set(json!({ "hold": "" }));
        site.start(&[]);
    }
}
