//! Under a real systemd, which `scripts/with-systemd` boots for each test.

use std::net::{SocketAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

/// Runs the calling test again beside systemd, and there runs `test`.
fn with_systemd(test: impl FnOnce()) {
    if std::env::var_os("INSIDE_SYSTEMD").is_some() {
        return test();
    }
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-systemd"));
    command.arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
    let output = command.env("INSIDE_SYSTEMD", "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

/// Writes toy.service, and starts a unit for each `(name, lines)` of `sockets`.
fn install(site: &Site, service: &str, sockets: &[(&str, String)]) {
    let write =
        |name: &str, text: String| std::fs::write(format!("/run/systemd/system/{name}"), text).unwrap();
    let config = site.path("config.json").display().to_string();
    let names = sockets.iter().map(|socket| socket.0).collect::<Vec<_>>().join(" ");
    let unit = format!(
        "[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=notify\nNotifyAccess=all\nKillMode=mixed\n\
         ExecStart={TOY} run {config}\nExecReload={TOY} restart {config}\nSockets={names}\n{service}\n"
    );
    write("toy.service", unit);
    for (name, lines) in sockets {
        write(name, format!("[Socket]\nService=toy.service\n{lines}\n"));
    }
    assert!(systemctl("daemon-reload"));
    assert!(sockets.iter().all(|(name, _)| systemctl(&format!("start {name}"))));
}

fn activated(service: &str) -> (Site, SocketAddr) {
    let address = free_address();
    let site = Site::new(json!({ "anchor": null, "listeners": { "main": address } }));
    install(&site, service, &[("toy.socket", format!("ListenStream={address}"))]);
    Connection::to(address).line();
    assert!(systemctl("start toy"));
    (site, address)
}

/// Nothing else binds this loopback address, so the port stays free until systemd takes it.
fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.77:0").unwrap().local_addr().unwrap()
}

fn systemctl(words: &str) -> bool {
    Command::new("systemctl").args(words.split(' ')).status().unwrap().success()
}

fn stdout(program: &str, words: &str) -> String {
    String::from_utf8(Command::new(program).args(words.split(' ')).output().unwrap().stdout).unwrap()
}

fn property(name: &str) -> String {
    stdout("systemctl", &format!("show toy --value -p {name}")).trim().to_owned()
}

fn journal() -> String {
    stdout("journalctl", "--output=cat")
}

#[test]
fn hundred_reloads_keep_the_unit_running_and_a_stop_ends_every_generation() {
    with_systemd(|| {
        let (mut site, address) = activated("");
        let (first, mut held) = (site.pid(), site.connect());
        under_load(address, || {
            for _ in 0..100 {
                assert!(systemctl("reload toy"));
                assert_eq!(property("MainPID"), site.pid().to_string());
            }
            site.set(json!({ "fail": "probe" }));
            assert!(!systemctl("reload toy"));
        });
        assert_eq!(property("SubState"), "running");
        until("the status is shown", || property("StatusText") == "generation 101 serving, 1 draining");
        until("the journal has it all", || journal().contains("toy: broken at probe"));
        until("systemd's own lines are there", || journal().contains("Reload failed for"));
        assert!(journal().contains("generation 101 starts") && !journal().contains("not our child"));

        assert!(systemctl("stop --no-block toy"));
        until("the oldest hears", || journal().contains(&format!("{first} stops")));
        assert_eq!(held.line(), first);
        drop(held);
        until("the unit has stopped", || property("ActiveState") == "inactive");
        assert_eq!(property("Result"), "success");
    });
}

#[test]
fn crash_is_noticed_while_the_predecessor_drains_and_no_connection_is_refused() {
    with_systemd(|| {
        let (site, address) = activated("Restart=on-failure\nRestartSec=0");
        for round in 1..=10 {
            let _held = site.connect();
            let pid = site.restart();
            signal(pid, Signal::KILL);
            until("it is dead", || has_exited(pid));
            assert_ne!(Connection::to(address).line(), pid);
            until("it was started again", || property("NRestarts") == round.to_string());
            assert!(systemctl("start toy"));
        }
    });
}

#[test]
fn watchdog_is_fed_by_a_successor_only_while_it_is_alive() {
    with_systemd(|| {
        let (site, _) = activated("WatchdogSec=2\nWatchdogSignal=KILL");
        let _held = site.connect();
        site.restart();
        for _ in 0..3 {
            let fed = property("WatchdogTimestampMonotonic");
            until("it is fed", || property("WatchdogTimestampMonotonic") != fed);
        }
        assert_eq!(property("SubState"), "running");
        site.ask("wedge");
        until("the watchdog bites", || property("Result") == "watchdog");
    });
}

#[test]
fn sockets_that_share_a_name_all_pass_on() {
    with_systemd(|| {
        let (main, other) = (free_address(), free_address());
        let mut site = Site::new(json!({}));
        let local = site.path("local.sock");
        site.set(json!({ "listeners": { "main": main, "other": other, "local": local } }));
        let shared = format!("ListenStream={main}\nReusePort=yes\nFileDescriptorName=main");
        let unnamed = format!("ListenStream={other}\nListenStream={}", local.display());
        install(&site, "", &[("a.socket", shared.clone()), ("b.socket", shared), ("c.socket", unnamed)]);
        assert!(systemctl("start toy"));
        let pid = site.restart();
        let sockets = json!([["local", null], ["main", main], ["main", main], ["other", other]]);
        assert_eq!(site.ask("sockets"), sockets);
        assert!((0..64).all(|_| Connection::to(main).line() == pid));
        assert_eq!(leaking(pid), []);

        site.set(json!({ "listeners": { "main": main, "local": local } }));
        let message = site.client.restart(None, None).unwrap_err().to_string();
        assert!(
            message.contains(&format!("socket \"c.socket\" on {other} matches no listener")),
            "{message}"
        );
    });
}

#[test]
fn socket_on_another_address_fails_the_start() {
    with_systemd(|| {
        let site = Site::new(json!({ "listeners": { "main": "127.0.0.1:1" } }));
        let address = free_address();
        install(&site, "", &[("toy.socket", format!("ListenStream={address}\nFileDescriptorName=main"))]);
        assert!(!systemctl("start toy"));
        until("the cause is logged", || journal().contains(&format!("but systemd's socket is on {address}")));
    });
}

#[test]
fn unit_without_notify_survives_a_restart() {
    with_systemd(|| {
        let (site, address) = activated("Type=simple\nNotifyAccess=none");
        let (first, pid) = (site.pid(), site.restart());
        until("the first has drained", || site.draining().is_empty());
        assert_eq!(Connection::to(address).line(), pid);
        assert_eq!(proc_status(pid, "PPid"), Some(first.to_string()));
    });
}

/// Starts the toy with a socket of the test's in systemd's place.
fn with_mock_manager() -> (Site, UnixDatagram) {
    let mut site = Site::new(json!({}));
    let manager = UnixDatagram::bind(site.path("notify")).unwrap();
    manager.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
    site.start(&[&format!("NOTIFY_SOCKET={}", site.path("notify").display())]);
    hear(&manager, &["READY=1", "STATUS=generation 1 serving, 0 draining"]);
    (site, manager)
}

#[track_caller]
fn hear(manager: &UnixDatagram, lines: &[&str]) {
    for line in lines {
        let mut buffer = [0; 256];
        let length = manager.recv(&mut buffer).unwrap();
        assert_eq!(String::from_utf8_lossy(&buffer[..length]).trim(), *line);
    }
}

#[test]
fn a_manager_on_an_abstract_socket_hears_ready() {
    let name = format!("phasegate-test-{}", std::process::id());
    let manager = UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    manager.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
    let mut site = Site::new(json!({}));
    site.start(&[&format!("NOTIFY_SOCKET=@{name}")]);
    hear(&manager, &["READY=1"]);
}

#[test]
fn mainpid_is_the_last_word_of_a_replaced_generation() {
    let (mut site, manager) = with_mock_manager();
    let (old, held) = (site.pid(), site.connect());
    let (new, restart) = site.hold_restart("probe");
    site.release();
    hear(&manager, &["STATUS=generation 1 restarting, 0 draining", &format!("MAINPID={new}"), "BARRIER=1"]);
    restart.join().unwrap().unwrap();

    signal(old, Signal::TERM);
    until("the old one stops", || site.stderr().contains(&format!("{old} stops")));
    drop(held);
    site.first_exit();
    until("the table is empty", || site.draining().is_empty());
    signal(new, Signal::TERM);
    hear(&manager, &["STATUS=generation 2 serving, 1 draining", "STATUS=generation 2 serving, 0 draining"]);
    hear(&manager, &["STATUS=generation 2 stopping, 0 draining", "STOPPING=1"]);
}

#[test]
fn successor_that_dies_before_systemd_has_read_mainpid_fails_the_restart() {
    let (mut site, manager) = with_mock_manager();
    let old = site.pid();
    let (new, restart) = site.hold_restart("probe");
    site.release();
    hear(&manager, &["STATUS=generation 1 restarting, 0 draining", &format!("MAINPID={new}")]);
    signal(new, Signal::KILL);
    until("it is dead", || has_exited(new));
    hear(&manager, &["BARRIER=1", &format!("MAINPID={old}"), "BARRIER=1"]);
    assert!(restart.join().unwrap().unwrap_err().to_string().contains("ended as it took over"));
    assert_eq!(site.connect().line(), old);
}
