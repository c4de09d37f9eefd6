//! The files of `deploy/`, unchanged, under a real systemd with a network of its own.

use std::{fs, net::SocketAddr, process::Command};

use phasegate_testbed::{Connection, Origin, program};
use rustix::process::Signal;

use crate::{
    binary,
    restarts::{load::under_load, support::*},
};

pub(crate) const CONFIG: &str = "/etc/phasegate/phasegate.toml";
pub(crate) const HTTP: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 80);

/// Runs the calling test again beside systemd, where writes to /etc, /usr and /var are thrown away.
pub(crate) fn with_systemd(test: impl FnOnce()) {
    if std::env::var_os("INSIDE_SYSTEMD").is_some() {
        return test();
    }
    let mut command = Command::new(format!("{ROOT}/scripts/with-systemd"));
    command.arg("--private-network").arg(std::env::current_exe().unwrap());
    let ran = run(command
        .args(["--include-ignored", "--exact", std::thread::current().name().unwrap()])
        .env("INSIDE_SYSTEMD", "1"));
    assert!(ran.code == 0 && ran.stdout.contains("1 passed"), "{}{}", ran.stdout, ran.stderr);
}

/// Installs the files by hand, and returns the origin that the default config names.
pub(crate) fn install() -> Origin {
    sh(&format!(
        "install '{}' /usr/bin/phasegate; cd '{ROOT}/deploy'; systemd-sysusers - <phasegate.sysusers
         install -d /etc/phasegate/zones; install -m 644 phasegate.toml {CONFIG}
         install -m 644 phasegate.logrotate /etc/logrotate.d/phasegate
         install -m 644 proxy.socket proxy.service /etc/systemd/system; systemctl daemon-reload",
        binary().display()
    ));
    Origin::on("127.0.0.1:3000")
}

pub(crate) fn drop_in(unit: &str, text: &str) {
    fs::create_dir_all(format!("/etc/systemd/system/{unit}.d")).unwrap();
    fs::write(format!("/etc/systemd/system/{unit}.d/test.conf"), text).unwrap();
    sh("systemctl daemon-reload");
}

#[track_caller]
pub(crate) fn sh(line: &str) -> String {
    succeeded(shell(line)).trim().into()
}

pub(crate) fn property(name: &str) -> String {
    sh(&format!("systemctl show proxy.service --value -p {name}"))
}

pub(crate) fn main_pid() -> u32 {
    property("MainPID").parse().unwrap()
}

#[track_caller]
fn wait_for_journal(text: &str) {
    until(text, || sh("journalctl --output=cat").contains(text));
}

#[test]
fn starting_the_socket_is_all_it_takes_and_nothing_runs_as_root() {
    with_systemd(|| {
        let _origin = echo(install());
        sh("systemctl start proxy.socket");
        assert_eq!(Connection::to(HTTP).send(post("hello")).response().text(), "hello");
        until("it is ready", || property("StatusText") == "generation 1 serving, 0 draining");
        assert_eq!(sh(&format!("stat -c %U /proc/{}", main_pid())), "phasegate");
        assert_eq!(open_on_exec(main_pid()), [0_u32; 0]);
        let status = fs::read_to_string(format!("/proc/{}/status", main_pid())).unwrap();
        for line in ["CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
            assert!(status.contains(line), "{status}");
        }

        fs::write(
            "/etc/phasegate/zones/a.toml",
            "hosts = ['a']\nmodules.responses.rules = [{ body = 'a' }]\n",
        )
        .unwrap();
        sh(&format!("phasegate reload -c {CONFIG}; grep -q hosts /var/lib/phasegate/last-good/zones"));
        let verified = shell("systemd-analyze verify --man=no proxy.socket proxy.service");
        assert!(verified.code == 0 && !verified.stderr.contains("proxy."), "{verified:?}");
        sh("systemd-analyze security --offline=true --threshold=16 /etc/systemd/system/proxy.service");
    });
}

#[test]
fn reload_is_the_coordinated_restart_and_fails_when_that_fails() {
    with_systemd(|| {
        let _origin = echo(install());
        sh("systemctl start proxy.socket proxy.service");
        under_load(HTTP, || {
            for _ in 0..3 {
                let old = main_pid();
                sh("systemctl reload proxy");
                assert_ne!(main_pid(), old);
                wait_for_exit(old);
            }
            let serving = main_pid();
            sh(&format!("sed -i s/zones_dir/zone_dir/ {CONFIG}"));
            assert_eq!(shell("systemctl reload proxy").code, 1);
            wait_for_journal("zone_dir");
            assert_eq!(main_pid(), serving);
        });
        assert_eq!([property("SubState"), property("NRestarts")], ["running", "0"]);
        until("the status is shown", || property("StatusText") == "generation 4 serving, 0 draining");
    });
}

#[test]
fn stop_waits_for_a_generation_that_still_drains() {
    with_systemd(|| {
        let origin = install();
        sh("systemctl start proxy.socket proxy.service");
        let mut websocket = WebSocket::open(Connection::to(HTTP), &origin);
        sh("systemctl reload proxy; systemctl stop --no-block proxy.service");
        until("it is stopping", || property("StatusText") == "generation 2 stopping, 1 draining");
        websocket.assert_works();
        drop(websocket);
        until("it has stopped", || property("ActiveState") == "inactive");
        assert_eq!(property("Result"), "success");
    });
}

