//! SIGHUP, SIGTERM, SIGINT and SIGUSR1.

use std::{fs, net::TcpStream};

use phasegate_testbed::Origin;
use rustix::process::Signal;

use crate::restarts::support::*;

#[test]
fn sighup_reloads_and_logs_a_mistake() {
    let (old, new) = (Origin::saying("old"), Origin::saying("new"));
    let proxy = start(site(&old, "", ""));
    proxy.edit(&old.url(), &new.url());
    proxy.edit("workers", "wrokers");
    signal(proxy.pid(), Signal::HUP);
    proxy.wait_for_log("the reload changed nothing");
    assert!(proxy.log().contains("phasegate.toml:2"));
    assert_eq!(proxy.get("a", "/").text(), "old");

    proxy.edit("wrokers", "workers");
    signal(proxy.pid(), Signal::HUP);
    proxy.wait_for_log("reloaded 1 zone");
    assert_eq!(proxy.get("a", "/").text(), "new");
}

#[test]
fn sighup_and_sigusr1_during_the_first_load_do_not_end_the_process() {
    let site = site(&Origin::new(), "zones_dir = 'zones'", "");
    for number in 0..1000 {
        site.write(&format!("zones/{number}.toml"), format!("hosts = ['h{number}']\nupstream = 'app'\n"));
    }
    let mut proxy = site.start();
    let pid = proxy.child().id();
    let reads = || {
        let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
        io.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse::<u32>().ok()).unwrap()
    };
    until("it is reading zones", || reads() > 100);
    signal(pid, Signal::USR1);
    signal(pid, Signal::HUP);
    proxy.wait_for_log("reloaded 1001 zones");
}

#[test]
fn sigterm_finishes_requests_and_takes_no_new_connection() {
    let origin = Origin::new();
    let site = site(&origin, "", "");
    // No other test binds this address, so nothing takes over the port.
    site.edit("address = '127.0.0.1:0'", "address = '127.0.0.79:0'");
    let mut proxy = start(site);
    let mut client = proxy.connect();
    client.send(post("last"));
    let mut upstream = origin.accept();
    upstream.request();

    signal(proxy.pid(), Signal::TERM);
    until("connections are refused", || TcpStream::connect(proxy.address("http")).is_err());
    assert_eq!(proxy.status()["stopping"], true);
    assert_failed(&proxy.cli("restart", &[]), &["stopping"]);
    upstream.send("HTTP/1.1 204 No Content\r\n\r\n");
    assert_eq!(client.response().status(), 204);
    drop(client);
    assert_eq!(exit_code(&mut proxy), Some(0));
    assert!(!proxy.path("phasegate.sock").exists());
}

#[test]
fn sigterm_ends_every_generation_within_stop_timeout() {
    let origin = Origin::new();
    let mut proxy = start(site(&origin, "stop_timeout = '500ms'", ""));
    let mut older = WebSocket::open(proxy.connect(), &origin);
    let current = proxy.restart();
    let mut newer = WebSocket::open(proxy.connect(), &origin);
    signal(current, Signal::TERM);
    wait_for_exit(current);
    exit_code(&mut proxy);
    for websocket in [&mut older, &mut newer] {
        assert_eq!(websocket.client.rest().unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    }
    proxy.wait_for_log("stopping with connections still open");
}

#[test]
fn second_sigint_does_not_wait() {
    let origin = Origin::new();
    let mut proxy = start(site(&origin, "stop_timeout = '1h'", ""));
    let (pid, mut websocket) = (proxy.pid(), WebSocket::open(proxy.connect(), &origin));
    signal(pid, Signal::INT);
    until("it is stopping", || proxy.status()["stopping"] == true);
    websocket.assert_works();
    signal(pid, Signal::INT);
    assert_eq!(exit_code(&mut proxy), Some(0));
}

#[test]
fn sigusr1_reopens_the_log_in_every_generation() {
    let origin = echo(Origin::new());
    let proxy = start(site(&origin, "access_log = 'access.log'", "[limits]\nheader_timeout = '1m'"));
    let (old, mut held) = (proxy.pid(), proxy.connect());
    proxy.get("a", "/before");
    let logged = |name, text| fs::read_to_string(proxy.path(name)).is_ok_and(|log| log.contains(text));
    until("it is logged", || logged("access.log", "/before"));
    let current = proxy.restart();

    fs::rename(proxy.path("access.log"), proxy.path("rotated")).unwrap();
    signal(current, Signal::USR1);
    for pid in [old, current] {
        until("it has let go of the old file", || {
            let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
            !open.filter_map(|entry| fs::read_link(entry.path()).ok()).any(|path| path.ends_with("rotated"))
        });
    }
    held.get("a", "/from-old");
    proxy.get("a", "/from-new");
    until("both are logged", || logged("access.log", "/from-old") && logged("access.log", "/from-new"));
    assert!(logged("rotated", "/before") && !logged("rotated", "/from-"));
}
