//! A container and a shell watch the first pid, so it must outlive a restart.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use phasegate_testbed::{Origin, Proxy, program};
use rustix::process::Signal;

use crate::{
    binary,
    restarts::{load::under_load, support::*},
};

fn children(pid: u32) -> Vec<u32> {
    let listed = run(Command::new(program("pgrep", "apt-get install procps")).args(["-P", &pid.to_string()]));
    listed.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// Pids in `status` belong to the container, so the harness must not find the socket and signal them.
struct Container(Proxy);

impl Drop for Container {
    fn drop(&mut self) {
        _ = fs::remove_file(self.0.path("phasegate.sock"));
    }
}

#[test]
fn container_lives_on_and_its_first_process_passes_signals() {
    need_root();
    let origin = echo(Origin::new());
    let site = site(&origin, "", "");
    let mut command = Command::new(program("unshare", "apt-get install util-linux"));
    command.args(["--pid", "--mount-proc", "--kill-child"]).arg(binary());
    command.args(["run", "-c", "phasegate.toml"]).current_dir(site.path(""));
    let Container(proxy) = &mut Container(site.start_with(command));
    assert_eq!(proxy.pid(), 1);
    let init = children(proxy.child().id())[0];

    under_load(proxy.address("http"), || {
        (0..3).for_each(|_| _ = proxy.restart());
        assert_eq!(proxy.cli("restart", &["--binary", "/bin/true"]).code, 1);
    });
    until("one generation is left, and no zombie", || children(init).len() == 1);
    signal(init, Signal::HUP);
    proxy.wait_for_log("reloaded 1 zone");
    signal(init, Signal::TERM);
    assert_eq!(exit_code(proxy), Some(0));
}

#[test]
fn ctrl_c_in_a_terminal_stops_the_proxy_after_restarts() {
    let origin = echo(Origin::new());
    let site = site(&origin, "", "");
    // The log goes round the terminal, to where the harness reads it.
    let inner = site.script("inner", "real run -c phasegate.toml 2>&9");
    let terminal = program("script", "apt-get install bsdutils");
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$0" -qec "exec sh $1" /dev/null 9>&2"#]).arg(terminal).arg(inner);
    command.current_dir(site.path("")).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut proxy = site.start_with(command);
    let first = proxy.pid();
    proxy.restart();
    let current = proxy.restart();
    until("the others have drained", || proxy.draining().is_empty());
    assert_eq!(proxy.get("a", "/").status(), 200);
    assert!(!has_exited(first));

    proxy.child().stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    assert_eq!(exit_code(&mut proxy), Some(0));
    assert!(has_exited(current));
}

#[test]
fn kept_first_pid_exits_as_the_current_generation_does() {
    let mut proxy = start(site(&Origin::new(), "keep_first_pid = true", ""));
    signal(proxy.restart(), Signal::KILL);
    assert_eq!(exit_code(&mut proxy), Some(128 + 9));
}