#[test]
fn ten_kills_in_a_row_refuse_no_connection() {
    with_systemd(|| {
        let _origin = echo(install());
        sh("systemctl start proxy.socket proxy.service");
        for _ in 0..10 {
            let pid = main_pid();
            signal(pid, Signal::KILL);
            wait_for_exit(pid);
            let mut clients: Vec<_> = (0..20).map(|_| Connection::to(HTTP)).collect();
            clients.iter_mut().for_each(|client| _ = client.send(post("waited")));
            clients.iter_mut().for_each(|client| assert_eq!(client.response().text(), "waited"));
        }
        sh("systemctl start proxy.service; systemctl is-active proxy.socket");
    });
}

#[test]
fn watchdog_is_fed_by_a_successor_and_replaces_a_frozen_one() {
    with_systemd(|| {
        let _origin = echo(install());
        assert_eq!(sh("grep -c ^WatchdogSec= /etc/systemd/system/proxy.service"), "1");
        drop_in("proxy.service", "[Service]\nWatchdogSec=4s\nLimitCORE=0\n");
        sh("systemctl start proxy.socket proxy.service; systemctl reload proxy");
        let pid = main_pid();
        for _ in 0..2 {
            let fed = property("WatchdogTimestampMonotonic");
            until("it is fed", || property("WatchdogTimestampMonotonic") != fed);
        }
        assert_eq!(main_pid(), pid);
        signal(pid, Signal::STOP);
        wait_for_exit(pid);
        wait_for_journal("Watchdog timeout");
        assert_eq!(Connection::to(HTTP).get("a", "/").status(), 200);
    });
}

#[test]
fn every_reuseport_queue_is_accepted_from_by_fewer_workers() {
    with_systemd(|| {
        let _origin = echo(install());
        let unit = "[Socket]\nListenStream=127.0.0.1:81\nReusePort=yes\nFileDescriptorName=extra\n\
                    Service=proxy.service\n";
        for name in ["a", "b", "c"] {
            fs::write(format!("/etc/systemd/system/{name}.socket"), unit).unwrap();
        }
        sh(&format!(
            "printf '[[listeners]]\\nname = \"extra\"\\naddress = \"127.0.0.1:81\"\\n' >>{CONFIG}
             sed -i '/^.server.$/a workers = 4' {CONFIG}; systemctl daemon-reload
             systemctl start a.socket b.socket c.socket proxy.socket; systemctl start proxy.service"
        ));
        let extra = SocketAddr::new(HTTP.ip(), 81);
        under_load(extra, || _ = sh(&format!("sed -i '/^workers/s/4/1/' {CONFIG}; systemctl reload proxy")));
        (0..60).for_each(|_| assert_eq!(Connection::to(extra).get("a", "/").status(), 200));
    });
}

#[test]
fn pinning_names_the_line_that_the_sandbox_needs() {
    with_systemd(|| {
        let _origin = echo(install());
        sh("systemctl start proxy.socket proxy.service");
        sh(&format!("sed -i '/^.server.$/a pin_workers = true' {CONFIG}"));
        assert_eq!(shell("systemctl reload proxy").code, 1);
        wait_for_journal("add SystemCallFilter=sched_setaffinity");
        drop_in("proxy.service", "[Service]\nSystemCallFilter=sched_setaffinity\n");
        sh("systemctl restart proxy.service; systemctl reload proxy");
        assert_eq!(Connection::to(HTTP).get("a", "/").status(), 200);
    });
}

#[test]
fn socket_that_matches_no_listener_is_a_clear_error() {
    with_systemd(|| {
        install();
        for (lines, error) in [
            ("ListenStream=127.0.0.1:81", "on 127.0.0.1:81 matches no listener"),
            (
                "ListenStream=\nListenStream=127.0.0.1:81\nFileDescriptorName=http",
                "socket is on 127.0.0.1:81",
            ),
        ] {
            drop_in("proxy.socket", &format!("[Socket]\n{lines}\n"));
            assert_eq!(shell("systemctl start proxy.service").code, 1);
            wait_for_journal(error);
            sh("systemctl stop proxy.socket proxy.service");
        }
    });
}

#[test]
fn logrotate_loses_no_line() {
    program("logrotate", "apt-get install logrotate");
    with_systemd(|| {
        let _origin = echo(install());
        sh("systemctl start proxy.socket proxy.service; systemctl reload proxy");
        let log = "/var/log/phasegate/access.log";
        for round in 1..=3 {
            Connection::to(HTTP).get("a", &format!("/round-{round}"));
            until("it is logged", || fs::read_to_string(log).unwrap().contains(&format!("/round-{round}")));
            sh("logrotate --force /etc/logrotate.d/phasegate");
            until("the log is reopened", || {
                let open = shell(&format!("ls -l /proc/{}/fd", main_pid())).stdout;
                open.contains(log) && !open.contains("access.log.1")
            });
        }
        assert_eq!(
            sh(&format!("zcat -f {log}.3.gz {log}.2.gz {log}.1 | grep -o round-.")),
            "round-1\nround-2\nround-3"
        );
        sh(&format!("systemctl stop proxy.socket proxy.service; echo line >>{log}"));
        sh("logrotate --force /etc/logrotate.d/phasegate");
    });
}
